"""Labels as files hold them become class numbers, the same in both splits."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from vprobe.data.examples import Data, Examples, check_size
from vprobe.errors import InputError, as_input_error, listed
from vprobe.inputs.base import Inputs
from vprobe.notes import warn
from vprobe.runtime.randomness import generator_for

# A split's inputs, and its labels as they were given.
Part = tuple[Inputs, Any]


def clean_labels(values: Any, origin: object) -> np.ndarray:
    """One whole number or string an example. One-hot rows become their class."""
    labels = _one_each(values, origin)
    check_size(len(labels), origin)
    if labels.dtype.kind == "O":
        if any(label is None or label != label for label in labels):
            raise InputError(f"{origin}: some examples have no label. Label them or remove them.")
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "SU":
        return labels.astype(str)
    if labels.dtype.kind not in "biuf" or not (np.isfinite(labels).all() and (labels % 1 == 0).all()):
        raise InputError(f"{origin}: labels must be whole numbers or names, with none missing.")
    return labels.astype(np.int64)


def _one_each(values: Any, origin: object) -> np.ndarray:
    remedy = "Multi-label models are not supported: give each example one class."
    with as_input_error(f"{origin}: its examples have different numbers of labels", remedy, ValueError):
        labels = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
        if labels.dtype.kind == "O" and labels.size and isinstance(labels.flat[0], list | np.ndarray):
            labels = np.array(labels.tolist())
    if labels.ndim == 2 and labels.shape[1] == 1:
        return labels[:, 0]
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"{origin}: labels have shape {labels.shape}, and are not one-hot. {remedy}")
    return labels


def assemble(name: str, train: Part, tests: Iterable[Part | None]) -> Data:
    """Number the classes in sorted order, as torchvision's ImageFolder does, by the training split alone.

    The test split is the first of `tests` that has labels.
    """
    inputs, labels = train
    classes, numbers = np.unique(clean_labels(labels, name), return_inverse=True)
    names = tuple(classes.astype(str).tolist())
    test = next(filter(None, (_test_split(name, part, names) for part in tests if part)), None)
    return Data(name, Examples.of(inputs, numbers), test and as_test_split(test, inputs), names)


def check_classes(data: Data) -> None:
    """Refuse training data that has one class."""
    if len(data.class_names) == 1:
        raise InputError(
            f"{data.name}: the training split has one class, {data.class_names[0]}. A classifier needs two or more."
        )


def as_test_split(test: Examples, training: Inputs) -> Examples:
    """Test examples with the columns and types of a training table."""
    return replace(test, inputs=training.conformed(test.inputs, "the test data")) if training.columns else test


def _test_split(name: str, part: Part, names: tuple[str, ...]) -> Examples | None:
    inputs, labels = part
    found, numbers = np.unique(clean_labels(labels, name).astype(str), return_inverse=True)
    if found.tolist() == ["-1"]:
        warn("unused_split", "a test split is unlabelled (every label is -1), so it is not used")
        return None
    places = {label: place for place, label in enumerate(names)}
    if strangers := [label for label in found.tolist() if label not in places and label != "-1"]:
        raise InputError(
            f"{name}: the test split has classes that the training split lacks: {listed(strangers)}. "
            "Use the same class names in both."
        )
    split = Examples.of(inputs, np.array([places.get(label, -1) for label in found.tolist()])[numbers])
    if unlabelled := int((split.labels < 0).sum()):
        warn("unlabelled", f"{unlabelled} test examples have the label -1, and are left out")
    return split.labelled()


def with_label_noise(data: Data, share: float) -> Data:
    """Give a fixed `share` of the training examples another class, drawn uniformly; the same ones every time."""
    if not share:
        return data
    generator, classes = generator_for("label noise"), len(data.class_names)
    labels = data.train.labels.clone()
    chosen = torch.randperm(len(labels), generator=generator)[: round(share * len(labels))]
    labels[chosen] = (labels[chosen] + torch.randint(1, classes, chosen.shape, generator=generator)) % classes
    return replace(data, train=replace(data.train, labels=labels))
