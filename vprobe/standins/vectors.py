"""Stand-ins for inputs whose entries each keep their meaning: table rows, embeddings, aligned images.

A sequence of vectors is treated alike, once its partners are stretched to its length.
"""

import math

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.standins.pool import Pool

NEIGHBOURS = 3


def swap(pool: Pool, sources: Tensor) -> Batch:
    """Half the entries come from a near example of the class, and local noise is added."""
    own = pool.read(sources)
    other = own.aligned(pool.read(pool.neighbours(sources, NEIGHBOURS)))
    return _with_noise(pool, sources, own.with_values(own.values.where(torch.rand(other.shape) < 0.5, other)))


def near(pool: Pool, sources: Tensor) -> Batch:
    """The mean of the example and a near one of its class, and local noise."""
    own = pool.read(sources)
    other = own.aligned(pool.read(pool.neighbours(sources, NEIGHBOURS)))
    return _with_noise(pool, sources, own.with_values((own.values + other) / 2))


def _with_noise(pool: Pool, sources: Tensor, x: Batch) -> Batch:
    """Add the step between two neighbours somewhere in the class. A difference has twice one example's variance."""
    start = pool.trusted(pool.classmates(sources))
    step = x.aligned(pool.read(start)) - x.aligned(pool.read(pool.neighbours(start, NEIGHBOURS)))
    noisy = x.values + step / math.sqrt(2)
    if x.present is None:
        return x.with_values(pool.bounded(noisy))
    noisy[x.present] = pool.bounded(noisy[x.present])
    return x.with_values(noisy)
