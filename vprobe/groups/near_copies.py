"""Which examples are near-copies of others: augmented photographs, reworded sentences, or jittered rows."""

import math
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from vprobe.inputs.base import Inputs
from vprobe.standins.neighbours import firsts_of, numbered
from vprobe.standins.pool import Pool

# A few views of an input choose its candidates, and all of its views give its distances to them.
FEW_VIEWS, ALL_VIEWS, CANDIDATES = 48, 600, 160
VIEWED_AT_ONCE, AT_ONCE = 64, 8
# An example has at most so many copies. They are at most half of a usual class, and this share of the set.
MOST_COPIES, LARGEST_SHARE = 30, 0.05
# The data's dimension shows in how the distance grows from the first stranger to one of so many times its rank.
FURTHER = 4
# Copies are notable if this share of the inputs, and so many more, have a clear one. A sample is tried first.
NOTABLE, MARGIN, SCREENED = 0.1, 4, 200
# These surprises, in nats, make a copy where copies are notable, a clear copy, and one that needs no other evidence.
LIKELY, CLEAR, CERTAIN = 6, 12, 25
# Copies matter if most examples have one. Some are missed if this share has one that is likely and not clear.
MOST_DOUBTFUL = 0.1
# Rows that differ in fewer entries lie close by nature, as do those of two people who differ only in age.
FEWEST_CHANGES = 3
# Neighbours that are so many times closer than the next are clear copies if they are likely ones, or most have such.
GAP = 4
# Where most inputs have one, a smaller gap counts too, if chance would hardly give it at its rank.
SMALLEST_GAP = 1.5


class _Neighbours(NamedTuple):
    """Each input's nearest examples, the nearest first, and in how many entries it differs from each."""

    positions: Tensor
    distances: Tensor
    changes: Tensor


class NearCopies(NamedTuple):
    """A group number for each example. Where many pairs only just count as copies, others `may_be_missed`."""

    groups: Tensor
    may_be_missed: bool


def near_copies(pool: Pool) -> NearCopies | None:
    """The groups of examples that are equal or nearly so. None unless many examples have a near-copy."""
    distinct, most = _distinct(pool)
    if not most or not _are_notable(_surprises(_own_neighbours(pool, distinct, SCREENED), most)):
        return None
    found = _own_neighbours(pool, distinct, len(distinct))
    surprises = _surprises(found, most)
    equals = numbered(pool.sample.inputs.keys.exact)
    is_likely = surprises >= LIKELY
    with_copy, with_doubt = (each.any(1).double().mean() for each in (is_likely, is_likely & (surprises < CLEAR)))
    may_be_missed = bool(with_copy > 0.5 and with_doubt > MOST_DOUBTFUL)
    return NearCopies(_joined(found.positions, surprises)[equals], may_be_missed) if _are_notable(surprises) else None


def are_near_copies(pool: Pool, others: Inputs) -> Tensor:
    """Whether each of these inputs is a near-copy of an example. Being equal to one does not count."""
    distinct, most = _distinct(pool)
    if not most or not len(others):
        return torch.zeros(len(others), dtype=torch.bool)
    surprises = _surprises(_neighbours(pool, distinct, others), most)
    return surprises.amax(1) >= (LIKELY if _are_notable(surprises) else CERTAIN)


def nearest_others(pool: Pool, count: int) -> tuple[Tensor, Tensor]:
    """The positions of the first examples, and that of the nearest other example to each."""
    nearest = _own_neighbours(pool, torch.arange(len(pool)), count).positions[:, :1].flatten()
    return torch.arange(len(nearest)), nearest


def _distinct(pool: Pool) -> tuple[Tensor, int]:
    """The distinct examples' positions, and how many neighbours may be an input's copies. The next is a stranger."""
    firsts = firsts_of(numbered(pool.sample.inputs.keys.exact))
    class_size = int(pool.labels[firsts].unique(return_counts=True)[1].median())
    return firsts, min(MOST_COPIES, class_size // 2, int(LARGEST_SHARE * len(firsts)))


def _own_neighbours(pool: Pool, examples: Tensor, count: int) -> _Neighbours:
    """The neighbours of the first examples among the others."""
    own = torch.arange(min(count, len(examples)))
    found = _neighbours(pool, examples, pool.sample.inputs.take(examples[own]))
    others = (found.positions == own[:, None]).int().argsort(dim=1, stable=True)[:, :-1]
    return _Neighbours(*(part.gather(1, others) for part in found))


def _neighbours(pool: Pool, examples: Tensor, inputs: Inputs) -> _Neighbours:
    plain = pool.plain_views[examples]
    found: list[_Neighbours] = []
    for block in torch.arange(len(inputs)).split(VIEWED_AT_ONCE):
        views = pool.views(inputs.take(block), ALL_VIEWS)
        rough = reduce(torch.minimum, (torch.cdist(view, plain) for view in views[:, :FEW_VIEWS].unbind(1)))
        candidates = rough.topk(min(CANDIDATES, len(plain)), largest=False).indices
        found += [_ranked(views[few], plain, candidates[few]) for few in torch.arange(len(block)).split(AT_ONCE)]
    return _Neighbours(*map(torch.cat, zip(*found, strict=True)))


def _ranked(views: Tensor, plain: Tensor, candidates: Tensor) -> _Neighbours:
    """Each input's candidates, by their distance to the closest of its views."""
    differences = plain[candidates] - views[:, :1]
    distances, order = torch.cdist(views - views[:, :1], differences).amin(1).sort(stable=True)
    return _Neighbours(candidates.gather(1, order), distances, differences.sign().abs().sum(2).gather(1, order))


def _surprises(found: _Neighbours, most: int) -> Tensor:
    """For each input's `most` nearest examples, minus the logarithm of how many would lie so close by chance.

    That number grows as the distance to the power of the data's dimension, and is `most` at the first stranger.
    """
    logs, changes = found.distances.clamp_min(1e-6).log(), found.changes[:, :most]
    growth = logs[:, FURTHER * most] - logs[:, most]
    dimension = math.log(FURTHER) / ((growth + growth.median()) / 2).clamp_min(0.01)
    surprises = dimension[:, None] * (logs[:, most, None] - logs[:, :most]) - math.log(most)
    surprises[changes < FEWEST_CHANGES] = 0
    gaps = logs[:, : most + 1].diff(dim=1)
    is_wide = gaps > math.log(GAP)
    of_gaps = gaps * dimension[:, None] * torch.arange(1, most + 1) * (gaps > math.log(SMALLEST_GAP))
    is_unlikely = (of_gaps > LIKELY) & (of_gaps == of_gaps.amax(1, keepdim=True))
    stands_apart, may_stand_apart = (_before(each) & (changes > 1) for each in (is_wide, is_wide | is_unlikely))
    is_usual = may_stand_apart.any(1).sum() > len(logs) / 2 + MARGIN
    is_clear = may_stand_apart if is_usual else stands_apart & (surprises >= LIKELY)
    return torch.where(is_clear, surprises.clamp_min(CLEAR), surprises)


def _before(is_gap: Tensor) -> Tensor:
    """Whether each neighbour has a gap right after it, or further on."""
    return is_gap.flip(1).cumsum(1).flip(1) > 0


def _are_notable(surprises: Tensor) -> bool:
    return int((surprises.amax(1) >= CLEAR).sum()) >= NOTABLE * len(surprises) + MARGIN


def _joined(neighbours: Tensor, surprises: Tensor) -> Tensor:
    """A group number for each example. The surest pairs are joined first, and none that makes a group too large."""
    own, ranks = (surprises >= LIKELY).nonzero().T
    pairs = torch.stack([own, neighbours[own, ranks]], 1)[surprises[own, ranks].argsort(descending=True, stable=True)]
    groups = {position: {position} for position in range(len(neighbours))}
    for first, second in pairs.tolist():
        joined = groups[first] | groups[second]
        if len(joined) <= 1 + surprises.shape[1]:
            groups |= dict.fromkeys(joined, joined)
    return torch.tensor([min(group) for group in groups.values()])
