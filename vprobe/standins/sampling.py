"""From a training set to the pool that its stand-ins are made from, in which artificial duplicates count once."""

import torch

from vprobe.data.examples import Examples
from vprobe.inputs.base import Coding
from vprobe.standins.duplicates import duplicates_among
from vprobe.standins.images import ImagePool
from vprobe.standins.neighbours import firsts_of
from vprobe.standins.pool import Pool
from vprobe.standins.rows import RowPool, are_rows
from vprobe.standins.tokens import TokenPool

# The pool holds as many examples, so that each stand-in can have a source of its own.
MOST_STAND_INS = 15_000
# A sequence is left out if it is longer than this, and than so many medians. All in its batch would be padded to it.
LONG, MOST_MEDIANS = 10_000, 100
FEW_DUPLICATES = 0.05
# Where a row stands so often on average, new rows will be the same ones again, and duplicates are not kept apart.
EXHAUSTIVE = 10
GENERATORS = tuple(dict.fromkeys([*ImagePool.generators, *RowPool.generators, *TokenPool.generators]))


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


def without_artificial_duplicates(pool: Pool) -> Pool:
    """The pool without SMOTE's rows, and with one example for each label of those that a join or oversampling copied.

    Duplicates that arose by nature, or that are few, all stay, and share a group.
    """
    if (is_smote := pool.smote_rows()).any():
        pool = pool.part((~is_smote).nonzero()[:, 0])
    groups, are_dense = duplicates_among(pool.sketches, pool.labels, pool.has_near_duplicates)
    kept = firsts_of(groups + len(groups) * pool.labels)
    duplicates = len(pool) - len(kept)
    # A join or oversampling gives no duplicate another label, and makes more duplicates than chance would.
    disagreements = len(kept) - len(groups.unique())
    are_natural = (
        are_dense or disagreements > FEW_DUPLICATES * duplicates or pool.duplicates_by_chance() > duplicates / 4
    )
    is_exhaustive = are_natural and len(pool) > EXHAUSTIVE * len(groups.unique())
    pool.groups = torch.arange(len(pool)) if is_exhaustive else groups
    return pool if are_natural or duplicates < FEW_DUPLICATES * len(pool) else pool.part(kept)
