"""Every statistic of one group of models (docs/reference/statistics.md)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vprobe.errors import InputError
from vprobe.stats import intervals, kendall
from vprobe.stats.conditional import conditional_information, partial_correlation
from vprobe.stats.design import Design, as_numbers
from vprobe.stats.intervals import FEWEST_MODELS, Statistic
from vprobe.stats.kendall import Floats
from vprobe.stats.labels import TestResults, Worth
from vprobe.stats.pairs import Axes, SignError
from vprobe.stats.ranking import equal_best, expected_accuracy, stored_rows
from vprobe.tables.model import IN_ACCURACY, TARGETS, MeasureColumn, ModelRow, Question, measure_columns, numbers_of


@dataclass
class PredictorScore:
    """One predictor's statistics on one target.

    `behind` is the leading measure's τ less this one's, and `ahead` this one's less the reference measure's.
    `adds` is the partial correlation. It, `labels_worth` and `sign_error` are for measures only.
    """

    tau: Statistic
    psi: Statistic
    psi_by: dict[str, Statistic]
    cmi: Statistic
    behind: Statistic = field(default_factory=Statistic)
    ahead: Statistic = field(default_factory=Statistic)
    adds: Statistic = field(default_factory=Statistic)
    labels_worth: Worth = field(default_factory=Worth)
    sign_error: SignError = field(default_factory=SignError)


@dataclass
class Predictor:
    """A measure, or a hyperparameter as its rival. `regret` is the test accuracy lost by its first choice.

    Where a measure is a drop from training accuracy, `as_error` is the test error that it expects.
    """

    name: str
    values: Floats
    hparam: str | None = None
    reason: str | None = None
    seconds: float | None = None
    regret: float | None = None
    scores: dict[str, PredictorScore] = field(default_factory=dict)
    as_error: Floats | None = None

    @property
    def count(self) -> int:
        """How many models have a value."""
        return int((~np.isnan(self.values)).sum())

    def values_for(self, target: str) -> Floats:
        """The values that are correlated with this target."""
        return self.as_error if target == "test_accuracy" and self.as_error is not None else self.values


class Analysis:
    """Every statistic of every predictor, on one group of models.

    `measures` go with `columns`. `notes` is for the report's cautions.
    `targets` are the gaps and the test error, and `target` names the one that conclusions are drawn on.
    """

    def __init__(self, models: Sequence[ModelRow], left_out: dict[str, int], question: Question) -> None:
        self.models, self.left_out, self.design = models, left_out, Design(models, question.hparams)
        self.notes: list[str] = []
        targets = {name: numbers_of(models, target.column) for name, target in TARGETS.items()}
        self.targets = {name: values for name, values in targets.items() if not np.isnan(values).all()}
        self.target = question.target if question.target in self.targets else next(iter(self.targets))
        self._accuracies = accuracies = numbers_of(models, "test_accuracy")
        self.columns = measure_columns(models)
        if question.measures is not None:
            self.columns = [c for name in dict.fromkeys(question.measures) for c in self.columns if c.measure == name]
        self.measures = list(map(self._measure, self.columns))
        self.rivals = [self._rival(name, values) for name, values in self.design.values.items()]
        self.reference, self.given = self._named(question.reference), self._named(question.given)
        self._weights = intervals.resampling_weights(self.design.clusters, question.seed)
        self._folds = intervals.random_folds(self.design.clusters, question.seed)
        self._axes = Axes(self.design)
        self._test = TestResults(models, self.design.order, question.test_size, question.seed)
        self._resampled: dict[tuple[str, bytes], Floats] = {}
        self.leaders: dict[str, Predictor] = {}
        for target in self.targets:
            for predictor in self.predictors:
                predictor.scores[target] = self._score(predictor, target)
            self._add_partial_correlations(target)
            self._compare_with_leader(target)
            self._compare_with_reference(target)
        self.random_regret = np.nanmax(accuracies) - np.nanmean(accuracies) if "accuracy" in self.targets else None
        self.ceiling, self.ceiling_is_from_answers = self._test.ceiling(targets["accuracy"])

    @property
    def predictors(self) -> list[Predictor]:
        """The measures, then the hyperparameters."""
        return self.measures + self.rivals

    def _named(self, name: str | None) -> Predictor | None:
        """The measure of this title, or the only one of this name. A group of models may lack it."""
        pairs = list(zip(self.measures, self.columns, strict=True))
        found = [m for m, column in pairs if column.title == name] or [m for m, c in pairs if c.measure == name]
        if len(found) > 1:
            titles = " or ".join(repr(measure.name) for measure in found)
            raise InputError(f"{name} was taken with several settings. Name {titles}.")
        return found[0] if found else None

    def _measure(self, column: MeasureColumn) -> Predictor:
        estimates = column.estimates.values()
        seconds = [estimate.seconds for estimate in estimates if estimate.seconds is not None]
        predictor = Predictor(column.title, column.signed_values(len(self.models)))
        predictor.seconds = float(np.median(seconds)) if seconds else None
        if column.typical.accuracy_drop:
            predictor.as_error = predictor.values.copy()
            for at in np.flatnonzero(~np.isnan(predictor.values)).tolist():
                predictor.as_error[at] = round(1 - expected_accuracy(self.models[at], column.estimates[at]), 9)
        if not predictor.count:
            predictor.reason = next((estimate.reason for estimate in estimates if estimate.reason), "it has no values")
        elif "accuracy" in self.targets:
            chosen = [row.model for row in equal_best(stored_rows(self.models, column))]
            lost = np.nanmax(self._accuracies) - np.sort(numbers_of(chosen, "test_accuracy")).mean()
            predictor.regret = None if np.isnan(lost) else float(lost)
        return predictor

    def _rival(self, name: str, labels: list[object]) -> Predictor:
        """A hyperparameter as a predictor, with the sign that serves it best, which flatters it a little."""
        values = as_numbers(labels)
        if values is None:
            return Predictor(f"{name} alone", np.full(len(labels), np.nan), name, "its values have no order")
        target = self.targets[self.target]
        known = kendall.known(values, target)
        if known.sum() > 1 and kendall.tau(values[known], target[known]) < 0:
            return Predictor(f"minus {name} alone", -values, name)
        return Predictor(f"{name} alone", values, name)

    def _score(self, predictor: Predictor, target: str) -> PredictorScore:
        x, y = predictor.values_for(target), self.targets[target]
        known = kendall.known(x, y)
        if reason := predictor.reason or _why_undefined(x[known], y[known]):
            nothing = Statistic(reason=reason)
            return PredictorScore(nothing, nothing, dict.fromkeys(self.design.values, nothing), nothing, nothing)
        tau = intervals.by_percentiles(self._taus(x, target, known), int(known.sum()))
        cmi = conditional_information(x[known], y[known], self.design.levels[known], self._folds[known])
        score = PredictorScore(tau, *self._axes.psi(x, y, self._folds), cmi)
        if target in IN_ACCURACY and not predictor.hparam:
            score.labels_worth = self._test.worth(x, y, tau)
            score.sign_error = self._axes.sign_error(x, y, self._test.sizes)
        return score

    def _taus(self, x: Floats, target: str, known: np.ndarray) -> Floats:
        """Kendall's τ on the `known` models, and then on each resample of them."""
        key = target, np.where(known, x, np.nan).tobytes()
        if key not in self._resampled:
            self._resampled[key] = kendall.weighted_tau(x[known], self.targets[target][known], self._weights[known])
        return self._resampled[key]

    def _add_partial_correlations(self, target: str) -> None:
        """Find what each measure adds to the given one, or else to the training loss and the hyperparameters."""
        losses = numbers_of(self.models, "train_loss")
        usual = [self.design.regressors(), *([] if np.isnan(losses).all() else [losses])]
        given = np.column_stack([self.given.values_for(target)] if self.given else usual)
        for measure in with_tau(self.measures, target):
            if measure is not self.given:
                x, y = measure.values_for(target), self.targets[target]
                measure.scores[target].adds = partial_correlation(x, y, given, self.design.clusters)

    def _differences(self, first: Predictor, second: Predictor, target: str) -> tuple[Floats, int]:
        """The first's τ less the second's in each resample of the models that both have, and their number."""
        one, other = first.values_for(target), second.values_for(target)
        known = kendall.known(one, other, self.targets[target])
        if known.sum() < FEWEST_MODELS:
            return np.array([np.nan]), int(known.sum())
        return self._taus(one, target, known) - self._taus(other, target, known), int(known.sum())

    def _compare_with_leader(self, target: str) -> None:
        scored = with_tau(self.measures, target)
        if not scored:
            return
        # A measure that only a few models have cannot lead on the strength of those few.
        most = max(predictor.count for predictor in scored)
        widespread = (predictor for predictor in scored if 2 * predictor.count >= most)
        leader = self.leaders[target] = max(widespread, key=lambda p: p.scores[target].tau.value or 0)
        for other in with_tau(self.predictors, target):
            if other is not leader:
                other.scores[target].behind = intervals.by_percentiles(*self._differences(leader, other, target))

    def _compare_with_reference(self, target: str) -> None:
        if self.reference is None:
            return
        compared, rows = [], []
        for measure in (measure for measure in self.measures if measure is not self.reference):
            differences, models = self._differences(measure, self.reference, target)
            measure.scores[target].ahead = intervals.by_percentiles(differences, models)
            if measure.scores[target].ahead.interval:
                compared.append(measure.scores[target])
                rows.append(differences)
        if compared:
            for score, ahead in zip(compared, intervals.simultaneous(np.array(rows)), strict=True):
                score.ahead = ahead


def with_tau(predictors: list[Predictor], target: str) -> list[Predictor]:
    """Those predictors whose τ with a target is defined."""
    return [predictor for predictor in predictors if predictor.scores[target].tau.value is not None]


def _why_undefined(x: Floats, y: Floats) -> str | None:
    if len(x) < FEWEST_MODELS:
        return f"it needs {FEWEST_MODELS} models"
    if (x == x[0]).all():
        return "it is the same for every model"
    return "the target is the same for every model" if (y == y[0]).all() else None
