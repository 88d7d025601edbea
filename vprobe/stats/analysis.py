"""Every statistic of one group of models (docs/statistics.md)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vprobe.stats import kendall
from vprobe.stats.design import Design, as_numbers
from vprobe.stats.kendall import Floats
from vprobe.stats.ranking import standings
from vprobe.tables.model import GAPS, Column, Model, measure_columns

FEWEST_MODELS = 3
FEWEST_FOR_INTERVAL = 5
RESAMPLES = 1000


@dataclass(frozen=True)
class Question:
    """The options of `correlate` that the statistics depend on."""

    hparams: Sequence[str] | None = None
    measures: Sequence[str] | None = None
    max_train_loss: float | None = None
    test_size: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class Statistic:
    """A value with its 95% interval where it has one, or the reason why it is undefined."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    reason: str | None = None


@dataclass
class Score:
    """How one predictor does on one gap. `behind` is the leading measure's τ less its own, on the models both have."""

    tau: Statistic
    psi: Statistic
    psi_by: dict[str, Statistic]
    cmi: Statistic
    behind: Statistic = Statistic()


@dataclass
class Predictor:
    """A measure, or a hyperparameter as its rival. `regret` is the test accuracy lost by its first choice."""

    name: str
    values: Floats
    hparam: str | None = None
    reason: str | None = None
    seconds: float | None = None
    regret: float | None = None
    scores: dict[str, Score] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """How many models have a value."""
        return int((~np.isnan(self.values)).sum())


class Analysis:
    """`measures` go with `columns`. `notes` is for the report's cautions."""

    def __init__(self, models: Sequence[Model], left_out: dict[str, int], question: Question) -> None:
        self.models, self.left_out, self.design = models, left_out, Design(models, question.hparams)
        self.notes: list[str] = []
        gaps = {name: self.column(gap.column) for name, gap in GAPS.items()}
        self.gaps = {name: values for name, values in gaps.items() if not np.isnan(values).all()}
        self._weights = kendall.resampling_weights(self.design.clusters, RESAMPLES, question.seed)
        self._taus: dict[tuple[int, str, bytes], Floats] = {}
        self.columns = measure_columns(models)
        if question.measures is not None:
            self.columns = [c for name in dict.fromkeys(question.measures) for c in self.columns if c.measure == name]
        self.measures = list(map(self._measure, self.columns))
        self.rivals = [self._rival(name, values) for name, values in self.design.values.items()]
        self.leaders: dict[str, Predictor] = {}
        for gap in self.gaps:
            for predictor in self.predictors:
                predictor.scores[gap] = self._score(predictor, gap)
            self._compare(gap)
        accuracies = self.column("test_accuracy")
        self.random_regret = float(np.nanmax(accuracies) - np.nanmean(accuracies)) if "accuracy" in self.gaps else None
        self.ceiling = self._ceiling(question.test_size, question.seed)

    @property
    def predictors(self) -> list[Predictor]:
        """The measures, then the hyperparameters."""
        return self.measures + self.rivals

    def column(self, name: str) -> Floats:
        """A fit or a gap of each model."""
        return np.array([model.number(name) for model in self.models])

    def _measure(self, column: Column) -> Predictor:
        estimates = column.estimates.values()
        seconds = [estimate.seconds for estimate in estimates if estimate.seconds is not None]
        predictor = Predictor(column.title, column.signed_values(len(self.models)))
        predictor.seconds = float(np.median(seconds)) if seconds else None
        if not predictor.count:
            predictor.reason = next((estimate.reason for estimate in estimates if estimate.reason), "it has no values")
        elif "accuracy" in self.gaps:
            accuracies = self.column("test_accuracy")
            lost = np.nanmax(accuracies) - accuracies[standings(self.models, column)[0].position]
            predictor.regret = None if np.isnan(lost) else float(lost)
        return predictor

    def _rival(self, name: str, labels: list[object]) -> Predictor:
        """A hyperparameter gets the sign that serves it best on the first gap, which flatters it a little."""
        values = as_numbers(labels)
        if values is None:
            return Predictor(f"{name} alone", np.full(len(labels), np.nan), name, "its values have no order")
        gap = next(iter(self.gaps.values()))
        known = ~np.isnan(values + gap)
        if known.sum() > 1 and kendall.weighted_tau(values[known], gap[known], self._weights[:1, known])[0] < 0:
            return Predictor(f"minus {name} alone", -values, name)
        return Predictor(f"{name} alone", values, name)

    def _resampled(self, predictor: Predictor, gap: str, known: np.ndarray) -> Floats:
        key = id(predictor), gap, known.tobytes()
        if key not in self._taus:
            self._taus[key] = kendall.weighted_tau(
                predictor.values[known], self.gaps[gap][known], self._weights[:, known]
            )
        return self._taus[key]

    def _score(self, predictor: Predictor, gap: str) -> Score:
        known = ~np.isnan(predictor.values) & ~np.isnan(self.gaps[gap])
        x, y, levels = predictor.values[known], self.gaps[gap][known], self.design.levels[known]
        if reason := predictor.reason or _why_undefined(x, y):
            undefined = Statistic(reason=reason)
            return Score(undefined, undefined, dict.fromkeys(self.design.values, undefined), undefined, undefined)
        by = {
            name: _defined(kendall.granulated(x, y, levels, axis), f"no two models differ in {name} alone")
            for axis, name in enumerate(self.design.values)
        }
        parts = [statistic.value for statistic in by.values() if statistic.value is not None]
        absent = "no hyperparameter is known to vary: name them with --hparams"
        psi = _defined(
            float(np.mean(parts)) if parts else None,
            "no two models differ in one hyperparameter alone" if by else absent,
        )
        unconditioned = "it needs two hyperparameters, and models that agree on both yet differ in the predictor"
        cmi = kendall.conditional_information(x, y, levels)
        if predictor.hparam and len(by) > 1 and cmi is not None:
            # Given its own value, a hyperparameter says nothing; dropping those all-tied groups would hide that.
            cmi = 0.0
        return Score(
            _with_interval(self._resampled(predictor, gap, known), len(x)), psi, by, _defined(cmi, unconditioned)
        )

    def _compare(self, gap: str) -> None:
        scored = [p for p in self.measures if p.scores[gap].tau.value is not None]
        if not scored:
            return
        # A measure that only a few models have cannot lead on the strength of those few.
        most = max(predictor.count for predictor in scored)
        leader = self.leaders[gap] = max(
            (p for p in scored if 2 * p.count >= most), key=lambda p: p.scores[gap].tau.value or 0
        )
        for other in self.predictors:
            if other is not leader and other.scores[gap].tau.value is not None:
                known = ~(np.isnan(leader.values) | np.isnan(other.values) | np.isnan(self.gaps[gap]))
                other.scores[gap].behind = Statistic(reason="it shares too few models with the leader")
                if known.sum() >= FEWEST_MODELS:
                    difference = self._resampled(leader, gap, known) - self._resampled(other, gap, known)
                    other.scores[gap].behind = _with_interval(difference, int(known.sum()))

    def _ceiling(self, test_size: int | None, seed: int) -> Statistic:
        """The τ that the true gaps would score against gaps measured on test sets of this size."""
        sizes = np.array([test_size or model.test_size or np.nan for model in self.models])
        gaps, accuracies = self.gaps.get("accuracy", sizes * np.nan), self.column("test_accuracy")
        known = ~np.isnan(sizes + gaps)
        if known.sum() < FEWEST_MODELS or not 0 < gaps[known].var() < np.inf:
            return Statistic(reason="it needs the test set's size (--test-size) and accuracy gaps that differ")
        gaps, noise = gaps[known], np.sqrt(accuracies * (1 - accuracies) / sizes).clip(0)[known]
        truth = gaps * np.sqrt(max(1e-9, 1 - (noise**2).mean() / gaps.var(ddof=1)))
        generator, ones = np.random.default_rng(seed), np.ones((1, len(gaps)), dtype=np.float32)
        draws = max(3, min(200, 20_000 // len(gaps)))
        return Statistic(
            float(np.mean([kendall.weighted_tau(truth, generator.normal(truth, noise), ones) for _ in range(draws)]))
        )


def _why_undefined(x: Floats, y: Floats) -> str | None:
    if len(x) < FEWEST_MODELS:
        return f"it needs {FEWEST_MODELS} models"
    if (x == x[0]).all():
        return "it is the same for every model"
    return "the gap is the same for every model" if (y == y[0]).all() else None


def _defined(value: float | None, reason: str) -> Statistic:
    return Statistic(value, reason=reason if value is None else None)


def _with_interval(taus: Floats, models: int) -> Statistic:
    if np.isnan(taus[0]):
        return Statistic(reason="one of the two is constant on the models that they share")
    if models < FEWEST_FOR_INTERVAL:
        return Statistic(float(taus[0]), reason=f"an interval needs {FEWEST_FOR_INTERVAL} models")
    low, high = np.nanpercentile(taus[1:], [2.5, 97.5])
    return Statistic(float(taus[0]), (float(low), float(high)))
