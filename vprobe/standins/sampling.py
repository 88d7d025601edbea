"""From a training set to the pool that its stand-ins are made from."""

import torch

from vprobe.data.examples import Examples
from vprobe.inputs.base import Coding
from vprobe.standins.images import ImagePool
from vprobe.standins.pool import Pool
from vprobe.standins.rows import RowPool, are_rows
from vprobe.standins.tokens import TokenPool

# The pool holds as many examples, so that each stand-in can have a source of its own.
MOST_STAND_INS = 15_000
# A sequence is left out if it is longer than this, and than so many medians. All in its batch would be padded to it.
LONG, MOST_MEDIANS = 10_000, 100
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
