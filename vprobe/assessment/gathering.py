"""Run a model on stand-ins, for the evidence that its accuracy and its temperature are estimated from."""

import torch

from vprobe.assessment.evidence import Evidence
from vprobe.assessment.pretraining import knows_other_words
from vprobe.models.model import Model
from vprobe.standins.making import StandIns, make

CALIBRATING = 3000


def evidence_on(model: Model, stand_ins: StandIns) -> Evidence:
    """The model's answers on all of the stand-ins."""
    return Evidence(model.logits(stand_ins.examples.inputs), stand_ins.labels, stand_ins.copies)


def calibrating_evidence(model: Model, stand_ins: StandIns, whole: Evidence | None = None) -> Evidence:
    """The answers that the temperature is fitted on. They are taken from the `whole` evidence, where that is at hand.

    A model that knows no other words is flattered by familiar ones. So it gets sentences with unfamiliar words
    among the rest, as many as bring its accuracy down to the real one of word counting.
    """
    usual = _on_some(model, stand_ins) if whole is None else whole.take(stand_ins.spread_order()[:CALIBRATING])
    if stand_ins.word_counting is None or knows_other_words(model, stand_ins.pool.sample.inputs):
        return usual
    harder = _on_some(model, make(stand_ins.pool, "unfamiliar", CALIBRATING, stand_ins.seed))
    share = (usual.accuracy - stand_ins.word_counting.real_accuracy) / max(1e-9, usual.accuracy - harder.accuracy)
    count = round(min(1, max(0, share)) * min(len(usual.labels), len(harder.labels)))
    logits = torch.cat([harder.logits[:count], usual.logits[count:]])
    return Evidence(logits, torch.cat([harder.labels[:count], usual.labels[count:]]))


def _on_some(model: Model, stand_ins: StandIns) -> Evidence:
    some = stand_ins.spread_order()[:CALIBRATING]
    return Evidence(model.logits(stand_ins.examples.inputs.take(some)), stand_ins.labels[some])
