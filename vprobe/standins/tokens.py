"""Stand-ins for sequences of words or tokens. Each keeps its source's length, and its start and end marks."""

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.standins.pool import Pool

STRAY = 0.15


def splice(pool: Pool, sources: Tensor) -> Tensor:
    """The start of a sentence and the end of another of its class, with a few stray words."""
    own, other = pool.split.read(sources), pool.split.read(pool.classmates(sources))
    is_late = own.token_shares() > 0.3 + 0.4 * torch.rand(len(own), 1)
    return _with_strays(pool, own.holding(_ending_alike(own, other).where(is_late, own.values)))


def mix(pool: Pool, sources: Tensor) -> Tensor:
    """A random half of the words come from the same places in another sentence of the class, and a few stray."""
    own, other = pool.split.read(sources), pool.split.read(pool.classmates(sources))
    [chances] = own.token_chances(torch.default_generator)
    return _with_strays(pool, own.holding(own.aligned(other).where(chances < 0.5, own.values)))


def _with_strays(pool: Pool, x: Batch) -> Tensor:
    """Some words come from a sentence of any class, as a new sentence has words that its class has not shown."""
    [chances] = x.token_chances(torch.default_generator)
    stranger = pool.split.read(torch.randint(len(pool), (len(x),)))
    return x.aligned(stranger).where(chances < STRAY, x.values)


def _ending_alike(own: Batch, other: Batch) -> Tensor:
    """The other's tokens, moved so that both sequences end at one place. Where it has none, the own ones stay."""
    assert own.movable is not None and other.movable is not None
    own_end, other_end = (marks.cumsum(1).argmax(1, keepdim=True) for marks in (own.movable, other.movable))
    places = torch.arange(own.values.shape[1]) + other_end - own_end
    inside = places.clamp(0, other.values.shape[1] - 1)
    usable = own.movable & other.movable.gather(1, inside) & (places == inside)
    return other.values.gather(1, inside).where(usable, own.values)
