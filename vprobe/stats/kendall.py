"""Kendall's τ-b on many resamples at once, without a table of all pairs."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
BLOCK = 128
_EARLIER = np.tri(BLOCK, k=-1, dtype=bool)


def known(*columns: Floats) -> np.ndarray:
    """For each model, whether it has a value in all of these columns."""
    return np.logical_not(np.isnan(columns).any(0))


def ranks(values: Floats | Ints) -> Ints:
    """Each value's place among the distinct ones."""
    return np.unique(values, return_inverse=True)[1]


def group_numbers(levels: Ints) -> Ints:
    """One number for each distinct row."""
    numbers: Ints = np.zeros(len(levels), dtype=np.int64)
    for column in levels.T:
        if numbers.max() + 1 < len(numbers):
            numbers = ranks(numbers * (int(column.max()) + 1) + column)
    return numbers


def tau(x: Floats, y: Floats) -> float:
    """τ-b, or NaN where x or y is constant."""
    return float(weighted_tau(x, y, np.ones((len(x), 1), np.float32))[0])


def weighted_tau(x: Floats, y: Floats, weights: Floats) -> Floats:
    """τ-b for each column of `weights`, which says how often each model is drawn."""
    a, b = ranks(x), ranks(y)
    pairs = weights.sum(0, dtype=np.float64) ** 2
    untied_x, untied_y = pairs - _tied(a, weights), pairs - _tied(b, weights)
    untied = untied_x + untied_y - pairs + _tied(ranks(a * len(b) + b), weights)
    concordant = 2 * _column_products(weights, sums_below(a, b, weights))
    scale = np.sqrt(untied_x * untied_y)
    return np.divide(2 * concordant - untied, scale, out=np.full_like(scale, np.nan), where=scale > 0)


def sums_below(x: Ints, y: Ints, values: Floats) -> Floats:
    """For each model, the sum of the rows of `values` of the models that are lower in both x and y.

    Models are cut into blocks along x, and again along y. Only those that share a block are compared one by one.
    """
    index = np.arange(len(x))
    # Ties are broken against each other, so that neither of two tied models is lower in both.
    by_x, by_y = np.lexsort((index, -y, x)), np.lexsort((-index, -x, y))
    x_block, y_place = by_x.argsort() // BLOCK, by_y.argsort()
    cuts, y_block = index[BLOCK::BLOCK], y_place // BLOCK
    sums, in_earlier_blocks = np.empty_like(values), np.zeros_like(values[: len(cuts) + 1])
    for rows in np.split(by_x, cuts):
        own = values[rows]
        sums[rows] = _lower_and_earlier(y_place[rows]) @ own + in_earlier_blocks[y_block[rows]]
        in_earlier_blocks += (index[: len(cuts) + 1, None] > y_block[rows]) @ own
    for rows in np.split(by_y, cuts):
        sums[rows] += _lower_and_earlier(x_block[rows]) @ values[rows]
    return sums


def group_sums(groups: Ints, values: Floats) -> Floats:
    """The sum of the rows in each group."""
    return csr_array((np.ones(len(groups), values.dtype), (groups, np.arange(len(groups))))) @ values


def _lower_and_earlier(values: Ints) -> Floats:
    return ((values[:, None] > values) & _EARLIER[: len(values), : len(values)]).astype(np.float32)


def _tied(numbers: Ints, weights: Floats) -> Floats:
    """The number of ordered pairs that are equal, a model with itself included."""
    sums = weights if numbers.max() + 1 == len(numbers) else group_sums(numbers, weights)
    return _column_products(sums, sums)


def _column_products(left: Floats, right: Floats) -> Floats:
    return np.einsum("mr,mr->r", left, right, dtype=np.float64)
