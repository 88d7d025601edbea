"""Search for the preprocessing that a model of images was trained with."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import torch
from torch import nn

from vprobe.checkpoints.plausibility import agreeing_with_batch_norm, doubt_about
from vprobe.checkpoints.race import ROUNDS, Option, Race
from vprobe.checkpoints.recognition import Candidate
from vprobe.checkpoints.stated import Given, Stated, statistics_in
from vprobe.data.images import EncodedImages, MixedSizes
from vprobe.data.named import NAMED
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess, Statistics
from vprobe.data.split import Data
from vprobe.models.classifier import WrongInput

COMMON_SIZES = (32, 64, 96, 128, 160, 224)
# Close normalizations differ on a few examples only, so a tie between them earns more images, if those are small.
TIE_ROUNDS, TIE_PIXELS = (1024, 2048), 64 * 64


class ImageSearch:
    """After `run`, `remarks` has a line on each choice, and `doubts` one on each that the data left open."""

    def __init__(self, race: Race, stated: Stated, given: Given) -> None:
        self.race, self.stated, self.given, self.data = race, stated, given, race.data
        self.native = _native_size(race.data)
        self.remarks: list[str] = []
        self.doubts: list[str] = []

    def run(self) -> Option:
        """Shapes and normalizations take turns, since the best of each depends on the other."""
        race, shapes = self.race, self._shapes()
        normalizations = self._normalizations(grey=shapes[0].preprocess.channels == 1)
        shapes = self._with_likely_decoding(shapes, normalizations)
        if self._own_size_suffices(_normalized(shapes[:1], normalizations)):
            shapes = [option for option in shapes if option.preprocess == shapes[0].preprocess]
        best = race.best(_normalized(shapes, normalizations[:1]), ROUNDS[:2])
        best = race.best(_normalized([best], normalizations))
        best = race.best(_normalized(shapes, [(best.preprocess.mean, best.preprocess.std)]))
        self._note_rival(best, "--input-size, or --model")
        best = race.best(list(self._framings(best)))
        best = self._decoded(best, self._steps_for(best))
        self.doubts += filter(None, [doubt_about(race, best, _normalized([best], normalizations))])
        is_small = (best.preprocess.size or 0) ** 2 <= TIE_PIXELS and race.classifiers[best.candidate].batch_size >= 32
        options = [*_normalized([best], normalizations), *self._own_statistics(best, len(normalizations) > 1), best]
        options = agreeing_with_batch_norm(race, list(dict.fromkeys(options)))
        best = race.best(options, ROUNDS + (TIE_ROUNDS if is_small else ()))
        self._note_rival(best, "--normalize")
        searched = len(normalizations) > 1 or len({option.preprocess for option in shapes}) > 1
        how = f"the best fit on {race.examples_seen(best)} training images" if searched else "as given"
        self.remarks.append(f"{best.preprocess}: {how}")
        return best

    def _with_likely_decoding(self, shapes: list[Option], normalizations: list[Statistics]) -> list[Option]:
        """A model that is shown its images wrongly fits no size, so decoding is first tried at the likeliest one."""
        steps = self._open_steps if self._is_for_large_images else self._steps_for(shapes[0])
        with suppress(WrongInput, MixedSizes):
            if steps and len(shapes) > 1:
                best = self._decoded(self.race.best(_normalized(shapes[:1], normalizations), ROUNDS[:1]), steps)
                self.doubts.clear()
                decoding = best.preprocess.decoding
                return [replace(o, preprocess=replace(o.preprocess, decoding=decoding)) for o in shapes]
        return shapes

    @property
    def _is_for_large_images(self) -> bool:
        """Whether the model is a library's."""
        name = self.race.candidates[0].name
        return "/" in name and ".py:" not in name

    def _steps_for(self, option: Option) -> list[str]:
        may_be_bgr = option.preprocess.channels == 3 and self.stated.decoding is None
        steps = [*self._open_steps, "bgr"] if may_be_bgr else self._open_steps
        return [step for step in steps if step not in option.preprocess.decoding]

    def _note_rival(self, best: Option, flags: str) -> None:
        for rival in self.race.close[:1]:
            same_model = rival.candidate == best.candidate
            chosen, other = (o.preprocess if same_model else self.race.candidates[o.candidate] for o in (best, rival))
            self.doubts.append(
                f"the data cannot tell {chosen}, which is used, from {other}. Give {flags} if you know it"
            )

    def _own_size_suffices(self, options: list[Option]) -> bool:
        """A network for small images is not tried on enlarged ones if it fits them, or was only matched by shapes."""
        candidate = self.race.candidates[0]
        if self._is_for_large_images:
            return False
        try:
            best = self.race.best(options, ROUNDS[:1])
        except (WrongInput, MixedSizes):
            return False
        predicted, labels = self.race.predictions_and_labels(best, ROUNDS[0])
        accuracy = (predicted == labels).double().mean()
        side = self.data.train.prepared(best.preprocess).read(self.race.order[:1]).values.shape[-1]
        return bool(accuracy > 0.7) or (candidate.renamed and side == 32)

    def _shapes(self) -> list[Option]:
        """Sizes and channels to try, the likeliest first. A stated size is the only one, if the model takes it."""
        options = [
            Option(index, shape)
            for index, model in enumerate(self.race.candidates)
            for shape in self._shapes_for(model)
        ]
        if (
            self.stated.size
            and not self.given.size
            and (obeying := [o for o in options if o.preprocess.size == self.stated.size])
        ):
            try:
                self.race.best(
                    _normalized(obeying, self._normalizations(obeying[0].preprocess.channels == 1)[:1]), (2,)
                )
                return obeying
            except WrongInput:
                self.remarks.append(f"the model does not take the stated size, {self.stated.size}")
        return options

    def _shapes_for(self, candidate: Candidate) -> list[Preprocess]:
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

    def _framings(self, best: Option) -> Iterator[Option]:
        yield best
        if best.preprocess.size not in self.native and not self.stated.preprocess:
            for crop, interpolation in product((1.0, None, 0.875), ("bilinear", "bicubic")):
                framing: dict[str, Any] = {"crop": crop, "interpolation": interpolation} | self.stated.framing
                yield replace(best, preprocess=replace(best.preprocess, **framing))

    @cached_property
    def _open_steps(self) -> list[str]:
        """The steps of decoding that would change some of the sample's files."""
        source, rows = self.data.train.source, self.data.train.rows[self.race.order[: ROUNDS[-1]]]
        return source.open_questions(rows) if isinstance(source, EncodedImages) else []

    def _decoded(self, best: Option, steps: list[str]) -> Option:
        """Try each of these other ways to read the files. Only a clear win changes the usual one."""
        for step in steps if self.given.decoding is None and not self.stated.preprocess else ():
            other = replace(best.preprocess, decoding=tuple(sorted({*best.preprocess.decoding, step})))
            forms = (
                [other, other.normalized((other.mean[::-1], other.std[::-1]))]
                if step == "bgr" and not self._fixed_statistics
                else [other]
            )
            rivals = [Option(best.candidate, form, unusual=True) for form in forms]
            # Only some of the images may have an EXIF tag, so a small sample could miss them all.
            winner = self.race.best([best, *rivals], ROUNDS if step == "bgr" else ROUNDS[-1:])
            if winner.unusual:
                self.remarks.append(f"{_DECODINGS[step]}: that fits clearly better")
                best = replace(winner, unusual=False)
            elif step != "bgr" and self.race.close:
                self.doubts.append(f"the data cannot tell whether {_DECODINGS[step]}. If so, give --decode {step}")
        return best

    @property
    def _fixed_statistics(self) -> Statistics | None:
        exact = self.stated.preprocess
        return self.given.statistics or (exact and (tuple(exact.mean), tuple(exact.std))) or self.stated.statistics

    def _normalizations(self, grey: bool) -> list[Statistics]:
        if self._fixed_statistics:
            return [self._fixed_statistics]
        candidate = self.race.candidates[0]
        names = ["mnist", "fashion-mnist"] if grey else ["cifar10", "cifar10-per-image", "imagenet", "cifar10-red"]
        if self.data.name in NAMED:
            names.insert(0, NAMED[self.data.name].normalization)
        elif "/" in candidate.name and not grey:
            names.append("clip")
        found = [statistics_in(getattr(candidate.model, "pretrained_cfg", {}))]
        found += [NORMALIZATIONS[name] for name in (*names, "half", "none", "bytes")]
        return [(mean, std) for mean, std in dict.fromkeys(filter(None, found)) if not grey or len(mean) == 1]

    def _own_statistics(self, best: Option, wanted: bool) -> list[Option]:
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


_DECODINGS = {
    "bgr": "the channels are in BGR order, as OpenCV reads them",
    "exif": "images are turned as their EXIF tags say",
    "clip": "16-bit pixels are cut off at 255, as torchvision's loader does",
}


def _normalized(options: list[Option], normalizations: list[Statistics]) -> list[Option]:
    crossed = [
        replace(option, preprocess=option.preprocess.normalized((mean, std)))
        for option in options
        for mean, std in normalizations
        if len(mean) == 1 or option.preprocess.channels != 1
    ]
    return crossed or options


def _native_size(data: Data) -> list[int | None]:
    """The size that most images have, if a model could take it. Files get it named, so that odd ones are resized."""
    sample = data.train.prepared(Preprocess(channels=1)).sample(16, "sizes")
    [((height, width), count)] = Counter(tuple(x.values.shape[2:]) for x in sample.batches(1)).most_common(1)
    if 2 * count <= len(sample) or max(height, width) > 512:
        return []
    return [height if height == width and isinstance(data.train.source, EncodedImages) else None]
