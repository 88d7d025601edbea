"""Settle what weights cannot show by the loss on training images: normalization, input size, a stem, class order."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.recognition import Candidate
from vprobe.data.images import EncodedImages, MixedSizes
from vprobe.data.labels import numberings
from vprobe.data.named import NAMED
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess, Statistics
from vprobe.data.split import Data
from vprobe.errors import InputError
from vprobe.models.classifier import Classifier, WrongInput
from vprobe.runtime.randomness import seeded

COMMON_SIZES = (32, 64, 96, 128, 160, 224)
ROUNDS = (32, 96, 384)
# Close normalizations differ on a few examples only, so a tie between them earns more images, if those are small.
TIE_ROUNDS, TIE_PIXELS = (1024, 2048), 64 * 64
CLEAR_LEAD = 3.0


@dataclass(frozen=True)
class Option:
    candidate: int
    preprocess: Preprocess
    numbering: int = 0


@dataclass
class Settled:
    candidate: Candidate
    data: Data
    choices: list[str] = field(default_factory=list)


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


def settle(
    checkpoint: Checkpoint,
    candidates: list[Candidate],
    data: Data,
    device: torch.device,
    statistics: Statistics | None = None,
    size: int | None = None,
) -> Settled:
    """`statistics` and `size` are what the user said; the rest is searched for, one kind of choice at a time."""
    race, raw = _Race(candidates, data, device), data.train.source.raw_images
    if not raw and (size or statistics not in (None, NORMALIZATIONS["none"])):
        raise InputError(f"{data.name} holds no raw images, so it is used as it is. Drop --normalize and --input-size.")
    stated, native = _stated(checkpoint), _native_size(data) if raw else []
    shapes = [
        Option(index, shape)
        for index, candidate in enumerate(candidates)
        for shape in (_shapes(candidate, data, stated, size, native) if raw else [Preprocess()])
    ]
    grey = shapes[0].preprocess.channels == 1
    tried = [statistics] if statistics else _normalizations(candidates[0], data, stated, grey) if raw else []

    def normalized(options: list[Option], among: list[Statistics]) -> list[Option]:
        pairs = [(o, s) for o in options for s in among if len(s[0]) == 1 or o.preprocess.channels != 1]
        return [replace(o, preprocess=o.preprocess.normalized(s)) for o, s in pairs] or options

    with seeded("settling"):
        if _own_size_suffices(race, normalized(shapes[:1], tried), candidates):
            shapes = [option for option in shapes if option.preprocess == shapes[0].preprocess]
        best = race.best(normalized(shapes, tried[:1]), ROUNDS[:2])
        orders = range(len(race.numberings(best)))
        small = (best.preprocess.size or 0) ** 2 <= TIE_PIXELS and race.classifiers[best.candidate].batch_size >= 32
        for last in (False, True):
            options = normalized([replace(best, numbering=order) for order in orders], tried)
            best = race.best(options, ROUNDS + (TIE_ROUNDS if small else ()))
            close = race.close
            if not last:
                chosen = [(best.preprocess.mean, best.preprocess.std)] if raw else []
                best = race.best(normalized([replace(o, numbering=best.numbering) for o in shapes], chosen), ROUNDS)
                if best.preprocess.size not in native:
                    best = race.best(list(_framings(best, stated)), ROUNDS)
    candidate = candidates[best.candidate]
    choices = list(candidate.remarks)
    if len(candidates) > 1:
        stem = {key: value for key, value in candidate.args.items() if key.startswith("stem_")}
        choices.append(f"{candidate.name}{f' {stem}' if stem else ''}: the lowest loss of {len(candidates)} that fit")
    if raw:
        searched = len(tried) > 1 or len({option.preprocess for option in shapes}) > 1
        how = f"the lowest loss on {len(race.losses[best])} training images" if searched else "as given"
        rivals = f"; {close[0].preprocess} is nearly as good, so give --normalize if you know it" if close else ""
        choices.append(f"{best.preprocess}: {how}{rivals}")
    chosen_data = race.numberings(best)[best.numbering]
    if chosen_data.class_names != data.class_names:
        choices.append("classes are numbered by their numeric names, not in sorted order")
    return Settled(candidate, chosen_data.prepared(best.preprocess), choices)


def _own_size_suffices(race: _Race, options: list[Option], candidates: list[Candidate]) -> bool:
    """A network for small images that fits them as they are need not be tried on enlarged ones."""
    if "/" in candidates[0].name and ".py:" not in candidates[0].name:
        return False
    try:
        best = race.best(options, ROUNDS[:1])
    except (WrongInput, MixedSizes):
        return False
    losses = race.run(best, min(ROUNDS[0], len(race.order)))
    return losses is not None and float(losses.mean()) < 0.5 * math.log(len(race.data.class_names))


def _logits(classifier: Classifier, x: Tensor) -> Tensor:
    try:
        return classifier.logits(x)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise WrongInput.of(x, error) from error


def _stated(checkpoint: Checkpoint) -> dict[str, Any]:
    """What the file says of its preprocessing, under timm's names."""
    if checkpoint.from_zoo:
        return {"exact": Preprocess(**checkpoint.entries["preprocess"])}
    told = checkpoint.config | checkpoint.config.get("pretrained_cfg", {}) | checkpoint.hparams
    spellings = {
        "size": ("img_size", "image_size", "input_size"),
        "mean": ("mean", "image_mean"),
        "std": ("std", "image_std"),
        "crop": ("crop_pct",),
    }
    stated = {name: next((told[key] for key in keys if told.get(key)), None) for name, keys in spellings.items()}
    size = stated["size"][-1] if isinstance(stated["size"], list) else stated["size"]
    return stated | {"size": size if isinstance(size, int) and 4 <= size <= 1024 else None}


def _shapes(
    candidate: Candidate, data: Data, stated: dict[str, Any], size: int | None, native: list[int | None]
) -> list[Preprocess]:
    """Sizes and channels to try, the likeliest first. A size of None leaves the images as they are."""
    if "exact" in stated:
        return [replace(stated["exact"], size=size or stated["exact"].size)]
    first = next((layer for layer in candidate.model.modules() if isinstance(layer, nn.Conv2d)), None)
    stored = data.train.channels()
    channels = [first.in_channels] if first and first.in_channels in (1, 3) else dict.fromkeys([stored, 3, 1])
    own = getattr(candidate.model, "pretrained_cfg", {}).get("input_size", (None,))[-1]
    fixed = size or candidate.args.get("img_size")
    hinted = [stated["size"]] if stated["size"] else []
    sizes = [fixed] if fixed else [*hinted, *native, *([own] if own else []), *(() if hinted else COMMON_SIZES)]
    if not fixed and first is None:
        sizes += [28]
    return [Preprocess(size=side, channels=count) for count in channels for side in dict.fromkeys(sizes)]


def _native_size(data: Data) -> list[int | None]:
    """The size that most images have, if a model could take it. Files get it named, so that odd ones are resized."""
    sample = data.train.prepared(Preprocess(channels=1)).sample(16, "sizes")
    [((height, width), count)] = Counter(tuple(x.shape[2:]) for x in sample.batches(1)).most_common(1)
    if 2 * count <= len(sample) or max(height, width) > 512:
        return []
    return [height if height == width and isinstance(data.train.source, EncodedImages) else None]


def _framings(best: Option, stated: dict[str, Any]) -> Iterator[Option]:
    yield best
    if best.preprocess.size is not None and "exact" not in stated:
        crops = [
            1.0,
            None,
            0.875,
            *([stated["crop"]] if isinstance(stated["crop"], float) and 0.5 < stated["crop"] < 1 else []),
        ]
        for crop in crops:
            for interpolation in ("bilinear", "bicubic"):
                yield replace(best, preprocess=replace(best.preprocess, crop=crop, interpolation=interpolation))


def _normalizations(candidate: Candidate, data: Data, stated: dict[str, Any], grey: bool) -> list[Statistics]:
    if "exact" in stated:
        return [(tuple(stated["exact"].mean), tuple(stated["exact"].std))]
    found = []
    for told in (stated, getattr(candidate.model, "pretrained_cfg", {})):
        parts = told.get("mean"), told.get("std")
        if all(isinstance(p, list | tuple) and len(p) in (1, 3) and all(type(v) is float for v in p) for p in parts):
            found.append((tuple(told["mean"]), tuple(told["std"])))
    names = ["mnist", "fashion-mnist"] if grey else ["cifar10", "cifar10-per-image", "imagenet"]
    if data.name in NAMED:
        names.insert(0, NAMED[data.name].normalization)
    elif "/" in candidate.name and not grey:
        names.append("clip")
    found += [NORMALIZATIONS[name] for name in (*names, "half", "none", "bytes")]
    return [statistics for statistics in dict.fromkeys(found) if not grey or len(statistics[0]) == 1]
