"""The recommended predictor, and its V-information form: what a model loses on stand-ins for test data."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.errors import UsageError, unknown
from vprobe.files import jsonable
from vprobe.measures.registry import OWN_STAND_INS, register_measure
from vprobe.measures.subject import MOST_LOGITS, QUICK_EXAMPLES, Subject
from vprobe.records.estimate import ON_STAND_INS, Answers, Estimate
from vprobe.runtime.randomness import generator_for
from vprobe.standins.choice import VERSION, Chosen, chooser_for
from vprobe.standins.generators import RECIPES
from vprobe.standins.making import StandIns
from vprobe.standins.neutral import MOST_EXAMPLES, as_inputs
from vprobe.standins.scoring import Tally

NAMES = ("auto", *RECIPES)
# Where only a sample is measured.
STAND_INS_PER_EXAMPLE = 3


@register_measure(accuracy_drop=True, version=VERSION)
def gap_score(subject: Subject, *, examples: int | None = None, stand_ins: str = "auto") -> Estimate:
    """Accuracy on the training set less accuracy on stand-ins."""
    chosen, on_stand_ins, settings = _stand_ins(subject, examples, stand_ins)
    made = chosen.made
    tally = Tally.of(on_stand_ins.predictions.cpu(), made.labels, subject.classes, made.copies)
    details: dict[str, Any] = {ON_STAND_INS[metric]: round(value, 12) for metric, value in tally.metrics().items()}
    details["copies"] = made.copies
    details["by_class"] = {name: _rounded(values) for name, values in tally.by_class().items()}
    if chosen.distinguishability is not None:
        details["distinguishability"] = chosen.distinguishability
    return _mean_over_sources(
        subject.fit().accuracy - tally.hits,
        made,
        settings=settings,
        details=details,
        answers=Answers.of(tally.hits, made.key(subject.seed), made.copies, made.source_rows),
        checks=chosen.checks,
        jackknife={metric: _rounded(values) for metric, values in tally.pseudo_values().items()},
    )


@register_measure(version=VERSION)
def v_information_lost(subject: Subject, *, examples: int | None = None, stand_ins: str = "auto") -> Estimate:
    """I_V[f(X)→Y] less the same on stand-ins, in nats, where V rescales the logits f by any temperature."""
    chosen, on_stand_ins, settings = _stand_ins(subject, examples, stand_ins)
    made = chosen.made
    lost = _best_losses(on_stand_ins, made.labels, made.copies) - _best_losses(subject, subject.labels).mean()
    return _mean_over_sources(lost, made, settings=settings)


def chosen_stand_ins(subject: Subject, examples: int | None, name: str) -> Chosen:
    """Those that the settings `examples` and `stand_ins` ask for."""
    if name not in NAMES and not (name == OWN_STAND_INS and subject.own_stand_ins is not None):
        raise UsageError(f"{unknown('kind of stand-ins', name, NAMES)} Give your own with --stand-ins.")
    subject.require_model()
    using = subject.own_stand_ins if name == OWN_STAND_INS else name
    return chooser_for(subject.stand_in_sources).chosen(using, examples or _usual_count(subject), subject.seed)


def _usual_count(subject: Subject) -> int:
    return QUICK_EXAMPLES if subject.quick else MOST_EXAMPLES


def _stand_ins(subject: Subject, examples: int | None, name: str) -> tuple[Chosen, Subject, dict[str, Any]]:
    """The stand-ins; the model with them as its examples; and the settings that were really used."""
    examples = examples or _usual_count(subject)
    key = "stand-ins", examples, name
    if key not in subject.shared:
        chosen = chosen_stand_ins(subject, examples, name)
        if subject.sample_size:
            chosen = replace(chosen, made=chosen.made.part(STAND_INS_PER_EXAMPLE * subject.sample_size))
        on_stand_ins = subject.scoring(as_inputs(chosen.made.split, subject.train))
        generator, _, labelling = chosen.made.name.partition("+")
        settings = {"examples": examples, "stand_ins": generator} | ({"labels": labelling} if labelling else {})
        subject.shared[key] = chosen, on_stand_ins, settings
    return subject.shared[key]


def _rounded(values: Tensor) -> list[Any]:
    """NaN becomes None, as it does in a stored record."""
    return list(jsonable(values.round(decimals=5)))


def _mean_over_sources(lost: Tensor, made: StandIns, **fields: Any) -> Estimate:
    """The copies of one example are not independent, so they count as one value."""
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
        subject, labels = subject.scoring(subject.train.subset(positions)), labels[positions]
    if labels.ndim == 2:
        labels = functional.pad(labels.double(), (0, subject.classes - labels.shape[1]))
    labels = labels.to(subject.device)
    centred = (subject.logits - subject.logits.mean(1, keepdim=True)).double()
    centred /= centred.std().clamp_min(1e-30)

    def losses(log_scale: float) -> Tensor:
        return functional.cross_entropy(centred * math.exp(log_scale), labels, reduction="none")

    return losses(minimize_scalar(lambda at: float(losses(at).mean()), bounds=(-8, 6), options={"xatol": 1e-3}).x)
