"""What the statistics that training left in BatchNorms say of a way to run a model.

A mismatch is how far a BatchNorm's inputs are from those statistics, in their own deviations.
"""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.checkpoints.race import ROUNDS, Option, Race
from vprobe.data.images import MixedSizes
from vprobe.models.folding import BATCH_NORMS
from vprobe.models.outputs import hooked

# On 28 public CIFAR-10 networks the mean mismatch was at most 0.26, and 0.45 or more in each wrong architecture.
MISMATCH = 0.35
# In the first BatchNorm, even a close normalization is off by 0.1. Augmentation shifts the right one by more.
CONFIRMED, NEAR = 0.06, 0.25
# An option is far off at twice the least mismatch, plus what a sample of each size may add by chance.
SAMPLING_ERRORS, AS_WELL = {ROUNDS[0]: 0.1, ROUNDS[-1]: 0.02}, 0.01
MOST_NUMBERS = 400_000


class _Reached(Exception):
    """Ends a forward pass early."""


def is_confirmed(race: Race, option: Option) -> bool:
    """Whether the first BatchNorm gets just the inputs that it was trained on."""
    return _first_mismatch(race, option) < CONFIRMED


def prefers(race: Race, option: Option, other: Option) -> bool:
    """Whether the first BatchNorm is near its statistics under `option`, and plainly further under `other`."""
    own = _first_mismatch(race, option, ROUNDS[0])
    return own < NEAR and _first_mismatch(race, other, ROUNDS[0]) > own + CONFIRMED / 2


def agreeing(race: Race, options: list[Option]) -> list[Option]:
    """Where some option suits the first BatchNorm, leave out those that are far from it.

    The first option is the likeliest, and stands alone if it also suits as well as any.
    """
    options = list(dict.fromkeys(options))
    likeliest = options[0]
    if len(options) == 1 or is_confirmed(race, likeliest):
        return [likeliest]
    for count, slack in SAMPLING_ERRORS.items():
        mismatches = {option: _first_mismatch(race, option, count) for option in options}
        least = min(mismatches.values())
        if least >= MISMATCH:
            return options
        options = [option for option in options if mismatches[option] <= 2 * least + slack]
    return [likeliest] if mismatches.get(likeliest, NEAR) < min(least + AS_WELL, NEAR) else options


@torch.no_grad()
def overall_mismatch(race: Race, option: Option) -> float | None:
    """The mean over all BatchNorms, which also shows a wrong wiring. None if there are none."""
    runner, distances = race.runner(option), []

    def before(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if _has_statistics(module):
            distances.append(_distance(module, _moments(inputs[0])))

    split = race.data.train.prepared(option.preprocess)
    count = min(ROUNDS[1], max(16, MOST_NUMBERS // split.read(race.order[:1]).values.numel()))
    with hooked(runner.model, before):
        runner.logits(split.read(race.order[:count], race.device))
    return sum(distances) / len(distances) if distances else None


@torch.no_grad()
def _first_mismatch(race: Race, option: Option, count: int = ROUNDS[-1]) -> float:
    """Infinite without a BatchNorm. Only the layers before it run, so a large sample is cheap."""
    runner, key = race.runner(option), (option.candidate, option.preprocess, count)
    seen: list[tuple[nn.Module, Tensor]] = []

    def before(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if _has_statistics(module):
            seen.append((module, _moments(inputs[0]) * len(inputs[0])))
            raise _Reached

    if key not in race.first_mismatches and any(map(_has_statistics, runner.model.modules())):
        sample = race.data.train.prepared(option.preprocess).subset(race.order[:count])
        with hooked(runner.model, before), suppress(MixedSizes):
            for x in sample.batches(ROUNDS[0], race.device):
                with suppress(_Reached):
                    runner.logits(x)
        if len(seen) * ROUNDS[0] >= len(sample):
            race.first_mismatches[key] = _distance(seen[0][0], torch.stack([s for _, s in seen]).sum(0) / len(sample))
    return race.first_mismatches.get(key, math.inf)


def _has_statistics(module: nn.Module) -> bool:
    return isinstance(module, BATCH_NORMS) and module.running_var is not None


def _moments(inputs: Tensor) -> Tensor:
    """Each unit's mean, and its mean square."""
    others = [0, *range(2, inputs.ndim)]
    return torch.stack([inputs.mean(others), inputs.square().mean(others)]).double()


def _distance(norm: Any, moments: Tensor) -> float:
    mean, mean_square = moments
    deviation = (norm.running_var + norm.eps).sqrt()
    shift = (mean - norm.running_mean) / deviation
    stretch = ((mean_square - mean.square()).clamp_min(0).add(norm.eps).sqrt() / deviation).log()
    return float((shift.square() + stretch.square()).mean().sqrt().nan_to_num(1e9))
