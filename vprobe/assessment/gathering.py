"""Evidence from stand-ins, for a model that nothing better can judge."""

from torch import Tensor

from vprobe.assessment.evidence import Evidence
from vprobe.models.model import Model
from vprobe.records.assessment import STAND_INS
from vprobe.standins.making import StandIns

# The recall of a class is taken from about so many stand-ins or more, where there are as many.
FEWEST_IN_A_CLASS = 50


def evidence_on(model: Model, stand_ins: StandIns, count: int) -> Evidence:
    """The model's answers on the first `count` stand-ins in their spread order."""
    some = stand_ins.spread_order()[:count]
    return evidence_from(model.logits(stand_ins.examples.inputs.take(some)), stand_ins)


def evidence_from(logits: Tensor, stand_ins: StandIns) -> Evidence:
    """The evidence of these logits for the first stand-ins in their spread order."""
    some = stand_ins.spread_order()[: len(logits)]
    labels, groups, check = stand_ins.labels[some], stand_ins.groups[some], stand_ins.checks["accuracy"]
    hidden = stand_ins.pilots.overconfidence if stand_ins.pilots else 0.0
    return Evidence(STAND_INS, logits, labels, groups, check, hidden_overconfidence=hidden)


def enough_for_classes(stand_ins: StandIns) -> int:
    """How many stand-ins are enough for the estimate, and for the recall of the rarest class."""
    rarest = int(stand_ins.examples.labels.unique(return_counts=True)[1].min())
    return max(stand_ins.enough, FEWEST_IN_A_CLASS * len(stand_ins) // rarest)
