"""Stand-ins for images. In a photograph, a thing may lie anywhere and in any light."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.data.examples import Examples
from vprobe.inputs.base import Inputs, Preparation
from vprobe.inputs.batch import Batch
from vprobe.inputs.tensors import Array
from vprobe.standins.pool import MOST_FEATURES, NEAR_GENERATORS, Pool

SMALL_SIDE = 16
TURN, STRETCH, SHIFT, WARP = 0.2, 0.2, 0.1, 0.02
CELLS = (2, 4)
# A view is a window with this share of an image's side. It has so many points a side, of brightness and of colour.
WINDOW, BRIGHTNESS_POINTS, COLOUR_POINTS = 0.75, 8, 4
# Windows vary by these deviations in their angle, size, shape, and place across and down.
WINDOW_DEVIATIONS = (0.06, 0.1, 0.08, 0.16, 0.16)
# Views show the difference between two blurs, which are so many pixels wide in an image of this side.
BLURS, BLURRED_SIDE = (1.0, 2.5), 32
COLOUR_WEIGHT = 0.6


class ImagePool(Pool):
    """A pool of images, raw or preprocessed. Its features are the images at a small size, under one scale."""

    generators = ("mirrored-band", "band", *NEAR_GENERATORS)

    def band(self, sources: Tensor, mirror: bool = False) -> Batch:
        """The fine detail of an image over the coarse colours of another of its class, each moved in its own way."""
        batch = self.read(sources)
        low, high = batch.values.amin((0, 2, 3), keepdim=True), batch.values.amax((0, 2, 3), keepdim=True)
        own, other = moved(batch.values, mirror), moved(self.read(self.classmates(sources)).values, mirror)
        coarser, finer = (_coarse(other - own, cells) for cells in CELLS)
        colours = coarser.where(torch.rand(len(own), 1, 1, 1) < 0.5, finer)
        return batch.with_values((own + colours).clamp(low, high))

    def mirrored_band(self, sources: Tensor) -> Batch:
        """The stand-ins of `band`, with left and right exchanged in half of the images."""
        return self.band(sources, mirror=True)

    def nudged(self, inputs: Inputs, generator: str) -> Inputs:
        if generator not in ("band", "mirrored-band"):
            return inputs
        batches = self.batches(self.coding.encode(inputs))
        mirror = generator == "mirrored-band"
        return self.coding.decode([self.compact(x.with_values(moved(x.values.float(), mirror))) for x in batches])

    def reduced(self) -> Pool:
        small = Array(torch.cat([_shrunk(batch.values.float()) for batch in self.batches(self.numbers)]))
        return ImagePool(Examples(small, self.labels), small.coding(Preparation()), self.groups)

    def views(self, inputs: Inputs, most: int) -> Tensor:
        """The outlines in the middle of each image, and then in windows that are mirrored, moved, zoomed and turned."""
        images = torch.cat([_outlines(batch.values.float()) for batch in self.batches(self.coding.encode(inputs))])
        brightness = _in_windows(images.mean(1, keepdim=True), most, BRIGHTNESS_POINTS)
        if images.shape[1] != 3:
            return brightness
        return torch.cat([brightness, COLOUR_WEIGHT * _in_windows(images.diff(dim=1), most, COLOUR_POINTS)], 2)

    def surfaces(self, inputs: Inputs) -> Tensor:
        if min(self.read(torch.arange(1)).values.shape[2:]) <= 2:
            return super().surfaces(inputs)
        return torch.cat([_grain(batch.values.float()) for batch in self.batches(self.coding.encode(inputs))])

    @property
    def image_shape(self) -> torch.Size | None:
        shape = _shrunk(self.read(torch.arange(1)).values).shape[1:]
        return shape if shape.numel() <= MOST_FEATURES else None

    def _flat(self, batch: Batch) -> Tensor:
        return _shrunk(batch.values.float()).flatten(1)

    def _scale(self, deviations: Tensor) -> Tensor:
        return deviations.mean() + 1e-12


def moved(images: Tensor, mirror: bool) -> Tensor:
    """Turn, stretch and shift each image at random, and warp it smoothly. Edges are reflected."""
    turn, *sizes, right, down, side = torch.rand(6, len(images)) * 2 - 1
    cos, sin = (TURN * turn).cos(), (TURN * turn).sin()
    width, height = ((STRETCH * size).exp() for size in sizes)
    width = width.where(side > 0, -width) if mirror else width
    # An image's side is 2 long in these coordinates.
    entries = [cos * width, -sin * height, 2 * SHIFT * right, sin * width, cos * height, 2 * SHIFT * down]
    grid = functional.affine_grid(torch.stack(entries, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
    warp = functional.interpolate(2 * WARP * torch.randn(len(images), 2, 4, 4), images.shape[2:], mode="bicubic")
    return functional.grid_sample(images, grid + warp.permute(0, 2, 3, 1), "bicubic", "reflection", False)


def _coarse(images: Tensor, cells: int) -> Tensor:
    return functional.interpolate(functional.adaptive_avg_pool2d(images, cells), images.shape[2:], mode="bilinear")


def _shrunk(images: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(images, (min(images.shape[2], SMALL_SIDE), min(images.shape[3], SMALL_SIDE)))


def _outlines(images: Tensor) -> Tensor:
    """Small images without their finest grain and without their broad light and shade."""
    small = functional.adaptive_avg_pool2d(images, BLURRED_SIDE)
    steps = torch.arange(BLURRED_SIDE) - torch.arange(BLURRED_SIDE)[:, None]
    fine, broad = ((-((steps / width) ** 2) / 2).softmax(1) for width in BLURS)
    return fine @ small @ fine.T - broad @ small @ broad.T


def _in_windows(images: Tensor, count: int, points: int) -> Tensor:
    """The images at the points of each window, scaled so that contrast has no effect, as (images, count, size)."""
    values = functional.grid_sample(images.flatten(0, 1)[None], _windows(count, points), "bilinear", "border", False)
    values = values.view(len(images), -1, count, points**2).transpose(1, 2).flatten(2)
    return functional.normalize(values, dim=2)


@cache
def _windows(count: int, points: int) -> Tensor:
    """The coordinates of windows that cover the likely ones evenly. The first two are central. Half are mirrored."""
    quantiles = torch.quasirandom.SobolEngine(len(WINDOW_DEVIATIONS) + 1, scramble=True, seed=0).draw(count)
    changes = torch.special.ndtri(quantiles[:, 1:]) * torch.tensor(WINDOW_DEVIATIONS)
    changes[:2] = 0
    turn, size, shape, right, down = changes.T
    width, height = WINDOW * (size + shape).exp(), WINDOW * (size - shape).exp()
    width[1::2] *= -1
    entries = [turn.cos() * width, -turn.sin() * height, right, turn.sin() * width, turn.cos() * height, down]
    grid = functional.affine_grid(torch.stack(entries, 1).view(-1, 2, 3), [count, 1, points, points], False)
    return grid.view(1, count, -1, 2)


def _grain(images: Tensor) -> Tensor:
    """The logarithm of the size of the first and second differences, down and across, in brightness and in colour."""
    brightness = images.mean(1, keepdim=True)
    parts = (
        part.diff(order, axis) for part in (brightness, images - brightness) for order in (1, 2) for axis in (2, 3)
    )
    return torch.stack([part.abs().mean((1, 2, 3)) for part in parts], 1).add(1e-4).log() + 3
