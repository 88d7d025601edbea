"""Rows that SMOTE made: each lies on the line between two others of its class, and no test row does."""

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.standins.neighbours import BLOCK

STRAIGHT = -0.99999
# Rows of whole numbers or of few columns lie on lines by nature. A blend has so many entries that no other row has.
FEWEST_NEW_ENTRIES = 3
LEAST_SHARE = 0.1
# The ends of a blend's line are looked for among so many of its nearest rows.
NEIGHBOURS = 64


def blends_among(sketches: Tensor, labels: Tensor) -> Tensor:
    """Whether SMOTE made each row. It leaves the largest class alone, so some large class must be free of blends."""
    may_be_blend = torch.stack([_is_unique(column) for column in sketches.T]).sum(0) >= FEWEST_NEW_ENTRIES
    classes = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
    found = [members[_blends_in_class(sketches[members], may_be_blend[members])] for members in classes]
    sizes = torch.tensor([len(members) for members in classes])
    is_oversampled = torch.tensor([len(own) for own in found]) > LEAST_SHARE * sizes
    is_blend = torch.zeros(len(labels), dtype=torch.bool)
    if (~is_oversampled & (sizes >= sizes.max() / 2)).any():
        is_blend[torch.cat(found)] = True
    return is_blend & is_oversampled[labels.unique(return_inverse=True)[1]]


def _is_unique(column: Tensor) -> Tensor:
    _, places, counts = column.unique(return_inverse=True, return_counts=True)
    return counts[places] == 1


def _blends_in_class(rows: Tensor, may_be_blend: Tensor) -> Tensor:
    """Whether each row of one class is a blend. As some are taken out, the ends of longer lines come within reach."""
    is_blend = torch.zeros_like(may_be_blend)
    while (open_rows := (may_be_blend & ~is_blend).nonzero()[:, 0]).numel():
        is_between = torch.cat([_lie_between(rows[block], rows[~is_blend]) for block in open_rows.split(BLOCK)])
        if not is_between.any():
            break
        is_blend[open_rows[is_between]] = True
    return is_blend


def _lie_between(rows: Tensor, others: Tensor) -> Tensor:
    """Whether two of each row's neighbours lie in opposite directions."""
    nearest = torch.cdist(rows, others).topk(min(NEIGHBOURS, len(others)), largest=False).indices
    directions = functional.normalize(others[nearest] - rows[:, None], dim=2)
    return (directions @ directions.mT).amin((1, 2)) < STRAIGHT
