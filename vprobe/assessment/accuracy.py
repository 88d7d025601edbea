"""From accuracy on stand-ins to an estimate of test accuracy, with an interval (docs/guides/assessing.md).

Stand-ins flatter a model that memorized their sources, and their flaws hurt a good one. How much they hurt shows in
the drop from them to a second generation, which is made from them in the same way.
"""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor

from vprobe.assessment.intervals import effective_count
from vprobe.assessment.pretraining import knows_other_words
from vprobe.errors import NotApplicable
from vprobe.models.model import Model
from vprobe.notes import MISSED_COPIES
from vprobe.records.assessment import Interval
from vprobe.records.check import Check
from vprobe.standins.making import StandIns
from vprobe.standins.scoring import Tally

NORMAL_90, NORMAL_80 = 1.645, 1.28
# A model that leads the best pilot by this much is unlike the pilots, and their errors say nothing of its own.
FAR_AHEAD = 0.2
# The first generation costs such a model about this share of what the second does.
DAMAGE_SHARE, DAMAGE_MARGIN = 2 / 3, 0.3
# Of its seeming lead over word counting, a pretrained model of text keeps about this share on real sentences.
PRETRAINED_SHARE, PRETRAINED_MARGIN = 0.7, 0.25
LEAST_MARGIN, LEAST_MARGIN_ON_TEXT, WIDEST = 0.015, 0.05, 0.3


def estimated_accuracy(model: Model, stand_ins: StandIns, predictions: Tensor) -> Interval:
    """The estimate with its 90% interval, from the predictions for the first stand-ins in their spread order.

    It raises NotApplicable where no useful interval can be given.
    """
    check = stand_ins.checks["accuracy"]
    if MISSED_COPIES in stand_ins.notes:
        raise NotApplicable(f"{MISSED_COPIES}. Give labelled new examples with --validation")
    if not check.passed:
        too_few = f"{check.examples} distinct examples are too few to check the stand-ins on"
        raise NotApplicable(check.obstacle or ("the stand-ins failed their self-check" if check.pilots else too_few))
    some = stand_ins.spread_order()[: len(predictions)]
    hits = Tally.of(predictions, stand_ins.labels[some], model.classes).hits
    on_stand_ins = float(hits.mean())
    sampling_error = NORMAL_90 * float(hits.std()) / math.sqrt(effective_count(hits, stand_ins.groups[some]))
    second_drop = partial(_second_drop, model, stand_ins, predictions)
    if stand_ins.word_counting is None:
        value, margin = corrected(on_stand_ins, check, second_drop)
    else:
        value, margin = _capped_by_word_counting(on_stand_ins, second_drop(), model, stand_ins)
    return _around(value, math.hypot(margin, sampling_error, check.group_cost, LEAST_MARGIN))


def corrected(on_stand_ins: float, check: Check, second_drop: Callable[[], float]) -> tuple[float, float]:
    """The estimate and its margin: by the pilots' errors for a model like them, and else by its second drop."""
    assert check.bias is not None and check.spread is not None and check.best_pilot is not None
    unlikeness = min(1.0, max(0.0, (on_stand_ins - check.best_pilot) / FAR_AHEAD))
    drop = second_drop() if unlikeness else 0.0
    # The pilots' bias is taken off as far as they agree on it. The rest of it widens the interval.
    agreement = check.bias**2 / max(1e-12, check.bias**2 + check.spread**2)
    agreed_bias = agreement * check.bias
    like_pilots = -agreed_bias, NORMAL_80 * math.hypot(check.spread, check.bias - agreed_bias)
    far_ahead = DAMAGE_SHARE * drop - max(0.0, agreed_bias), math.hypot(DAMAGE_MARGIN * drop, max(0.0, check.bias))
    correction, margin = (near + unlikeness * (far - near) for near, far in zip(like_pilots, far_ahead, strict=True))
    return on_stand_ins + correction, margin


def _capped_by_word_counting(
    on_stand_ins: float, drop: float, model: Model, stand_ins: StandIns
) -> tuple[float, float]:
    """The estimate and its margin for made-up sentences, which flatter a model that leans on familiar words.

    The undamaged accuracy is that on stand-ins plus DAMAGE_SHARE of the second generation's drop. A model whose
    undamaged accuracy is above the real one of word counting is lowered to that, and keeps PRETRAINED_SHARE of its
    lead if it is pretrained. It is never lowered by more than the stand-ins flatter word counting itself.
    """
    first, second = stand_ins.generations
    undamaged = on_stand_ins + DAMAGE_SHARE * drop
    counting = stand_ins.word_counting
    on_first, on_second = counting.accuracy_on(first), counting.accuracy_on(second)
    most_flattery = max(0.0, on_first + DAMAGE_SHARE * (on_first - on_second) - counting.real_accuracy)
    lead = undamaged - counting.real_accuracy
    if lead <= 0:
        return undamaged, math.hypot(LEAST_MARGIN_ON_TEXT, DAMAGE_MARGIN * drop)
    is_pretrained = knows_other_words(model, stand_ins.pool.sample.inputs)
    share, margin = (PRETRAINED_SHARE, PRETRAINED_MARGIN) if is_pretrained else (0, 0)
    value = max(undamaged - most_flattery, counting.real_accuracy + share * lead)
    return value, math.hypot(LEAST_MARGIN_ON_TEXT, margin * lead, NORMAL_90 * counting.stderr)


def _second_drop(model: Model, stand_ins: StandIns, predictions: Tensor) -> float:
    first, second = stand_ins.generations
    on_first = (predictions[: len(first)] == first.labels).double().mean()
    return max(0.0, float(on_first - (model.predictions(second.inputs) == second.labels).double().mean()))


def _around(value: float, margin: float) -> Interval:
    if 2 * margin > WIDEST:
        raise NotApplicable(f"an interval would be over {100 * WIDEST:.0f} points wide")
    value = min(1.0, max(0.0, value))
    return Interval(value, max(0.0, value - margin), min(1.0, value + margin))
