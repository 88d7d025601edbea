"""How stored images become a model's inputs: channels, size and normalization."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vprobe.errors import UsageError, unknown
from vprobe.inputs.processors import processor_name, processor_of

Statistics = tuple[tuple[float, ...], tuple[float, ...]]
# A side, or a height and a width. None leaves images as they are stored.
Size = int | tuple[int, int] | None
LARGEST_SIDE = 4096

NORMALIZATIONS: dict[str, Statistics] = {
    "none": ((0.0,), (1.0,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)),
    # The mean of each image's own deviation, which much CIFAR-10 code uses.
    "cifar10-per-image": ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    # The red channel's, which some code applies to all three.
    "cifar10-red": ((0.4919,), (0.247,)),
    "cifar100": ((0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762)),
    "svhn": ((0.4377, 0.4438, 0.4728), (0.198, 0.201, 0.197)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "half": ((0.5,), (0.5,)),
    "mnist": ((0.1307,), (0.3081,)),
    "fashion-mnist": ((0.286,), (0.353,)),
    "bytes": ((0.0,), (1 / 255,)),
}

# Blue first, as OpenCV reads; turned as the EXIF tag says; 16-bit grey cut off at 255, as torchvision's loader does;
# and transparent parts laid on white or on black.
DECODINGS = ("bgr", "exif", "clip", "white", "black")
# These interpolations take a few pixels, and do not average over the rest.
WITHOUT_ANTIALIASING = ("linear", "nearest")


def parse_decoding(text: str) -> tuple[str, ...]:
    """Any of `DECODINGS` with commas between, or "plain"."""
    names = set(text.lower().replace(" ", "").split(",")) - {"plain"}
    if strangers := names - set(DECODINGS):
        raise UsageError(f"--decode: {unknown('step', min(strangers), ['plain', *DECODINGS])}")
    if names >= {"white", "black"}:
        raise UsageError("--decode: transparent parts can have only one background. Give white or black, not both.")
    return tuple(name for name in DECODINGS if name in names)


def parse_normalization(text: str) -> Statistics:
    """A name from `NORMALIZATIONS`, or means and deviations as M,M,M/S,S,S."""
    if text.lower() in NORMALIZATIONS:
        return NORMALIZATIONS[text.lower()]
    if "/" not in text:
        raise UsageError(f"--normalize: {unknown('normalization', text, NORMALIZATIONS)} Or give M,M,M/S,S,S.")
    try:
        mean, std = (tuple(float(number) for number in part.split(",")) for part in text.split("/"))
    except ValueError:
        mean = std = ()
    if len(mean) not in (1, 3) or len(mean) != len(std) or not all(0 < s < 1e9 for s in std) or not sum(mean) < 1e9:
        raise UsageError(f"--normalize {text}: give one or three means and as many deviations above 0: M,M,M/S,S,S.")
    return mean, std


def parse_size(text: str) -> Size:
    """A side, or HEIGHTxWIDTH."""
    sides = [int(side) if side.isdecimal() else 0 for side in re.split(r"\s*[x×,]\s*", text.strip().lower())]
    if len(sides) > 2 or not all(1 <= side <= LARGEST_SIDE for side in sides):
        raise UsageError(f"--input-size {text}: give a side, or HEIGHTxWIDTH, of 1 to {LARGEST_SIDE} pixels.")
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


@dataclass(frozen=True)
class Preprocess:
    """Pixels are scaled to [0, 1], then normalized. None leaves the size or the channels as stored.

    The shorter side is resized to size / crop, and the centre is cut out. With no crop, or with a height and a width
    as the size, the image is squashed. Where a library's `processor` is named, that frames the image instead, and the
    size, the crop and the interpolation describe what it does.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    size: Size = None
    crop: float | None = 1.0
    channels: int | None = None
    interpolation: Literal["bilinear", "bicubic", "linear", "nearest"] = "bilinear"
    decoding: tuple[str, ...] = ()
    processor: str | None = None

    @property
    def shape(self) -> tuple[int, int] | None:
        """The height and the width that images are brought to."""
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    @property
    def squashes(self) -> bool:
        """Whether nothing of an image is cut off."""
        return self.crop is None or isinstance(self.size, tuple)

    @property
    def resized_side(self) -> int:
        """The side that an image is resized to before its centre is cut out, or 0 if it is not resized."""
        # As in timm it is rounded down, but 0.889 is taken for 32/36.
        return int(max(self.shape or (0,)) / (1 if self.squashes else self.crop or 1) + 0.02)

    def steps(self) -> dict[str, Any]:
        """Its fields as a plan holds them, which has `processor` only where there is one."""
        return {name: value for name, value in asdict(self).items() if name != "processor" or value}

    def to_dict(self) -> dict[str, Any]:
        """Its stored form, which has `decoding` only where there is any."""
        return {name: value for name, value in self.steps().items() if name != "decoding" or value}

    def normalized(self, statistics: Statistics) -> "Preprocess":
        """The same with another mean and deviation."""
        return replace(self, mean=tuple(statistics[0]), std=tuple(statistics[1]))

    def reshape(self, images: Tensor) -> Tensor:
        """Bring images of shape (n, channels, height, width) to the wanted channels and size."""
        if self.channels == 3 and images.shape[1] == 1:
            images = images.expand(-1, 3, -1, -1)
        elif self.channels == 1 and images.shape[1] == 3:
            grey = torch.einsum("nchw,c->nhw", images.float(), _constant((0.299, 0.587, 0.114), images.device))[:, None]
            images = grey.round().byte() if images.dtype == torch.uint8 else grey
        images = images.flip(1) if "bgr" in self.decoding else images
        if self.processor is not None:
            return processor_of(self.processor, images.shape[1]).framed(images)
        if self.shape is None:
            return images
        height, width = self.shape
        stored = images.shape[2], images.shape[3]
        target = self.shape
        if not self.squashes:
            shorter = self.resized_side
            target = (shorter * stored[0] // min(stored), shorter * stored[1] // min(stored))
        images = resized(images, target, self.interpolation)
        top, left = round((target[0] - height) / 2), round((target[1] - width) / 2)
        return images[:, :, top : top + height, left : left + width]

    def normalize(self, images: Tensor) -> Tensor:
        """Bytes, or floats in [0, 1], as a model's float32 inputs."""
        if len(self.mean) not in (1, images.shape[1]):
            raise UsageError(
                f"--normalize has {len(self.mean)} channels and the images {images.shape[1]}. Give a mean and a "
                "deviation for each channel, or one of each, such as 0.5/0.5."
            )
        mean, std = (_constant(values, images.device).view(1, -1, 1, 1) for values in (self.mean, self.std))
        # Arithmetic by channel is slow where each pixel's channels lie side by side.
        scaled = images.contiguous().to(torch.float32, copy=True)
        scaled = scaled.div_(255) if images.dtype == torch.uint8 else scaled
        return scaled if (self.mean, self.std) == NORMALIZATIONS["none"] else scaled.sub_(mean).div_(std)

    def __str__(self) -> str:
        names = [name for name, known in NORMALIZATIONS.items() if known == (self.mean, self.std)]
        numbers = "/".join(",".join(f"{value:g}" for value in part) for part in (self.mean, self.std))
        text = f"normalization {names[0] if names else numbers}"
        if self.shape is not None:
            how = "squashed" if self.squashes else f"centre crop {self.crop:g}"
            text += f", {self.shape[0]}x{self.shape[1]} pixels ({how}, {self.interpolation})"
        if self.processor is not None:
            text += f", by {processor_name(self.processor)}"
        return text + (f", decoded as {','.join(self.decoding)}" if self.decoding else "")


AS_STORED = Preprocess()


def resized(images: Tensor, target: tuple[int, int], interpolation: str = "bilinear") -> Tensor:
    """Images at this height and width, in their own type."""
    if images.shape[2:] == target:
        return images
    if interpolation == "nearest":
        down, across = (_nearest(*lengths).to(images.device) for lengths in zip(images.shape[2:], target, strict=True))
        return images.index_select(2, down).index_select(3, across)
    if images.dtype == torch.uint8 and images.is_cuda:
        # A GPU cannot resize bytes. Like a CPU, this rounds after the width and again after the height.
        for size in ((images.shape[2], target[1]), target):
            images = resized(images.float(), size, interpolation).add_(0.5).clamp_(0, 255).byte()
        return images
    # Bytes are resized fastest with each pixel's channels side by side, which is how they are decoded.
    layout = torch.channels_last if images.dtype == torch.uint8 else torch.contiguous_format
    mode, antialias = ("bilinear", False) if interpolation == "linear" else (interpolation, True)
    return functional.interpolate(images.contiguous(memory_format=layout), target, mode=mode, antialias=antialias)


def _nearest(length: int, wanted: int) -> Tensor:
    """The pixels of a line that Pillow keeps. torch breaks ties otherwise."""
    line = Image.fromarray(np.arange(length, dtype=np.int32)[None]).resize((wanted, 1), Image.Resampling.NEAREST)
    return torch.tensor(np.asarray(line)[0]).long()


def _constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A few numbers as a tensor on the device, copied without waiting for a GPU's queued work."""
    return torch.tensor(values).to(device, non_blocking=True)
