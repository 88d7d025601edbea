"""The generators of stand-ins that only images have. In a photograph, a thing may lie anywhere and in any light.

Each takes images, another image of the same class for each, and for each a row of `DRAWS` uniform numbers. It draws
nothing itself, so a stand-in is the same in any batch, on any device and, but for its detail, at any size.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Generator = Callable[[Tensor, Tensor, Tensor], Tensor]

TURN, STRETCH, SHIFT, WARP = 0.2, 0.2, 0.1, 0.02
# An image is warped by random steps at so many points a side.
KNOTS = 4
CELLS = (2, 4)
SMALLEST_CROP, LARGEST_CROP = 0.25, 0.5
# Two images merge within about this share of a side.
SEAM = 1 / 24
DRAWS_TO_MOVE = 6 + 2 * KNOTS**2
DRAWS = 2 * DRAWS_TO_MOVE + 1


def moved(images: Tensor, others: Tensor, draws: Tensor, mirror: bool = False) -> Tensor:
    """An image that is a little turned, stretched, shifted and warped. Its edges are reflected."""
    turn, wider, higher, right, down, side = draws[:, :6].T * 2 - 1
    cos, sin = (TURN * turn).cos(), (TURN * turn).sin()
    width, height = (STRETCH * wider).exp(), (STRETCH * higher).exp()
    width = width.where(side > 0, -width) if mirror else width
    # An image's side is 2 long in these coordinates.
    entries = [cos * width, -sin * height, 2 * SHIFT * right, sin * width, cos * height, 2 * SHIFT * down]
    steps = 2 * WARP * torch.special.ndtri(draws[:, 6:DRAWS_TO_MOVE].clamp(1e-6, 1 - 1e-6))
    tall, wide = (_smooth_weights(length, images.device) for length in images.shape[2:])
    warp = tall @ steps.view(-1, 2, KNOTS, KNOTS) @ wide.T
    return _sampled(images, _affine_places(entries, images) + warp, "bicubic")


def band(images: Tensor, others: Tensor, draws: Tensor, mirror: bool = False) -> Tensor:
    """The fine detail of an image over the coarse colours of another, each moved in its own way."""
    own = moved(images, images, draws, mirror)
    other = moved(others, others, draws[:, DRAWS_TO_MOVE:], mirror)
    coarser, finer = (_coarse(other - own, cells) for cells in CELLS)
    return own + coarser.where(draws[:, -1].view(-1, 1, 1, 1) < 0.5, finer)


def mirrored_band(images: Tensor, others: Tensor, draws: Tensor) -> Tensor:
    """The stand-ins of `band`, with left and right exchanged in half of the images."""
    return band(images, others, draws, mirror=True)


def crop(images: Tensor, others: Tensor, draws: Tensor) -> Tensor:
    """A quarter to a half of an image's area, mirrored and enlarged."""
    size = (SMALLEST_CROP + (LARGEST_CROP - SMALLEST_CROP) * draws[:, 0]).sqrt()
    right, down = (draws[:, 1:3].T * 2 - 1) * (1 - size)
    return _sampled(images, _affine_places([-size, 0 * size, right, 0 * size, size, down], images), "bilinear")


def mirrored_mean(images: Tensor, others: Tensor, draws: Tensor) -> Tensor:
    """The mean of two images, mirrored."""
    return images.lerp(others, 0.5).flip(3)


def halves(images: Tensor, others: Tensor, draws: Tensor) -> Tensor:
    """Half of an image and half of another, along any line through the middle. Nothing moves."""
    angles = 2 * torch.pi * draws[:, 0].view(-1, 1, 1, 1)
    down, across = (torch.linspace(-0.5, 0.5, side, device=images.device) for side in images.shape[2:])
    return images.lerp(others, ((angles.cos() * across + angles.sin() * down[:, None]) / SEAM).sigmoid())


IMAGE_GENERATORS: dict[str, Generator] = {
    "mirrored-band": mirrored_band,
    "band": band,
    "crop": crop,
    "moved": moved,
    "halves": halves,
    "mirrored-mean": mirrored_mean,
}
# These ignore the other image, which therefore need not be read.
OF_ONE_IMAGE = ("crop", "moved")


def _affine_places(entries: list[Tensor], images: Tensor) -> Tensor:
    """Where each pixel is taken from, as (images, 2, height, width). It is `affine_grid`, several times as fast."""
    down, across = ((2 * torch.arange(side, device=images.device) + 1) / side - 1 for side in images.shape[2:])
    by_across, by_down, offset = torch.stack(entries, 1).view(-1, 2, 3, 1, 1).unbind(2)
    return by_across * across + (by_down * down[:, None] + offset)


def _smooth_weights(length: int, device: torch.device) -> Tensor:
    """The weight of each knot at each pixel of a side, in bicubic interpolation."""
    return functional.interpolate(torch.eye(KNOTS, device=device)[None, None], (length, KNOTS), mode="bicubic")[0, 0]


def _sampled(images: Tensor, places: Tensor, interpolation: str) -> Tensor:
    return functional.grid_sample(images, places.permute(0, 2, 3, 1), interpolation, "reflection", False)


def _coarse(images: Tensor, cells: int) -> Tensor:
    return functional.interpolate(functional.adaptive_avg_pool2d(images, cells), images.shape[2:], mode="bilinear")
