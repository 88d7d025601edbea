"""Find what no one has stated of an image model's preprocessing, and name the flags for what stays open.

The first BatchNorm chooses the normalization and the size. Crops and decodings are never chosen: the usual ones are
taken, unless the sample speaks against them. `python -m benchmarks guesses` tests these rules.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from torch import nn

from vprobe.errors import InputError
from vprobe.inputs.images import Images
from vprobe.inputs.preprocess import NORMALIZATIONS, Preprocess, Size
from vprobe.models.sealed import KERAS, Sealed
from vprobe.plans.fit import is_clearly_less, is_near_chance
from vprobe.plans.trials import MOST_MISMATCH, SHORT_SAMPLE, Trial

COMMON_SIZES = (32, 64, 96, 128, 160, 224)
LARGEST_STORED_SIDE = 512
# The first BatchNorm confirms a choice up to a mismatch of CLOSE; or up to LOOSE, if the rival's is over FAR.
# Of 28 public CIFAR-10 networks, 26 are within 0.07. Two without normalization are within 0.16, with no rival below 2.
CLOSE, LOOSE, FAR = 0.08, 0.2, 1.5
# A mismatch is clearly more than another from this multiple of it, plus what the sample's noise can add.
CLEAR_RATIO, NOISE = 1.5, 0.01
# Another crop or decoding may help a model a little whatever it saw in training, so it must cut the loss to this share.
CLEAR_LOSS_SHARE, FEWEST_CHANGED = 0.85, 5
OF_INTERPOLATION = (
    "--interpolation linear (tf.image.resize, image_dataset_from_directory, OpenCV), nearest (Keras's load_img), "
    "bilinear (torchvision) or bicubic (Pillow)"
)
OF_TRANSPARENCY = "--decode white, black or plain, for what lay under the transparent parts of the images"


class ImageSearch:
    """The choices of preprocessing for one network. `stated` holds the fields of `Preprocess` that never change."""

    def __init__(self, trial: Trial, stated: dict[str, Any]) -> None:
        self.trial = trial
        self.stated = stated
        self._runtime = trial.network.model.name if isinstance(trial.network.model, Sealed) else None
        images = cast(Images, trial.sample.inputs)
        shapes = Counter(images.sides(16))
        [(self.stored_shape, count)] = shapes.most_common(1)
        self.has_one_size = 2 * count > shapes.total() and max(self.stored_shape) <= LARGEST_STORED_SIDE
        self.are_square = all(height == width for height, width in shapes)
        self.store = images.store

    def first_that_runs(self) -> Preprocess | None:
        """The likeliest channels and size among those that the network takes."""
        return next((start for start in self._starts() if not self.trial.error(start)), None)

    def likeliest(self) -> Preprocess:
        """The normalization and the size that are nearest to the first BatchNorm. The stored size has priority."""
        start = self.first_that_runs()
        if start is None:
            raise InputError(f"{self.trial.error(self._starts()[0])} Give the size of training with --input-size.")
        first = self._nearest_normalization(start)
        if "size" in self.stated or self.trial.first_mismatch(first) <= CLOSE:
            return first
        resized = [other for other in self._at_common_sizes(first) if not self.trial.error(other)]
        mismatches = {other: self.trial.first_mismatch(other, SHORT_SAMPLE) for other in resized}
        nearest = min(resized, key=mismatches.__getitem__)
        return self._nearest_normalization(nearest) if mismatches[first] > CLEAR_RATIO * mismatches[nearest] else first

    def open_flags(self, best: Preprocess) -> list[str]:
        """The flags that the user must give, since the sample does not confirm `best` without them."""
        flags = [] if "size" in self.stated or self._confirms_size(best) else ["--input-size"]
        # A wrong size can make a wrong normalization look right.
        if "mean" not in self.stated and (flags or not self._confirms_normalization(best)):
            flags.insert(0, "--normalize")
        # Keras resizes in two ways by default, and neither is torchvision's.
        if self._runtime == KERAS and self._may_be_interpolated_otherwise(best):
            flags.append(OF_INTERPOLATION)
        better = (flag for flag, other in self._other_readings(best) if self._is_clearly_better(other, best))
        return list(dict.fromkeys([*flags, *better]))

    def leaves_transparency_open(self, best: Preprocess) -> bool:
        """Whether some files are transparent, and the sample does not show that training dropped their alpha."""
        on_white = (other for _, other in self._other_readings(best) if other.decoding == ("white",))
        return any(not self._is_clearly_better(best, other) for other in on_white)

    def contradicts(self, preprocess: Preprocess, batches: int) -> bool:
        """Whether the BatchNorms clearly saw other inputs than these, in their `batches` of training."""
        trial = self.trial
        if trial.error(preprocess):
            return False
        mismatches = trial.first_mismatch, trial.mismatch
        if trial.settles_within(batches) and any(mismatch(preprocess) > MOST_MISMATCH for mismatch in mismatches):
            return True
        return any(self._is_clearly_nearer(other, preprocess) for other in self._normalizations(preprocess))

    def _changed(self, preprocess: Preprocess, **changes: Any) -> Preprocess:
        return replace(preprocess, **changes | self.stated)

    def _starts(self) -> list[Preprocess]:
        """The channels and sizes to begin with, the likeliest first. A network takes only some of them."""
        layer = next((layer for layer in self.trial.network.model.modules() if isinstance(layer, nn.Conv2d)), None)
        if layer and layer.in_channels in (1, 3):
            return self._at_common_sizes(Preprocess(channels=layer.in_channels))
        stored = self.trial.sample.inputs.channels()
        return [start for count in (stored, 3, 1) for start in self._at_common_sizes(Preprocess(channels=count))]

    def _at_common_sizes(self, preprocess: Preprocess) -> list[Preprocess]:
        """The preprocessing at each size, the likeliest first. Files get their size by name, to resize odd ones."""
        network, (height, width) = self.trial.network, self.stored_shape
        stored: Size = (height if height == width else (height, width)) if self.store.has_files else None
        others = [side for side in (*network.usual_sizes(), *COMMON_SIZES) if not height == width == side]
        sizes = [stored, *others] if self.has_one_size else [*network.usual_sizes(), *COMMON_SIZES]
        fixed = network.args.get("img_size")
        return [self._changed(preprocess, size=size) for size in ([fixed] if fixed else sizes)]

    def _normalizations(self, preprocess: Preprocess) -> list[Preprocess]:
        suited = [(mean, std) for mean, std in NORMALIZATIONS.values() if len(mean) in (1, preprocess.channels)]
        return [self._changed(preprocess, mean=mean, std=std) for mean, std in suited]

    def _nearest_normalization(self, preprocess: Preprocess) -> Preprocess:
        if "mean" in self.stated:
            return preprocess
        return min(self._normalizations(preprocess), key=self.trial.first_mismatch)

    def _confirms_normalization(self, best: Preprocess) -> bool:
        return all(self._is_clearly_nearer(best, other) for other in self._normalizations(best) if other != best)

    def _confirms_size(self, best: Preprocess) -> bool:
        """Whether the BatchNorms clearly prefer this size to those around it. The right one may be on no list."""
        height, width = best.shape or self.stored_shape
        if self._is_resized(best) and not self.are_square:
            return False
        factors = [(0.75, 0.75), (0.875, 0.875), (1.125, 1.125), (1.25, 1.25), (1, 1.33), (1.33, 1)]
        around = [replace(best, size=(round(tall * height), round(wide * width))) for tall, wide in factors]
        others = [other for other in around if other.shape != (height, width) and not self.trial.error(other)]
        cropped = self.trial.was_cropped(best)
        own = self.trial.mismatch(best, cropped)
        return all(own < MOST_MISMATCH and CLEAR_RATIO * own < self.trial.mismatch(other, cropped) for other in others)

    def _other_readings(self, best: Preprocess) -> Iterator[tuple[str, Preprocess]]:
        """Each crop and decoding that would give other inputs, with the flag that settles it."""
        if "decoding" not in self.stated:
            steps = [*self._open_decodings, *(["bgr"] if best.channels == 3 else [])]
            for step in steps:
                flag = OF_TRANSPARENCY if step in ("white", "black") else f"--decode {step} (or plain)"
                yield flag, replace(best, decoding=(step,))
        if self._runtime and self._may_be_interpolated_otherwise(best):
            yield from ((OF_INTERPOLATION, replace(best, interpolation=way)) for way in ("linear", "nearest"))
        if "crop" not in self.stated and best.shape and not best.squashes and self._is_resized(best):
            yield "--crop 0.875 (or 1)", replace(best, crop=0.875)
            if not self.are_square:
                yield "--input-size {}x{} (or --crop 1)".format(*best.shape), replace(best, crop=None)

    @cached_property
    def _open_decodings(self) -> list[str]:
        """The steps of decoding that would change some of the sample's files, which are read once for this."""
        return self.store.open_questions(self.trial.sample.rows[:SHORT_SAMPLE])

    def _may_be_interpolated_otherwise(self, best: Preprocess) -> bool:
        return "interpolation" not in self.stated and best.shape is not None and self._is_resized(best)

    def _is_resized(self, preprocess: Preprocess) -> bool:
        return not self.has_one_size or preprocess.shape not in (None, self.stored_shape)

    def _is_clearly_nearer(self, one: Preprocess, other: Preprocess) -> bool:
        own, rival = self.trial.first_mismatch(one), self.trial.first_mismatch(other)
        return own <= (LOOSE if rival > FAR else CLOSE) and rival > CLEAR_RATIO * own + NOISE

    def _is_clearly_better(self, one: Preprocess, other: Preprocess) -> bool:
        if self.trial.error(one) or self._is_clearly_nearer(other, one):
            return False
        # A decoding may change only a few of the files.
        is_changed = (self.trial.logits(one) != self.trial.logits(other)).any(1)
        own, rival = self.trial.losses(one)[is_changed], self.trial.losses(other)[is_changed]
        has_less_loss = (
            len(own) >= FEWEST_CHANGED and is_clearly_less(own, rival) and own.mean() < CLEAR_LOSS_SHARE * rival.mean()
        )
        has_learned = not is_near_chance(self.trial.accuracy(one), len(self.trial.data.class_names))
        return bool(has_learned and has_less_loss) or self._is_clearly_nearer(one, other)
