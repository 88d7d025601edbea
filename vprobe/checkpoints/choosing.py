"""Choose what weights cannot show by the loss on training images: normalization, input size, a stem, class order."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.checkpoints.recognition import Candidate
from vprobe.checkpoints.stated import Stated, statistics_in
from vprobe.data.batch import Batch
from vprobe.data.images import EncodedImages, MixedSizes
from vprobe.data.labels import numberings
from vprobe.data.named import NAMED
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess, Statistics
from vprobe.data.split import Data
from vprobe.errors import InputError
from vprobe.models.classifier import Classifier, WrongInput, blaming_input
from vprobe.runtime.randomness import seeded

COMMON_SIZES = (32, 64, 96, 128, 160, 224)
ROUNDS = (32, 96, 384)
# Close normalizations differ on a few examples only, so a tie between them earns more images, if those are small.
TIE_ROUNDS, TIE_PIXELS = (1024, 2048), 64 * 64
CLEAR_LEAD = 3.0


@dataclass(frozen=True)
class Option:
    """One way to run the weights: places in the lists of candidates and of class numberings."""

    candidate: int
    preprocess: Preprocess
    numbering: int = 0


@dataclass
class Chosen:
    """A model, its data as it takes them, and a line on each choice."""

    candidate: Candidate
    data: Data
    remarks: list[str]


class _Race:
    """Options run on the same growing sample, and drop out when they are clearly behind."""

    def __init__(self, candidates: list[Candidate], data: Data, device: torch.device) -> None:
        self.candidates, self.data, self.device = candidates, data, device
        self.order = torch.randperm(len(data.train), generator=torch.Generator().manual_seed(0))
        self.classifiers: dict[int, Classifier] = {}
        self.losses: dict[Option, Tensor] = {}
        self.errors: list[InputError] = []
        self.close: list[Option] = []

    def numberings(self, option: Option) -> list[Data]:
        if option.candidate not in self.classifiers:
            x = self.data.train.prepared(option.preprocess).inputs(self.order[:2], self.device)
            model = self.candidates[option.candidate].model
            self.classifiers[option.candidate] = Classifier(model, x, classes=len(self.data.class_names))
        outputs = self.classifiers[option.candidate].classes
        if not (found := numberings(self.data, outputs)):
            raise InputError(
                f"the head has {outputs} classes and {self.data.name} has {len(self.data.class_names)}. "
                "Give the data that the model was trained on."
            )
        return found

    def in_each_numbering(self, option: Option) -> list[Option]:
        return [replace(option, numbering=order) for order in range(len(self.numberings(option)))]

    def best(self, options: Sequence[Option], rounds: Sequence[int]) -> Option:
        alive = list(dict.fromkeys(options))
        for count in rounds:
            count = min(count, len(self.order)) if len(alive) > 1 else 2
            results = {option: found for option in alive if (found := self.run(option, count)) is not None}
            if not results:
                raise self.errors[0]
            # Rounding lets the earlier of two options that compute the same function win.
            alive = sorted(results, key=lambda option: float(f"{results[option].mean():.4g}"))
            behind = {option: results[option] - results[alive[0]] for option in alive[1:]}
            lead = CLEAR_LEAD / math.sqrt(count)
            self.close = [o for o, gap in behind.items() if gap.abs().max() > 1e-4 and gap.mean() < lead * gap.std()]
            alive = [alive[0], *self.close[: 5 if count < ROUNDS[-1] else 2]]
            if len(alive) == 1:
                break
        return alive[0]

    @torch.no_grad()
    def run(self, option: Option, count: int) -> Tensor | None:
        known = self.losses.get(option, torch.empty(0))
        try:
            if len(known) < count:
                split = self.numberings(option)[option.numbering].train.prepared(option.preprocess)
                split, classifier = split.subset(self.order[len(known) : count]), self.classifiers[option.candidate]
                logits = torch.cat([_logits(classifier, x) for x in split.batches(32, self.device)]).cpu()
                found = functional.cross_entropy(logits, split.labels, reduction="none").nan_to_num(1e6, 1e6)
                known = self.losses[option] = torch.cat([known, found])
        except (WrongInput, MixedSizes) as error:
            self.errors.append(error)
            return None
        return known[:count]


def choose(
    stated: Stated,
    candidates: list[Candidate],
    data: Data,
    device: torch.device,
    statistics: Statistics | None = None,
    size: int | None = None,
) -> Chosen:
    """`statistics` and `size` are what the user said; the rest is searched for, one kind of choice at a time."""
    race = _Race(candidates, data, device)
    with seeded("settling"):
        if data.train.source.raw_images:
            best, remarks = _search_images(race, stated, statistics, size)
        elif size or statistics not in (None, NORMALIZATIONS["none"]):
            raise InputError(
                f"{data.name} holds no raw images, so it is used as it is. Drop --normalize and --input-size."
            )
        else:
            best = race.best([Option(index, Preprocess()) for index in range(len(candidates))], ROUNDS)
            best, remarks = race.best(race.in_each_numbering(best), ROUNDS), []
    candidate, numbered = candidates[best.candidate], race.numberings(best)[best.numbering]
    if len(candidates) > 1:
        stem = {key: value for key, value in candidate.args.items() if key.startswith("stem_")}
        remarks.insert(
            0, f"{candidate.name}{f' {stem}' if stem else ''}: the lowest loss of {len(candidates)} that fit"
        )
    if numbered.class_names != data.class_names:
        remarks.append("classes are numbered by their numeric names, not in sorted order")
    return Chosen(candidate, numbered.prepared(best.preprocess), candidate.remarks + remarks)


def _search_images(
    race: _Race, stated: Stated, statistics: Statistics | None, size: int | None
) -> tuple[Option, list[str]]:
    """Shapes and normalizations take turns, since the best of each depends on the other."""
    native = _native_size(race.data)
    shapes = [
        Option(index, shape)
        for index, candidate in enumerate(race.candidates)
        for shape in _shapes(candidate, race.data, stated, size, native)
    ]
    grey = shapes[0].preprocess.channels == 1
    normalizations = [statistics] if statistics else _normalizations(race.candidates[0], race.data, stated, grey)
    if _own_size_suffices(race, _normalized(shapes[:1], normalizations)):
        shapes = [option for option in shapes if option.preprocess == shapes[0].preprocess]
    best = race.best(_normalized(shapes, normalizations[:1]), ROUNDS[:2])
    is_small = (best.preprocess.size or 0) ** 2 <= TIE_PIXELS and race.classifiers[best.candidate].batch_size >= 32
    rounds = ROUNDS + (TIE_ROUNDS if is_small else ())
    best = race.best(_normalized(race.in_each_numbering(best), normalizations), rounds)
    renumbered = [replace(shape, numbering=best.numbering) for shape in shapes]
    best = race.best(_normalized(renumbered, [(best.preprocess.mean, best.preprocess.std)]), ROUNDS)
    if best.preprocess.size not in native:
        best = race.best(list(_framings(best, stated)), ROUNDS)
    best = race.best(_normalized(race.in_each_numbering(best), normalizations), rounds)
    searched = len(normalizations) > 1 or len({option.preprocess for option in shapes}) > 1
    how = f"the lowest loss on {len(race.losses[best])} training images" if searched else "as given"
    rival = f"; {race.close[0].preprocess} is nearly as good, so give --normalize if you know it" if race.close else ""
    return best, [f"{best.preprocess}: {how}{rival}"]


def _normalized(options: list[Option], normalizations: list[Statistics]) -> list[Option]:
    crossed = [
        replace(option, preprocess=option.preprocess.normalized((mean, std)))
        for option in options
        for mean, std in normalizations
        if len(mean) == 1 or option.preprocess.channels != 1
    ]
    return crossed or options


def _own_size_suffices(race: _Race, options: list[Option]) -> bool:
    """A network for small images that fits them as they are need not be tried on enlarged ones."""
    if "/" in race.candidates[0].name and ".py:" not in race.candidates[0].name:
        return False
    try:
        best = race.best(options, ROUNDS[:1])
    except (WrongInput, MixedSizes):
        return False
    losses = race.run(best, min(ROUNDS[0], len(race.order)))
    return losses is not None and float(losses.mean()) < 0.5 * math.log(len(race.data.class_names))


def _logits(classifier: Classifier, x: Batch) -> Tensor:
    with blaming_input(x):
        return classifier.logits(x)


def _shapes(
    candidate: Candidate, data: Data, stated: Stated, size: int | None, native: list[int | None]
) -> list[Preprocess]:
    """Sizes and channels to try, the likeliest first. A size of None leaves the images as they are."""
    if stated.preprocess:
        return [replace(stated.preprocess, size=size or stated.preprocess.size)]
    first = next((layer for layer in candidate.model.modules() if isinstance(layer, nn.Conv2d)), None)
    stored = data.train.channels()
    channels = [first.in_channels] if first and first.in_channels in (1, 3) else dict.fromkeys([stored, 3, 1])
    own = getattr(candidate.model, "pretrained_cfg", {}).get("input_size", ())[-1:]
    sizes = [stated.size, *native, *own] if stated.size else [*native, *own, *COMMON_SIZES]
    sizes = [fixed] if (fixed := size or candidate.args.get("img_size")) else sizes + [28] * (first is None)
    return [Preprocess(size=side, channels=count) for count in channels for side in dict.fromkeys(sizes)]


def _native_size(data: Data) -> list[int | None]:
    """The size that most images have, if a model could take it. Files get it named, so that odd ones are resized."""
    sample = data.train.prepared(Preprocess(channels=1)).sample(16, "sizes")
    [((height, width), count)] = Counter(tuple(x.values.shape[2:]) for x in sample.batches(1)).most_common(1)
    if 2 * count <= len(sample) or max(height, width) > 512:
        return []
    return [height if height == width and isinstance(data.train.source, EncodedImages) else None]


def _framings(best: Option, stated: Stated) -> Iterator[Option]:
    yield best
    if best.preprocess.size is not None and not stated.preprocess:
        for crop, interpolation in product((1.0, None, 0.875, stated.crop or 1.0), ("bilinear", "bicubic")):
            yield replace(best, preprocess=replace(best.preprocess, crop=crop, interpolation=interpolation))


def _normalizations(candidate: Candidate, data: Data, stated: Stated, grey: bool) -> list[Statistics]:
    if stated.preprocess:
        return [(tuple(stated.preprocess.mean), tuple(stated.preprocess.std))]
    found = list(filter(None, [stated.statistics, statistics_in(getattr(candidate.model, "pretrained_cfg", {}))]))
    names = ["mnist", "fashion-mnist"] if grey else ["cifar10", "cifar10-per-image", "imagenet"]
    if data.name in NAMED:
        names.insert(0, NAMED[data.name].normalization)
    elif "/" in candidate.name and not grey:
        names.append("clip")
    found += [NORMALIZATIONS[name] for name in (*names, "half", "none", "bytes")]
    return [statistics for statistics in dict.fromkeys(found) if not grey or len(statistics[0]) == 1]
