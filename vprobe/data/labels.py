"""Labels as files hold them become class numbers, the same in both splits."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from vprobe.data.split import Data, Source, Split, check_size
from vprobe.errors import InputError, listed
from vprobe.runtime.randomness import generator_for

Part = tuple[Source, Any]


def clean_labels(values: Any, origin: object) -> np.ndarray:
    """One whole number or string an example. One-hot rows become their class."""
    labels = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"{origin}: labels have shape {labels.shape}. Give one class for each example.")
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


def assemble(name: str, train: Part, test: Part | None, notes: list[str] | None = None) -> Data:
    """Number the classes in sorted order, as torchvision's ImageFolder does, by the training split alone."""
    notes = list(notes or [])
    classes, numbers = np.unique(clean_labels(train[1], name), return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"{name}: the training split has one class, {classes[0]}. A classifier needs two or more.")
    test_split = None
    if test is not None:
        labels = clean_labels(test[1], name)
        strangers = np.setdiff1d(labels.astype(str), classes.astype(str))
        if strangers.tolist() == ["-1"] and len(np.unique(labels)) == 1:
            notes.append("the test split is unlabelled (every label is -1), so it is not used")
        elif len(strangers):
            raise InputError(
                f"{name}: the test split has classes that the training split lacks: {listed(strangers)}. "
                "Use the same class names in both."
            )
        else:
            test_split = Split.of(test[0], np.searchsorted(classes, labels.astype(classes.dtype)))
    return Data(name, Split.of(train[0], numbers), test_split, tuple(classes.astype(str).tolist()), tuple(notes))


def numberings(data: Data, outputs: int) -> list[Data]:
    """The ways in which a head with `outputs` classes may number the data's classes; the usual one first.

    Classes named by numbers may have been used as they are, even if they skip some, or in numeric order.
    """
    names = data.class_names
    found = [data] if len(names) == outputs else []
    if all(name.isdecimal() and len(name) < 10 for name in names) and len(set(map(int, names))) == len(names):
        own = torch.tensor([int(name) for name in names])
        table = own if int(own.max()) + 1 == outputs else own.argsort().argsort() if found else None
        if table is not None and table.tolist() != list(range(outputs)):
            renamed = dict(zip(table.tolist(), names, strict=True))
            found.append(
                replace(
                    data,
                    train=replace(data.train, labels=table[data.train.labels]),
                    test=None if data.test is None else replace(data.test, labels=table[data.test.labels]),
                    class_names=tuple(renamed.get(number, str(number)) for number in range(outputs)),
                )
            )
    return found


def with_label_noise(data: Data, share: float) -> Data:
    """Give a fixed `share` of the training examples another class, drawn uniformly; the same ones every time."""
    if not share:
        return data
    generator, classes = generator_for("label noise"), len(data.class_names)
    labels = data.train.labels.clone()
    chosen = torch.randperm(len(labels), generator=generator)[: round(share * len(labels))]
    labels[chosen] = (labels[chosen] + torch.randint(1, classes, chosen.shape, generator=generator)) % classes
    return replace(data, train=replace(data.train, labels=labels))
