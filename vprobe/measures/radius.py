"""The search for how far a model's weights can be moved."""

import math
from collections.abc import Callable

from vprobe.errors import NotApplicable

SMALLEST, LARGEST = 1e-9, 1e4


def radius_at(cost: Callable[[float], float], target: float, guess: float, tolerance: float) -> float:
    """The radius at which a growing `cost` reaches `target`, to within the relative `tolerance` on the cost.

    Costs grow roughly as a power of the radius, so the bracket is cut where that power law predicts, and bisected
    where that makes slow progress.
    """
    low, high = math.log(SMALLEST), math.log(LARGEST)
    at = math.log(guess)
    power = 2.5
    last_at, last_miss = at, 0.0
    for attempt in range(60):
        found = cost(math.exp(at))
        miss = math.log(max(found, target * 1e-2) / target) if found < target * 1e3 else math.log(1e3)
        slope = 0.0 if at == last_at else (miss - last_miss) / (at - last_at)
        if slope > 0:
            power = min(max(slope, 0.5), 10)
        low, high = (at, high) if miss < 0 else (low, at)
        proposal = at - miss / power
        if abs(miss) < tolerance:
            return math.exp(min(max(proposal, low), high))
        if high - low < tolerance / 10:
            break
        last_at, last_miss = at, miss
        at = proposal if low < proposal < high and (attempt < 6 or attempt % 2) else (low + high) / 2
    if high >= math.log(LARGEST):
        raise NotApplicable(
            f"no change of the weights makes the model worse by {target}, since it fits no better than chance"
        )
    return math.exp((low + high) / 2)
