"""The recommended predictor, and its V-information form: what a model loses on stand-ins for test data."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.errors import UsageError, unknown
from vprobe.files import digest
from vprobe.measures.registry import OWN_STAND_INS, register_measure
from vprobe.measures.subject import MOST_LOGITS, QUICK_EXAMPLES, Subject
from vprobe.records.estimate import STAND_IN_ACCURACY, Answers, Estimate
from vprobe.runtime.randomness import generator_for
from vprobe.standins.choice import GENERATORS
from vprobe.standins.making import StandIns, maker_for, ready_made
from vprobe.standins.material import MOST_EXAMPLES, as_inputs

NAMES = ("auto", *GENERATORS)


@register_measure(accuracy_drop=True)
def gap_score(subject: Subject, *, examples: int | None = None, stand_ins: str = "auto") -> Estimate:
    """Accuracy on the training set less accuracy on stand-ins."""
    made, on_stand_ins, settings = _stand_ins(subject, examples, stand_ins)
    correct = on_stand_ins.outcomes.correct.cpu()
    details = {"copies": made.copies, STAND_IN_ACCURACY: round(on_stand_ins.fit().accuracy, 12)}
    if made.distinguishability is not None:
        details["distinguishability"] = made.distinguishability
    inputs = digest([made.name, subject.seed, made.split.labels.tolist()])
    answers = Answers.of(correct, inputs, made.copies, made.source_rows)
    lost = subject.fit().accuracy - correct.double()
    return _mean_over_sources(lost, made, settings=settings, details=details, answers=answers)


@register_measure
def v_information_lost(subject: Subject, *, examples: int | None = None, stand_ins: str = "auto") -> Estimate:
    """I_V[f(X)→Y] less the same on stand-ins, in nats, where V rescales the logits f by any temperature."""
    made, on_stand_ins, settings = _stand_ins(subject, examples, stand_ins)
    lost = _best_losses(on_stand_ins, made.copies) - _best_losses(subject).mean()
    return _mean_over_sources(lost, made, settings=settings)


def _stand_ins(subject: Subject, examples: int | None, name: str) -> tuple[StandIns, Subject, dict[str, Any]]:
    """The stand-ins; the model with them as its examples; and the settings that were really used."""
    if name not in NAMES and not (name == OWN_STAND_INS and subject.own_stand_ins is not None):
        raise UsageError(f"{unknown('kind of stand-ins', name, NAMES)} Give your own with --stand-ins.")
    classifier = subject.classifier
    examples = examples or (QUICK_EXAMPLES if subject.quick else MOST_EXAMPLES)
    key = "stand-ins", examples, name
    if key not in subject.shared:
        using = subject.own_stand_ins if name == OWN_STAND_INS else name
        if isinstance(using, StandIns):
            made = ready_made(using, examples)
        else:
            made = maker_for(subject.train).make(using, examples, subject.seed)
        inputs = as_inputs(made.split, subject.train)
        on_stand_ins = Subject(classifier, inputs, subject.device, subject.seed, is_trained_on=False)
        subject.shared[key] = made, on_stand_ins, {"examples": examples, "stand_ins": made.name}
    return subject.shared[key]


def _mean_over_sources(lost: Tensor, made: StandIns, **fields: Any) -> Estimate:
    """The copies of one example are not independent, so they count as one value."""
    mean = Estimate.mean_of(lost.view(made.copies, -1).mean(0), notes=list(made.notes), **fields)
    return replace(mean, value=round(mean.value or 0, 12))


def _best_losses(subject: Subject, copies: int = 1) -> Tensor:
    """Each example's loss at the best temperature. Where all logits are too many to hold, those of a sample."""
    from scipy.optimize import minimize_scalar

    most = max(copies, MOST_LOGITS // subject.classifier.classes)
    if len(subject) > most:
        by_copy = torch.arange(len(subject)).view(copies, -1)
        sources = torch.randperm(by_copy.shape[1], generator=generator_for("temperature"))[: most // copies]
        sample = subject.train.subset(by_copy[:, sources].flatten())
        subject = Subject(subject.classifier, sample, subject.device, subject.seed, is_trained_on=False)
    centred = (subject.logits - subject.logits.mean(1, keepdim=True)).double()
    centred /= centred.std().clamp_min(1e-30)

    def losses(log_scale: float) -> Tensor:
        return functional.cross_entropy(centred * math.exp(log_scale), subject.labels, reduction="none")

    return losses(minimize_scalar(lambda at: float(losses(at).mean()), bounds=(-8, 6), options={"xatol": 1e-3}).x)
