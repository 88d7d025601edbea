"""Stand-ins for inputs whose entries each keep their meaning: table rows, embeddings, aligned images.

A sequence of vectors is treated alike, once its partners are stretched to its length.
"""

import math

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.standins.neighbours import NEAREST
from vprobe.standins.pool import Pool
from vprobe.standins.rows import RowPool

NEIGHBOURS = 3
BORROWED = 0.5


def swap(pool: Pool, sources: Tensor) -> Batch:
    """Half the entries come from a near example of the class, and local noise is added."""
    own = pool.read(sources)
    other = own.aligned(pool.read(pool.neighbours(sources, NEIGHBOURS)))
    return _with_noise(pool, sources, own.with_values(_either(pool, own.values, other)))


def near(pool: Pool, sources: Tensor) -> Batch:
    """The mean of the example and a near one of its class, and local noise. A discrete column takes either's value."""
    own = pool.read(sources)
    other = own.aligned(pool.read(pool.neighbours(sources, NEIGHBOURS)))
    mean = (own.values + other) / 2
    if isinstance(pool, RowPool):
        mean = _either(pool, own.values, other).where(pool.is_discrete | mean.isnan(), mean)
    return _with_noise(pool, sources, own.with_values(mean))


def _either(pool: Pool, own: Tensor, other: Tensor) -> Tensor:
    chances = torch.rand(other.shape)
    return own.where((chances[:, pool.units] if isinstance(pool, RowPool) else chances) < 0.5, other)


def _with_noise(pool: Pool, sources: Tensor, x: Batch) -> Batch:
    """Add the step between two neighbours somewhere in the class. A difference has twice one example's variance."""
    start = pool.classmates(sources)
    step = (x.aligned(pool.read(start)) - x.aligned(pool.read(pool.neighbours(start, NEIGHBOURS)))) / math.sqrt(2)
    if isinstance(pool, RowPool):
        return x.with_values(_with_borrowed_cells(pool, sources, pool.moved(x.values, step)))
    noisy = x.values + step
    if x.present is None:
        return x.with_values(pool.bounded(noisy))
    noisy[x.present] = pool.bounded(noisy[x.present])
    return x.with_values(noisy)


def _with_borrowed_cells(pool: RowPool, sources: Tensor, values: Tensor) -> Tensor:
    """The noise of discrete columns: some cells each come from another example of the neighbourhood."""
    donors = pool.neighbours(sources[:, None].expand(values.shape), NEAREST)[:, pool.units]
    is_borrowed = (torch.rand(values.shape) < BORROWED)[:, pool.units] & pool.is_discrete
    return pool.cells(donors).where(is_borrowed, values)
