"""Which training examples repeat others, or were blended from two others by SMOTE. A test set has no such examples."""

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.standins.neighbours import BLOCK, NEAREST, firsts_of

# A near-duplicate is closer than this share of the usual distance to an example's 30th neighbour.
NEAR_DUPLICATE, USUAL_NEIGHBOUR = 0.1, 30
# And the nearest example that is no duplicate is at least this many times as far.
GAP = 4
# Where most examples have a near-duplicate by this wider share, the set was jittered.
JITTERED = 0.25
STANDARD_ERRORS = 3
# A blend lies on the line between two rows of its class. This is the cosine between its directions to them.
STRAIGHT = -0.99999
# Rows of whole numbers or of few columns lie on lines by nature. A blend has so many entries that no other row has.
FEWEST_NEW_ENTRIES = 3
LEAST_SHARE = 0.1
# The ends of a blend's line are looked for among so many of its nearest rows.
NEIGHBOURS = 64


def duplicates_among(sketches: Tensor, labels: Tensor, may_be_near: bool) -> tuple[Tensor, bool]:
    """A group number for each example, shared with its near-duplicates; and whether equal ones lie in dense parts.

    Two people may give the same answers, and so will people in the test data. A join or oversampling makes duplicates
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
    """Which of each example's neighbours, at these rising distances, are its near-duplicates."""
    # In few dimensions, or among a few whole numbers, examples lie close by nature, and the next is nearly as close.
    before_a_gap = functional.pad(GAP * distances[:, :-1] < distances[:, 1:], (0, 1))
    stand_apart = before_a_gap.flip(1).cumsum(1).flip(1) > 0
    usual = distances[:, -1].median()
    seem_jittered = stand_apart & (distances < JITTERED * usual)
    if seem_jittered[:, 0].float().mean() > 0.5:
        return seem_jittered | (distances < 2 * distances[seem_jittered].median())
    return stand_apart & (distances < NEAR_DUPLICATE * usual)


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


def smote_rows_among(sketches: Tensor, labels: Tensor) -> Tensor:
    """Whether SMOTE made each row. It leaves the largest class alone, so some large class must be free of blends."""
    may_be_smote = torch.stack([_is_unique(column) for column in sketches.T]).sum(0) >= FEWEST_NEW_ENTRIES
    classes = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
    found = [members[_smote_rows_in_class(sketches[members], may_be_smote[members])] for members in classes]
    sizes = torch.tensor([len(members) for members in classes])
    is_oversampled = torch.tensor([len(own) for own in found]) > LEAST_SHARE * sizes
    is_smote = torch.zeros(len(labels), dtype=torch.bool)
    if (~is_oversampled & (sizes >= sizes.max() / 2)).any():
        is_smote[torch.cat(found)] = True
    return is_smote & is_oversampled[labels.unique(return_inverse=True)[1]]


def _is_unique(column: Tensor) -> Tensor:
    _, places, counts = column.unique(return_inverse=True, return_counts=True)
    return counts[places] == 1


def _smote_rows_in_class(rows: Tensor, may_be_smote: Tensor) -> Tensor:
    """Whether each row of one class is a blend. As some are taken out, the ends of longer lines come within reach."""
    is_smote = torch.zeros_like(may_be_smote)
    while (open_rows := (may_be_smote & ~is_smote).nonzero()[:, 0]).numel():
        is_between = torch.cat([_lie_between(rows[block], rows[~is_smote]) for block in open_rows.split(BLOCK)])
        if not is_between.any():
            break
        is_smote[open_rows[is_between]] = True
    return is_smote


def _lie_between(rows: Tensor, others: Tensor) -> Tensor:
    """Whether two of each row's neighbours lie in opposite directions."""
    nearest = torch.cdist(rows, others).topk(min(NEIGHBOURS, len(others)), largest=False).indices
    directions = functional.normalize(others[nearest] - rows[:, None], dim=2)
    return (directions @ directions.mT).amin((1, 2)) < STRAIGHT
