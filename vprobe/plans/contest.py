"""The rules by which evidence rules an option out. `python -m benchmarks guesses` tests them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from vprobe.plans.trials import ROUNDS, Option, Trials, lead

# On 28 public CIFAR-10 networks the mean mismatch was at most 0.26, and 0.45 or more in each wrong architecture.
MOST_MISMATCH = 0.35
# An option is ruled out at this many times the least mismatch, plus this much over the root of the sample's size.
MISMATCH_RATIO, SAMPLING_ERROR = 2.0, 0.4
# Below this accuracy, training has not yet made the right inputs the best ones.
FITS = 0.9
# A lead in loss is clear at this many standard errors, and this share of the loss.
CLEAR_LEAD, CLEAR_SHARE = 3.0, 0.02
# Some changes help a model whatever it saw in training, and must win by this share: bicubic resizing, which is
# sharper; and without BatchNorm, another scale of the inputs.
SUSPECT_SHARE = 0.25


def contest(trials: Trials, usual: Sequence[Option], unusual: Sequence[Option], most: int) -> list[Option]:
    """The options that are not ruled out on up to `most` examples, the best first. One alone is a decision.

    An unusual option is left out too unless it is clearly ahead of the usual ones.
    """
    alive = [option for option in dict.fromkeys([*usual, *unusual]) if trials.can_run(option)]
    counts = [count for count in ROUNDS if count <= most]
    # The first BatchNorm sees the images' colours, and says little of their size or of the network after it.
    differ_in_colours = len({(option.network, option.preprocess.shape) for option in alive}) == 1
    for count in counts if differ_in_colours else ():
        if len(alive) > 1 and (count <= ROUNDS[1] or len(set(alive) & set(usual)) > 1):
            alive = _near_statistics(alive, trials.first_mismatch, count, len(trials.sample))
    for count in counts:
        if len(alive) > 1:
            alive = _near_statistics(_distinct(trials, alive), trials.overall_mismatch, count, len(trials.sample))
            alive = _near_least_loss(trials, alive, count)
            # More examples cannot help a model that is far from fitting.
            is_last = count == counts[-1] or (count > ROUNDS[0] and trials.accuracy(alive[0], count) < FITS - 0.1)
            alive = _without_unusual(trials, alive, usual, count, is_last)
            if is_last:
                break
    return alive


def is_near_chance(accuracy: float, classes: int) -> bool:
    """Whether it is hardly better than guessing."""
    return accuracy < 1 / classes + min(0.1, 2 / classes)


def _distinct(trials: Trials, options: list[Option]) -> list[Option]:
    """Of options that give the same logits, the first stands for all."""
    kept: dict[Option, Tensor] = {}
    for option in options:
        logits = trials.logits(option, ROUNDS[0])
        if not any(torch.allclose(logits, other, rtol=1e-4, atol=1e-4) for other in kept.values()):
            kept[option] = logits
    return list(kept)


def _near_statistics(
    options: list[Option], mismatch: Callable[[Option, int], float], count: int, available: int
) -> list[Option]:
    """Where some option suits the BatchNorms, leave out those that are far from it."""
    mismatches = {option: mismatch(option, count) for option in options}
    least = min(mismatches.values())
    if least > MOST_MISMATCH:
        return options
    slack = SAMPLING_ERROR / math.sqrt(count if count < available else ROUNDS[-1])
    return [option for option in options if mismatches[option] <= MISMATCH_RATIO * least + slack]


def _near_least_loss(trials: Trials, options: list[Option], count: int) -> list[Option]:
    """The least loss first. Where the model fits under that option, those that are clearly behind are left out."""
    options = sorted(options, key=lambda option: float(trials.losses(option, count).mean()))
    if trials.accuracy(options[0], count) < FITS:
        return options
    best = options[0]
    behind = [option for option in options if _is_clearly_ahead(trials, best, option, count)]
    return [option for option in options if option not in behind]


def _without_unusual(
    trials: Trials, ordered: list[Option], usual: Sequence[Option], count: int, is_last: bool
) -> list[Option]:
    """An unusual option goes on to more examples while it leads, and stays at the end if it leads clearly."""
    favourite = next((option for option in ordered if option in usual), None)
    if favourite is None:
        return ordered
    ahead = ordered[: ordered.index(favourite)]
    if is_last:
        ahead = [option for option in ahead if _is_clearly_ahead(trials, option, favourite, count)]
    return [option for option in ordered if option in usual or option in ahead]


def _is_clearly_ahead(trials: Trials, option: Option, rival: Option, count: int) -> bool:
    own, other = trials.losses(option, count), trials.losses(rival, count)
    is_same_form = (option.network, option.preprocess.shape) == (rival.network, rival.preprocess.shape)
    mismatch = trials.first_mismatch if is_same_form else trials.overall_mismatch
    if lead(own, other) <= CLEAR_LEAD:
        return False
    has_statistics = mismatch(rival, count) <= MOST_MISMATCH
    is_sharper = (option.preprocess.interpolation, rival.preprocess.interpolation) == ("bicubic", "bilinear")
    is_suspect = is_sharper or (not has_statistics and _differ_in_scale_alone(option, rival))
    if other.mean() <= (1 + (SUSPECT_SHARE if is_suspect else CLEAR_SHARE)) * own.mean():
        return False
    # A slightly wrong input can lower the loss by making up for statistics that lag. So BatchNorm must not object.
    return not has_statistics or mismatch(option, count) <= mismatch(rival, count)


def _differ_in_scale_alone(option: Option, rival: Option) -> bool:
    return option.network == rival.network and replace(option.preprocess, std=rival.preprocess.std) == rival.preprocess
