"""The table of scores that stored records and racing models both fill, with its order and its test of ties."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from vprobe.records.assessment import STAND_INS, VALIDATION, Asked, Interval, Source
from vprobe.records.check import Check
from vprobe.records.estimate import ON_STAND_INS, Answers, Estimate
from vprobe.stats.kendall import Floats
from vprobe.tables.model import MeasureColumn, ModelRow, numbers_of

TIER_WIDTH = 0.05
# How often some pair of equal models is told apart. With a race's early stops, that makes 5%.
LEVEL = 0.04
# Among more models than the first number, the ties of all pairs would fill the output, so only the leaders' are judged.
MOST_ALL_TIED, LEADERS = 1000, 100
# The number of labels that would decide a tie is for a lead of at least this, or of half of today's margin.
SMALL_LEAD = 0.02


@dataclass(frozen=True)
class Score:
    """A number that models are ordered by, larger being better, with its sampling error.

    Attributes:
        samples: The number of independent values behind `stderr`.
        inputs: A key of the inputs that the model answered. Scores with the same key are compared value by value.
        values: The independent values. Stored answers stay packed, since a table may have thousands.
        error: How far it is known to be off beside that, as stand-ins are on the pilots.
    """

    value: float
    stderr: float
    samples: float
    inputs: str | None = None
    values: list[float] | Answers | None = None
    error: float = 0.0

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


NO_SCORE = Score(0.0, 0.0, math.inf, error=1.0)


@dataclass(eq=False)
class ScoreRow:
    """One model in the table of scores.

    Attributes:
        score: The chosen metric on its evidence, or a stored measure with its sign turned.
        metrics: Each metric on its evidence, by name.
        estimate: The stored measure, which a racing model does not have.
        tier: A model in a higher tier goes after all those in lower ones, whatever its score.
        on_unlabelled: Its score on unlabelled inputs, which then decides in the place of `score`.
        unlabelled_interval: That score as an estimate of accuracy, where it can be one.
        accuracy: Its estimated test accuracy. `reason` says why it has none.
        baseline: The accuracy of always guessing the largest class.
        tie_broken_by: The other evidence that orders the tied leaders, and `precedence` is their score with it.
        asked: What its evidence is worth, where that is the questions of `ask`.
    """

    model: ModelRow
    score: Score
    metrics: dict[str, float] = field(default_factory=dict)
    stand_ins_seen: int | None = None
    check: Check | None = None
    estimate: Estimate | None = None
    tier: int = 0
    on_unlabelled: Score | None = None
    unlabelled_interval: Interval | None = None
    evidence: Source | Literal["vote"] | None = None
    accuracy: Interval | None = None
    reason: str | None = None
    baseline: float | None = None
    tie_broken_by: str | None = None
    precedence: float = -math.inf
    asked: Asked | None = None

    @property
    def deciding(self) -> Score:
        """The score that gives its place and its ties."""
        return self.on_unlabelled or (self.score if self.has_order else NO_SCORE)

    @property
    def has_order(self) -> bool:
        """Whether its score says anything. Models without one are tied, and keep the order of their names."""
        return not (self.check and self.check.obstacle)


def best_first(rows: Iterable[ScoreRow]) -> list[ScoreRow]:
    """Sort the rows by tier and score. Models that were measured wrongly go last, and equal ones keep their order."""
    return sorted(rows, key=_place)


def equal_best(rows: Sequence[ScoreRow]) -> list[ScoreRow]:
    """The best row, and any others with exactly its score."""
    first_place = min(map(_place, rows))
    return [row for row in rows if _place(row) == first_place]


def _place(row: ScoreRow) -> tuple[bool, int, float, float]:
    return row.model.is_measured_wrongly, row.tier, -row.precedence, -row.deciding.value


def on_one_scale(row: ScoreRow) -> None:
    """Correct a score on stand-ins as its estimate is, to stand beside real ones. After a failed check it goes last."""
    if row.accuracy is None:
        row.tier = int(not (row.check and row.check.passed))
        return
    value = row.score.value + row.accuracy.value - row.metrics["accuracy"]
    row.score = replace(row.score, value=value, error=max(row.score.error, row.accuracy.margin))


def break_tie(leaders: Sequence[ScoreRow], others: Sequence[ScoreRow]) -> None:
    """Order tied rows by the mean of their own scores and those in `others`, each weighted by its precision."""
    own, other = (_variance_of_leads([row.score for row in rows]) for rows in (leaders, others))
    for row, second in zip(leaders, others, strict=True):
        row.precedence = (other * row.score.value + own * second.score.value) / (own + other)
        row.tie_broken_by = second.evidence


def _variance_of_leads(scores: list[Score]) -> float:
    """The mean squared error of the difference between the first score and another."""
    variances, _ = _variances(scores, judged=1)
    return float(variances[0, 1:].mean()) + max(score.error for score in scores) ** 2 + 1e-12


def ties(rows: Sequence[ScoreRow], metric: str = "accuracy") -> list[list[int]]:
    """For each of the sorted rows, the positions of the others in its tier that it cannot be told from."""
    judged = len(rows) if len(rows) <= MOST_ALL_TIED else LEADERS
    tiers = np.array([row.tier for row in rows])
    tied = (tiers[:judged, None] == tiers) & ~told_apart([row.deciding for row in rows], judged)
    # The order on stand-ins may go against the corrected estimates, and is then no clear one.
    have_estimates = [metric == "accuracy" and row.evidence == STAND_INS and not row.on_unlabelled for row in rows]
    estimates = np.where(have_estimates, [row.accuracy.value if row.accuracy else np.nan for row in rows], np.nan)
    leads = (estimates[:judged, None] - estimates) * np.sign(np.arange(len(rows)) - np.arange(judged)[:, None])
    tied |= leads <= _known_errors([row.deciding for row in rows], judged)
    np.fill_diagonal(tied, False)
    return [np.flatnonzero(line).tolist() for line in (*tied, *tied.T[judged:])]


def told_apart(scores: Sequence[Score], judged: int, level: float = LEVEL) -> NDArray[np.bool_]:
    """A (judged, scores) matrix of whether a t-test tells each of the first scores from each score.

    The test is paired where both models answered the same inputs, and Welch's where they did not. Its level
    holds for all pairs at once (Bonferroni), since the best of many equal models leads the rest by chance.
    """
    values = np.array([score.value for score in scores])
    least_leads = np.hypot(_lucky_leads(scores, judged, level), _known_errors(scores, judged))
    return np.abs(values[:judged, None] - values) > least_leads


def standard_errors_of_leads(scores: Sequence[Score]) -> Floats:
    """The standard error of the first score's lead over each score."""
    return np.sqrt(_variances(scores, 1)[0][0])


def labels_to_decide(rows: Sequence[ScoreRow], tied: list[int]) -> int | None:
    """About how many more asked labels would tell the first row from each tied one, unless its lead is very small."""
    if not tied or (asked := rows[0].asked) is None or asked.skipped > SMALL_LEAD:
        return None
    scores = [row.score for row in rows]
    # The square of the first error falls as the variance does, and the second itself. Skipped questions stay.
    sampling, known = _lucky_leads(scores, 1, LEVEL)[0, tied], _known_errors(scores, 1)[0, tied] - asked.skipped
    smallest = np.minimum(SMALL_LEAD, np.hypot(sampling, known) / 2)
    leads = np.maximum(smallest, [scores[0].value - scores[place].value for place in tied])
    variance_share = (2 * leads**2 / (sampling**2 + np.hypot(sampling**2, 2 * known * leads))).min()
    needed = 1 / (min(1, variance_share) * (1 / asked.labels - 1 / asked.inputs) + 1 / asked.inputs)
    return min(10 * math.ceil(round(needed - asked.labels) / 10), asked.inputs - asked.labels)


def _lucky_leads(scores: Sequence[Score], judged: int, level: float) -> Floats:
    """The largest lead that sampling error explains, of each of the first scores over each score."""
    variances, inverse_freedom = _variances(scores, judged)
    # The quantile is smooth in the inverse of the degrees of freedom, so a small table serves every pair.
    grid = np.linspace(1e-9, 1, 200)
    pairs = max(1, math.comb(len(scores), 2))
    return np.interp(inverse_freedom, grid, stdtrit(1 / grid, 1 - level / 2 / pairs)) * np.sqrt(variances)


def _known_errors(scores: Sequence[Score], judged: int) -> Floats:
    errors = np.array([score.error for score in scores])
    return np.maximum(errors[:judged, None], errors)


def _variances(scores: Sequence[Score], judged: int) -> tuple[Floats, Floats]:
    """The variance of each of the first scores less each score, and the inverse of its degrees of freedom."""
    stderrs, samples = np.array([(score.stderr, score.samples) for score in scores]).T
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
    return variances, inverse_freedom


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
    if row.check:
        row.evidence = VALIDATION if row.check.is_of_real_examples else STAND_INS
        row.score = replace(score, error=row.check.known_error)
    if estimate.accuracy_drop and not math.isnan(model.number("train_accuracy")):
        row.metrics = {name: estimate.details[key] for name, key in ON_STAND_INS.items() if key in estimate.details}
        row.metrics["accuracy"] = expected_accuracy(model, estimate)
        row.stand_ins_seen = answers.count if answers else None
    return row


def expected_accuracy(model: ModelRow, drop: Estimate, metric: str = "accuracy") -> float:
    """The metric on stand-ins where it is stored, and else the training accuracy less the drop."""
    stored = drop.details.get(ON_STAND_INS[metric])
    return float(np.nan_to_num(model.number("train_accuracy")) - drop.value if stored is None else stored)
