"""From accuracy on stand-ins to an estimate of test accuracy, with an interval (docs/guides/assessing.md)."""

import math

import numpy as np
from torch import Tensor

from vprobe.errors import NotApplicable
from vprobe.notes import MISSED_COPIES
from vprobe.records.assessment import Interval
from vprobe.records.check import Pilots
from vprobe.records.fitted import Fitted, fitted
from vprobe.standins.making import StandIns


def estimated_accuracy(stand_ins: StandIns, hits: Tensor) -> Interval:
    """The estimate, from how probably each answer is right. It raises NotApplicable where none can be given."""
    check = stand_ins.checks["accuracy"]
    if MISSED_COPIES in stand_ins.notes:
        raise NotApplicable(f"{MISSED_COPIES}. Give labelled new examples with --validation")
    if not check.passed or stand_ins.pilots is None:
        too_few = (
            f"{check.examples} distinct examples are too few to check the stand-ins on. Give labelled new examples "
            "with --validation"
        )
        raise NotApplicable(check.obstacle or ("the stand-ins failed their self-check" if check.pilots else too_few))
    # A ready-made set may be far smaller than those that the margin was fitted on.
    sampling_error = 0.0 if stand_ins.generator else 2 * float(hits.std()) / math.sqrt(len(hits))
    other_error = math.hypot(check.group_cost, sampling_error)
    return interval(float(hits.mean()), stand_ins.pilots, stand_ins.pool.kind, fitted(), other_error)


def interval(on_stand_ins: float, pilots: Pilots, kind: str, fit: Fitted, other_error: float = 0.0) -> Interval:
    """The accuracy on stand-ins less a share of the pilots' bias, with its 90% interval."""
    if fit.on(kind).gives != "estimate":
        raise NotApplicable(f"no estimate from stand-ins is known to hold for {kind}. Give --validation")
    value = float(np.clip(on_stand_ins - fit.bias_share * bias_of(pilots), 0, 1))
    if value - max(pilots.real) > fit.reach:
        raise NotApplicable(
            "the model is far better than the small models that the stand-ins were checked on, so their error on it "
            "is unknown. Give labelled new examples with --validation, such as those that `vprobe ask` picks"
        )
    margin = math.hypot(fit.on(kind).margin * scale(value, pilots), other_error)
    return Interval(value, max(0.0, value - margin), min(1.0, value + margin))


def bias_of(pilots: Pilots) -> float:
    """How much the stand-ins flatter the pilots, on average."""
    return float(np.subtract(pilots.on_stand_ins, pilots.real).mean())


def scale(value: float, pilots: Pilots) -> float:
    """What an estimate's error grows with: one answer's deviation. One more hit and one more miss keep it above 0."""
    accuracy = (value * pilots.examples + 1) / (pilots.examples + 2)
    return math.sqrt(accuracy * (1 - accuracy))
