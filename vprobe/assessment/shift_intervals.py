"""The 90% interval of an accuracy that was estimated on unlabelled inputs (docs/guides/assessing.md)."""

import math
from typing import NamedTuple

from vprobe.assessment.intervals import clopper_pearson
from vprobe.records.assessment import Interval
from vprobe.records.fitted import ShiftMargins


class UnlabelledEstimate(NamedTuple):
    """An estimate on `input_count` inputs. `if_shares_moved` is a second estimate, where two are possible."""

    value: float
    input_count: int
    differs: bool | None
    if_shares_moved: float | None = None


def shifted_interval(estimate: UnlabelledEstimate, accuracy: Interval, margins: ShiftMargins) -> Interval:
    """The range of the estimate's errors, widened to hold any rival estimate. `accuracy` is the test accuracy."""
    ends = list(range_of_errors(estimate, accuracy, margins))
    if not estimate.differs:
        ends += [accuracy.low, accuracy.high]
    if estimate.if_shares_moved is not None:
        ends.append(estimate.if_shares_moved)
    return Interval(estimate.value, max(0.0, min(ends)), min(1.0, max(ends)))


def range_of_errors(estimate: UnlabelledEstimate, accuracy: Interval, margins: ShiftMargins) -> tuple[float, float]:
    """The range that allows for chance, for the error of the evidence, and for a change of the data."""
    value, of_change = estimate.value, margins.where(estimate.differs)
    low, high = clopper_pearson(value, estimate.input_count)
    below = math.hypot(value - low, accuracy.margin, of_change)
    above = math.hypot(high - value, accuracy.margin, of_change)
    return value - below, value + above
