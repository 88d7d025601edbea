"""A hash for each input, which depends on its content and not on its place."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Smaller numbers are hashed in float32, so that a tensor and the CSV file of it get the same keys.
LARGEST_ROUNDED = 2**24


class Keys(NamedTuple):
    """Two hashes for each input.

    Attributes:
        exact: It is equal for equal inputs, also between two sets that have their columns in one order.
        unordered: It stays the same if the columns of a set are put in another order.
    """

    exact: np.ndarray
    unordered: np.ndarray

    @classmethod
    def of(cls, columns: Iterable[np.ndarray], count: int) -> "Keys":
        """The keys of so many inputs, from their columns of float64."""
        exact, unordered = np.zeros((2, count), np.uint64)
        for place, column in enumerate(columns):
            rounded = column.clip(-LARGEST_ROUNDED, LARGEST_ROUNDED).astype(np.float32)
            # Adding zero turns -0.0 into 0.0.
            numbers = np.nan_to_num(np.where(abs(column) < LARGEST_ROUNDED, rounded, column), nan=np.pi) + 0.0
            cells = mixed(numbers.view(np.uint64))
            exact += mixed(cells + np.uint64(place))
            unordered += mixed(cells + cells.sum(keepdims=True))
        return cls(exact, unordered)


def hashes_of(contents: Iterable[bytes | memoryview]) -> np.ndarray:
    """A whole number of 48 bits for each content, as float64."""
    return np.array([int.from_bytes(hashlib.sha256(content).digest()[:6]) for content in contents], float)


def mixed(numbers: np.ndarray) -> np.ndarray:
    """A hash of each whole number, by the last step of SplitMix64 (Steele et al. 2014)."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
