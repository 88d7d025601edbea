"""Where raw images are kept: in an array, in files, or in a table's cells."""

import io
import os
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from vprobe.errors import InputError, as_input_error
from vprobe.files import joint_sha256, protect
from vprobe.inputs.preprocess import NORMALIZATIONS, Preprocess
from vprobe.inputs.tensors import Array

# Each kept image costs the process about this much beyond its pixels (`python -m benchmarks images`).
MOST_KEPT_BYTES, BYTES_BESIDE = 2**30, 13_000
LARGE_IMAGE = 3 * 96 * 96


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

    @abstractmethod
    def contents(self, rows: Tensor) -> Iterator[bytes | memoryview]:
        """The stored bytes of each of these images."""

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

    def contents(self, rows: Tensor) -> Iterator[bytes | memoryview]:
        for batch in self._array.stored(rows.split(256)):
            yield from map(np.ndarray.tobytes, batch.values.numpy())


class EncodedImages(ImageStore):
    """Images in any format that Pillow reads. Up to a gibibyte of them is kept decoded, for later passes."""

    has_files = True

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[int, Preprocess], Tensor] = OrderedDict()
        self._are_large = False
        self._room = MOST_KEPT_BYTES

    @abstractmethod
    def open(self, row: int) -> IO[bytes]:
        """One image's encoded bytes."""

    def contents(self, rows: Tensor) -> Iterator[bytes | memoryview]:
        for row in rows.tolist():
            with as_input_error(f"{self.name(row)}: unreadable image", "Replace or remove it.", OSError):
                content = self.open(row).read()
            yield content

    def read(self, rows: Tensor, preprocess: Preprocess, device: torch.device) -> Tensor:
        """These images, decoded. Grey ones gain channels where they share a batch with coloured ones."""
        shape = preprocess.normalized(NORMALIZATIONS["none"])
        images = self._reshaped(rows.tolist(), shape)
        channels = max(image.shape[1] for image in images)
        for row, image in zip(rows.tolist(), images, strict=True):
            if image.shape[2:] != images[0].shape[2:]:
                raise MixedSizes(
                    f"{self.name(row)} has size {tuple(image.shape[2:])} and {self.name(int(rows[0]))} has "
                    f"{tuple(images[0].shape[2:])}. Give the model's input size with --input-size."
                )
        return torch.cat([image.expand(-1, channels, -1, -1) for image in images])

    def _reshaped(self, rows: list[int], shape: Preprocess) -> list[Tensor]:
        """Each image in this shape. Threads share the decoding, unless the images are too small for that to pay."""

        def image_in(row: int) -> Tensor:
            decoded = self.decode(row, shape)
            self._are_large = decoded.numel() >= LARGE_IMAGE
            return shape.reshape(decoded[None])

        images = {row: self._kept[row, shape] for row in rows if (row, shape) in self._kept}
        missing = [row for row in dict.fromkeys(rows) if row not in images]
        threads = min(torch.get_num_threads(), len(missing)) if self._are_large else 1
        with ThreadPoolExecutor(max(1, threads)) as pool:
            images |= zip(missing, (pool.map if threads > 1 else map)(image_in, missing), strict=True)
        for row in missing:
            self._keep(row, shape, images[row])
        return [images[row] for row in rows]

    def _keep(self, row: int, shape: Preprocess, image: Tensor) -> None:
        """Keep an image in place of the oldest of other shapes. A long pass would never find its own again."""
        while _cost(image) > self._room and self._kept:
            oldest = next(iter(self._kept))
            if oldest[1] == shape:
                return
            self._room += _cost(self._kept.pop(oldest))
        if _cost(image) <= self._room:
            self._kept[row, shape] = image
            self._room -= _cost(image)

    def open_questions(self, rows: Tensor) -> list[str]:
        found = set()
        for row in rows.tolist():
            with suppress(OSError, ValueError, SyntaxError), Image.open(self.open(row)) as image:
                if image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
                    found.add("exif")
                if _has_16_bits(image):
                    found.add("clip")
        return sorted(found)

    def decode(self, row: int, preprocess: Preprocess) -> Tensor:
        """Bytes of shape (channels, height, width). Alpha is dropped, as torchvision's loader drops it."""
        damage = OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError
        unreadable = as_input_error(f"{self.name(row)}: unreadable image", "Replace or remove it.", *damage)
        with unreadable, Image.open(self.open(row)) as image:
            channels = preprocess.channels
            if "exif" in preprocess.decoding:
                ImageOps.exif_transpose(image, in_place=True)
            if _has_16_bits(image) and "clip" not in preprocess.decoding:
                # Pillow's own conversion would clip 16-bit grey at 255.
                return torch.from_numpy((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))[None]
            if image.mode == "F":
                raise ValueError("floating-point pixels have no known range")
            grey = channels == 1 or (channels is None and image.mode in ("1", "L", "LA"))
            pixels = torch.from_numpy(np.array(image.convert("L" if grey else "RGB")))
        return pixels[None] if grey else pixels.permute(2, 0, 1)


def _cost(image: Tensor) -> int:
    return image.untyped_storage().nbytes() + BYTES_BESIDE


def _has_16_bits(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or image.mode == "I"


class ImageFiles(EncodedImages):
    """Image files, by their paths from `root`."""

    def __init__(self, root: Path, files: list[str]) -> None:
        super().__init__()
        self.root = root
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def name(self, row: int) -> str:
        return os.path.join(self.root, self.files[row])

    def open(self, row: int) -> IO[bytes]:
        path = Path(self.name(row))
        protect(path)
        return io.BytesIO(path.read_bytes())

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

    def open(self, row: int) -> io.BytesIO:
        return io.BytesIO(bytes(self._cells[row] or b""))

    def name(self, row: int) -> str:
        return f"{self._origin}, row {self._lines[row]}"
