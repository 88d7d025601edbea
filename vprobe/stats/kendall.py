"""Kendall's τ-b on many resamples at once, and the statistics that compare models within groups."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
BLOCK = 512


def ranks(values: Floats) -> Ints:
    """Each value's place among the distinct ones."""
    return np.unique(values, return_inverse=True)[1].astype(np.int32)


def resampling_weights(clusters: Ints, resamples: int, seed: int) -> Floats:
    """(1 + resamples, models): how often each model is drawn when clusters are. Row 0 is the sample itself."""
    count = int(clusters.max()) + 1
    drawn = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), size=resamples)
    return np.vstack([np.ones(count), drawn]).astype(np.float32)[:, clusters]


def weighted_tau(x: Floats, y: Floats, weights: Floats) -> Floats:
    """τ-b of each resample, or NaN where x or y is constant in it.

    Concordant less discordant pairs is wᵀCw for the matrix C of sign products, so one product serves all resamples.
    """
    a, b = ranks(x), ranks(y)
    total = np.zeros(len(weights))
    for start in range(0, len(a), BLOCK):
        rows = slice(start, start + BLOCK)
        signs = (_sign(a[start:, None], a[None, rows]) * _sign(b[start:, None], b[None, rows])).astype(np.float32)
        # Only the lower triangle of blocks is visited, so those off the diagonal count twice.
        signs[BLOCK:] *= 2
        total += np.einsum("rb,rb->r", weights[:, start:] @ signs, weights[:, rows], dtype=np.float64)
    untied = _untied(a, weights) * _untied(b, weights)
    return np.divide(total, np.sqrt(untied), out=np.full_like(total, np.nan), where=untied > 0)


def granulated(x: Floats, y: Floats, levels: Ints, axis: int) -> float | None:
    """Ψ for one hyperparameter: the mean sign product of pairs that differ in it alone, averaged over groups.

    `levels` is (models, hyperparameters).
    """
    means = []
    for members, products in _sign_products(x, y, np.delete(levels, axis, 1)):
        own = levels[members, axis]
        differ = own[:, :, None] != own[:, None, :]
        pairs = differ.sum((1, 2))
        means += list((products * differ).sum((1, 2))[pairs > 0] / pairs[pairs > 0])
    return float(np.mean(means)) if means else None


def conditional_information(x: Floats, y: Floats, levels: Ints) -> float | None:
    """CMI: 100 times the least, over pairs of hyperparameters, of the mean information in bits within their groups.

    With every pair taken in both orders each sign is a fair coin, so the information is 1 − H(share concordant).
    """
    found = []
    for pair in combinations(range(levels.shape[1]), 2):
        bits = []
        for _, products in _sign_products(x, y, levels[:, pair]):
            counts = np.stack([(products > 0).sum((1, 2)), (products < 0).sum((1, 2))])
            shares = counts[:, counts.any(0)] / counts.sum(0)[counts.any(0)]
            bits += list(1 + (shares * np.log2(np.maximum(shares, 1e-300))).sum(0))
        if bits:
            found.append(100 * float(np.mean(bits)))
    return min(found, default=None)


def group_numbers(levels: Ints) -> Ints:
    """One number for each distinct row."""
    numbers = np.zeros(len(levels), dtype=np.int64)
    for column in levels.T:
        numbers = np.unique(numbers * (int(column.max()) + 1) + column, return_inverse=True)[1]
    return numbers


def _sign_products(x: Floats, y: Floats, levels: Ints) -> Iterator[tuple[Ints, Ints]]:
    """For all groups of one size together: members (groups, size) and sign products (groups, size, size)."""
    groups = group_numbers(levels)
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    for size in np.unique(sizes[sizes > 1]):
        members = order[sizes == size].reshape(-1, size)
        a, b = x[members], y[members]
        yield members, _sign(a[:, :, None], a[:, None, :]) * _sign(b[:, :, None], b[:, None, :])


def _sign(left: NDArray[np.number], right: NDArray[np.number]) -> Ints:
    return (left > right).view(np.int8) - (left < right).view(np.int8)


def _untied(numbers: Ints, weights: Floats) -> Floats:
    """Ordered pairs that differ."""
    order = np.argsort(numbers)
    sums = np.add.reduceat(weights[:, order], np.flatnonzero(np.diff(numbers[order], prepend=-1)), axis=1)
    return weights.sum(1, dtype=np.float64) ** 2 - np.einsum("rg,rg->r", sums, sums, dtype=np.float64)
