"""Raw images, which each network resizes and normalizes in its own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.errors import InputError
from vprobe.inputs.base import CPU, Coding, Inputs, MakeImages, Preparation, Tensors
from vprobe.inputs.batch import Batch
from vprobe.inputs.image_stores import SMALLEST_STAND_IN_SIDE, ImageArray, ImageFiles, ImageStore, MadeImages
from vprobe.inputs.keys import hashes_of
from vprobe.inputs.preprocess import AS_STORED, Preprocess, Size
from vprobe.inputs.tensors import Array

# Stand-ins are no larger than this, unless the network's inputs are.
LARGEST_STAND_IN_SIDE = 256


@dataclass(frozen=True, eq=False)
class Images(Inputs):
    """Pixels from 0 to 255 or from 0 to 1.

    Attributes:
        usual_size: The size for a network that takes images as they are stored.
        held_as: An empty array with the type and the axes of the user's, which is how an estimator gets them.
            Without it, an estimator gets them as Pillow reads them.
        wanted: The size and the decoding in which an estimator or a function gets them.
    """

    store: ImageStore
    usual_size: Size = None
    held_as: np.ndarray | None = None
    wanted: Preprocess = AS_STORED

    @property
    def stored_count(self) -> int:
        return len(self.store)

    @property
    def form(self) -> str:
        return "images of 0 to 255"

    @property
    def plan_facts(self) -> tuple[str, ...]:
        return ("preprocess",)

    def pixels(self, preprocess: Preprocess, device: torch.device = CPU) -> Tensor:
        """All of the images in their final shape, but not yet normalized."""
        if preprocess.size is None and self.usual_size is not None:
            preprocess = replace(preprocess, size=self.usual_size, crop=1.0)
        return self.store.read(self.rows, preprocess, device)

    def sides(self, count: int) -> list[tuple[int, ...]]:
        """The height and the width of the first few images, as they are stored."""
        return [self.store.shape(row)[1:] for row in self.rows[:count].tolist()]

    def channels(self) -> int:
        """Three if any image of a sample is in colour, and else one."""
        return max(self.store.shape(row)[0] for row in self.sample(64, "channels").rows.tolist())

    def hashed(self) -> bytes:
        return self.store.hashed(self.rows)

    def hashed_columns(self) -> list[np.ndarray]:
        return [hashes_of(self.store.contents(self.rows))]

    def file_names(self) -> list[str]:
        return list(map(self.store.name, self.rows.tolist())) if isinstance(self.store, ImageFiles) else []

    def in_passing(self) -> "Images":
        return replace(self, store=self.store.keeping_nothing())

    def preprocessed(self, preprocess: Preprocess) -> "Images":
        return replace(self, wanted=preprocess)

    def plain(self) -> Any:
        pixels, like = self.pixels(self.wanted).numpy(), self.held_as
        if like is None:
            return pixels[:, 0] if pixels.shape[1] == 1 else pixels.transpose(0, 2, 3, 1)
        if pixels.dtype.kind != like.dtype.kind:
            pixels = pixels / 255 if like.dtype.kind == "f" else (pixels * 255).round()
        if like.ndim == 3:
            pixels = pixels[:, 0]
        elif like.shape[1] not in (1, 3):
            pixels = pixels.transpose(0, 2, 3, 1)
        return pixels.astype(like.dtype, copy=False)

    def tensors(self, preparation: Preparation) -> Tensors:
        return Normalized(self, preprocess=preparation.preprocess)

    def coding(self, preparation: Preparation) -> Coding:
        return PixelCoding(self._square_for(preparation.preprocess), self.held_as)

    def _square_for(self, own: Preprocess) -> Preprocess:
        """A square near the stored size. A network's resizing of it gives what its resizing of the image does."""
        square = Preprocess(channels=self.channels(), decoding=tuple(step for step in own.decoding if step != "bgr"))
        if own.shape is None:
            return square
        sides = sorted(map(min, self.sides(9)))
        size = min(sides[len(sides) // 2], max(LARGEST_STAND_IN_SIDE, *own.shape))
        return replace(square, size=size, crop=None if own.squashes else 1.0)

    def conformed(self, other: Inputs, name: str) -> Inputs:
        super().conformed(other, name)
        assert isinstance(other, Images)
        [(height, width)] = self.sides(1)
        return replace(other, usual_size=height if height == width else (height, width), held_as=self.held_as)

    def line(self, position: int) -> str:
        return self.store.name(int(self.rows[position]))

    def picture(self, position: int) -> Tensor:
        preprocess = Preprocess(decoding=("exif", "white"))
        return preprocess.normalize(self.store.read(self.rows[[position]], preprocess, CPU))[0]


@dataclass(frozen=True, eq=False)
class Normalized(Array):
    """Images as one network reads them. Its `values` are the `Images`, which are resized as they are read."""

    preprocess: Preprocess = field(default_factory=Preprocess)

    def stored(self, parts: Sequence[Tensor], device: torch.device = CPU) -> Iterator[Batch]:
        return (Batch.of(self.values.take(self.rows[part]).pixels(self.preprocess, device)) for part in parts)

    def finished(self, batch: Batch) -> Batch:
        return batch.with_values(self.preprocess.normalize(batch.values))


class PixelCoding(Coding):
    """Images of one shape, from 0 to 1. Stand-ins are kept as bytes."""

    def __init__(self, shape: Preprocess, held_as: np.ndarray | None) -> None:
        self._shape = shape
        self._held_as = held_as
        self.key = shape.to_dict()

    def encode(self, inputs: Images) -> Tensors:
        """Only pilots get stand-ins in this form, and they see no more than the least size."""
        is_larger = isinstance(inputs.store, MadeImages) and self._shape.resized_side > SMALLEST_STAND_IN_SIDE
        shape = replace(self._shape, size=SMALLEST_STAND_IN_SIDE) if is_larger else self._shape
        return Normalized(inputs, preprocess=shape)

    def compact(self, batch: Batch) -> Batch:
        return batch.with_values((batch.values * 255).round_().clamp_(0, 255).byte())

    def decode(self, batches: list[Batch]) -> Images:
        return Images(ImageArray(torch.cat([batch.values for batch in batches])), held_as=self._held_as)

    def on_demand(self, make: MakeImages, count: int) -> Images:
        return Images(MadeImages(make, count, self._shape.shape), held_as=self._held_as)

    def checked(self, made: Any, given: Tensor) -> Tensor:
        made = super().checked(made, given)
        if (made - made.clamp(0, 1)).abs().mean() > 0.05:
            raise InputError("your generator of stand-ins gave pixels far outside 0 to 1. Return pixels in that range.")
        return made
