"""Where raw images are kept: in an array, in files, or in a table's cells. Stand-ins are made on demand."""

import copy
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vprobe.errors import InputError, as_input_error
from vprobe.files import joint_sha256, protect
from vprobe.inputs.base import CPU, MakeImages
from vprobe.inputs.decoding import channels_of, decoded, opened, pixels_of, side_to_decode, steps_that_change
from vprobe.inputs.on_demand import OnDemand
from vprobe.inputs.preprocess import NORMALIZATIONS, Preprocess
from vprobe.inputs.tensors import Array
from vprobe.runtime.hardware import side_by_side

# Resized images are kept up to this size.
MOST_KEPT_BYTES = 2**30
# So many pixels are also kept as they were decoded, so that another size needs no second decoding.
MOST_DECODED_PIXELS = 2**25
LARGE_IMAGE = 96 * 96
# Stand-ins are made at the first of these sides that a model needs, or else at their full size.
SMALLEST_STAND_IN_SIDE = 160
STAND_IN_SIDES = (SMALLEST_STAND_IN_SIDE, 224)
_DAMAGE = OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError


class MixedSizes(InputError):
    """Images of several sizes cannot share a batch until an input size is chosen."""


class ImageStore(ABC):
    """Images by their rows. Those in encoded files may differ in size."""

    has_files = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Tensor, preprocess: Preprocess, device: torch.device) -> Tensor:
        """These images, resized but not normalized. They are on the device only if all of the store is."""

    def shape(self, row: int) -> tuple[int, ...]:
        """One image's channels, height and width, as it is stored."""
        return tuple(self.read(torch.tensor([row]), Preprocess(), CPU).shape[1:])

    def contents(self, rows: Tensor) -> Iterator[bytes | memoryview]:
        """The stored bytes of each of these images."""
        for part in rows.split(256):
            yield from map(np.ndarray.tobytes, self.read(part, Preprocess(), CPU).numpy())

    def keeping_nothing(self) -> "ImageStore":
        """The same images, in a store that keeps no more of those that it has to decode."""
        return self

    def hashed(self, rows: Tensor) -> bytes:
        """A hash of these images."""
        return joint_sha256(self.contents(rows))

    def name(self, row: int) -> str:
        """What a message calls an image, if it has a name."""
        return ""

    def open_questions(self, rows: Tensor) -> list[str]:
        """The steps of decoding that would change some of these images."""
        return []


class ImageArray(ImageStore):
    """A tensor or an array of shape (images, channels, height, width)."""

    def __init__(self, pixels: Any) -> None:
        self._array = Array(pixels)

    def __len__(self) -> int:
        return len(self._array)

    def read(self, rows: Tensor, preprocess: Preprocess, device: torch.device) -> Tensor:
        return preprocess.reshape(next(self._array.stored([rows], device)).values)


class MadeImages(ImageStore):
    """Stand-ins that are made when a model reads them, and no larger than it needs."""

    def __init__(self, make: MakeImages, count: int, full_shape: tuple[int, int] | None) -> None:
        self._make = make
        self._count = count
        self._full_side = max(full_shape or (0,))
        self._by_size: dict[tuple[int, int] | None, OnDemand] = {}

    def __len__(self) -> int:
        return self._count

    def read(self, rows: Tensor, preprocess: Preprocess, device: torch.device) -> Tensor:
        sides = [side for side in STAND_IN_SIDES if 0 < preprocess.resized_side <= side < self._full_side]
        size = (sides[0], sides[0]) if sides else None
        if size not in self._by_size:
            make = self._make  # A reference to this store would keep its memory until the next garbage collection.
            self._by_size[size] = OnDemand(lambda rows, device: make(rows, device, size).values, len(self))
        return preprocess.reshape(self._by_size[size].read(rows, device))


class EncodedImages(ImageStore):
    """Images in any format that Pillow reads. The first that are read are kept, for later passes."""

    has_files = True

    def __init__(self) -> None:
        self._by_framing: dict[Preprocess, OnDemand] = {}
        self._decoded: dict[tuple[int, int | None], Image.Image] = {}
        self._decoded_pixels = 0
        self._keeps = True

    @abstractmethod
    def content(self, row: int) -> bytes:
        """One image's encoded bytes."""

    def contents(self, rows: Tensor) -> Iterator[bytes | memoryview]:
        for row in rows.tolist():
            with self._reading(row):
                content = self.content(row)
            yield content

    def shape(self, row: int) -> tuple[int, ...]:
        with self._reading(row), opened(self.content(row)) as image:
            return channels_of(image), image.height, image.width

    def open_questions(self, rows: Tensor) -> list[str]:
        found = set()
        for row in rows.tolist():
            with suppress(*_DAMAGE), opened(self.content(row)) as image:
                found |= steps_that_change(image)
        return sorted(found)

    def keeping_nothing(self) -> ImageStore:
        store = copy.copy(self)
        store._keeps = False
        return store

    def read(self, rows: Tensor, preprocess: Preprocess, device: torch.device) -> Tensor:
        steps = tuple(step for step in preprocess.decoding if step != "bgr")
        framing = replace(preprocess.normalized(NORMALIZATIONS["none"]), decoding=steps)
        images = self._kept_in(framing).read(rows, CPU) if self._keeps else self._all_in(framing, rows, CPU)
        return images.flip(1) if "bgr" in preprocess.decoding else images

    def _kept_in(self, framing: Preprocess) -> OnDemand:
        """The images in this framing. Those in the framings that were read longest ago make room for them."""
        limits = {"most_numbers": MOST_KEPT_BYTES, "most_at_first": MOST_KEPT_BYTES}
        kept = self._by_framing.pop(framing, None) or OnDemand(partial(self._all_in, framing), len(self), **limits)
        while kept.nbytes + sum(other.nbytes for other in self._by_framing.values()) > MOST_KEPT_BYTES:
            del self._by_framing[next(iter(self._by_framing))]
        self._by_framing[framing] = kept
        return kept

    def _all_in(self, framing: Preprocess, rows: Tensor, device: torch.device) -> Tensor:
        """Images in this framing. Grey ones gain channels where they share a batch with coloured ones."""
        one = partial(self._one_in, framing)
        # Threads share the decoding, unless the images are too small for that to pay.
        images = side_by_side(one, rows.tolist()) if self._are_large else list(map(one, rows.tolist()))
        channels = max(image.shape[1] for image in images)
        for row, image in zip(rows.tolist(), images, strict=True):
            if image.shape[2:] != images[0].shape[2:]:
                raise MixedSizes(
                    f"{self.name(row)} has size {tuple(image.shape[2:])} and {self.name(int(rows[0]))} has "
                    f"{tuple(images[0].shape[2:])}. Give the model's input size with --input-size."
                )
        return torch.cat([image.expand(-1, channels, -1, -1) for image in images])

    @cached_property
    def _are_large(self) -> bool:
        with suppress(InputError):
            return math.prod(self.shape(0)[1:]) >= LARGE_IMAGE
        return True

    def _one_in(self, framing: Preprocess, row: int) -> Tensor:
        side = side_to_decode(framing)
        with self._reading(row):
            is_new = (row, side) not in self._decoded
            image = decoded(self.content(row), side) if is_new else self._decoded[row, side]
            pixels = pixels_of(image, framing)
        reshaped = framing.reshape(pixels)
        has_room = self._keeps and self._decoded_pixels < MOST_DECODED_PIXELS
        if is_new and has_room and reshaped.numel() < pixels.numel():
            self._decoded[row, side] = image
            self._decoded_pixels += image.width * image.height
        return reshaped

    def _reading(self, row: int) -> AbstractContextManager[None]:
        return as_input_error(f"{self.name(row)}: unreadable image", "Replace or remove it.", *_DAMAGE)


class ImageFiles(EncodedImages):
    """Image files, by their paths from `root`."""

    def __init__(self, root: Path, files: list[str]) -> None:
        super().__init__()
        self.root = root
        self.files = files
        self._protected: set[int] = set()

    def __len__(self) -> int:
        return len(self.files)

    def name(self, row: int) -> str:
        return os.path.join(self.root, self.files[row])

    def content(self, row: int) -> bytes:
        path = Path(self.name(row))
        if row not in self._protected:
            protect(path)
            self._protected.add(row)
        return path.read_bytes()

    def hashed(self, rows: Tensor) -> bytes:
        images = zip(rows.tolist(), self.contents(rows), strict=True)
        return joint_sha256(os.fsencode(f"{self.files[row]}:{len(content)}") + content for row, content in images)


class ImageCells(EncodedImages):
    """A pandas column whose cells give an encoded image through `bytes(cell)`. Its index numbers the rows."""

    def __init__(self, column: Any, origin: str) -> None:
        super().__init__()
        self._cells = column.tolist()
        self._lines = column.index
        self._origin = origin

    def __len__(self) -> int:
        return len(self._cells)

    def content(self, row: int) -> bytes:
        return bytes(self._cells[row] or b"")

    def name(self, row: int) -> str:
        return f"{self._origin}, row {self._lines[row]}"
