"""A table's columns of features are read as they are: numbers, words, categories and empty cells."""

from contextlib import suppress

import numpy as np
import pandas as pd

from vprobe.data.frames import Column, Frame
from vprobe.data.roles import TRUTHS
from vprobe.errors import InputError
from vprobe.tables.cells import Cells

# A wider table holds embeddings, which need no more than float32.
MOST_EXACT_COLUMNS = 256
# The words that pandas reads as an empty cell.
EMPTY = ("", "NA", "N/A", "n/a", "NaN", "nan", "None", "NULL", "null", "#N/A", "<NA>")


class Features:
    """The first rows say which columns hold words. Unless the table `has_types`, as Parquet has, all cells are text."""

    def __init__(self, first: Cells, names: list[str], has_types: bool, flaw: str | None) -> None:
        self._has_types = has_types
        self._flaw = flaw
        self._parts: list[np.ndarray] = []
        is_plain = not has_types and _plain_numbers(first, names) is not None
        self._columns = [Column(name, np.dtype(int)) if is_plain else self._column(first, name) for name in names]

    def add(self, cells: Cells, names: list[str]) -> None:
        """Plain numbers are converted at once. Anything else is read a column at a time, to say what is wrong."""
        has_categories = any(column.is_category or self._is_spelled(column) for column in self._columns)
        matrix = None if has_categories else _plain_numbers(cells, names)
        if matrix is None:
            pairs = zip(self._columns, names, strict=True)
            matrix = np.stack([self._values(column, cells, name) for column, name in pairs], 1)
        self._parts.append(matrix if len(names) <= MOST_EXACT_COLUMNS else matrix.astype(np.float32))

    def source(self) -> Frame:
        """All rows that were added."""
        return Frame(np.concatenate(self._parts), self._columns, self._flaw)

    def _column(self, cells: Cells, name: str) -> Column:
        own = cells.frame[name]
        if own.dtype.kind in "biuf":
            return Column(name, own.dtype)
        if _truths(own).notna().all():
            return Column(name, own.dtype if self._has_types else np.dtype(bool))
        dtype = own.dtype if self._has_types else np.dtype(object)
        if not self._has_types and _truths(own).notna().any() and (_truths(own).notna() | own.isin(EMPTY)).all():
            return Column(name, dtype, spellings={0.0: False, 1.0: True})
        if cells.numeric_share(name) < 1 and any(cells.texts(name)):
            try:
                cells.numbers(name)
            except InputError as error:
                self._flaw = self._flaw or str(error)
            return Column(name, dtype, words={}, empty=self._empty_cell_of(own))
        return Column(name, dtype if self._has_types else np.dtype(int))

    def _empty_cell_of(self, cells: pd.Series) -> object:
        """scikit-learn tells None from NaN."""
        return next(iter(cells[cells.isna()]), np.nan) if self._has_types else np.nan

    def _is_spelled(self, column: Column) -> bool:
        """Whether its numbers are held as strings or as categories."""
        return self._has_types and column.dtype.kind not in "biuf"

    def _values(self, column: Column, cells: Cells, name: str) -> np.ndarray:
        own = cells.frame[name]
        if column.words is not None and self._has_types:
            return column.coded(own)
        if column.words is not None:
            column.read_as_empty.update(own[own.isin(EMPTY)])
            return column.coded(own.mask(own.isin(EMPTY)))
        numbers = _truths(own) if own.dtype.kind not in "iuf" else pd.Series([np.nan])
        numbers = numbers if numbers.notna().any() else cells.numbers(name)
        cells.refuse(name, numbers.abs() > np.finfo(np.float32).max, "is not finite")
        if numbers.isna().any() and self._flaw is None:
            where = f"{cells.origin}, row {numbers.isna().idxmax()}"
            self._flaw = f"{where}: the cell in column {name!r} is empty, and this model needs a number. Fill it."
        if self._is_spelled(column):
            column.spellings |= dict(zip(numbers.dropna(), own[numbers.notna()], strict=True))
        return numbers.to_numpy(np.float64, na_value=np.nan)


def _plain_numbers(cells: Cells, names: list[str]) -> np.ndarray | None:
    with suppress(ValueError, TypeError):
        matrix = cells.frame[names].to_numpy().astype(np.float64)
        if (np.abs(matrix) <= np.finfo(np.float32).max).all():
            return matrix
    return None


def _truths(cells: pd.Series) -> pd.Series:
    return cells.astype(object).map(lambda cell: TRUTHS.get(str(cell).strip().lower())).astype(float)
