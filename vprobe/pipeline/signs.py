"""Signs, in a model's training predictions, that it was given the wrong data or the wrong order of classes."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from vprobe.data.examples import QUICK_EXAMPLES
from vprobe.errors import listed
from vprobe.groups.identifiers import MOST_DISTINCT, is_named_as_id
from vprobe.measures.outcomes import refuse_squared_error
from vprobe.notes import CLASS_ORDER, LEAKED_COLUMN, MEASURED_WRONGLY, NEAR_CHANCE, Note
from vprobe.plans.fit import average_class_accuracy, is_near_chance
from vprobe.plans.loading import Loaded
from vprobe.standins.agreement import label_agreements

FEWEST_EXAMPLES = 3
WHOLE_CLASS = 0.6
# So many training examples show whether a model is being run wrongly.
SAMPLE, SAMPLE_PER_CLASS = 250, 2
# Running numbers are distinct, and fill their range but for a few gaps. They tell where neighbours share their label.
FEWEST_NUMBERED, MOST_GAPS, TELLING = 50, 3, 0.3


def signs_on_sample(loaded: Loaded) -> list[Note]:
    """The signs on a few training examples. A grave one is checked on many more."""
    assert loaded.model is not None
    for count in (SAMPLE, QUICK_EXAMPLES):
        signs = list(signs_in(*answered_sample(loaded, count), loaded.data.names_of_outputs(loaded.model.classes)))
        if not any(note.code in MEASURED_WRONGLY for note in signs):
            break
    return signs


def about_id_columns(loaded: Loaded, has_groups: bool) -> Iterator[Note]:
    """A note for each of a model's inputs that is a running number which gives the label away, or a repeated ID."""
    train, used = loaded.data.train, loaded.used_columns
    for name, values in train.inputs.named_columns() if len(train) >= FEWEST_NUMBERED else ():
        if (used and name not in used) or (values % 1 != 0).any():
            continue
        count, is_id = len(np.unique(values)), is_named_as_id(name)
        is_running = count == len(values) and (is_id or np.ptp(values) < MOST_GAPS * count)
        if is_running and label_agreements(values, train.labels.numpy())[1] > TELLING:
            yield Note(
                LEAKED_COLUMN,
                f"column {name!r} seems to be a running number, and it gives the label away in the training data. "
                "New examples will have other numbers. Fit the model without it, or give --validation",
            )
        if is_id and not has_groups and 2 < count < MOST_DISTINCT * len(values):
            text = (
                f"the model takes column {name!r} as a feature, so the results hold only for the values that it has "
                "in training. For new groups, give"
            )
            yield Note("known_groups", f"{text} --groups {name}")


def answered_sample(loaded: Loaded, count: int) -> tuple[Tensor, Tensor]:
    """A model's predictions for about so many training examples, with some of every class; and their labels."""
    model, train = loaded.model, loaded.data.train
    assert model is not None
    sample = train.stratified_sample(max(count, SAMPLE_PER_CLASS * len(train.labels.unique())))
    if model.has_one_raw_output:
        refuse_squared_error(model.logits(sample.inputs)[:, 1], sample.labels)
    return model.predictions(sample.inputs), sample.labels


def signs_in(predicted: Tensor, labels: Tensor, names: Sequence[str]) -> Iterator[Note]:
    """A warning for each sign in these predictions. `names` are those of the model's outputs."""
    accuracy = average_class_accuracy(predicted, labels)
    classes = len(labels.unique())
    if is_near_chance(accuracy, classes):
        yield Note(
            NEAR_CHANCE,
            f"NEAR CHANCE: the model gets {accuracy:.1%} of an average training class right, and guessing gets "
            f"{1 / classes:.1%}. It has learned little, or the data, the preprocessing or the class order is wrong. "
            "Check --data, --normalize and --classes with `vprobe plan`",
        )
    if swapped := _swapped(labels, predicted):
        pairs = listed(f"{names[label]!r} as {names[other]!r}" for label, other in swapped.items())
        yield Note(
            CLASS_ORDER,
            f"whole classes are predicted as others: {pairs}. Their order is probably wrong: give --classes",
        )
    if classes != len(names):
        yield Note("class_count", f"the head has {len(names)} classes and the training data {classes}")


def _swapped(labels: Tensor, predicted: Tensor) -> dict[int, int]:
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
