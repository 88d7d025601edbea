"""Stand-ins for photographs, in which a thing may lie anywhere and in any light."""

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.data.batch import Batch
from vprobe.standins.pool import Pool

TURN, STRETCH, SHIFT, WARP = 0.2, 0.2, 0.1, 0.02
CELLS = (2, 4)


def band(pool: Pool, sources: Tensor, mirror: bool = False) -> Batch:
    """The fine detail of an image over the coarse colours of another of its class, each moved in its own way."""
    batch = pool.read(sources)
    low, high = batch.values.amin((0, 2, 3), keepdim=True), batch.values.amax((0, 2, 3), keepdim=True)
    own, other = moved(batch.values, mirror), moved(pool.read(pool.classmates(sources)).values, mirror)
    coarser, finer = (_coarse(other - own, cells) for cells in CELLS)
    colours = coarser.where(torch.rand(len(own), 1, 1, 1) < 0.5, finer)
    return batch.with_values((own + colours).clamp(low, high))


def mirrored_band(pool: Pool, sources: Tensor) -> Batch:
    """As `band`, with left and right exchanged in half of the images."""
    return band(pool, sources, mirror=True)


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
