"""From accuracy on stand-ins to an estimate of test accuracy, with an interval (docs/guides/assessing.md).

Stand-ins flatter a model that memorized their sources, and their flaws hurt a good one. How much they hurt shows in
the drop from them to a second generation, which is made from them in the same way.
"""

import math
from collections.abc import Callable

from vprobe.assessment.answering import Answering
from vprobe.data.split import Split
from vprobe.errors import NotApplicable
from vprobe.records.assessment import Interval
from vprobe.records.check import Check
from vprobe.records.estimate import Estimate
from vprobe.standins.making import Maker

NORMAL_90 = 1.645
SECOND_GENERATION = 2000
# A model that leads the best pilot by this much is unlike the pilots, and their errors say nothing of its own.
FAR_AHEAD = 0.2
# The first generation costs such a model about this share of what the second does.
DAMAGE_SHARE, DAMAGE_DOUBT = 2 / 3, 0.3
# Of its seeming lead over word counting, a pretrained model of text keeps about this share on real sentences.
PRETRAINED_SHARE, PRETRAINED_DOUBT = 0.7, 0.25
LEAST_DOUBT, LEAST_DOUBT_ON_TEXT, WIDEST = 0.015, 0.05, 0.3


def estimated_accuracy(answering: Answering) -> Interval:
    """It raises NotApplicable where no useful interval can be given."""
    check = answering.check
    by_source = Estimate.mean_of(answering.tally.hits.view(answering.made.copies, -1).mean(0))
    on_stand_ins = by_source.value or 0
    sampling_error = math.inf if by_source.stderr is None else NORMAL_90 * by_source.stderr
    if check.is_of_real_examples:
        return _around(on_stand_ins, sampling_error)
    if not check.pilots:
        raise NotApplicable(f"{check.examples} distinct examples are too few to check the stand-ins on")
    if answering.is_of_made_up_text:
        value, doubt = _of_text(on_stand_ins, answering)
    else:
        value, doubt = corrected(on_stand_ins, check, lambda: _second_drop(answering, _generations(answering)))
    return _around(value, math.hypot(doubt, sampling_error, LEAST_DOUBT))


def corrected(on_stand_ins: float, check: Check, second_drop: Callable[[], float]) -> tuple[float, float]:
    """The estimate and its margin: by the pilots' errors for a model like them, and else by its second drop."""
    assert check.bias is not None and check.spread is not None and check.best_pilot is not None
    unlikeness = min(1.0, max(0.0, (on_stand_ins - check.best_pilot) / FAR_AHEAD))
    drop = second_drop() if unlikeness else 0.0
    # The pilots' bias is taken off as far as they agree on it. The rest of it widens the interval.
    agreed_bias = check.bias**3 / max(1e-12, check.bias**2 + check.spread**2)
    like_pilots = -agreed_bias, 1.28 * math.hypot(check.spread, check.bias - agreed_bias)
    far_ahead = DAMAGE_SHARE * drop - max(0.0, agreed_bias), math.hypot(DAMAGE_DOUBT * drop, max(0.0, check.bias))
    correction, doubt = (near + unlikeness * (far - near) for near, far in zip(like_pilots, far_ahead, strict=True))
    return on_stand_ins + correction, doubt


def _of_text(on_stand_ins: float, answering: Answering) -> tuple[float, float]:
    """Without the flaws' damage, the truth lies between no flattery and as much as word counting gets."""
    first, second = _generations(answering)
    drop = _second_drop(answering, (first, second))
    undamaged = on_stand_ins + DAMAGE_SHARE * drop
    counting = answering.word_counting
    on_first, on_second = counting.accuracy_on(first), counting.accuracy_on(second)
    most_flattery = max(0.0, on_first + DAMAGE_SHARE * (on_first - on_second) - counting.real_accuracy)
    lead = undamaged - counting.real_accuracy
    if lead <= 0:
        return undamaged, math.hypot(LEAST_DOUBT_ON_TEXT, DAMAGE_DOUBT * drop)
    share, doubt = (PRETRAINED_SHARE, PRETRAINED_DOUBT) if answering.is_pretrained else (0, 0)
    value = max(undamaged - most_flattery, counting.real_accuracy + share * lead)
    return value, math.hypot(LEAST_DOUBT_ON_TEXT, doubt * lead, NORMAL_90 * counting.stderr)


def _generations(answering: Answering) -> tuple[Split, Split]:
    """Some stand-ins, each from another source, and those that are made from them in turn."""
    made, subject = answering.made, answering.subject
    if made.sources is None:
        raise NotApplicable("the model is better than the pilots, so its error on ready-made stand-ins is unknown")
    first = made.split.subset(made.spread_order()[: min(SECOND_GENERATION, len(made.source_rows))])
    return first, Maker(first).make(subject.own_stand_ins or made.generator, SECOND_GENERATION, subject.seed + 1).split


def _second_drop(answering: Answering, generations: tuple[Split, Split]) -> float:
    first, second = generations
    predictions = answering.predictions[answering.made.spread_order()[: len(first)]]
    return max(0.0, float((predictions == first.labels).double().mean()) - answering.on(second).fit().accuracy)


def _around(value: float, margin: float) -> Interval:
    if 2 * margin > WIDEST:
        raise NotApplicable(f"an interval would be over {100 * WIDEST:.0f} points wide")
    value = min(1.0, max(0.0, value))
    return Interval(value, max(0.0, value - margin), min(1.0, value + margin))
