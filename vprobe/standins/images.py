"""Stand-ins for images. In a photograph, a thing may lie anywhere and in any light."""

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


def _grain(images: Tensor) -> Tensor:
    """The logarithm of the size of the first and second differences, down and across, in brightness and in colour."""
    brightness = images.mean(1, keepdim=True)
    parts = (
        part.diff(order, axis) for part in (brightness, images - brightness) for order in (1, 2) for axis in (2, 3)
    )
    return torch.stack([part.abs().mean((1, 2, 3)) for part in parts], 1).add(1e-4).log() + 3
