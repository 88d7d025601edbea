"""The 90% interval of an accuracy on real examples, which may be few, or come in groups (docs/guides/evidence.md)."""

import math

from scipy.special import betaincinv, ndtri, stdtrit
from torch import Tensor

from vprobe.assessment.evidence import Evidence
from vprobe.records.assessment import CROSS_VALIDATION, TAIL, Interval

# The folds' training sets overlap, so their errors go together, and the true standard error is about this much larger.
OVERLAP = 1.25
# A model's error falls about as this power of the size of its training set.
ERROR_EXPONENT = 0.25


def interval_of(evidence: Evidence) -> Interval:
    """The accuracy with Clopper and Pearson's interval, widened for cross-validation's known biases."""
    if evidence.weighed:
        return evidence.weighed.accuracy
    return widened(evidence.accuracy, _count_of(evidence), evidence)


def widened(value: float, count: float, evidence: Evidence) -> Interval:
    """The interval of a share of `count` independent answers, widened for the known biases of their evidence."""
    low, high = clopper_pearson(value, count)
    return Interval(value, max(0.0, low - _luck(value, count, evidence)), min(1.0, high + _shortfall(value, evidence)))


def clopper_pearson(value: float, count: float) -> tuple[float, float]:
    """The ends of Clopper and Pearson's 90% interval for a share of `count` independent answers."""
    right, wrong = value * count, (1 - value) * count
    low = float(betaincinv(right, wrong + 1, TAIL)) if right > 0 else 0.0
    high = float(betaincinv(right + 1, wrong, 1 - TAIL)) if wrong > 0 else 1.0
    return low, high


def overlap_of(evidence: Evidence) -> float:
    """How many times as large the standard error is as that of independent answers."""
    return OVERLAP if evidence.source == CROSS_VALIDATION else 1.0


def shortfall_of(evidence: Evidence) -> float:
    """How much accuracy the folds' models may lack, for having been fitted on fewer examples."""
    return _shortfall(evidence.accuracy, evidence)


def _shortfall(value: float, evidence: Evidence) -> float:
    return (1 - value) * (1 - evidence.training_share**ERROR_EXPONENT)


def luck_of(evidence: Evidence) -> float:
    """How far the best of a search's candidates may lead by luck. They are alike, so it is half of the usual lead."""
    return _luck(evidence.accuracy, _count_of(evidence), evidence)


def _luck(value: float, count: float, evidence: Evidence) -> float:
    variance = value * (1 - value) / count
    return math.sqrt(variance * 2 * math.log(evidence.candidates)) / 2


def _count_of(evidence: Evidence) -> float:
    return effective_count(evidence.tally.hits, evidence.groups) / overlap_of(evidence) ** 2


def effective_count(hits: Tensor, groups: Tensor) -> float:
    """The number of independent answers that would say as much as these (Korn and Graubard 1998)."""
    distinct, places = groups.unique(return_inverse=True)
    if len(distinct) in (1, len(hits)):
        return len(distinct)
    sums = places.bincount(hits - hits.mean())
    variance = float(sums.square().sum()) / len(hits) ** 2 * len(distinct) / (len(distinct) - 1)
    count = min(len(hits), float(hits.var(correction=0)) / variance) if variance > 1e-15 else len(distinct)
    # The variance is itself uncertain where the groups are few.
    return count * float(ndtri(TAIL) / stdtrit(len(distinct) - 1, TAIL)) ** 2
