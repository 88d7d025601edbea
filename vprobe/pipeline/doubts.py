"""Signs, in a model's training predictions, that it was given the wrong data or the wrong order of classes."""

from collections.abc import Iterator, Sequence

import torch

from vprobe.checkpoints.plausibility import average_class_accuracy, is_near_chance
from vprobe.errors import listed
from vprobe.measures.subject import Subject
from vprobe.notes import CLASS_ORDER, NEAR_CHANCE, Note

FEWEST_EXAMPLES = 3
WHOLE_CLASS = 0.6


def doubts_about(subject: Subject, class_names: Sequence[str]) -> Iterator[Note]:
    """A warning for each sign."""
    labels, predicted = subject.labels.cpu(), subject.logits.argmax(1).cpu()
    accuracy, classes = average_class_accuracy(predicted, labels), len(labels.unique())
    if is_near_chance(accuracy, classes):
        yield Note(
            NEAR_CHANCE,
            f"NEAR CHANCE: the model gets {accuracy:.1%} of an average training class right, and guessing gets "
            f"{1 / classes:.1%}. It has learned little, or the data, the preprocessing or the class order is wrong",
        )
    if swapped := _swapped(labels, predicted):
        names = class_names or range(subject.classifier.classes)
        pairs = listed(f"{names[label]!r} as {names[other]!r}" for label, other in swapped.items())
        yield Note(
            CLASS_ORDER,
            f"whole classes are predicted as others: {pairs}. Their order is probably wrong: give --classes",
        )
    if classes != subject.classifier.classes:
        yield Note("class_count", f"the head has {subject.classifier.classes} classes and the training data {classes}")


def _swapped(labels: torch.Tensor, predicted: torch.Tensor) -> dict[int, int]:
    """Classes that go to an output which no other class goes to. A weak model merges classes, and does not do that."""
    usual = {}
    for label in (labels.bincount() >= FEWEST_EXAMPLES).nonzero()[:, 0].tolist():
        counts = predicted[labels == label].bincount()
        if counts.max() >= WHOLE_CLASS * counts.sum():
            usual[label] = int(counts.argmax())
    outputs = list(usual.values())
    return {
        label: output
        for label, output in usual.items()
        if output != label and outputs.count(output) == 1 and usual.get(output, output) != output
    }
