"""The recommended predictor, and its V-information form: what a model loses on stand-ins for test data."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.data.examples import QUICK_EXAMPLES
from vprobe.errors import NotApplicable
from vprobe.files import jsonable
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import MOST_LOGITS, Subject
from vprobe.records.estimate import ON_STAND_INS, Answers, Estimate
from vprobe.runtime.randomness import generator_for
from vprobe.standins.fitting import VERSION
from vprobe.standins.making import StandIns
from vprobe.standins.sampling import MOST_STAND_INS
from vprobe.standins.scoring import Tally

# Where only a sample is measured.
STAND_INS_PER_EXAMPLE = 3


@register_measure(accuracy_drop=True, version=VERSION)
def gap_score(subject: Subject, *, examples: int | None = None, stand_ins: str = "auto") -> Estimate:
    """Accuracy on the training set less accuracy on stand-ins."""
    made, on_stand_ins, settings = _stand_ins(subject, examples, stand_ins)
    tally = Tally.of(on_stand_ins.predictions.cpu(), made.labels, subject.classes, made.groups)
    details: dict[str, Any] = {ON_STAND_INS[metric]: round(value, 12) for metric, value in tally.metrics().items()}
    details["copies"] = made.copies
    details["by_class"] = {name: _rounded(values) for name, values in tally.by_class().items()}
    if made.find_distinguishability is not None:
        details["distinguishability"] = made.find_distinguishability()
    estimate = _mean_over_sources(
        subject.fit().accuracy - tally.hits,
        made,
        settings=settings,
        details=details,
        answers=Answers.of(tally.hits, made.key, made.copies, made.source_rows),
        checks=made.checks,
        jackknife={metric: _rounded(values) for metric, values in tally.pseudo_values().items()},
    )
    # Where all answers are right, their spread is 0, and the next answer may still be wrong.
    return replace(estimate, stderr=max(estimate.stderr or 0, 1 / len(made.places)))


@register_measure(version=VERSION)
def v_information_lost(subject: Subject, *, examples: int | None = None, stand_ins: str = "auto") -> Estimate:
    """I_V[f(X)→Y] less the same on stand-ins, in nats, where V rescales the logits f by any temperature."""
    made, on_stand_ins, settings = _stand_ins(subject, examples, stand_ins)
    lost = _best_losses(on_stand_ins, made.labels, made.copies) - _best_losses(subject, subject.labels).mean()
    return _mean_over_sources(lost, made, settings=settings)


def _stand_ins(subject: Subject, examples: int | None, name: str) -> tuple[StandIns, Subject, dict[str, Any]]:
    """The stand-ins; the model with them as its examples; and the settings that were really used."""
    examples = examples or (QUICK_EXAMPLES if subject.quick else MOST_STAND_INS)
    key = "stand-ins", examples, name
    if key not in subject.shared:
        if not subject.require_model() or subject.stand_ins is None:
            raise NotApplicable("it needs the model and its training inputs, to make stand-ins from")
        made = subject.stand_ins(name, examples)
        made = made.part(STAND_INS_PER_EXAMPLE * subject.sample_size) if subject.sample_size else made
        generator, _, labelling = made.name.partition("+")
        settings = {"examples": examples, "stand_ins": generator} | ({"labels": labelling} if labelling else {})
        subject.shared[key] = made, subject.scoring(made.examples), settings
    return subject.shared[key]


def _rounded(values: Tensor) -> list[Any]:
    """Values as a stored record holds them, with None for NaN."""
    return list(jsonable(values.round(decimals=5)))


def _mean_over_sources(lost: Tensor, made: StandIns, **fields: Any) -> Estimate:
    """The mean as an estimate. The copies of one example are not independent, so they count as one value."""
    mean = Estimate.mean_of(lost.view(made.copies, -1).mean(0), notes=list(made.notes), **fields)
    return replace(mean, value=round(mean.value or 0, 12))


def _best_losses(subject: Subject, labels: Tensor, copies: int = 1) -> Tensor:
    """Each example's loss at the best temperature. Where all logits are too many to hold, those of a sample."""
    from scipy.optimize import minimize_scalar

    most = max(copies, MOST_LOGITS // subject.classes)
    if len(subject) > most:
        by_copy = torch.arange(len(subject)).view(copies, -1)
        sources = torch.randperm(by_copy.shape[1], generator=generator_for("temperature"))[: most // copies]
        positions = by_copy[:, sources].flatten()
        subject, labels = subject.scoring(subject.train.take(positions)), labels[positions]
    if labels.ndim == 2:
        labels = functional.pad(labels.double(), (0, subject.classes - labels.shape[1]))
    labels = labels.to(subject.device)
    centred = (subject.logits - subject.logits.mean(1, keepdim=True)).double()
    centred /= centred.std().clamp_min(1e-30)

    def losses(log_scale: float) -> Tensor:
        return functional.cross_entropy(centred * math.exp(log_scale), labels, reduction="none")

    return losses(minimize_scalar(lambda at: float(losses(at).mean()), bounds=(-8, 6), options={"xatol": 1e-3}).x)
