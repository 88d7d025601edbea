"""The table of scores that stored records and racing models both fill, with its order and its test of ties."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from vprobe.records.check import Check
from vprobe.records.estimate import ON_STAND_INS, Answers, Estimate
from vprobe.stats.kendall import Floats
from vprobe.tables.model import MeasureColumn, ModelRow, numbers_of

TIER_WIDTH = 0.05
# Among more models than the first number, the ties of all pairs would fill the output, so only the leaders' are judged.
MOST_ALL_TIED, LEADERS = 1000, 100


@dataclass(frozen=True)
class Score:
    """A number that models are ordered by, larger being better, with its sampling error.

    Attributes:
        samples: The number of independent values behind `stderr`.
        inputs: A key of the inputs that the model answered. Scores with the same key are compared value by value.
        values: The independent values. Stored answers stay packed, since a table may have thousands.
    """

    value: float
    stderr: float
    samples: float
    inputs: str | None = None
    values: list[float] | Answers | None = None

    @classmethod
    def of(cls, value: float, values: ArrayLike, inputs: str | None) -> "Score":
        """A score whose error is that of the mean of independent values, such as jackknife values."""
        array = np.asarray(values)
        stderr = math.sqrt(array.var() / max(1, len(array) - 1))
        return cls(value, stderr, len(array), inputs, array.tolist())

    def deviations(self) -> Floats:
        """The independent values, less their mean."""
        values = self.values.by_example() if isinstance(self.values, Answers) else np.array(self.values)
        return values - values.mean()


@dataclass(eq=False)
class ScoreRow:
    """One model in the table of scores.

    Attributes:
        score: The chosen metric on stand-ins, or a stored measure with its sign turned.
        metrics: Each metric on stand-ins, by name.
        estimate: The stored measure, which a racing model does not have.
        tier: A model in a higher tier goes after all those in lower ones, whatever its score.
        on_unlabelled: Its estimated accuracy on unlabelled inputs, which then decides in the place of `score`.
    """

    model: ModelRow
    score: Score
    metrics: dict[str, float] = field(default_factory=dict)
    stand_ins_seen: int | None = None
    check: Check | None = None
    estimate: Estimate | None = None
    tier: int = 0
    on_unlabelled: Score | None = None

    @property
    def deciding(self) -> Score:
        """The score that gives its place and its ties."""
        return self.on_unlabelled or self.score


def best_first(rows: Iterable[ScoreRow]) -> list[ScoreRow]:
    """Sort the rows by tier and score. Models that were measured wrongly go last, and equal ones keep their order."""
    return sorted(rows, key=lambda row: (row.model.is_measured_wrongly, row.tier, -row.deciding.value))


def ties(rows: Sequence[ScoreRow]) -> list[list[int]]:
    """For each of the sorted rows, the positions of the others in its tier that it cannot be told from."""
    judged = len(rows) if len(rows) <= MOST_ALL_TIED else LEADERS
    tiers = np.array([row.tier for row in rows])
    tied = (tiers[:judged, None] == tiers) & ~told_apart([row.deciding for row in rows], judged)
    np.fill_diagonal(tied, False)
    return [np.flatnonzero(line).tolist() for line in (*tied, *tied.T[judged:])]


def told_apart(scores: Sequence[Score], judged: int, least_stderrs: float = 0) -> NDArray[np.bool_]:
    """A (judged, scores) matrix of whether a t-test tells each of the first scores from each score.

    The test is paired where both models answered the same inputs, and Welch's where they did not. Its level of 5%
    holds for all pairs at once (Bonferroni), since the best of many equal models leads the rest by chance.
    """
    values, stderrs, samples = np.array([(score.value, score.stderr, score.samples) for score in scores]).T
    own_inverse_freedom = 1 / np.maximum(samples - 1, 1)
    variances = stderrs[:judged, None] ** 2 + stderrs**2
    welch_terms = stderrs**4 * own_inverse_freedom
    inverse_freedom = (welch_terms[:judged, None] + welch_terms) / np.maximum(variances**2, 1e-300)
    for inputs in {score.inputs for score in scores[:judged]} - {None}:
        paired = np.flatnonzero([score.inputs == inputs for score in scores])
        first = paired[paired < judged]
        # Only so many scores are unpacked at once.
        for second in np.array_split(paired, math.ceil(len(paired) / MOST_ALL_TIED)):
            cells = np.ix_(first, second)
            variances[cells] = _paired_variances([scores[at] for at in first], [scores[at] for at in second])
            inverse_freedom[cells] = own_inverse_freedom[second]
    # The quantile is smooth in the inverse of the degrees of freedom, so a small table serves every pair.
    grid = np.linspace(1e-9, 1, 200)
    pairs = max(1, math.comb(len(scores), 2))
    quantiles = np.interp(inverse_freedom, grid, stdtrit(1 / grid, 1 - 0.025 / pairs))
    return np.abs(values[:judged, None] - values) > quantiles.clip(least_stderrs) * np.sqrt(variances)


def _paired_variances(first: list[Score], second: list[Score]) -> Floats:
    """The variance of the mean difference between each of the first scores and each of the second."""
    left, right = (np.stack([score.deviations() for score in scores]) for scores in (first, second))
    squares = (left**2).sum(1)[:, None] + (right**2).sum(1) - 2 * left @ right.T
    count = left.shape[1]
    return squares.clip(0) / (count * max(1, count - 1))


def stored_rows(models: Sequence[ModelRow], column: MeasureColumn, metric: str = "accuracy") -> list[ScoreRow]:
    """A row for each model that has a value of a stored measure.

    A drop in accuracy gives an expected accuracy, which alone decides. Any other measure predicts a gap, and a model
    that hardly fits has a small one, so tiers of training accuracy come first.
    """
    gaps = column.signed_values(len(models))
    known = np.flatnonzero(~np.isnan(gaps)).tolist()
    rows = [_stored_row(models[at], column.estimates[at], gaps[at], metric) for at in known]
    if not column.typical.accuracy_drop:
        fits = np.nan_to_num(numbers_of((row.model for row in rows), "train_accuracy"))
        for row, tier in zip(rows, (fits.max() - fits) / TIER_WIDTH - 1e-9, strict=True):
            row.tier = int(tier)
    return rows


def _stored_row(model: ModelRow, estimate: Estimate, gap: float, metric: str) -> ScoreRow:
    value = expected_accuracy(model, estimate, metric) if estimate.accuracy_drop else -gap
    answers, inputs = estimate.answers, None
    if answers and answers.count > answers.copies:
        inputs = f"{answers.count} of {answers.inputs} in {answers.copies} copies"
    if metric == "accuracy":
        score = Score(value, estimate.stderr or 0, estimate.samples or math.inf, inputs, answers)
    else:
        score = Score.of(value, estimate.jackknife[metric], inputs)
    row = ScoreRow(model, score, check=estimate.checks.get(metric), estimate=estimate)
    if estimate.accuracy_drop and not math.isnan(model.number("train_accuracy")):
        row.metrics = {name: estimate.details[key] for name, key in ON_STAND_INS.items() if key in estimate.details}
        row.metrics["accuracy"] = expected_accuracy(model, estimate)
        row.stand_ins_seen = answers.count if answers else None
    return row


def expected_accuracy(model: ModelRow, drop: Estimate, metric: str = "accuracy") -> float:
    """The metric on stand-ins where it is stored, and else the training accuracy less the drop."""
    stored = drop.details.get(ON_STAND_INS[metric])
    return float(np.nan_to_num(model.number("train_accuracy")) - drop.value if stored is None else stored)
