"""The pool for images. Its stand-ins are made as they are read, and it never holds many images as floats."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.data.examples import Examples, place_in_class
from vprobe.inputs.base import CPU, Inputs, Preparation, Tensors
from vprobe.inputs.batch import Batch
from vprobe.inputs.preprocess import resized
from vprobe.inputs.tensors import Array
from vprobe.runtime.hardware import side_by_side
from vprobe.runtime.progress import track
from vprobe.standins import encoder
from vprobe.standins.image_generators import DRAWS, IMAGE_GENERATORS, OF_ONE_IMAGE, Generator, moved
from vprobe.standins.image_views import grain, outlines, views_of
from vprobe.standins.learners import Family, heads, standardized_heads
from vprobe.standins.neighbours import BLOCK
from vprobe.standins.pool import MOST_FEATURES, NEAR_GENERATORS, Pool, projected

# A height and a width to resize images to, or None to leave them as they are.
Sides = tuple[int, int] | None
SMALL_SIDE, THUMBNAIL_SIDE = 16, 64
# An image with a shorter side than this is a small one, which pretrained networks seldom see.
PHOTOGRAPH_SIDE = 64
# The pilots choose one of these generators, or two to mix.
TRIED = {
    "photographs": ("crop", "moved", "halves", "mirrored-mean"),
    "small images": ("mirrored-band", "moved", "halves", "band"),
}
# Stand-ins are made from as many images as hold so many numbers, and from no fewer than so many.
NUMBERS_IN_SOURCES, FEWEST_SOURCES = 2**27, 2000
FEWEST_OF_A_CLASS = 15
# The self-check runs a pretrained network on each photograph, so it takes fewer of them, unless the classes are many.
CHECKED_PHOTOGRAPHS, CHECKED_PER_CLASS = 1600, 40
# One thread works on a piece of about so many numbers, which fits its cache. Each gets so many pieces at a time.
NUMBERS_IN_A_PIECE, PIECES_A_THREAD = 2**20, 4
# torch convolves smaller batches more slowly.
SMALLEST_RESIZED_PIECE = 16


class ImagePool(Pool):
    """A pool of images, raw or preprocessed. Its features are the images at a small size, under one scale."""

    usual_generators = ("mirrored-band", "band", *NEAR_GENERATORS)
    generators = tuple(dict.fromkeys([*usual_generators, *IMAGE_GENERATORS]))
    tried_stand_ins = 600
    looks_real = False

    @cached_property
    def shape(self) -> torch.Size:
        """The channels, the height and the width of each image."""
        return self.read(torch.arange(1)).values.shape[1:]

    @property
    def kind(self) -> str:
        return "photographs" if min(self.shape[1:]) >= PHOTOGRAPH_SIDE else "small images"

    @property
    def enough_stand_ins(self) -> int:
        # Sampling then widens an estimate's interval by 4%, or by 2%. More would cost time, and gain no more than that.
        return 1000 if self.kind == "photographs" else 2000

    @property
    def most_sources(self) -> int:
        return max(NUMBERS_IN_SOURCES // self.shape.numel(), FEWEST_SOURCES, self._with_every_class)

    @property
    def most_checked(self) -> int:
        if self.kind != "photographs":
            return super().most_checked
        return min(
            super().most_checked, max(CHECKED_PHOTOGRAPHS, CHECKED_PER_CLASS * len(self._sizes), self._with_every_class)
        )

    @property
    def folds_of_many(self) -> tuple[int, int]:
        return (2, 3) if self.kind == "photographs" else super().folds_of_many

    @cached_property
    def _with_every_class(self) -> int:
        """How many of the first examples it takes to have enough of each class, or all that a small class has."""
        return int((place_in_class(self.labels) < FEWEST_OF_A_CLASS).nonzero().max()) + 1

    def recipes(self) -> list[str]:
        return [*TRIED[self.kind], *map(",".join, combinations(TRIED[self.kind], 2))]

    def pilot_families(self) -> list[Family]:
        """Pilots on small pixels, and for photographs, on a pretrained network's features too."""
        shape = _shrunk(self.read(torch.arange(1)).values).shape[1:]
        on_pixels = Family(self.features, partial(heads, image_shape=shape if shape.numel() <= MOST_FEATURES else None))
        if self.kind != "photographs":
            return [on_pixels]
        encoder.encoder()
        return [on_pixels, Family(self._pretrained_features, standardized_heads)]

    def batches(self, numbers: Tensors) -> Iterator[Batch]:
        return numbers.batches(self._piece)

    def made(self, generator: str, sources: Tensor) -> Batch:
        if generator not in IMAGE_GENERATORS:
            return super().made(generator, sources)
        made = self._generated(
            IMAGE_GENERATORS[generator], sources, self.classmates(sources), torch.rand(len(sources), DRAWS)
        )
        return _as_floats(self.numbers, made, None)

    def most_made(self, generators: Sequence[str]) -> int:
        return sys.maxsize if _are_on_demand(generators) else super().most_made(generators)

    def stand_ins(self, generators: Sequence[str], sources: Tensor) -> Inputs:
        """Stand-ins whose random numbers are drawn now, and which are made from those when they are read."""
        if not _are_on_demand(generators):
            return super().stand_ins(generators, sources)
        partners, draws = self.classmates(sources), torch.rand(len(sources), DRAWS)
        # The generators take turns, among the sources and among the copies of each.
        turns = (sources + place_in_class(sources)) % len(generators)

        def make(rows: Tensor, device: torch.device, size: Sides) -> Batch:
            made = []
            for turn in turns[rows].unique().tolist():
                own = rows[turns[rows] == turn]
                name, own_sources = generators[turn], sources[own]
                others = own_sources if name in OF_ONE_IMAGE else partners[own]
                made.append(self._generated(IMAGE_GENERATORS[name], own_sources, others, draws[own], device, size))
            # They were made in the order of their generators, and go back into that of the rows.
            places = turns[rows].argsort(stable=True).argsort().to(device)
            return _joined(made).mapped(lambda tensor: tensor.index_select(0, places))

        return self.coding.on_demand(make, len(sources))

    def _generated(
        self,
        generate: Generator,
        sources: Tensor,
        partners: Tensor,
        draws: Tensor,
        device: torch.device = CPU,
        size: Sides = None,
    ) -> Batch:
        """A compact stand-in for each source, within the range of the pool's values and its source's own."""
        own = self._stored(sources, device)
        others = own if partners is sources else self._stored(partners, device)
        low, high = (bound.to(device) for bound in self._channel_ranges)

        def of_piece(rows: slice) -> Batch:
            batch = _as_floats(self.numbers, own[rows], size)
            partner = batch if others is own else _as_floats(self.numbers, others[rows], size)
            images = batch.values
            made = generate(images, partner.values, draws[rows].to(device))
            made.clamp_(low.minimum(images.amin((2, 3), True)), high.maximum(images.amax((2, 3), True)))
            return self.compact(batch.with_values(made))

        if device.type == "cuda":
            return of_piece(slice(None))
        return _joined(side_by_side(of_piece, _pieces(len(sources), self._piece)))

    def _stored(self, positions: Tensor, device: torch.device) -> Batch:
        return next(self.numbers.stored([positions], device)).mapped(lambda tensor: tensor.to(device))

    def nudged(self, inputs: Inputs, generator: str) -> Inputs:
        if generator not in ("band", "mirrored-band"):
            return inputs
        pool = ImagePool(Examples.of(inputs, [0] * len(inputs)), self.coding)
        move, draws = partial(moved, mirror=generator == "mirrored-band"), torch.rand(len(inputs), DRAWS)

        def make(rows: Tensor, device: torch.device, size: Sides) -> Batch:
            return pool._generated(move, rows, rows, draws[rows], device, size)

        return self.coding.on_demand(make, len(inputs))

    def reduced(self) -> Pool:
        small = Array(self._of_each(self.numbers, lambda batch: _shrunk(batch.values), self._thumbnail))
        return ImagePool(Examples(small, self.labels), small.coding(Preparation()), self.groups)

    def views(self, inputs: Inputs, most: int) -> Tensor:
        numbers = self.coding.encode(inputs)
        return views_of(self._of_each(numbers, lambda batch: outlines(batch.values), self._thumbnail), most)

    def surfaces(self, inputs: Inputs) -> Tensor:
        if min(self.shape[1:]) <= 2:
            return super().surfaces(inputs)
        return self._of_each(self.coding.encode(inputs), lambda batch: grain(batch.values))

    def _pretrained_features(self, inputs: Inputs) -> Tensor:
        """The encoder's features. Standardizing the channels undoes any normalization."""
        mean, deviation = self._channel_moments
        numbers, size = self.coding.encode(inputs), encoder.size_for(*self.shape[1:])
        return self._of_each(numbers, lambda batch: encoder.embeddings((batch.values - mean) / deviation), size)

    def _projected(self, numbers: Tensors, size: int) -> Tensor:
        return self._of_each(numbers, lambda batch: projected(self.standardized(batch), size), self._thumbnail)

    @property
    def _thumbnail(self) -> Sides:
        """The size that large images are first brought to, where only a few of their pixels are wanted."""
        return (THUMBNAIL_SIDE, THUMBNAIL_SIDE) if min(self.shape[1:]) > encoder.LARGEST_SIDE else None

    def _of_each(self, numbers: Tensors, function: Callable[[Batch], Tensor], size: Sides = None) -> Tensor:
        """A function's results for all images, at any size. Only a piece for each thread is held as floats."""

        def of_piece(stored: Batch) -> Tensor:
            return function(_as_floats(numbers, stored, size))

        # This also fills the pool's cached properties, since the threads must not read from a store.
        first = of_piece(next(numbers.stored([torch.arange(1)])))
        # A list of small results would fragment the memory that the pieces pass through.
        results = first.new_empty(len(numbers), *first.shape[1:])
        piece = max(self._piece, SMALLEST_RESIZED_PIECE) if size else self._piece
        parts = torch.arange(len(numbers)).split(piece * PIECES_A_THREAD * torch.get_num_threads())
        for part, stored in zip(parts, track(numbers.stored(parts), "reading images", len(parts)), strict=True):
            pieces = [stored[rows] for rows in _pieces(len(part), piece)]
            results[part] = torch.cat(side_by_side(of_piece, pieces))
        return results

    @property
    def _piece(self) -> int:
        return min(BLOCK, math.ceil(NUMBERS_IN_A_PIECE / self.shape.numel()))

    def _first_images(self) -> Iterator[Tensor]:
        first = self.numbers.take(torch.arange(min(len(self), BLOCK)))
        return (batch.values.float() for batch in self.batches(first))

    @cached_property
    def _channel_moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the deviation of each channel, from the first images' pixels at a few places each."""
        pixels = torch.cat([images[:, :, ::7, ::7].clone() for images in self._first_images()])
        return pixels.mean((0, 2, 3), keepdim=True), pixels.std((0, 2, 3), keepdim=True) + 1e-12

    @cached_property
    def _channel_ranges(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest value of each channel in the first images."""
        extremes = torch.cat([each for x in self._first_images() for each in (x.amin((2, 3)), x.amax((2, 3)))])
        return extremes.amin(0).view(1, -1, 1, 1), extremes.amax(0).view(1, -1, 1, 1)

    def _flat(self, batch: Batch) -> Tensor:
        return _shrunk(batch.values.float()).flatten(1)

    def _scale(self, deviations: Tensor) -> Tensor:
        return deviations.mean() + 1e-12


def _as_floats(numbers: Tensors, stored: Batch, size: Sides) -> Batch:
    """Stored images as floats, at any size. Bytes are resized first, which is quicker."""
    if size is not None:
        pixels = stored.values if stored.values.dtype == torch.uint8 else stored.values.float()
        stored = stored.with_values(resized(pixels, size))
    batch = numbers.finished(stored)
    return batch.with_values(batch.values.float())


def _pieces(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def _are_on_demand(generators: Sequence[str]) -> bool:
    return bool(generators) and set(generators) <= IMAGE_GENERATORS.keys()


def _joined(batches: list[Batch]) -> Batch:
    """One batch with the examples of all of these."""
    fields = {name: torch.cat([batch.fields[name] for batch in batches]) for name in batches[0].fields}
    return Batch(fields, batches[0].positional)


def _shrunk(images: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(images, (min(images.shape[2], SMALL_SIDE), min(images.shape[3], SMALL_SIDE)))
