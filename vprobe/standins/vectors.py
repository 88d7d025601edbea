"""Stand-ins for inputs whose entries each keep their meaning: table rows, embeddings, aligned images."""

import math

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.standins.pool import Pool

NEIGHBOURS = 3


def swap(pool: Pool, sources: Tensor) -> Batch:
    """Half the entries come from a near example of the class, and local noise is added."""
    own, other = pool.split.read(sources), pool.values(pool.neighbours(sources, NEIGHBOURS))
    swapped = own.values.where(torch.rand(other.shape) < 0.5, other)
    return own.holding(pool.bounded(swapped + _local_noise(pool, sources)))


def near(pool: Pool, sources: Tensor) -> Batch:
    """The mean of the example and a near one of its class, and local noise."""
    own, other = pool.split.read(sources), pool.values(pool.neighbours(sources, NEIGHBOURS))
    return own.holding(pool.bounded((own.values + other) / 2 + _local_noise(pool, sources)))


def _local_noise(pool: Pool, sources: Tensor) -> Tensor:
    """The step between two neighbours somewhere in the class. A difference has twice the variance of one example."""
    start = pool.trusted(pool.classmates(sources))
    return (pool.values(start) - pool.values(pool.neighbours(start, NEIGHBOURS))) / math.sqrt(2)
