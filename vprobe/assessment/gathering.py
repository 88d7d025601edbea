"""Evidence from stand-ins, for a model that nothing better can judge."""

from vprobe.assessment.evidence import Evidence
from vprobe.models.model import Model
from vprobe.records.assessment import STAND_INS
from vprobe.standins.making import StandIns

# The estimate and the temperature are taken from so many stand-ins, which `rank` can afford for several models.
ESTIMATING = 3000


def evidence_on(model: Model, stand_ins: StandIns, count: int | None = None) -> Evidence:
    """The model's answers on the first `count` stand-ins in their spread order, or on all."""
    some = stand_ins.spread_order()[:count]
    logits, check = model.logits(stand_ins.examples.inputs.take(some)), stand_ins.checks["accuracy"]
    return Evidence(STAND_INS, logits, stand_ins.labels[some], stand_ins.groups[some], check)
