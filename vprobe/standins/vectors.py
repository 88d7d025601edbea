"""Stand-ins for inputs whose entries each keep their meaning: table rows, embeddings, aligned images."""

import math

import torch
from torch import Tensor

from vprobe.standins.pool import Pool

NEIGHBOURS = 3


def swap(pool: Pool, sources: Tensor) -> Tensor:
    """Half the entries come from a near example of the class, and local noise is added."""
    own, other = pool.values(sources), pool.values(pool.neighbours(sources, NEIGHBOURS))
    return pool.bounded(own.where(torch.rand_like(own) < 0.5, other) + _local_noise(pool, sources))


def near(pool: Pool, sources: Tensor) -> Tensor:
    """The mean of the example and a near one of its class, and local noise."""
    own, other = pool.values(sources), pool.values(pool.neighbours(sources, NEIGHBOURS))
    return pool.bounded((own + other) / 2 + _local_noise(pool, sources))


def _local_noise(pool: Pool, sources: Tensor) -> Tensor:
    """The step between two neighbours somewhere in the class. A difference has twice the variance of one example."""
    start = pool.trusted(pool.classmates(sources))
    return (pool.values(start) - pool.values(pool.neighbours(start, NEIGHBOURS))) / math.sqrt(2)
