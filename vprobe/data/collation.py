"""One example or one batch, as a user's Dataset or collator gives it, becomes inputs and labels."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from vprobe.errors import InputError, as_input_error, listed
from vprobe.inputs.batch import Batch, main_first

LABEL_KEYS = ("labels", "label", "target", "y")


def inputs_and_labels(batch: Any) -> tuple[Batch, Any]:
    """Split a batch, which may be (inputs, labels), (tokens, mask, labels), a mapping, or (a mapping, labels)."""
    if isinstance(batch, Mapping):
        label = next((key for key in LABEL_KEYS if key in batch), None)
        if label is None:
            raise InputError(f"an example has {listed(batch, 8)}, and no label. Call its key 'label'.")
        batch = {key: value for key, value in batch.items() if key != label}, batch[label]
    if (
        isinstance(batch, tuple | list)
        and len(batch) == 2
        and isinstance(batch[0], tuple | list)
        and _are_parts(batch[0])
    ):
        return _in_order(batch[0]), batch[1]
    if not isinstance(batch, tuple | list) or len(batch) < 2 or not _tensors_in(batch[0]):
        raise InputError("each example must be (input tensor, label). Make the inputs tensors, or one array.")
    if isinstance(batch[0], Mapping):
        inputs, labels = Batch(main_first(_tensors_in(batch[0])), 0), batch[1]
    else:
        inputs, labels = _by_position([_as_tensor(item) for item in batch])
    return inputs.mapped(lambda tensor: tensor.detach().cpu()), labels.cpu() if isinstance(labels, Tensor) else labels


def collated(examples: list[Any]) -> Any:
    """torch's collation, also of token lists, which it would transpose, and beside values that it cannot join."""
    remedy = "Give (inputs, labels), with the inputs as an array or a DataFrame; or a list of such pairs."
    with as_input_error("the examples cannot be joined into a batch", remedy, TypeError):
        return default_collate([_with_tensors(example) for example in examples])


def is_table_row(example: Any) -> bool:
    """Whether an example holds only single numbers and strings."""
    values = (
        example.values() if isinstance(example, Mapping) else example if isinstance(example, tuple | list) else [[]]
    )
    return all(value is None or isinstance(value, str | Number) for value in values)


def with_roles(pairs: list[tuple[Batch, Any]]) -> tuple[list[Batch], list[Any]]:
    """Where tokens come with several tensors, tell by all the batches which is a mask, the lengths, or the labels."""
    batches = [inputs for inputs, _ in pairs]
    if pairs[0][1] is not None:
        return batches, [labels for _, labels in pairs]
    main, *others = batches[0].fields
    names, unnamed = {main: main}, []
    for key in others:
        role = _role(key, batches, has_mask="attention_mask" in names.values())
        if role is None or role in names.values():
            unnamed.append(key)
        else:
            names[key] = role
    label = unnamed[0] if unnamed else names.popitem()[0]
    renamed = [Batch({name: batch.fields[key] for key, name in names.items()}, len(names)) for batch in batches]
    return renamed, [batch.fields[label] for batch in batches]


def _by_position(items: list[Any]) -> tuple[Batch, Any]:
    """Split a tuple, whose label is second. After tokens it may come later, and is left to `with_roles` as None."""
    first, *rest = items
    is_tokens = first.ndim == 2 and not first.is_floating_point()
    if len(rest) > 1 and _are_parts(items) and _is_further_input(rest[0], first) and rest[-1].ndim == 1:
        return _in_order(items[:-1]), rest[-1]
    if is_tokens and len(rest) > 1 and all(isinstance(item, Tensor) for item in rest):
        return Batch({"input": first} | {str(place): item for place, item in enumerate(rest)}), None
    return Batch({"input": first}), rest[0]


def _are_parts(items: Sequence[Any]) -> bool:
    return len(items) > 0 and all(isinstance(_as_tensor(item), Tensor) for item in items)


def _in_order(parts: Sequence[Any]) -> Batch:
    fields = {f"input{place or ''}": _as_tensor(part).detach().cpu() for place, part in enumerate(parts)}
    return Batch(fields, len(fields))


def _is_further_input(item: Tensor, first: Tensor) -> bool:
    """Whether a second item is neither labels, nor one-hot labels, nor the mask of the tokens before it."""
    if item.ndim < 2:
        return False
    is_binary = bool(((item == 0) | (item == 1)).all())
    is_one_hot = is_binary and item.is_floating_point() and bool((item.sum(1) == 1).all())
    is_mask = (
        not first.is_floating_point() and item.shape == first.shape and (is_binary or not item.is_floating_point())
    )
    is_column_of_labels = item.shape[1] == 1 and first.is_floating_point() and bool((item == item.round()).all())
    return not (is_one_hot or is_mask or is_column_of_labels)


def _role(key: str, batches: list[Batch], has_mask: bool) -> str | None:
    items = [(batch.values, batch.fields[key]) for batch in batches]
    if all(item.shape == tokens.shape for tokens, item in items):
        # A mask hides only the padding token, while segment numbers are 0 for all the words of a first sentence.
        is_mask = not has_mask and all(
            item.any(1).all() and len(tokens[item == 0].unique()) < 2 for tokens, item in items
        )
        return "attention_mask" if is_mask else "token_type_ids"
    return "lengths" if all(item.ndim == 1 and _are_lengths(tokens, item) for tokens, item in items) else None


def _are_lengths(tokens: Tensor, counts: Tensor) -> bool:
    """Whether each count is its row's width, or where a closing run of one token begins."""
    closing_run = (tokens == tokens[:, -1:]).flip(1).cumprod(1).sum(1)
    return bool(((counts == tokens.shape[1]) | (counts == tokens.shape[1] - closing_run)).all())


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
