"""A table's features as one matrix, which can give back the DataFrame that it was read from."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.data.preprocess import Preprocess
from vprobe.data.split import ArraySource, Source
from vprobe.errors import InputError


@dataclass
class Column:
    """`dtype` is pandas'. A column of words holds each cell's place in `words`, which grows as new ones are met.

    Categories that are all numbers are held as those numbers, and `spellings` has the category for each.
    `read_as_empty` are the words, such as NA, that were taken for empty cells.
    """

    name: str
    dtype: Any
    words: dict[Any, int] | None = None
    spellings: dict[float, Any] = field(default_factory=dict)
    empty: Any = np.nan
    read_as_empty: set[str] = field(default_factory=set)

    @property
    def is_category(self) -> bool:
        """Whether its values are names, and no amounts."""
        return self.words is not None or bool(self.spellings)

    def coded(self, cells: Any) -> np.ndarray:
        """For a Series of words. An empty cell is NaN."""
        words = self.words
        assert words is not None
        places, distinct = cells.astype(object).map(_hashable).factorize()
        return np.array([*(words.setdefault(word, len(words)) for word in distinct), np.nan])[places]

    def cells(self, values: np.ndarray) -> Any:
        """The Series that these values stand for."""
        import pandas as pd

        numbers = pd.Series(values)
        if self.is_category:
            numbers = numbers.map(self.spellings or dict(enumerate(self.words or ())))
        is_for_whole_numbers = isinstance(self.dtype, np.dtype) and self.dtype.kind in "biu"
        if is_for_whole_numbers and (numbers % 1 != 0).any():
            return numbers
        cells = numbers.astype(self.dtype)
        return cells.where(cells.notna(), self.empty) if cells.dtype == object else cells


def _hashable(cell: Any) -> Any:
    return tuple(cell) if isinstance(cell, list | np.ndarray) else str(cell) if isinstance(cell, dict | set) else cell


class Frame(ArraySource):
    """`flaw` says, with its row, why a model that takes only numbers cannot take the table."""

    def __init__(self, inputs: np.ndarray, columns: list[Column], flaw: str | None = None) -> None:
        super().__init__(inputs)
        self.columns = columns
        self.flaw = flaw
        self.features = tuple(column.name for column in columns)

    def read(self, rows: Tensor, preprocess: Preprocess) -> Tensor:
        """As a network takes them."""
        return self.exact(rows).float()

    def exact(self, rows: Tensor) -> Tensor:
        """In float64."""
        return torch.from_numpy(self.inputs[rows.numpy()]).double()

    def frame(self, rows: Tensor) -> Any:
        """These rows as a DataFrame."""
        import pandas as pd

        values = self.exact(rows).numpy().T
        return pd.DataFrame({column.name: column.cells(own) for column, own in zip(self.columns, values, strict=True)})

    def fingerprint(self, rows: Tensor) -> bytes:
        """Of the words too, and not only of their places."""
        numbers = super().fingerprint(rows)
        if all(column.words is None for column in self.columns):
            return numbers
        counts = np.nan_to_num(self.inputs[rows.numpy()], nan=-1).max(0) + 1
        used = [list(column.words or ())[: int(count)] for column, count in zip(self.columns, counts, strict=True)]
        return hashlib.sha256(numbers + repr(used).encode()).digest()

    def in_columns_of(self, first: "Frame") -> "Frame":
        """The same rows in the order of another table's columns, and with its numbers for words."""
        names = self.features if set(self.features) == set(first.features) else first.features
        order = [names.index(name) for name in first.features]
        inputs = self.inputs[:, order]
        for place, (column, own) in enumerate(zip(first.columns, (self.columns[at] for at in order), strict=True)):
            if column.words is not None:
                inputs[:, place] = column.coded(own.cells(inputs[:, place]))
            elif own.words is not None:
                raise InputError(f"column {own.name!r} has words, and in the training data only numbers. Correct it.")
            column.spellings |= own.spellings
        return Frame(inputs, first.columns, self.flaw)


def in_columns_of(first: Source, other: Source) -> Source:
    """Another table's features as the first holds them, if they have the same names."""
    if not isinstance(first, Frame) or not isinstance(other, Frame):
        return other
    if sorted(map(str.lower, first.features)) != sorted(map(str.lower, other.features)):
        return other
    return other.in_columns_of(first)
