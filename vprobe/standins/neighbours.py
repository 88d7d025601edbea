"""Which examples lie near each other, and which are copies. `sketches` are a few numbers that keep their distances."""

import torch
from torch import Tensor
from torch.nn import functional

BLOCK = 256
NEAREST = 10
# A near-copy is closer than this share of the usual distance to an example's 30th neighbour.
NEAR_COPY, USUAL_NEIGHBOUR = 0.1, 30
# And the nearest example that is no copy is at least this many times as far.
GAP = 4
# Where most examples have a near-copy by this wider share, the set was jittered.
JITTERED_COPY = 0.25
STANDARD_ERRORS = 3


def nearest_in_class(sketches: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
    """The positions of each example's nearest classmates, with one of each group of copies and none of its own.

    Where a class has too few, the nearest stands again, or the example itself.
    """
    found = torch.empty(len(labels), NEAREST, dtype=torch.long)
    for members in labels.argsort(stable=True).split(labels.bincount().tolist()):
        distinct = members[firsts_of(groups[members])]
        for rows in members.split(BLOCK) if len(members) else ():
            distances = torch.cdist(sketches[rows], sketches[distinct])
            distances.masked_fill_(groups[rows, None] == groups[distinct], torch.inf)
            gaps, places = functional.pad(distances, (0, NEAREST), value=torch.inf).topk(NEAREST, largest=False)
            nearest = distinct[places.clamp_max(len(distinct) - 1)]
            spare = nearest[:, :1].where(gaps[:, :1].isfinite(), rows[:, None])
            found[rows] = nearest.where(gaps.isfinite(), spare)
    return found


def firsts_of(keys: Tensor) -> Tensor:
    """The position at which each key first stands, in rising order."""
    distinct, places = keys.unique(return_inverse=True)
    positions = torch.arange(len(keys))
    return torch.full(distinct.shape, len(keys)).scatter_reduce(0, places, positions, "amin").sort().values


def copies_among(sketches: Tensor, labels: Tensor, may_be_near: bool) -> tuple[Tensor, bool]:
    """A number for each example, which its copies and near-copies share; and whether equal ones lie in dense parts.

    Two people may give the same answers, and so will people in the test data. A join or oversampling makes copies
    that the test data lacks. Those arise anywhere, and not where the data is dense.
    """
    distinct, places, counts = sketches.unique(dim=0, return_inverse=True, return_counts=True)
    if len(distinct) < 3 or (not may_be_near and len(distinct) == len(sketches)):
        return places, True
    count = min(USUAL_NEIGHBOUR, len(distinct) - 1)
    parts = [torch.cdist(block, distinct).topk(count + 1, largest=False) for block in distinct.split(BLOCK)]
    distances = torch.cat([part.values[:, 1:] for part in parts])
    neighbours = torch.cat([part.indices[:, 1:] for part in parts])
    is_near = _are_near(distances) if may_be_near else torch.zeros_like(distances, dtype=torch.bool)
    classes = torch.zeros_like(counts).scatter_reduce(0, places, labels, "amax")
    return _joined(is_near, neighbours)[places], _are_dense(counts, distances[:, :NEAREST].mean(1), classes)


def _are_near(distances: Tensor) -> Tensor:
    """Which of each example's neighbours, at these rising distances, are its near-copies."""
    # In few dimensions, or among a few whole numbers, close examples are no copies: the next one is nearly as close.
    before_a_gap = functional.pad(GAP * distances[:, :-1] < distances[:, 1:], (0, 1))
    stand_apart = before_a_gap.flip(1).cumsum(1).flip(1) > 0
    usual = distances[:, -1].median()
    seem_jittered = stand_apart & (distances < JITTERED_COPY * usual)
    if seem_jittered[:, 0].float().mean() > 0.5:
        return seem_jittered | (distances < 2 * distances[seem_jittered].median())
    return stand_apart & (distances < NEAR_COPY * usual)


def _joined(is_near: Tensor, neighbours: Tensor) -> Tensor:
    """For each example, the lowest position among those that it is linked to."""
    if not is_near.any():
        return torch.arange(len(is_near))
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, columns = is_near.nonzero().T
    links = coo_array((torch.ones(len(rows)), (rows, neighbours[rows, columns])), shape=(len(is_near),) * 2)
    components = torch.tensor(connected_components(links, directed=False)[1]).long()
    return firsts_of(components)[components]


def _are_dense(counts: Tensor, spacings: Tensor, labels: Tensor) -> bool:
    """Whether, within their classes, the examples that stand more often clearly have nearer neighbours."""

    def within_class(values: Tensor) -> Tensor:
        return values - (labels.bincount(values) / labels.bincount())[labels]

    pair = torch.stack([within_class(counts.double().log()), within_class(spacings.double())])
    correlation, standard_error = torch.corrcoef(pair)[0, 1], len(counts) ** -0.5
    return bool(counts.max() > counts.min() and correlation < -STANDARD_ERRORS * standard_error)
