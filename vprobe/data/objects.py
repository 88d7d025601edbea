"""Python objects as examples: arrays, mappings of tensors, sentences, a DataFrame, a Dataset or a DataLoader."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader

from vprobe.data.collation import LABEL_KEYS, inputs_and_labels, is_table_row, with_roles
from vprobe.data.datasets import dataset_part, listed_rows
from vprobe.data.examples import Data, Examples, check_size
from vprobe.data.labels import Part, as_test_split, assemble, clean_labels
from vprobe.errors import InputError, UsageError
from vprobe.inputs.fields import Fields
from vprobe.inputs.tensors import Array, SparseArray
from vprobe.notes import collected_notes, warn
from vprobe.records.record import IN_MEMORY
from vprobe.runtime.randomness import seeded


def as_data(
    train: Any,
    test: Any = None,
    features: tuple[str, ...] | None = (),
    has_names: bool = False,
    groups: str | None = None,
    split: str = "training",
) -> Data:
    """The splits that Python objects hold.

    Args:
        train: The training examples.
        test: The test examples, if there are any.
        features: The columns to take of a table. By default they are found, and None takes all.
        has_names: Whether labels that are numbers only name their classes, and are not the model's class numbers.
        groups: A column that names groups, and is no input.
        split: What messages call the first examples.
    """
    if train is None:
        raise UsageError("the training data is None. Measures are taken on it, so give it before any test data.")
    with collected_notes() as notes:
        first, roles = as_part(train, split, features, groups)
        parts = [first] if test is None else [first, as_part(test, "test", first[0].columns or features)[0]]
        parts = [(inputs, clean_labels(labels, IN_MEMORY)) for inputs, labels in parts]
        has_numbers = parts[0][1].dtype.kind == "i" and not has_names
        data = _with_class_numbers(parts, train) if has_numbers else assemble(IN_MEMORY, parts[0], parts[1:])
    return replace(data, notes=tuple(notes), roles=roles)


def _with_class_numbers(parts: list[Part], train: Any) -> Data:
    splits = [Examples.of(inputs, labels) for inputs, labels in parts]
    if hasattr(train, "column_names") and any((split.labels == -1).any() for split in splits):
        warn("unlabelled", "examples with the label -1, which Hugging Face gives to those without one, are left out")
        splits = [split.labelled() for split in splits]
    if any((split.labels < 0).any() for split in splits):
        raise InputError("the labels must be the model's class numbers, from 0. Convert them first.")
    check_size(len(splits[0]), "the training data")
    test = next((as_test_split(split, splits[0].inputs) for split in splits[1:] if len(split)), None)
    return Data(IN_MEMORY, splits[0], test, (), label_names=label_names_of(train))


def with_lists(given: Any) -> Any:
    """The same object, in which each column of a Hugging Face Dataset has been read out."""
    if type(given) is tuple or (type(given) is list and len(given) == 2):
        return type(given)(map(with_lists, given))
    if type(given) is dict:
        return {name: with_lists(value) for name, value in given.items()}
    return given[:] if isinstance(given, Sequence) and hasattr(given, "column_name") else given


def label_names_of(given: Any) -> tuple[str, ...]:
    """The names of a Hugging Face Dataset's classes, in the order of their numbers."""
    features = getattr(given.dataset if isinstance(given, DataLoader) else given, "features", None)
    found = [features[key] for key in LABEL_KEYS if key in features] if isinstance(features, Mapping) else []
    return tuple(getattr(found[0], "names", ())) if found else ()


def is_pair(given: Any) -> bool:
    """Whether an object is (inputs, labels), as against (train, test)."""
    if not isinstance(given, tuple | list) or len(given) != 2:
        return False
    inputs, labels = given
    if isinstance(inputs, Mapping) or hasattr(inputs, "iloc"):
        is_another_table = hasattr(labels, "columns") and list(labels.columns) == list(getattr(inputs, "columns", ()))
        return not isinstance(labels, Mapping) and not is_another_table
    has_parts = isinstance(inputs, tuple | list) and all(isinstance(part, Tensor | np.ndarray) for part in inputs)
    if has_parts and not isinstance(labels, tuple) and not (isinstance(labels, list) and _is_array(labels[0])):
        return len(inputs) > 0 and all(part.shape[:1] == (len(labels),) for part in inputs)
    return _is_array(inputs) or hasattr(inputs, "toarray") or is_table(inputs)


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


def is_table(inputs: Any) -> bool:
    """Whether inputs are pandas' own, an array that holds words, or a list of sentences."""
    if isinstance(inputs, list):
        return len(inputs) > 0 and all(isinstance(item, str) for item in inputs[:9])
    return hasattr(inputs, "iloc") or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OU")


def as_part(
    given: Any, split: str, features: tuple[str, ...] | None = (), groups: str | None = None
) -> tuple[Part, Any]:
    """The inputs and the labels of the split of this name; and for a table, the roles of its columns."""
    given, origin = with_lists(given), f"the {split} data"
    if isinstance(given, Mapping) and "train" in given:
        raise InputError(f"{origin} holds several splits. Give one of them, such as data['train'].")
    inputs, labels = given if is_pair(given) else (given, None)
    with seeded("reading", split):
        if labels is None and _is_dataset_of_rows(given):
            inputs = listed_rows(given, origin)
        elif not is_table(inputs):
            return _counted(_of_tensors(inputs, labels, origin), origin), None
    from vprobe.data.table import frame_part  # It imports pandas, which other data does without.

    part, roles = frame_part(inputs, labels, origin, features, groups)
    return _counted(part, origin), roles


def _is_dataset_of_rows(given: Any) -> bool:
    is_other = isinstance(given, DataLoader | Mapping | str | Tensor | np.ndarray) or hasattr(given, "iloc")
    has_examples = isinstance(given, Iterable) or hasattr(given, "__getitem__")
    return has_examples and not is_other and is_table_row(next(iter(given), None))


def _of_tensors(inputs: Any, labels: Any, origin: str) -> Part:
    """Examples that are numbers. Without `labels`, those are among the inputs."""
    if isinstance(inputs, Mapping):
        return _of_columns(inputs if labels is None else {**inputs, "labels": labels}, origin)
    if labels is not None and isinstance(inputs, tuple | list):
        return _of_columns((inputs, labels), origin)
    if labels is not None:
        return SparseArray(inputs.tocsr()) if hasattr(inputs, "tocsr") else Array(inputs), labels
    if isinstance(inputs, tuple) and isinstance(inputs[0], Tensor):
        return _of_columns(inputs, origin)
    has_examples = isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")
    if isinstance(inputs, str | Tensor | np.ndarray) or not has_examples:
        raise InputError(f"{origin} is a {type(inputs).__name__}. Give (inputs, labels), a Dataset or a DataLoader.")
    return dataset_part(inputs, origin)


def _of_columns(columns: Any, origin: str) -> Part:
    """Examples from whole tensors, or from a tokenizer's lists, which may differ in length."""
    if isinstance(columns, Mapping) and any(isinstance(v, list) and isinstance(v[0], list) for v in columns.values()):
        if len(set(map(len, columns.values()))) > 1:
            raise InputError(
                f"the lists in {origin} differ in length. Each list, the labels too, needs one entry for each example."
            )
        examples = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return dataset_part(examples, origin)
    [inputs], [labels] = with_roles([inputs_and_labels(columns)])
    return Fields(inputs.fields, inputs.positional), labels


def _counted(part: Part, origin: str) -> Part:
    inputs, labels = part
    if len(inputs) != len(labels):
        raise InputError(f"{origin} has {len(inputs)} inputs and {len(labels)} labels. Give one label each.")
    return part
