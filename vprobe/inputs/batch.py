"""A batch of inputs, in the form that a model takes. Nothing else needs to know what that form is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from vprobe.errors import NotApplicable

MAIN_INPUTS = ("input_ids", "pixel_values", "image", "img", "inputs", "input", "x", "input_values")


@dataclass(frozen=True)
class Batch:
    """Tensors with a row for each example. The first is the input proper, and the rest are masks and their like.

    The first `positional` are passed by position and the others by name. For sequences, `present` marks the places that
    are not padding, and `movable` those that hold content, as against a tokenizer's own start and end marks.
    """

    fields: dict[str, Tensor]
    positional: int = 1
    present: Tensor | None = field(default=None, repr=False)
    movable: Tensor | None = field(default=None, repr=False)

    @classmethod
    def of(cls, inputs: "Batch | Tensor | Mapping[str, Tensor]") -> "Batch":
        """Inputs as users and plugins hold them."""
        if isinstance(inputs, Mapping):
            return cls(main_first(inputs), 0)
        return inputs if isinstance(inputs, Batch) else cls({"input": inputs})

    @property
    def values(self) -> Tensor:
        """The input proper."""
        return next(iter(self.fields.values()))

    @property
    def plain(self) -> Any:
        """One tensor, or else a dict of them by name."""
        return self.values if self.positional == len(self.fields) == 1 else dict(self.fields)

    @property
    def is_tokens(self) -> bool:
        """Whether the values are sequences of whole numbers."""
        return self.present is not None and not self.values.is_floating_point()

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Batch":
        return self.mapped(lambda tensor: tensor[rows])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """The same change to every tensor."""
        present, movable = (None if marks is None else change(marks) for marks in (self.present, self.movable))
        return Batch({name: change(tensor) for name, tensor in self.fields.items()}, self.positional, present, movable)

    def with_values(self, values: Tensor) -> "Batch":
        """A batch of the same form with other values."""
        return replace(self, fields=self.fields | {next(iter(self.fields)): values})

    def feed(self, model: Callable[..., Any]) -> Any:
        """The model's output. It gets copies, since some models change their input in place."""
        copies = [(name, tensor.clone()) for name, tensor in self.fields.items()]
        return model(*(tensor for _, tensor in copies[: self.positional]), **dict(copies[self.positional :]))

    def unpadded(self) -> list[Tensor]:
        """Each example's values without any padding."""
        if self.present is None:
            return list(self.values)
        return [row[kept] for row, kept in zip(self.values, self.present, strict=True)]

    def sequences(self) -> list[list[Any]]:
        """Each sequence's values without its padding, as a list."""
        return [row.tolist() for row in self.unpadded()]

    def real_values(self) -> Tensor:
        """The values, for a measure that blends or differentiates them."""
        if not self.values.is_floating_point():
            raise NotApplicable("the inputs are whole numbers, which cannot be blended or differentiated")
        return self.values

    def aligned(self, other: "Batch") -> Tensor:
        """The other's values in this one's shape. A sequence is stretched to its partner's length, around its marks."""
        if self.present is None or other.present is None or self.movable is None or other.movable is None:
            return other.values
        (start, length), (other_start, other_length) = _extent(self.present), _extent(other.present)
        share = (self._places() - start) / (length - 1).clamp_min(1)
        places = other_start + (share.clamp(0, 1) * (other_length - 1).clamp_min(0)).round().long()
        usable = self.movable & other.movable.gather(1, places)
        found = other.values[torch.arange(len(self), device=places.device)[:, None], places]
        return torch.where(usable.view(*usable.shape, *[1] * (found.ndim - 2)), found, self.values)

    def token_chances(self, generator: torch.Generator, count: int = 1) -> Tensor:
        """(count, examples, places): uniform numbers for each token, which depend on neither padding nor batches."""
        assert self.present is not None
        drawn = torch.rand(int(self.present.sum()), count, generator=generator).to(self.present.device)
        chances = drawn.new_ones(*self.present.shape, count).masked_scatter(self.present[:, :, None], drawn)
        return chances.permute(2, 0, 1)

    def by_token(self, hidden: Tensor) -> Tensor | None:
        """A layer's activations as (examples, places, units), or None if they have no axis of tokens."""
        if self.present is None or hidden.ndim != 3 or self.present.shape[1] not in hidden.shape[1:]:
            return None
        return hidden if hidden.shape[1] == self.present.shape[1] else hidden.mT

    def at_last_token(self, hidden: Tensor) -> Tensor:
        """The activations at each sequence's end, where a language model classifies it. Others stay as they are."""
        if self.present is None or hidden.ndim != 3 or hidden.shape[:2] != self.present.shape:
            return hidden
        start, length = _extent(self.present)
        return hidden[torch.arange(len(self), device=hidden.device), (start + length - 1)[:, 0]]

    def _places(self) -> Tensor:
        return torch.arange(self.values.shape[1], device=self.values.device)


def main_first(fields: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same tensors, led by the input proper: one with a usual name, or else the first that is no mask."""
    usual = [name for name in MAIN_INPUTS if name in fields]
    main = next(iter(usual or sorted(fields, key=lambda name: (fields[name].ndim < 2, "mask" in name))))
    return {main: fields[main], **fields}


def _extent(present: Tensor) -> tuple[Tensor, Tensor]:
    """Where each sequence starts, and its length, as columns."""
    return present.int().argmax(1, keepdim=True), present.sum(1, keepdim=True)
