"""One example or one batch, as a user's Dataset or collator gives it, becomes inputs and labels."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from vprobe.data.batch import Batch, main_first
from vprobe.errors import InputError, listed

LABEL_KEYS = ("labels", "label", "target", "y")


def inputs_and_labels(batch: Any) -> tuple[Batch, Any]:
    """From (inputs, labels), (tokens, mask, labels), a mapping with the labels in it, or (a mapping, labels)."""
    if isinstance(batch, Mapping):
        label = next((key for key in LABEL_KEYS if key in batch), None)
        if label is None:
            raise InputError(f"an example has {listed(batch, 8)}, and no label. Call its key 'label'.")
        batch = {key: value for key, value in batch.items() if key != label}, batch[label]
    if not isinstance(batch, tuple | list) or len(batch) < 2 or not _tensors_in(batch[0]):
        raise InputError("each example must be (input tensor, label). Add a transform that makes tensors.")
    if isinstance(batch[0], Mapping):
        inputs, labels = Batch(main_first(_tensors_in(batch[0])), 0), batch[1]
    else:
        inputs, labels = _by_position([_as_tensor(item) for item in batch])
    return inputs.mapped(lambda tensor: tensor.detach().cpu()), labels.cpu() if isinstance(labels, Tensor) else labels


def collated(examples: list[Any]) -> Any:
    """torch's collation, also of token lists, which it would transpose, and beside values that it cannot join."""
    return default_collate([_with_tensors(example) for example in examples])


def is_table_row(example: Any) -> bool:
    """Whether it holds only single numbers and strings."""
    values = (
        example.values() if isinstance(example, Mapping) else example if isinstance(example, tuple | list) else [[]]
    )
    return all(value is None or isinstance(value, str | Number) for value in values)


def _by_position(items: list[Any]) -> tuple[Batch, Any]:
    """The label is the second item, unless tokens come with a mask, segment numbers or their lengths."""
    first, *rest = items
    fields, labels = {"input": first}, []
    for item in rest:
        name = _role_beside(first, item, fields) if len(rest) - len(fields) > 0 else None
        if name:
            fields[name] = item
        else:
            labels.append(item)
    return Batch(fields, len(fields)), labels[0]


def _role_beside(tokens: Tensor, item: Any, taken: Mapping[str, Tensor]) -> str | None:
    if tokens.ndim != 2 or tokens.is_floating_point() or not isinstance(item, Tensor):
        return None
    if item.shape == tokens.shape:
        name = "attention_mask" if item.any(1).all() and "attention_mask" not in taken else "token_type_ids"
    else:
        counts = (tokens != 0).sum(1), (tokens != 1).sum(1), torch.full((len(tokens),), tokens.shape[1])
        name = "lengths" if item.ndim == 1 and any(torch.equal(item.long().cpu(), n.cpu()) for n in counts) else ""
    return name if name and name not in taken else None


def _tensors_in(inputs: Any) -> dict[str, Tensor]:
    values = {
        key: _as_tensor(value) for key, value in (inputs if isinstance(inputs, Mapping) else {"": inputs}).items()
    }
    return {key: value for key, value in values.items() if isinstance(value, Tensor)}


def _as_tensor(value: Any) -> Any:
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return torch.tensor(value) if is_numeric else value


def _with_tensors(example: Any) -> Any:
    if isinstance(example, Mapping):
        usable = Tensor | np.ndarray | Number | str | Sequence
        return {key: _with_tensors(value) for key, value in example.items() if isinstance(value, usable)}
    if isinstance(example, list) and example and all(isinstance(item, Number) for item in example):
        return torch.tensor(example)
    return tuple(map(_with_tensors, example)) if isinstance(example, tuple | list) else example
