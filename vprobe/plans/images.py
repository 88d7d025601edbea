"""Decide what is still open of an image model's preprocessing, one question at a time."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any

import torch
from torch import nn

from vprobe.checkpoints.stated import statistics_in
from vprobe.data.images import EncodedImages
from vprobe.data.named import NAMED
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess, Size, Statistics, parse_decoding
from vprobe.plans.contest import FITS, MOST_MISMATCH, contest
from vprobe.plans.trials import ROUNDS, SMALL_SIDE, Option, Trials

COMMON_SIZES = (32, 64, 96, 128, 160, 224)
FURTHER_SIZES = (24, 28, 40, 48, 56, 72, 80, 112, 144, 176, 192, 256)
LARGEST_STORED_SIDE = 512
# A contest's sample ends at this many pixels.
MOST_PIXELS = 2**24
# Where a model does not fit yet, its first BatchNorm must be this close, and no other size much closer overall.
CONFIRMING_MISMATCH, SIZE_LEAD = 0.15, 0.9
# The usual answers to a question, and the unusual ones, which must win clearly.
Answers = tuple[list[Option], list[Option]]


class ImageSearch:
    """`known` holds the fields of `Preprocess` that a flag, a card or the file has settled."""

    def __init__(self, trials: Trials, known: Mapping[str, Any]) -> None:
        self.trials = trials
        self.known = known
        self.network = trials.candidates[0]
        sample = trials.sample.prepared(Preprocess(channels=1)).sample(16, "sizes")
        shapes = Counter(tuple(x.values.shape[2:]) for x in sample.batches(1))
        [((self.height, self.width), count)] = shapes.most_common(1)
        self.has_one_size = 2 * count > shapes.total() and max(self.height, self.width) <= LARGEST_STORED_SIDE
        self.are_square = all(height == width for height, width in shapes)
        self.are_small = self.has_one_size and max(self.height, self.width) <= SMALL_SIDE

    def run(self, start: Option) -> list[Option]:
        """The best option, and then each rival that the evidence leaves standing."""
        questions = self._sizes, self._normalizations, self._networks, self._decodings, self._framings
        best = start
        for _step in COMMON_SIZES:
            best, *_ = self._contest(self._sizes(best), best, ROUNDS[0])
        rivals: dict[object, list[Option]] = {}
        # The best answer to each question depends on the others. So they are first sought on few examples.
        for most in (ROUNDS[0], ROUNDS[1], ROUNDS[-1], ROUNDS[-1]):
            for question in questions:
                best, *rivals[question] = self._contest(question(best), best, most)
        for decoys in (self._other_scales, self._other_sizes):
            rivals[decoys] = [option for option in self._contest(([best], decoys(best)), best) if option != best]
        return [best, *chain.from_iterable(rivals.values())] if any(rivals.values()) else [best, *self._doubts(best)]

    def contradicts(self, option: Option) -> bool:
        """Whether a short trial rules the option's normalization out."""
        usual, _ = self._normalizations(option)
        return self.trials.can_run(option) and option not in self._contest(([option, *usual], []), option, ROUNDS[0])

    def starts(self) -> Iterator[Option]:
        """Options to begin with, the likeliest first. A network takes only some of them."""
        first = next((layer for layer in self.network.model.modules() if isinstance(layer, nn.Conv2d)), None)
        channels = (
            [first.in_channels] if first and first.in_channels in (1, 3) else [self.trials.sample.channels(), 3, 1]
        )
        for count in channels:
            option = self._changed(Option(0, Preprocess()), channels=count)
            option = self._normalizations(option)[0][0]
            usual, unusual = self._sizes(option, math.inf)
            yield from (*usual, *unusual)

    def _doubts(self, best: Option) -> list[Option]:
        """A model that does not fit may be early, or have its right answer on no list. BatchNorm must show which."""
        trials = self.trials
        if trials.accuracy(best, ROUNDS[1]) >= FITS:
            return []
        if "mean" not in self.known and trials.first_mismatch(best, ROUNDS[2]) > CONFIRMING_MISMATCH:
            return self._other_scales(best)
        sizes = filter(trials.can_run, self._sizes(best, 1)[1])
        enough = min(MOST_MISMATCH, SIZE_LEAD * trials.overall_mismatch(best, ROUNDS[1]))
        return [option for option in sizes if trials.overall_mismatch(option, ROUNDS[1]) < enough]

    def _contest(self, answers: Answers, best: Option, most: int = ROUNDS[-1]) -> list[Option]:
        height, width = self._shape(best)
        most = min(most, max(ROUNDS[1], MOST_PIXELS // (height * width)))
        return contest(self.trials, *answers, most) or [best]

    def _changed(self, option: Option, **changes: Any) -> Option:
        """What is known never changes."""
        return replace(option, preprocess=replace(option.preprocess, **changes | dict(self.known)))

    def _shape(self, option: Option) -> tuple[int, int]:
        return option.preprocess.shape or (self.height, self.width)

    def _side(self, option: Option) -> int:
        return min(self._shape(option))

    def _normalizations(self, best: Option) -> Answers:
        """CIFAR's are usual for small images only."""
        is_grey, name = best.preprocess.channels == 1, self.trials.data.name
        of_cifar = ["cifar10", "cifar10-per-image", "cifar10-red"]
        usual = ["mnist"] if is_grey else ["imagenet", *(of_cifar if self.are_small else [])]
        usual = [*([NAMED[name].normalization] if name in NAMED else []), *usual, "half", "none"]
        of_library = statistics_in(getattr(self.network.model, "pretrained_cfg", {}))
        unusual = [NORMALIZATIONS[name] for name in ("bytes", *of_cifar)]

        def options(normalizations: list[Statistics | None]) -> list[Option]:
            suited = [(mean, std) for mean, std in filter(None, normalizations) if len(mean) == 1 or not is_grey]
            return [self._changed(best, mean=mean, std=std) for mean, std in suited]

        return options([of_library, *map(NORMALIZATIONS.get, usual)]), options([*unusual, self._own_statistics(best)])

    def _own_statistics(self, best: Option) -> Statistics | None:
        """Many normalize by their own data's mean and deviation, which a sample gives nearly."""
        if "mean" in self.known or self.trials.data.name in NAMED:
            return None
        small = Preprocess(size=min(self.height, self.width, SMALL_SIDE), channels=best.preprocess.channels)
        pixels = torch.cat([x.values for x in self.trials.sample.prepared(small).sample(ROUNDS[2]).batches(32)])
        std, mean = torch.std_mean(pixels, (0, 2, 3))
        means = tuple(round(value, 4) for value in mean.tolist())
        deviations = tuple(round(value, 4) or 1.0 for value in std.tolist())
        return means, deviations

    def _sizes(self, best: Option, reach: float = 2) -> Answers:
        """Those within a factor of the best. Only a library's network is usually given small images at another size."""
        fixed = self.network.args.get("img_size")
        if fixed:
            return [self._changed(best, size=fixed)], []

        def options(sizes: Sequence[Size], factor: float) -> list[Option]:
            resized = [self._resized(best, size) for size in sizes]
            return [option for option in resized if 1 / factor <= self._side(option) / self._side(best) <= factor]

        stored = options([self._stored_size()] if self.has_one_size else [], math.inf)
        sizes: list[Size] = [*self.network.usual_sizes(), *COMMON_SIZES]
        if self.has_one_size and not self.are_square:
            sizes += [(side, round(side * self.width / self.height)) for side in COMMON_SIZES[:2]]
        common = options(sizes, reach)
        usual = stored if self.are_small and not self.network.is_from_library else stored + common
        return usual, [*common, *options(FURTHER_SIZES, 1.6), best]

    def _stored_size(self) -> Size:
        """None leaves arrays as they are. Files get their usual size by name, so that odd ones are brought to it."""
        if not isinstance(self.trials.sample.source, EncodedImages):
            return None
        return self.height if self.height == self.width else (self.height, self.width)

    def _resized(self, option: Option, size: Size) -> Option:
        """The images' own size has only the usual crop and interpolation."""
        if size in (None, (self.height, self.width)) or (self.are_square and size == self.height):
            return self._changed(option, size=self._stored_size(), crop=1.0, interpolation="bilinear")
        return self._changed(option, size=size)

    def _networks(self, best: Option) -> Answers:
        first, *others = (replace(best, network=place) for place in range(len(self.trials.candidates)))
        return [first], others

    def _framings(self, best: Option) -> Answers:
        """Images that are not square are cropped or squashed equally often."""
        if self._shape(best) == (self.height, self.width):
            return [best], []
        may_squash = not self.are_square and "size" not in self.known
        crops = (1.0, 0.875) if self.are_square else (1.0, None, 0.875)
        every = product(crops, ("bilinear", "bicubic"))
        usual = [self._changed(best, crop=crop, interpolation="bilinear") for crop in crops[: 2 if may_squash else 1]]
        return usual, [self._changed(best, crop=crop, interpolation=interpolation) for crop, interpolation in every]

    def _decodings(self, best: Option) -> Answers:
        """Each step of decoding that would change some of the images."""
        source, own = self.trials.sample.source, best.preprocess
        steps = source.open_questions(self.trials.sample.rows[: ROUNDS[2]]) if isinstance(source, EncodedImages) else []
        steps += ["bgr"] if own.channels == 3 else []
        others = [self._changed(best, decoding=parse_decoding(",".join([*own.decoding, step]))) for step in steps]
        if own.channels == 3 and "bgr" not in own.decoding:
            others.append(self._changed(others[-1], mean=own.mean[::-1], std=own.std[::-1]))
        return [self._changed(best, decoding=())], others

    def _other_scales(self, best: Option) -> list[Option]:
        """Normalizations near the best. If one of them wins, the right one is on no list."""
        mean, std = best.preprocess.mean, best.preprocess.std
        scaled = [self._changed(best, std=tuple(factor * s for s in std)) for factor in (0.5, 0.7, 1.4, 2)]
        return scaled + [self._changed(best, mean=tuple(m + shift for m in mean)) for shift in (-0.1, 0.1)]

    def _other_sizes(self, best: Option) -> list[Option]:
        """Likewise for sizes and for the ratio of the sides."""
        height, width = self._shape(best)
        steps = [step * max(1, min(height, width) // 48) for step in (-4, -2, 2, 4)]
        shapes = [(height + step, width + step * width // height) for step in steps if height + step > 1]
        sizes: list[Size] = [
            rows if isinstance(best.preprocess.size, int) else (rows, columns) for rows, columns in shapes
        ]
        return [self._changed(best, size=size) for size in (*sizes, (height, width * 4 // 3), (height * 4 // 3, width))]
