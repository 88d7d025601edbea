"""Evidence from stand-ins, for a model that nothing better can judge."""

from dataclasses import replace

import torch

from vprobe.assessment.evidence import Evidence
from vprobe.assessment.pretraining import knows_other_words
from vprobe.models.model import Model
from vprobe.records.assessment import STAND_INS
from vprobe.standins.making import StandIns, make

# The estimate and the temperature are taken from so many stand-ins, which `rank` can afford for several models.
ESTIMATING = 3000


def evidence_on(model: Model, stand_ins: StandIns, count: int | None = None) -> Evidence:
    """The model's answers on the first `count` stand-ins in their spread order, or on all."""
    some = stand_ins.spread_order()[:count]
    logits, check = model.logits(stand_ins.examples.inputs.take(some)), stand_ins.checks["accuracy"]
    return Evidence(STAND_INS, logits, stand_ins.labels[some], stand_ins.groups[some], check)


def calibrating_evidence(model: Model, stand_ins: StandIns, whole: Evidence | None = None) -> Evidence:
    """The answers that the temperature is fitted on. They are taken from the `whole` evidence, where that is at hand.

    A model that knows no other words is flattered by familiar ones. So it gets sentences with unfamiliar words
    among the rest, as many as bring its accuracy down to the real one of word counting.
    """
    whole = whole or evidence_on(model, stand_ins, ESTIMATING)
    logits, labels, groups = (part[:ESTIMATING] for part in (whole.logits, whole.labels, whole.groups))
    usual = replace(whole, logits=logits, labels=labels, groups=groups)
    if stand_ins.word_counting is None or knows_other_words(model, stand_ins.pool.sample.inputs):
        return usual
    unfamiliar = replace(make(stand_ins.pool, "unfamiliar", ESTIMATING, stand_ins.seed), checks=stand_ins.checks)
    harder = evidence_on(model, unfamiliar)
    share = (usual.accuracy - stand_ins.word_counting.real_accuracy) / max(1e-9, usual.accuracy - harder.accuracy)
    count = round(min(1, max(0, share)) * min(len(usual), len(harder)))
    logits = torch.cat([harder.logits[:count], logits[count:]])
    return replace(usual, logits=logits, labels=torch.cat([harder.labels[:count], labels[count:]]))
