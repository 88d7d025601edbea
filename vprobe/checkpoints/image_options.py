"""The sizes, crops, normalizations and decodings that a model of images may have been trained with."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import torch
from torch import nn

from vprobe.checkpoints.race import ROUNDS, Option, Race
from vprobe.checkpoints.recognition import Candidate
from vprobe.checkpoints.stated import Given, Stated, statistics_in
from vprobe.data.images import EncodedImages
from vprobe.data.named import NAMED
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess, Statistics

COMMON_SIZES = (32, 64, 96, 128, 160, 224)
FURTHER_SIZES = (40, 48, 56, 72, 80, 112, 144, 176, 192, 256)


class ImageOptions:
    """What the user and the file leave open. In each list the likeliest comes first."""

    def __init__(self, race: Race, stated: Stated, given: Given) -> None:
        self.race, self.stated, self.given, self.data = race, stated, given, race.data
        sample = race.data.train.prepared(Preprocess(channels=1)).sample(16, "sizes")
        sizes = Counter(tuple(x.values.shape[2:]) for x in sample.batches(1))
        self.native = _native_size(sizes, isinstance(sample.source, EncodedImages))
        self._are_square = all(height == width for height, width in sizes)

    def shapes_for(self, candidate: Candidate) -> list[Preprocess]:
        """A size of None leaves the images as they are."""
        stated, decoding = self.stated, self.given.decoding
        if stated.preprocess:
            return [replace(stated.preprocess, size=self.given.size or stated.preprocess.size, decoding=decoding or ())]
        first = next((layer for layer in candidate.model.modules() if isinstance(layer, nn.Conv2d)), None)
        channels = [first.in_channels] if first and first.in_channels in (1, 3) else [self.data.train.channels(), 3, 1]
        sizes = [*([stated.size] if stated.size else []), *self.native, *candidate.usual_sizes(), *COMMON_SIZES]
        sizes = [fixed] if (fixed := self.given.size or candidate.args.get("img_size")) else sizes + [28] * (not first)
        usual = Preprocess(**stated.framing, decoding=(stated.decoding or ()) if decoding is None else decoding)
        return [replace(usual, size=side, channels=count) for count, side in dict.fromkeys(product(channels, sizes))]

    def sizes_near(self, option: Option, side: int) -> list[Option]:
        """The less common sizes within a factor of 1.6 of the option's `side`. They must win clearly."""
        near = (size for size in FURTHER_SIZES if size != side and max(size / side, side / size) <= 1.6)
        return [Option(option.candidate, replace(option.preprocess, size=size), unusual=True) for size in near]

    def framings(self, best: Option) -> Iterator[Option]:
        """The option itself, then its other crops and interpolations, if it resizes the images."""
        yield best
        if best.preprocess.size not in self.native and not self.stated.preprocess:
            for crop, interpolation in product(
                (1.0, 0.875) if self._are_square else (1.0, None, 0.875), ("bilinear", "bicubic")
            ):
                framing: dict[str, Any] = {"crop": crop, "interpolation": interpolation} | self.stated.framing
                yield replace(best, preprocess=replace(best.preprocess, **framing))

    @cached_property
    def open_steps(self) -> list[str]:
        """The steps of decoding that would change some of the sample's files."""
        source, rows = self.data.train.source, self.data.train.rows[self.race.order[: ROUNDS[-1]]]
        return source.open_questions(rows) if isinstance(source, EncodedImages) else []

    @property
    def fixed_statistics(self) -> Statistics | None:
        """The mean and deviation that the user or the file states."""
        exact = self.stated.preprocess
        return self.given.statistics or (exact and (tuple(exact.mean), tuple(exact.std))) or self.stated.statistics

    def normalizations(self, grey: bool) -> list[Statistics]:
        """The stated one, or else those in common use."""
        if self.fixed_statistics:
            return [self.fixed_statistics]
        candidate = self.race.candidates[0]
        names = ["mnist", "fashion-mnist"] if grey else ["cifar10", "cifar10-per-image", "imagenet", "cifar10-red"]
        if self.data.name in NAMED:
            names.insert(0, NAMED[self.data.name].normalization)
        elif not grey and (candidate.is_from_library or ".py:" in candidate.name):
            names.append("clip")
        found = [statistics_in(getattr(candidate.model, "pretrained_cfg", {}))]
        found += [NORMALIZATIONS[name] for name in (*names, "half", "none", "bytes")]
        return [(mean, std) for mean, std in dict.fromkeys(filter(None, found)) if not grey or len(mean) == 1]

    def own_statistics(self, best: Option, wanted: bool) -> list[Option]:
        """Many normalize by their own data's mean and deviation, which a sample gives nearly."""
        if not wanted or self.data.name in NAMED:
            return []
        split = self.data.train.prepared(best.preprocess.normalized(NORMALIZATIONS["none"])).subset(
            self.race.order[: ROUNDS[-1]]
        )
        images = torch.cat(
            [torch.stack([x.values.mean((2, 3)), x.values.square().mean((2, 3))], 1) for x in split.batches(32)]
        )
        mean, mean_square = images.mean(0)
        std = (mean_square - mean.square()).clamp_min(1e-6).sqrt()
        rounded = tuple(round(value, 4) for value in mean.tolist()), tuple(round(value, 4) for value in std.tolist())
        return [Option(best.candidate, best.preprocess.normalized(rounded), unusual=True)]


def normalized(options: list[Option], normalizations: list[Statistics]) -> list[Option]:
    """Each option with each normalization that suits its channels."""
    crossed = [
        replace(option, preprocess=option.preprocess.normalized((mean, std)))
        for option in options
        for mean, std in normalizations
        if len(mean) == 1 or option.preprocess.channels != 1
    ]
    return crossed or options


def _native_size(sizes: Counter[tuple[int, ...]], are_files: bool) -> list[int | None]:
    """The size that most images have, if a model could take it. Files get it named, so that odd ones are resized."""
    [((height, width), count)] = sizes.most_common(1)
    if 2 * count <= sizes.total() or max(height, width) > 512:
        return []
    return [height if height == width and are_files else None]
