"""From a training set to the pool that its stand-ins are made from, in which artificial copies count once."""

import torch

from vprobe.data.examples import Examples
from vprobe.files import digest
from vprobe.inputs.base import Coding, Preparation
from vprobe.standins.images import ImagePool
from vprobe.standins.neighbours import copies_among, firsts_of
from vprobe.standins.pool import Pool
from vprobe.standins.rows import RowPool, are_rows
from vprobe.standins.tokens import TokenPool

MOST_EXAMPLES = 15_000
# A sequence is left out if it is longer than this, and than so many medians. All in its batch would be padded to it.
LONG, MOST_MEDIANS = 10_000, 100
FEW_COPIES = 0.05
# Where a row stands so often on average, new rows will be the same ones again, and copies are not kept apart.
EXHAUSTIVE = 10
GENERATORS = tuple(dict.fromkeys([*ImagePool.generators, *RowPool.generators, *TokenPool.generators]))


def sample_of(train: Examples, preparation: Preparation) -> tuple[Examples, Coding]:
    """The fixed sample of a training set that stand-ins are made from, and the way to its numbers."""
    sample = train.sample(MOST_EXAMPLES, "stand-ins")
    return sample, sample.inputs.coding(preparation)


def key_of(train: Examples, preparation: Preparation) -> str:
    """A hash that is equal where two models get the same stand-ins."""
    sample, coding = sample_of(train, preparation)
    return digest([train.fingerprint, sample.rows.tolist(), type(coding).__name__, coding.key], 32)


def pool_of(sample: Examples, coding: Coding) -> Pool:
    """A pool of the class that suits the shape of the sample's numbers."""
    numbers = coding.encode(sample.inputs)
    first = numbers.read(torch.arange(1))
    if numbers.lengths is not None:
        sample = sample.take(
            (numbers.lengths <= max(LONG, MOST_MEDIANS * int(numbers.lengths.median()))).nonzero()[:, 0]
        )
    if coding.categories is not None or (coding.may_be_rows and are_rows(numbers)):
        return RowPool(sample, coding)
    if first.is_tokens:
        return TokenPool(sample, coding)
    return (ImagePool if first.values.ndim == 4 and first.present is None else Pool)(sample, coding)


def without_artificial_copies(pool: Pool) -> Pool:
    """The pool without blends, and with one example for each label of those that a join or oversampling copied.

    Copies that arose by nature, or that are few, all stay, and share a group.
    """
    if (is_blend := pool.blends()).any():
        pool = pool.part((~is_blend).nonzero()[:, 0])
    groups, are_dense = copies_among(pool.sketches, pool.labels, pool.has_near_copies)
    kept = firsts_of(groups + len(groups) * pool.labels)
    copies = len(pool) - len(kept)
    # A join or oversampling gives no copy another label, and makes more copies than chance would.
    disagreements = len(kept) - len(groups.unique())
    are_natural = are_dense or disagreements > FEW_COPIES * copies or pool.copies_by_chance() > copies / 4
    is_exhaustive = are_natural and len(pool) > EXHAUSTIVE * len(groups.unique())
    pool.groups = torch.arange(len(pool)) if is_exhaustive else groups
    return pool if are_natural or copies < FEW_COPIES * len(pool) else pool.part(kept)
