"""The recommended predictor, and its V-information form: what a model loses on stand-ins for test data."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.errors import UsageError, unknown
from vprobe.files import digest
from vprobe.measures.alterations import altered_logits
from vprobe.measures.registry import OWN_STAND_INS, register_measure
from vprobe.measures.subject import QUICK_EXAMPLES, Subject
from vprobe.notes import Note
from vprobe.records.estimate import STAND_IN_ACCURACY, Answers, Estimate
from vprobe.records.measure_names import ALTERATIONS
from vprobe.standins.choice import GENERATORS
from vprobe.standins.making import StandIns, maker_for, ready_made
from vprobe.standins.material import MOST_EXAMPLES, as_inputs

NAMES = ("auto", *GENERATORS, ALTERATIONS)


@register_measure(accuracy_drop=True)
def gap_score(subject: Subject, *, examples: int | None = None, stand_ins: str = "auto") -> Estimate:
    """Accuracy on the training set less accuracy on stand-ins."""
    exam = _exam(subject, examples, stand_ins)
    correct = exam.logits.argmax(2) == exam.labels
    fitted = (subject.logits[exam.rows].argmax(1) == subject.labels[exam.rows]).double()
    # Alterations are set against their own sources, whose accuracy may differ from the whole training set's.
    accuracy = float(correct.double().mean()) + (subject.fit().accuracy - float(fitted.mean()))
    details = {"copies": len(correct), STAND_IN_ACCURACY: round(accuracy, 12)} | exam.details
    answers = Answers.of(correct.flatten().cpu(), exam.key, len(correct))
    return exam.estimate(fitted, correct.double().mean(0), details=details, answers=answers)


@register_measure
def v_information_lost(subject: Subject, *, examples: int | None = None, stand_ins: str = "auto") -> Estimate:
    """I_V[f(X)→Y] less the same on stand-ins, in nats, where V rescales the logits f by any temperature."""
    exam = _exam(subject, examples, stand_ins)
    copies = len(exam.logits)
    losses = _best_losses(exam.logits.flatten(0, 1), exam.labels.repeat(copies)).view(copies, -1).mean(0)
    return exam.estimate(-_best_losses(subject.logits[exam.rows], subject.labels[exam.rows]), -losses)


@dataclass(frozen=True)
class Exam:
    """A model's logits on stand-ins, as (copies, examples, classes). They are set against the training `rows`."""

    logits: Tensor
    labels: Tensor
    rows: Tensor
    settings: dict[str, Any]
    key: str
    details: dict[str, Any] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()

    def estimate(self, on_training: Tensor, on_stand_ins: Tensor, **fields: Any) -> Estimate:
        """The mean difference. Release 0.1's formula takes it example by example."""
        is_paired = self.settings["stand_ins"] == ALTERATIONS
        lost = (on_training if is_paired else on_training.mean()) - on_stand_ins
        mean = Estimate.mean_of(lost, settings=self.settings, notes=list(self.notes), **fields)
        return replace(mean, value=round(mean.value or 0, 12))


def _exam(subject: Subject, examples: int | None, name: str) -> Exam:
    key = "stand-ins", examples, name
    if key not in subject.shared:
        if name not in NAMES and not (name == OWN_STAND_INS and subject.own_stand_ins is not None):
            raise UsageError(f"{unknown('kind of stand-ins', name, NAMES)} Give your own with --stand-ins.")
        subject.classifier  # noqa: B018 (stored embeddings are declined before any work)
        has_no_generator = name == "auto" and maker_for(subject.train).kind is None
        is_released = name == ALTERATIONS or has_no_generator
        subject.shared[key] = _altered(subject, examples) if is_released else _on_stand_ins(subject, examples, name)
    return subject.shared[key]


def _altered(subject: Subject, examples: int | None) -> Exam:
    examples = examples or (1000 if subject.quick else 5000)
    rows, logits = altered_logits(subject, examples)
    # The alterations follow a model's own preprocessing and tokens, but start from the same examples.
    key = digest([ALTERATIONS, subject.seed, rows.tolist(), subject.labels[rows].tolist()])
    return Exam(logits, subject.labels[rows], rows, {"examples": examples, "stand_ins": ALTERATIONS}, key)


def _on_stand_ins(subject: Subject, examples: int | None, name: str) -> Exam:
    examples = examples or (QUICK_EXAMPLES if subject.quick else MOST_EXAMPLES)
    made = _made(subject, examples, name)
    facing = Subject(subject.classifier, as_inputs(made.split, subject.train), subject.device, subject.seed)
    _, logits = facing.encode(keep_features=False, description="running the model on stand-ins")
    return Exam(
        logits.unflatten(0, (made.copies, -1)),
        facing.labels[: len(facing) // made.copies],
        torch.arange(len(subject), device=subject.device),
        {"examples": examples, "stand_ins": made.name},
        digest([made.name, subject.seed, made.split.labels.tolist()]),
        {} if made.told is None else {"told": made.told},
        made.notes,
    )


def _made(subject: Subject, examples: int, name: str) -> StandIns:
    using = subject.own_stand_ins if name == OWN_STAND_INS else name
    if isinstance(using, StandIns):
        return ready_made(using, examples)
    return maker_for(subject.train).make(using, examples, subject.seed)


def _best_losses(logits: Tensor, labels: Tensor) -> Tensor:
    from scipy.optimize import minimize_scalar

    centred = (logits - logits.mean(1, keepdim=True)).double()
    centred /= centred.std().clamp_min(1e-30)

    def losses(log_scale: float) -> Tensor:
        return functional.cross_entropy(centred * math.exp(log_scale), labels, reduction="none")

    return losses(minimize_scalar(lambda at: float(losses(at).mean()), bounds=(-8, 6), options={"xatol": 1e-3}).x)
