"""Signs, in a model's training predictions, that it was given the wrong data or the wrong order of classes."""

from collections import Counter
from collections.abc import Iterator, Sequence

import torch

from vprobe.errors import listed
from vprobe.measures.subject import QUICK_EXAMPLES, Subject
from vprobe.notes import CLASS_ORDER, MEASURED_WRONGLY, NEAR_CHANCE, Note
from vprobe.plans.fit import average_class_accuracy, is_near_chance

FEWEST_EXAMPLES = 3
WHOLE_CLASS = 0.6
# So many training examples show whether a model is being run wrongly.
SAMPLE, SAMPLE_PER_CLASS = 250, 2


def checked_sample(subject: Subject, class_names: Sequence[str]) -> tuple[Subject, list[Note]]:
    """The model on a few training examples, and the doubts that they raise. A grave one is checked on many more."""
    for count in (SAMPLE, QUICK_EXAMPLES):
        sample = on_sample(subject, count)
        doubts = list(doubts_about(sample, class_names))
        if not any(note.code in MEASURED_WRONGLY for note in doubts):
            break
    return sample, doubts


def on_sample(subject: Subject, count: int) -> Subject:
    """The model on about so many training examples, with some of every class."""
    train = subject.train.stratified_sample(max(count, SAMPLE_PER_CLASS * len(subject.train.labels.unique())))
    return Subject(subject.require_model(), train, subject.device, subject.seed)


def doubts_about(subject: Subject, class_names: Sequence[str]) -> Iterator[Note]:
    """A warning for each sign."""
    labels, predicted = subject.labels.cpu(), subject.predictions.cpu()
    accuracy = average_class_accuracy(predicted, labels)
    classes = len(labels.unique())
    if is_near_chance(accuracy, classes):
        yield Note(
            NEAR_CHANCE,
            f"NEAR CHANCE: the model gets {accuracy:.1%} of an average training class right, and guessing gets "
            f"{1 / classes:.1%}. It has learned little, or the data, the preprocessing or the class order is wrong",
        )
    if swapped := _swapped(labels, predicted):
        names = class_names or range(subject.classes)
        pairs = listed(f"{names[label]!r} as {names[other]!r}" for label, other in swapped.items())
        yield Note(
            CLASS_ORDER,
            f"whole classes are predicted as others: {pairs}. Their order is probably wrong: give --classes",
        )
    if classes != subject.classes:
        yield Note("class_count", f"the head has {subject.classes} classes and the training data {classes}")


def _swapped(labels: torch.Tensor, predicted: torch.Tensor) -> dict[int, int]:
    """Classes that go to an output which no other class goes to. A weak model merges classes, and does not do that."""
    sizes = labels.bincount().tolist()
    usual = {
        label: output
        for (label, output), count in sorted(Counter(zip(labels.tolist(), predicted.tolist(), strict=True)).items())
        if sizes[label] >= FEWEST_EXAMPLES and count >= WHOLE_CLASS * sizes[label]
    }
    takers = Counter(usual.values())
    return {
        label: output
        for label, output in usual.items()
        if output != label and takers[output] == 1 and usual.get(output, output) != output
    }
