"""A few numbers for each image, by which near-copies are found and other sets of images are told apart."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

# A view is a window with this share of an image's side. It has so many points a side, of brightness and of colour.
WINDOW, BRIGHTNESS_POINTS, COLOUR_POINTS = 0.75, 8, 4
# Windows vary by these deviations in their angle, size, shape, and place across and down.
WINDOW_DEVIATIONS = (0.06, 0.1, 0.08, 0.16, 0.16)
# Views show the difference between two blurs, which are so many pixels wide in an image of this side.
BLURS, BLURRED_SIDE = (1.0, 2.5), 32
COLOUR_WEIGHT = 0.6


def views_of(images: Tensor, count: int) -> Tensor:
    """The `outlines` in the middle of each image, and then in windows that are mirrored, moved, zoomed and turned."""
    brightness = _in_windows(images.mean(1, keepdim=True), count, BRIGHTNESS_POINTS)
    if images.shape[1] != 3:
        return brightness
    return torch.cat([brightness, COLOUR_WEIGHT * _in_windows(images.diff(dim=1), count, COLOUR_POINTS)], 2)


def outlines(images: Tensor) -> Tensor:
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


def grain(images: Tensor) -> Tensor:
    """The logarithm of the size of the first and second differences, down and across, in brightness and in colour."""
    brightness = images.mean(1, keepdim=True)
    parts = (
        part.diff(order, axis) for part in (brightness, images - brightness) for order in (1, 2) for axis in (2, 3)
    )
    return torch.stack([part.abs().mean((1, 2, 3)) for part in parts], 1).add(1e-4).log() + 3
