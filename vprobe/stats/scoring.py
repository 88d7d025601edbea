"""How one predictor does on one target. What all predictors share is worked out once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vprobe.stats import intervals, kendall, labels, pairs
from vprobe.stats.conditional import conditional_information, partial_correlation
from vprobe.stats.design import Design
from vprobe.stats.intervals import Statistic
from vprobe.stats.kendall import Floats
from vprobe.stats.labels import LabelTrials, Worth
from vprobe.stats.pairs import Pairs, SignError
from vprobe.tables.model import TEST_ACCURACY, ModelRow, numbers_of

FEWEST_MODELS = 3
IN_ACCURACY = ("accuracy", TEST_ACCURACY)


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


class Scorer:
    """Computes the statistics of predictors, each an array with a value or NaN for every model."""

    def __init__(
        self, models: Sequence[ModelRow], design: Design, targets: dict[str, Floats], test_size: int | None, seed: int
    ) -> None:
        self.models, self.design, self.targets, self.seed = models, design, targets, seed
        self._test_sizes = np.array([test_size or model.test_size or np.nan for model in models])
        self._test_accuracies = numbers_of(models, TEST_ACCURACY)
        self._weights = intervals.resampling_weights(design.clusters, seed)
        self._folds = intervals.random_folds(design.clusters, seed)
        self._taus: dict[tuple[str, bytes], Floats] = {}
        self._label_trials: dict[bytes, LabelTrials | str] = {}

    def score(self, x: Floats, target: str, reason: str | None) -> PredictorScore:
        """A predictor's τ, Ψ and CMI on a target."""
        y, known = self.targets[target], self._known(x, target)
        reason = reason or _why_undefined(x[known], y[known])
        if reason:
            undefined = Statistic(reason=reason)
            return PredictorScore(
                undefined, undefined, dict.fromkeys(self.design.values, undefined), undefined, undefined
            )
        tau = intervals.by_percentiles(self.taus(x, target, known), int(known.sum()))
        cmi = conditional_information(x[known], y[known], self.design.levels[known], self._folds[known])
        return PredictorScore(tau, *self._psi(x, y), cmi)

    def taus(self, x: Floats, target: str, known: np.ndarray) -> Floats:
        """Kendall's τ on the `known` models, and then on each resample of them."""
        key = target, np.where(known, x, np.nan).tobytes()
        if key not in self._taus:
            weights = self._weights if known.all() else self._weights[known]
            self._taus[key] = kendall.weighted_tau(x[known], self.targets[target][known], weights)
        return self._taus[key]

    def partial(self, x: Floats, target: str, given: Floats | None) -> Statistic:
        """The partial correlation, given another measure, or else the training loss and the hyperparameters."""
        columns = self._usual_conditions if given is None else given[:, None]
        known = self._known(x, target) & ~np.isnan(columns).any(1)
        if not columns.size or known.sum() < FEWEST_MODELS:
            return Statistic(reason="a partial correlation needs a training loss, a hyperparameter or --given")
        independent = len(np.unique(self.design.clusters[known]))
        return partial_correlation(x[known], self.targets[target][known], columns[known], independent)

    def sign_error(self, x: Floats, target: str) -> SignError:
        """A predictor's sign error, on a target in units of accuracy."""
        if isinstance(self._axes, str):
            return SignError(reason=self._axes)
        return pairs.sign_error(self._axes, x, self.targets[target], self._test_sizes)

    def worth(self, x: Floats, target: str, tau: Statistic) -> Worth:
        """How many held-out labels a predictor is worth, on a target in units of accuracy."""
        trials = self._label_trials_for(self._known(x, target))
        if isinstance(trials, str):
            return Worth(reason=trials)
        y = self.targets[target]
        return trials.worth(x, y, (y + self._test_accuracies).round(12), tau)

    def ceiling(self) -> tuple[Statistic, bool]:
        """The noise ceiling of the accuracy gap, and whether it is from answers. Else errors count as independent."""
        gaps = self.targets.get("accuracy", self._test_sizes * np.nan)
        known = ~np.isnan(self._test_sizes + gaps)
        if known.sum() < FEWEST_MODELS or not 0 < gaps[known].var() < np.inf:
            return Statistic(reason="it needs the test set's size (--test-size) and accuracy gaps that differ"), False
        trials = self._label_trials_for(known)
        if isinstance(trials, LabelTrials):
            return Statistic(labels.ceiling(gaps[trials.positions], trials.noise())), True
        accuracies, draws = self._test_accuracies[known], max(3, min(200, 20_000 // known.sum()))
        errors = np.sqrt((accuracies * (1 - accuracies)).clip(0) / self._test_sizes[known])
        noise = np.random.default_rng(self.seed).normal(0, errors, (draws, len(errors)))
        return Statistic(labels.ceiling(gaps[known], noise)), False

    def _psi(self, x: Floats, y: Floats) -> tuple[Statistic, dict[str, Statistic]]:
        names = self.design.values
        if isinstance(self._axes, str):
            return Statistic(reason=self._axes), dict.fromkeys(names, Statistic(reason=self._axes))
        along = np.array([axis.granulated(x, y, self._folds) for axis in self._axes])
        counts = [axis.independent for axis in self._axes]
        by = {name: pairs.psi(row, name, count) for name, row, count in zip(names, along, counts, strict=True)}
        return pairs.psi(pairs.known_means(along), "one hyperparameter", min(sum(counts), len(x) - 1)), by

    @cached_property
    def _axes(self) -> list[Pairs] | str:
        """The pairs along each hyperparameter, or why there are none."""
        try:
            axes = [Pairs(self.design.levels, axis) for axis in range(len(self.design.values))]
        except MemoryError as error:
            return str(error)
        return axes or "no hyperparameter is known to vary: name them with --hparams"

    def _label_trials_for(self, known: np.ndarray) -> LabelTrials | str:
        """The trials on these models, or why there are none."""
        key = known.tobytes()
        if key not in self._label_trials:
            positions = np.flatnonzero(known)
            answers = [self.models[position].test_answers for position in positions.tolist()]
            reason = labels.why_not_comparable(answers)
            self._label_trials[key] = reason or LabelTrials(list(filter(None, answers)), positions, self.seed)
        return self._label_trials[key]

    @cached_property
    def _usual_conditions(self) -> Floats:
        losses = numbers_of(self.models, "train_loss")
        return np.column_stack([self.design.regressors(), *([] if np.isnan(losses).all() else [losses])])

    def _known(self, x: Floats, target: str) -> np.ndarray:
        return ~np.isnan(x) & ~np.isnan(self.targets[target])


def _why_undefined(x: Floats, y: Floats) -> str | None:
    if len(x) < FEWEST_MODELS:
        return f"it needs {FEWEST_MODELS} models"
    if (x == x[0]).all():
        return "it is the same for every model"
    return "the target is the same for every model" if (y == y[0]).all() else None
