"""Which examples lie near each other. `sketches` are a few numbers that keep their distances."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

BLOCK = 256
NEAREST = 10


def nearest_in_class(sketches: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
    """The positions of each example's nearest classmates, with one of each group and none of its own.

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


def numbered(keys: Any) -> Tensor:
    """A number for each key, which counts the distinct ones in the order in which they first stand."""
    _, firsts, places = np.unique(np.asarray(keys), return_index=True, return_inverse=True)
    return torch.from_numpy(firsts.argsort().argsort()[places])


def firsts_of(keys: Tensor) -> Tensor:
    """The position at which each key first stands, in rising order."""
    distinct, places = keys.unique(return_inverse=True)
    positions = torch.arange(len(keys))
    return torch.full(distinct.shape, len(keys)).scatter_reduce(0, places, positions, "amin").sort().values
