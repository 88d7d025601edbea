"""Stand-ins for images. In a photograph, a thing may lie anywhere and in any light."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.data.examples import Examples
from vprobe.inputs.base import Inputs, Preparation
from vprobe.inputs.batch import Batch
from vprobe.inputs.tensors import Array
from vprobe.standins.encoder import embeddings, encoder
from vprobe.standins.learners import Family, heads, standardized_heads
from vprobe.standins.neighbours import BLOCK
from vprobe.standins.pool import MOST_FEATURES, NEAR_GENERATORS, Pool

SMALL_SIDE = 16
TURN, STRETCH, SHIFT, WARP = 0.2, 0.2, 0.1, 0.02
CELLS = (2, 4)
SMALLEST_CROP, LARGEST_CROP = 0.25, 0.5
# Two images merge within about this share of a side.
SEAM = 1 / 24
# An image with a shorter side than this is a small one, which pretrained networks seldom see.
PHOTOGRAPH_SIDE = 64
# The pilots choose one of these generators, or two to mix.
TRIED = {
    "photographs": ("crop", "moved", "halves", "mirrored-mean"),
    "small images": ("mirrored-band", "moved", "halves", "band"),
}
# A view is a window with this share of an image's side. It has so many points a side, of brightness and of colour.
WINDOW, BRIGHTNESS_POINTS, COLOUR_POINTS = 0.75, 8, 4
# Windows vary by these deviations in their angle, size, shape, and place across and down.
WINDOW_DEVIATIONS = (0.06, 0.1, 0.08, 0.16, 0.16)
# Views show the difference between two blurs, which are so many pixels wide in an image of this side.
BLURS, BLURRED_SIDE = (1.0, 2.5), 32
COLOUR_WEIGHT = 0.6


class ImagePool(Pool):
    """A pool of images, raw or preprocessed. Its features are the images at a small size, under one scale."""

    usual_generators = ("mirrored-band", "band", *NEAR_GENERATORS)
    generators = tuple(dict.fromkeys([*usual_generators, *TRIED["photographs"]]))
    tried_stand_ins = 600
    looks_real = False

    @property
    def kind(self) -> str:
        return "photographs" if min(self.read(torch.arange(1)).values.shape[2:]) >= PHOTOGRAPH_SIDE else "small images"

    def recipes(self) -> list[str]:
        return [*TRIED[self.kind], *map(",".join, combinations(TRIED[self.kind], 2))]

    def pilot_families(self) -> list[Family]:
        """Pilots on small pixels, and for photographs, on a pretrained network's features too."""
        shape = _shrunk(self.read(torch.arange(1)).values).shape[1:]
        on_pixels = Family(self.features, partial(heads, image_shape=shape if shape.numel() <= MOST_FEATURES else None))
        if self.kind != "photographs":
            return [on_pixels]
        encoder()
        return [on_pixels, Family(self._pretrained_features, standardized_heads)]

    def band(self, sources: Tensor, mirror: bool = False) -> Batch:
        """The fine detail of an image over the coarse colours of another of its class, each moved in its own way."""
        return self._changed(sources, lambda x: _banded(x, self.read(self.classmates(sources)).values, mirror))

    def mirrored_band(self, sources: Tensor) -> Batch:
        """The stand-ins of `band`, with left and right exchanged in half of the images."""
        return self.band(sources, mirror=True)

    def moved(self, sources: Tensor) -> Batch:
        """An image that is a little turned, stretched, shifted and warped."""
        return self._changed(sources, partial(_moved, mirror=False))

    def crop(self, sources: Tensor) -> Batch:
        """A quarter to a half of an image's area, mirrored and enlarged."""
        return self._changed(sources, _cropped)

    def mirrored_mean(self, sources: Tensor) -> Batch:
        """The mean of an image and another of its class, mirrored."""
        return self._changed(sources, lambda x: ((x + self.read(self.classmates(sources)).values) / 2).flip(3))

    def halves(self, sources: Tensor) -> Batch:
        """Half of an image and half of another of its class, along any line through the middle. Nothing moves."""
        return self._changed(sources, lambda x: x.lerp(self.read(self.classmates(sources)).values, _half_masks(x)))

    def _changed(self, sources: Tensor, change: Callable[[Tensor], Tensor]) -> Batch:
        batch = self.read(sources)
        low, high = batch.values.amin((0, 2, 3), keepdim=True), batch.values.amax((0, 2, 3), keepdim=True)
        return batch.with_values(change(batch.values).clamp(low, high))

    def nudged(self, inputs: Inputs, generator: str) -> Inputs:
        if generator not in ("band", "mirrored-band"):
            return inputs
        batches = self.batches(self.coding.encode(inputs))
        mirror = generator == "mirrored-band"
        return self.coding.decode([self.compact(x.with_values(_moved(x.values.float(), mirror))) for x in batches])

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

    def _pretrained_features(self, inputs: Inputs) -> Tensor:
        """The encoder's features. Standardizing the channels undoes any normalization."""
        mean, deviation = self._channel_moments
        batches = self.batches(self.coding.encode(inputs))
        return torch.cat([embeddings((batch.values.float() - mean) / deviation) for batch in batches])

    @cached_property
    def _channel_moments(self) -> tuple[Tensor, Tensor]:
        images = self.read(torch.arange(min(len(self), BLOCK))).values
        return images.mean((0, 2, 3), keepdim=True), images.std((0, 2, 3), keepdim=True) + 1e-12

    def _flat(self, batch: Batch) -> Tensor:
        return _shrunk(batch.values.float()).flatten(1)

    def _scale(self, deviations: Tensor) -> Tensor:
        return deviations.mean() + 1e-12


def _moved(images: Tensor, mirror: bool) -> Tensor:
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


def _banded(images: Tensor, others: Tensor, mirror: bool) -> Tensor:
    own, other = _moved(images, mirror), _moved(others, mirror)
    coarser, finer = (_coarse(other - own, cells) for cells in CELLS)
    return own + coarser.where(torch.rand(len(own), 1, 1, 1) < 0.5, finer)


def _cropped(images: Tensor) -> Tensor:
    size = torch.empty(len(images)).uniform_(SMALLEST_CROP, LARGEST_CROP).sqrt()
    right, down = (torch.rand(2, len(images)) * 2 - 1) * (1 - size)
    entries = [-size, 0 * size, right, 0 * size, size, down]
    grid = functional.affine_grid(torch.stack(entries, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, "bilinear", "reflection", False)


def _half_masks(images: Tensor) -> Tensor:
    """For each image, 0 on one side of a random line through its middle, and 1 on the other."""
    angles = 2 * torch.pi * torch.rand(len(images), 1, 1, 1)
    down, across = (torch.linspace(-0.5, 0.5, side) for side in images.shape[2:])
    return ((angles.cos() * across + angles.sin() * down[:, None]) / SEAM).sigmoid()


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
