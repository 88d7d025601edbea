"""The preprocessing of timm and of transformers, which those libraries run themselves.

A processor is stored as JSON: the name of transformers' class, or "timm", with its settings. vprobe reads none of
those. It finds the normalization from what the processor makes of plain images, so that framed images can be kept as
bytes, and normalized on the device.
"""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vprobe.errors import as_input_error
from vprobe.runtime.hardware import side_by_side

REMEDY = "Give --input-size and --normalize, or load the model in Python with its inputs preprocessed."
TIMM = "timm"
# The trial images are twice as wide as high, so that they show whether a processor squashes.
TRIAL_SHAPE = (512, 1024)
# The image that is half as bright must lie within so many levels, of 255, of the middle between black and white.
TOLERANCE = 0.1


def stored_form(name: str, settings: dict[str, Any]) -> str:
    """A processor as a plan holds it."""
    return json.dumps([name, settings], sort_keys=True)


def processor_name(stored: str) -> str:
    """The name of transformers' class, or "timm"."""
    return str(json.loads(stored)[0])


class Processor:
    """A library's function from a Pillow image to a network's input, taken apart into framing and normalization."""

    def __init__(self, name: str, transform: Callable[[Image.Image], Tensor], channels: int) -> None:
        self._name = name
        self._transform = transform
        black, grey, white = (self._of_pixels(np.full((*TRIAL_SHAPE, channels), level)) for level in (0, 128, 255))
        self.shape = tuple(black.shape[1:])
        if black.ndim != 3 or self._of_pixels(np.zeros((*TRIAL_SHAPE[::-1], channels))).shape != black.shape:
            raise ValueError(f"{name} gives no image of one fixed size")
        # The middle of an image is never padding.
        self._black, grey, white = (
            each[:, self.shape[0] // 2, self.shape[1] // 2, None, None] for each in (black, grey, white)
        )
        self._level = (white - self._black) / 255
        if not ((grey - self._black) / self._level - 128).abs().max() < TOLERANCE:
            raise ValueError(f"{name} does not normalize all images alike")
        first_is_lit = np.full((*TRIAL_SHAPE, channels), 255) * (np.arange(channels) == 0)
        self.puts_blue_first = bool(self._levels(first_is_lit).mean((1, 2)).argmax() > 0)

    def framed(self, images: Tensor) -> Tensor:
        """Images of bytes, or from 0 to 1, as the processor resizes and crops them. They come back as bytes."""
        pixels = images if images.dtype == torch.uint8 else (images * 255).round()
        levels = torch.stack(side_by_side(self._levels, list(pixels.permute(0, 2, 3, 1).cpu().numpy())))
        # A plan states the order of the channels apart from the framing, as --decode bgr.
        levels = levels.flip(1) if self.puts_blue_first else levels
        return levels.round_().clamp_(0, 255).byte().to(images.device)

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and the deviation of its normalization, for pixels from 0 to 1."""
        std = 1 / (255 * self._level.flatten())
        mean = -self._black.flatten() * std
        return tuple(round(value, 6) + 0.0 for value in mean.tolist()), tuple(float(f"{value:.6g}") for value in std)

    def crop(self) -> float | None:
        """The share of an image's shorter side that is kept, or None if images are squashed."""
        down, across = (self._resized_length(axis) for axis in (0, 1))
        return None if across < 1.5 * down else min(1.0, self.shape[0] / down)

    def _resized_length(self, axis: int) -> int:
        """The length that the trial image is resized to along an axis, read from the slope of a ramp of grey."""
        ramp = np.indices(TRIAL_SHAPE)[axis] * 255 / (TRIAL_SHAPE[axis] - 1)
        levels = self._levels(np.dstack([ramp.round()] * len(self._level)))[0].movedim(axis, 0)
        middle = levels[len(levels) // 4 : -len(levels) // 4, levels.shape[1] // 2]
        return round(255 / np.polyfit(range(len(middle)), middle.numpy(), 1)[0])

    def _levels(self, pixels: np.ndarray) -> Tensor:
        """An image as the processor frames it, from 0 to 255."""
        return (self._of_pixels(pixels) - self._black) / self._level

    def _of_pixels(self, pixels: np.ndarray) -> Tensor:
        image = Image.fromarray((pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).astype(np.uint8))
        with as_input_error(f"{self._name} fails on an image", REMEDY, Exception):
            return self._transform(image).float()


@cache
def processor_of(stored: str, channels: int) -> Processor:
    """The processor that is stored so, for images of so many channels."""
    name, settings = json.loads(stored)
    if name == TIMM:
        from timm.data import create_transform

        return Processor(name, create_transform(**settings), channels)
    import transformers

    processor = getattr(transformers, name).from_dict(settings)
    return Processor(name, lambda image: processor(image, return_tensors="pt")["pixel_values"][0], channels)
