"""Inputs of several tensors an example, such as a tokenizer gives, and sequences of unequal length."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, cast

import torch
from torch import Tensor

from vprobe.errors import InputError
from vprobe.inputs.base import CPU, Coding, Inputs, Preparation, Tensors, bytes_of, rounded_like
from vprobe.inputs.batch import Batch
from vprobe.inputs.keys import Keys

MASKS = ("attention_mask", "mask")
PLACES_AT_A_TIME = 2**22


@dataclass(frozen=True, eq=False)
class Fields(Tensors):
    """Named tensors with a row an example, as in a `Batch`.

    With `stored_lengths`, those named in `sequences` are stored end to end, and each batch is padded to its longest.
    `sentences` are the texts behind tokens, where they are known. Stand-ins are then made from those.
    """

    fields: dict[str, Tensor]
    positional: int = 0
    pad_id: int | None = None
    stored_lengths: Tensor | None = None
    sequences: frozenset[str] = frozenset()
    sentences: Inputs | None = None

    @classmethod
    def joined(cls, batches: Iterable[Batch]) -> "Fields":
        """All of these batches. Where their widths differ, they are stored as sequences."""
        parts = list(batches)
        names = list(parts[0].fields)
        if any(list(part.fields) != names for part in parts):
            raise InputError(f"the examples do not all have the keys {', '.join(names)}. Give each the same keys.")
        if len({part.values.shape[1:] for part in parts}) == 1:
            return cls({name: torch.cat([part.fields[name] for part in parts]) for name in names}, parts[0].positional)
        whole = [replace(part, present=torch.ones(part.values.shape[:2], dtype=torch.bool)) for part in parts]
        return cls({}, parts[0].positional).holding(whole)

    def holding(self, parts: list[Batch]) -> "Fields":
        """The same with these batches as its store, as sequences without their padding."""
        names = list(parts[0].fields)
        sequences = frozenset(n for n in names if all(p.fields[n].shape[:2] == p.values.shape[:2] for p in parts))
        fields = {
            n: torch.cat([p.fields[n][p.present] if n in sequences else p.fields[n] for p in parts]) for n in names
        }
        lengths = torch.cat([part.present.sum(1) for part in parts if part.present is not None])
        return replace(self, fields=fields, stored_lengths=lengths, sequences=sequences)

    @property
    def values(self) -> Tensor:
        """The store of the input proper, as against masks and their like."""
        return next(iter(self.fields.values()))

    @property
    def stored_count(self) -> int:
        return len(self.values if self.stored_lengths is None else self.stored_lengths)

    @property
    def lengths(self) -> Tensor | None:
        return None if self.stored_lengths is None else self.stored_lengths[self.rows]

    @property
    def has_sequences(self) -> bool:
        """Whether the input proper is tokens, or anything else with a length or a mask."""
        values, has_mask = self.values, _mask_in(self.fields) is not None
        is_tokens = values.ndim == 2 and not values.is_floating_point()
        # Category codes come with numbers, or with further codes of another width. Tokens come with masks.
        others = (tensor for name, tensor in list(self.fields.items())[1:] if name not in (*MASKS, "lengths"))
        has_other_columns = any(tensor.is_floating_point() or tensor.shape != values.shape for tensor in others)
        if has_other_columns and "input_ids" not in self.fields and not has_mask:
            is_tokens = False
        return self.stored_lengths is not None or is_tokens or (values.ndim == 3 and has_mask)

    @property
    def form(self) -> str:
        first = self.read(torch.arange(1))
        if first.present is None:
            return f"plain numbers of shape {tuple(first.values.shape[1:])}"
        return "tokens" if first.is_tokens else f"sequences of shape {tuple(first.values.shape[2:])}"

    def stored(self, parts: Sequence[Tensor], device: torch.device = CPU) -> Iterator[Batch]:
        for batch in (self._padded(self.rows[part]) for part in parts):
            marks = torch.isin(batch.values, self._marks) if batch.is_tokens else torch.tensor(False)
            yield batch if batch.present is None else replace(batch, movable=batch.present & ~marks)

    def hashed(self) -> bytes:
        running = hashlib.sha256()
        for part in self.rows.split(1024):
            width = self._longest(part)
            for name, group in product(self.fields, self._groups(part)):
                running.update(bytes_of(self._field(name, group, width)))
        return running.digest()

    @cached_property
    def keys(self) -> Keys:
        return super().keys if self.sentences is None else self.sentences.take(self.rows).keys

    def plain(self) -> Any:
        return self.read(torch.arange(len(self))).plain

    def passed_to(self, function: Callable[..., Any], size: int) -> Iterator[tuple[Tensor, Any]]:
        """Call a function with the fields as its arguments. It gets no padding that the inputs did not come with."""
        parts = replace(self, may_pad=False).parts(self.by_length(), size)
        return zip(parts, (batch.feed(function) for batch in self.stored(parts)), strict=True)

    def tensors(self, preparation: Preparation) -> Tensors:
        return self if preparation.arrange is None else preparation.arrange(self)

    def coding(self, preparation: Preparation) -> Coding:
        if self.sentences is not None:
            return self.sentences.take(self.rows).coding(preparation)
        return FieldsCoding(self, preparation)

    def conformed(self, other: Inputs, name: str) -> Inputs:
        if self.sentences is not None:
            return self.sentences.conformed(other, name)
        return super().conformed(other.tensors(Preparation(arrange=lambda fields: fields)), name)

    def line(self, position: int) -> str:
        return super().line(position) if self.sentences is None else self.sentences.line(int(self.rows[position]))

    def least_padded(self, agree: Callable[[Tensors, Tensors], bool], may_keep_width: bool) -> Tensors:
        """Sequences that are padded only to their batch's longest, or never where padding changes the logits.

        Such a network keeps the one width that all its inputs came with, if they did, since it was trained on that.
        `agree` says whether examples get the same logits in one batch of the first as alone in the second.
        """
        if not self.has_sequences:
            return self
        trimmed = self._trimmed()
        if may_keep_width and self.stored_lengths is None and not agree(self, trimmed):
            return self
        return replace(trimmed, may_pad=agree(trimmed, trimmed))

    def formed_like(self, other: Tensors) -> "Fields":
        """The same examples with the fields of the training inputs, passed and padded as those are."""
        if not isinstance(other, Fields):
            return self
        complete = self.with_mask() if MASKS[0] in other.fields else self
        if lacking := other.fields.keys() - complete.fields.keys():
            raise InputError(f"the inputs lack {min(lacking)!r}. Give them the training inputs' keys.")
        fields = {name: complete.fields[name] for name in other.fields}
        formed = replace(
            complete, fields=fields, positional=other.positional, pad_id=other.pad_id, may_pad=other.may_pad
        )
        return formed._trimmed() if other.stored_lengths is not None and formed.has_sequences else formed

    def with_mask(self) -> "Fields":
        """The same with an `attention_mask`, made from the padding if there is none."""
        if _mask_in(self.fields) is not None:
            return self
        masked = [
            replace(b, fields=b.fields | {MASKS[0]: b.present.long()}) for b in self._all() if b.present is not None
        ]
        return self.holding(masked)

    def _trimmed(self) -> "Fields":
        return self.holding(list(self._all()))

    def _all(self, most: int | None = None) -> Iterator[Batch]:
        """The whole store, or its first rows."""
        parts = torch.arange(self.stored_count)[:most].split(1024)
        return (self._padded(group) for part in parts for group in self._groups(part))

    def _groups(self, rows: Tensor) -> tuple[Tensor, ...]:
        """These rows in order, few enough at a time that one very long sequence does not fill the memory."""
        return rows.split(max(1, PLACES_AT_A_TIME // self._longest(rows)))

    def _longest(self, rows: Tensor) -> int:
        return 1 if self.stored_lengths is None else max(1, int(self.stored_lengths[rows].max()))

    def _field(self, name: str, rows: Tensor, width: int) -> Tensor:
        """These rows of one field. Sequences are padded on the right."""
        tensor = self.fields[name]
        if self.stored_lengths is None or name not in self.sequences:
            return tensor[rows.to(tensor.device)].cpu()
        row, place = (torch.arange(self._longest(rows)) < self.stored_lengths[rows, None]).nonzero().T
        filler = (self.pad_id or 0) if name == next(iter(self.fields)) else 0
        padded = tensor.new_full((len(rows), width, *tensor.shape[1:]), filler)
        padded[row, place] = tensor[self._starts[rows[row]] + place]
        return padded

    def _padded(self, rows: Tensor) -> Batch:
        """These rows, marked with where their padding is: a run at either end, by the mask or the padding token."""
        width = self._longest(rows)
        batch = Batch({name: self._field(name, rows, width) for name in self.fields}, self.positional)
        if not self.has_sequences:
            return batch
        if self.stored_lengths is None:
            inside = torch.ones(batch.values.shape[:2], dtype=torch.bool)
        else:
            inside = torch.arange(width) < self.stored_lengths[rows, None]
        mask = _mask_in(batch.fields)
        if mask is not None:
            inside = inside & mask.bool()
        elif self.pad_id is not None and batch.values.ndim == 2:
            inside = inside & (batch.values != self.pad_id)
        return replace(batch, present=(inside.cumsum(1) > 0) & (inside.flip(1).cumsum(1).flip(1) > 0))

    @cached_property
    def _starts(self) -> Tensor:
        assert self.stored_lengths is not None
        return self.stored_lengths.cumsum(0) - self.stored_lengths

    @cached_property
    def _marks(self) -> Tensor:
        """The tokens that begin or end every sequence."""
        sample = self.holding(list(self._all(1024)))
        assert sample.stored_lengths is not None
        is_filled = sample.stored_lengths > 0
        starts = sample._starts[is_filled]
        ends = sample.values[starts].unique(), sample.values[starts + sample.stored_lengths[is_filled] - 1].unique()
        return torch.cat([tokens if len(tokens) == 1 else tokens[:0] for tokens in ends])


def _mask_in(fields: dict[str, Tensor]) -> Tensor | None:
    return next((fields[name] for name in MASKS if name in fields and fields[name].ndim <= 2), None)


class FieldsCoding(Coding):
    """The numbers are the fields that a network takes, since only the network knows which token is padding."""

    def __init__(self, inputs: Fields, preparation: Preparation) -> None:
        self._preparation = Preparation(arrange=preparation.arrange)
        self._like = cast(Fields, self.encode(inputs))
        self.key = list(self._like.fields), self._like.positional, self._like.pad_id, self._like.lengths is None

    def encode(self, inputs: Inputs) -> Tensors:
        return inputs.tensors(self._preparation)

    def compact(self, batch: Batch) -> Batch:
        return rounded_like(batch, self._like.values.dtype)

    def decode(self, batches: list[Batch]) -> Inputs:
        if self._like.lengths is None or batches[0].present is None:
            return replace(Fields.joined(batches), pad_id=self._like.pad_id)
        return replace(self._like, chosen=None).holding(batches)
