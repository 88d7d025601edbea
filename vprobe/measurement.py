"""A model and its data become a record."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from vprobe.data.objects import as_split
from vprobe.data.split import Split
from vprobe.errors import InputError
from vprobe.measures.registry import FAILED, Measure, Settings, requested
from vprobe.measures.subject import Subject, fit_of
from vprobe.models.classifier import Classifier
from vprobe.records import CheckpointInfo, DataInfo, Fit, Record
from vprobe.runtime import hardware
from vprobe.runtime.progress import tell, track
from vprobe.runtime.randomness import seeded

QUICK_EXAMPLES = 5000
QUICK_PER_CLASS = 20
NEAR_CHANCE = (
    "NEAR CHANCE: the model gets {:.1%} of its training set right, and guessing gets {:.1%}. "
    "The data, the preprocessing or the order of the classes is probably wrong"
)


def measure(
    model: nn.Module | None,
    train: Any,
    test: Any = None,
    measures: str | Iterable[str] | None = None,
    head: str | None = None,
    quick: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
    *,
    settings: Settings | None = None,
    hparams: dict[str, Any] | None = None,
) -> Record:
    """Measure a classifier, which is left unchanged. With `model=None`, the inputs are stored embeddings.

    `train` and `test` are (inputs, labels), a Dataset or a DataLoader, already preprocessed. `head` names the module
    whose input is the representation. `settings` maps a measure's name to its settings, and `hparams` is stored.
    """
    chosen = requested(measures, settings)
    notes: list[str] = []
    splits = as_split(train, "training", notes), None if test is None else as_split(test, "test", notes)
    with torch.inference_mode(False):
        subject = subject_of(model, splits[0], head, quick, seed, hardware.choose_device(device))
        record = begin_record(subject, *splits)
        record.hparams, record.warnings = dict(hparams or {}), notes + record.warnings
        add_measures(record, subject, chosen, settings or {})
    if model is not None:
        record.checkpoint.architecture = type(model).__name__
    record.data.fingerprint = splits[0].fingerprint()
    return record


def subject_of(
    model: nn.Module | None, train: Split, head: str | None, quick: bool, seed: int, device: torch.device
) -> Subject:
    classes = int(train.labels.max()) + 1
    if len(train.labels.unique()) < 2:
        raise InputError("the training data has one class. A classifier needs two or more.")
    with seeded("example inputs"):
        example = train.inputs(torch.linspace(0, len(train) - 1, min(5, len(train))).long(), device)
    classifier = None if model is None else Classifier(model, example, head, classes)
    if quick:
        train = train.balanced_sample(max(QUICK_EXAMPLES, QUICK_PER_CLASS * classes))
    return Subject(classifier, train, device, seed, quick)


def begin_record(subject: Subject, train: Split, test: Split | None) -> Record:
    """Everything but the measures. `train` is the whole training set, also when the subject has a sample of it."""
    record = Record(quick=subject.quick, seed=subject.seed, environment=hardware.describe(subject.device))
    record.data = DataInfo(None, len(train), None if test is None else len(test), len(train.labels.unique()))
    if not subject.has_model:
        record.checkpoint = CheckpointInfo(representation_size=subject.features.shape[1])
        return record
    classifier = subject.classifier
    needed = max(int(split.labels.max()) + 1 for split in (train, test) if split is not None)
    if needed > classifier.classes:
        raise InputError(f"the head has {classifier.classes} classes and the data has {needed}. Give the model's data.")
    with torch.no_grad(), seeded("example features"):
        z = classifier.both(classifier.example)[0]
    record.checkpoint = CheckpointInfo(head=classifier.head_name, representation_size=None if z is None else z.shape[1])
    record.train = subject.fit()
    record.test = None if test is None else evaluate(classifier, test, subject.device)
    chance = 1 / (record.data.classes or 1)
    if record.train.accuracy < chance + min(0.1, 2 * chance):
        record.warnings.append(NEAR_CHANCE.format(record.train.accuracy, chance))
    if record.data.classes != classifier.classes:
        record.warnings.append(f"the head has {classifier.classes} classes and the training data {record.data.classes}")
    return record


def add_measures(record: Record, subject: Subject, measures: list[Measure], settings: Settings) -> None:
    for entry in track(measures, "measures", len(measures)):
        estimate = record.measures[entry.name] = entry.compute(subject, settings.get(entry.name, {}))
        if (estimate.seconds or 0) > 10:
            tell(f"{entry.name} took {estimate.seconds:.0f} s")


def is_measured(record: Record, entry: Measure, settings: Settings) -> bool:
    found = record.measures.get(entry.name)
    if found is None or (found.reason or "").startswith(FAILED):
        return False
    return found.settings == entry.settings(settings.get(entry.name, {}), record.quick)


@torch.no_grad()
def evaluate(classifier: Classifier, split: Split, device: torch.device) -> Fit:
    logits = torch.empty(len(split), classifier.classes, device=device)
    parts = logits.split(classifier.batch_size)
    with seeded("evaluation"):
        pairs = zip(parts, split.batches(classifier.batch_size, device), strict=True)
        for part, x in track(pairs, "evaluating", len(parts)):
            part.copy_(classifier.logits(x))
        classifier.require_finite(split, logits)
    return fit_of(logits, split.labels.to(device))
