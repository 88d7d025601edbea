"""Inputs of several tensors an example, such as a tokenizer gives, and sequences of unequal length."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import Source, bytes_of
from vprobe.errors import InputError

MASKS = ("attention_mask", "mask")
PLACES_AT_A_TIME = 2**22


@dataclass(frozen=True, eq=False)
class Fields(Source):
    """Each tensor has a row an example, as in a `Batch`.

    With `lengths`, those named in `sequences` are stored end to end instead, and each batch is padded to its longest.
    """

    fields: dict[str, Tensor]
    positional: int = 0
    pad_id: int | None = None
    lengths: Tensor | None = None
    sequences: frozenset[str] = frozenset()
    may_pad: bool = True

    @classmethod
    def joined(cls, batches: Iterable[Batch], pad_id: int | None = None) -> "Fields":
        """All of these batches. Where their widths differ, they are stored as sequences."""
        parts = list(batches)
        names = list(parts[0].fields)
        if any(list(part.fields) != names for part in parts):
            raise InputError(f"the examples do not all have the fields {', '.join(names)}. Give each the same.")
        if len({part.values.shape[1:] for part in parts}) == 1:
            fields = {name: torch.cat([part.fields[name] for part in parts]) for name in names}
            return cls(fields, parts[0].positional, pad_id)
        whole = [replace(part, present=torch.ones(part.values.shape[:2], dtype=torch.bool)) for part in parts]
        return cls.of_present(whole, pad_id)

    @classmethod
    def of_present(cls, parts: list[Batch], pad_id: int | None) -> "Fields":
        """These batches as sequences, without their padding."""
        names = list(parts[0].fields)
        sequences = frozenset(n for n in names if all(p.fields[n].shape[:2] == p.values.shape[:2] for p in parts))
        fields = {
            n: torch.cat([p.fields[n][p.present] if n in sequences else p.fields[n] for p in parts]) for n in names
        }
        lengths = torch.cat([part.present.sum(1) for part in parts if part.present is not None])
        return cls(fields, parts[0].positional, pad_id, lengths, sequences)

    @property
    def has_sequences(self) -> bool:
        """Whether the input proper is tokens, or anything else with a length or a mask."""
        values = next(iter(self.fields.values()))
        is_tokens = values.ndim == 2 and not values.is_floating_point()
        # Category codes come with numbers, or with further codes of another width. Tokens come with masks.
        others = (tensor for name, tensor in list(self.fields.items())[1:] if name not in (*MASKS, "lengths"))
        has_other_columns = any(tensor.is_floating_point() or tensor.shape != values.shape for tensor in others)
        if has_other_columns and "input_ids" not in self.fields and self._mask(self.fields) is None:
            is_tokens = False
        return self.lengths is not None or is_tokens or (values.ndim == 3 and self._mask(self.fields) is not None)

    def trimmed(self) -> "Fields":
        """The same without the padding that it came with."""
        return self.of_present(list(self._all()), self.pad_id)

    def formed_like(self, other: "Fields") -> "Fields":
        """The same examples with the other's fields, passed and padded as those are."""
        complete = self.with_mask() if MASKS[0] in other.fields else self
        if lacking := other.fields.keys() - complete.fields.keys():
            raise InputError(f"the stand-ins lack {min(lacking)!r}. Give them the training data's fields.")
        fields = {name: complete.fields[name] for name in other.fields}
        return replace(complete, fields=fields, positional=other.positional, pad_id=other.pad_id, may_pad=other.may_pad)

    def with_mask(self) -> "Fields":
        """The same with an `attention_mask`, made from the padding if there is none."""
        if self._mask(self.fields) is not None:
            return self
        masked = [
            replace(b, fields=b.fields | {MASKS[0]: b.present.long()}) for b in self._all() if b.present is not None
        ]
        return self.of_present(masked, self.pad_id)

    def read(self, rows: Tensor, preprocess: Preprocess) -> Batch:
        """Sequences are padded on the right."""
        batch = self._padded(rows)
        if batch.present is None:
            return batch
        marks = torch.isin(batch.values, self._marks) if batch.is_tokens else torch.tensor(False)
        return replace(batch, movable=batch.present & ~marks)

    def fingerprint(self, rows: Tensor) -> bytes:
        """A hash of every field."""
        running = hashlib.sha256()
        for part in rows.split(1024):
            width = self._longest(part)
            for name, group in product(self.fields, self._groups(part)):
                running.update(bytes_of(self._field(name, group, width)))
        return running.digest()

    def _all(self, most: int | None = None) -> Iterator[Batch]:
        count = len(next(iter(self.fields.values())) if self.lengths is None else self.lengths)
        parts = torch.arange(count)[:most].split(1024)
        return (self._padded(group) for part in parts for group in self._groups(part))

    def _groups(self, rows: Tensor) -> tuple[Tensor, ...]:
        """These rows in order, few enough at a time that one very long sequence does not fill the memory."""
        return rows.split(max(1, PLACES_AT_A_TIME // self._longest(rows)))

    def _longest(self, rows: Tensor) -> int:
        return 1 if self.lengths is None else max(1, int(self.lengths[rows].max()))

    def _field(self, name: str, rows: Tensor, width: int) -> Tensor:
        tensor = self.fields[name]
        if self.lengths is None or name not in self.sequences:
            return tensor[rows.to(tensor.device)].cpu()
        row, place = (torch.arange(self._longest(rows)) < self.lengths[rows, None]).nonzero().T
        filler = (self.pad_id or 0) if name == next(iter(self.fields)) else 0
        padded = tensor.new_full((len(rows), width, *tensor.shape[1:]), filler)
        padded[row, place] = tensor[self._starts[rows[row]] + place]
        return padded

    def _padded(self, rows: Tensor) -> Batch:
        width = self._longest(rows)
        batch = Batch({name: self._field(name, rows, width) for name in self.fields}, self.positional)
        if not self.has_sequences:
            return batch
        if self.lengths is None:
            inside = torch.ones(batch.values.shape[:2], dtype=torch.bool)
        else:
            inside = torch.arange(width) < self.lengths[rows, None]
        return replace(batch, present=self._present(batch, inside))

    def _present(self, batch: Batch, inside: Tensor) -> Tensor:
        """Padding is a run at either end, by the mask, or else by the padding token."""
        mask = self._mask(batch.fields)
        if mask is not None:
            inside = inside & mask.bool()
        elif self.pad_id is not None and batch.values.ndim == 2:
            inside = inside & (batch.values != self.pad_id)
        return (inside.cumsum(1) > 0) & (inside.flip(1).cumsum(1).flip(1) > 0)

    @staticmethod
    def _mask(fields: dict[str, Tensor]) -> Tensor | None:
        return next((fields[name] for name in MASKS if name in fields and fields[name].ndim <= 2), None)

    @cached_property
    def _starts(self) -> Tensor:
        assert self.lengths is not None
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def _marks(self) -> Tensor:
        """The tokens that begin or end every sequence."""
        sample = self.of_present(list(self._all(1024)), self.pad_id)
        assert sample.lengths is not None
        values = next(iter(sample.fields.values()))
        starts = sample._starts[sample.lengths > 0]
        ends = values[starts].unique(), values[starts + sample.lengths[sample.lengths > 0] - 1].unique()
        return torch.cat([tokens if len(tokens) == 1 else tokens[:0] for tokens in ends])
