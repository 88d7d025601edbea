"""Which training examples repeat others, or were blended from two others by SMOTE. A test set has no such examples."""

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.standins.neighbours import BLOCK, NEAREST, firsts_of, numbered
from vprobe.standins.pool import FEW_DUPLICATES, Pool

FEWEST_COPIED, NEARLY = 5, 0.75
# A blend lies on the line between two rows of its class. This is the cosine between its directions to them.
STRAIGHT = -0.99999
# Rows of whole numbers or of few columns lie on lines by nature. A blend has so many entries that no other row has.
FEWEST_NEW_ENTRIES = 3
LEAST_SHARE = 0.1
# The ends of a blend's line are looked for among so many of its nearest rows.
NEIGHBOURS = 64


def duplicates_are_natural(pool: Pool) -> bool:
    """Whether equal examples arose by nature, as when two people give the same answers. New data has those too.

    By nature, examples repeat where the data is dense. A join or oversampling also copies those that lie far from all
    others, gives no copy another label, and makes more copies than chance would.
    """
    equals = numbered(pool.sample.inputs.keys.exact)
    firsts = firsts_of(equals)
    if len(firsts) <= NEAREST or pool.duplicates_by_chance() > (len(pool) - len(firsts)) / 4:
        return True
    distinct, labels, counts = pool.sketches[firsts], pool.labels[firsts], equals.bincount()
    nearest = (torch.cdist(block, distinct).topk(NEAREST + 1, largest=False).values for block in distinct.split(BLOCK))
    spacings = torch.cat([block.mean(1) for block in nearest])
    is_lonely, is_repeated = spacings >= spacings.median(), counts > 1
    is_mixed = equals.bincount((pool.labels != labels[equals]).double()) > 0
    if (is_mixed & is_lonely).sum() > FEW_DUPLICATES * (is_repeated & is_lonely).sum():
        return True
    return not any(_are_copied(is_repeated[labels == label], is_lonely[labels == label]) for label in labels.unique())


def _are_copied(is_repeated: Tensor, is_lonely: Tensor) -> bool:
    """Whether many of a class's lonely examples repeat, and nearly as often as all of its examples do."""
    repeats, usual = is_repeated[is_lonely].double(), float(is_repeated.double().mean())
    return bool(repeats.sum() >= FEWEST_COPIED and repeats.mean() > max(FEW_DUPLICATES, NEARLY * usual))


def smote_rows_in(pool: Pool) -> Tensor:
    """Whether SMOTE made each row. It leaves the largest class alone, so some large class must be free of blends."""
    if not pool.may_have_blends:
        return torch.zeros(len(pool), dtype=torch.bool)
    sketches, labels = pool.sketches, pool.labels
    may_be_smote = torch.stack([_is_unique(column) for column in sketches.T]).sum(0) >= FEWEST_NEW_ENTRIES
    classes = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
    found = [members[_smote_rows_in_class(sketches[members], may_be_smote[members])] for members in classes]
    sizes = torch.tensor([len(members) for members in classes])
    is_oversampled = torch.tensor([len(own) for own in found]) > LEAST_SHARE * sizes
    is_smote = torch.zeros(len(labels), dtype=torch.bool)
    is_untouched = ~is_oversampled & (sizes >= sizes.max() / 2)
    if is_untouched.any() and is_oversampled.any():
        is_smote[torch.cat(found)] = True
        is_smote |= _have_new_fractions(pool, classes[int(is_untouched.int().argmax())])
    return is_smote & is_oversampled[labels.unique(return_inverse=True)[1]]


def _have_new_fractions(pool: Pool, real: Tensor) -> Tensor:
    """Whether each row has a fraction in a column in which the `real` rows have only whole numbers."""
    is_fraction = pool.read(torch.arange(len(pool))).values % 1 > 0
    return is_fraction[:, ~is_fraction[real].any(0)].any(1)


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
