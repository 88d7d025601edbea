"""A user's DataFrame, untouched, with the views of its columns that readers, networks and stand-ins need."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_string_dtype

from vprobe.errors import InputError, as_input_error, listed, unknown
from vprobe.inputs.base import Tidying, loose_name
from vprobe.inputs.keys import hashes_of
from vprobe.tables.cells import as_text, numbers_in

# The words that pandas reads as an empty cell.
EMPTY = ("", "NA", "N/A", "n/a", "NaN", "nan", "None", "NULL", "null", "#N/A", "<NA>")


@dataclass(frozen=True, eq=False)
class Frame:
    """The cells of a table.

    Attributes:
        origin: What a message calls the table.
        cells: Its columns have plain names, and its index is the number by which a user finds each row.
        given_names: The user's own label for each column.
        given_index: The user's own index, unless that only counts the rows.
        reread: For a file, it gives some columns as the text that the file holds.
        decimal: The file's decimal mark, if it shows one.
        training: For new rows, the training table, whose words and types they share.
    """

    origin: str
    cells: pd.DataFrame
    given_names: dict[str, Any]
    given_index: pd.Index | None = None
    reread: Callable[[list[Any]], pd.DataFrame] | None = None
    decimal: str = ""
    training: "Frame | None" = None
    _views: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, origin: str, table: pd.DataFrame, **file: Any) -> "Frame":
        """A file's table, whose index numbers its rows already; or else a DataFrame in memory."""
        names = pd.Index([str(name).strip() for name in table], dtype=object)
        names = table.columns.map(str) if names.has_duplicates else names
        if names.has_duplicates:
            raise InputError(f"{origin}: two columns are called {names[names.duplicated()][0]!r}. Rename one.")
        cells, given_names = table.set_axis(names, axis=1), dict(zip(names, table, strict=True))
        if file:
            return cls(origin, cells, given_names, **file)
        given_index = None if table.index.equals(pd.RangeIndex(len(table))) else table.index
        return cls(origin, cells.set_axis(pd.RangeIndex(1, len(table) + 1)), given_names, given_index)

    def __len__(self) -> int:
        return len(self.cells)

    def part(self, rows: Any) -> "Frame":
        """The table of the rows that a mask or a slice picks."""
        given_index = None if self.given_index is None else self.given_index[rows]
        return replace(self, cells=self.cells[rows], given_index=given_index)

    def with_index(self) -> "Frame":
        """The table with a column for each named level of the user's index."""
        index = pd.Index([]) if self.given_index is None else self.given_index
        names = [name for name in index.names if isinstance(name, str) and name not in self.cells]
        levels = {name: index.get_level_values(name).to_numpy() for name in names}
        return replace(self, cells=self.cells.assign(**levels)) if levels else self

    def where(self, row: int) -> str:
        """The place of a row, for a message."""
        return f"{self.origin}, row {self.cells.index[row]}"

    def called(self, name: str, purpose: str) -> str:
        """The column of this name, in any case. LightGBM writes a space as an underscore, so that is allowed too."""
        found = [name] if name in self.cells else [own for own in self.cells if loose_name(own) == loose_name(name)]
        if len(found) != 1:
            raise InputError(f"{self.origin}: {purpose}: {unknown('column', name, self.cells)}")
        return found[0]

    def needed(self, name: str) -> str:
        """Like `called`, for a column that a model takes, so that no other column would do."""
        if name not in self.cells and loose_name(name) not in map(loose_name, self.cells):
            raise InputError(
                f"{self.origin}: it lacks a column that the model takes, {name!r}. Add it, or check that the first "
                f"row names the columns. They are {listed(self.cells, 30)}."
            )
        return self.called(name, "two columns have one name")

    def written(self, name: str) -> pd.Series:
        """A column as text, in which "NA" and "007" are as the file has them, and an empty cell is ""."""
        column = self.cells[name]
        if self.reread is None or (holds_text(column) and column.notna().all()):
            return as_text(column.to_frame()).iloc[:, 0]
        return self.reread([self.given_names[name]]).iloc[:, 0].loc[column.index]

    def all_written(self) -> pd.DataFrame:
        """Every column as `written` gives it, from one reading of the file."""
        if self.reread is None:
            return as_text(self.cells)
        return self.reread(list(self.given_names.values())).loc[self.cells.index].set_axis(self.cells.columns, axis=1)

    def filled(self, name: str) -> pd.Series:
        """A column as text. An empty cell is refused."""
        texts = self.written(name)
        is_empty = texts.str.strip() == ""
        if is_empty.any():
            where = self.where(int(is_empty.argmax()))
            raise InputError(f"{where}: the cell in column {name!r} is empty. Fill it, or remove the row.")
        return texts

    def numbers(self, name: str) -> pd.Series:
        """A column as float64. A cell that is no number is refused."""
        return self._view(("numbers", name), lambda: numbers_in(self.cells[name], self.origin, self.decimal))

    def holds_numbers(self, name: str) -> bool:
        """Whether `numbers` can read a column. A few cells are tried first, since that settles it for words."""

        def is_read() -> bool:
            with suppress(InputError):
                numbers_in(self.cells[name].dropna()[:20], self.origin, ".")
                return self.cells[name].dtype.kind not in "Mm" and self.numbers(name) is not None
            return False

        return self._view(("holds numbers", name), lambda: self.cells[name].dtype.kind in "biuf" or is_read())

    def holds_sentences(self, name: str) -> bool:
        """Whether most of a column's first cells are distinct texts of three words or more."""
        first = self.cells[name].to_numpy()[:200]
        return len({cell for cell in first if isinstance(cell, str) and len(cell.split()) > 2}) > len(first) / 2

    def tidied(self, name: str, tidying: Tidying) -> pd.Series | None:
        """A column of text as its numbers, or without the spaces around its words. None if there is nothing to tidy."""

        def tidy() -> pd.Series | None:
            column = self.cells[name]
            if tidying == Tidying.NONE or not is_string_dtype(column.dtype):
                return None
            if (self.training or self).holds_numbers(name):
                return self.numbers(name)
            stripped = {word: word.strip() for word in _words_in(column) if word != word.strip()}
            tidy_words = {word: np.nan if bare in EMPTY else bare for word, bare in stripped.items()}
            return column.replace(tidy_words) if stripped and tidying == Tidying.WORDS else None

        return self._view(("tidied", name, tidying), tidy)

    def column(self, name: str, tidying: Tidying) -> pd.Series:
        """A column as it is, or tidied."""
        tidied = self.tidied(name, tidying)
        return self.cells[name] if tidied is None else tidied

    def coded(self, name: str, tidying: Tidying) -> tuple[np.ndarray, np.ndarray]:
        """A number for each cell, NaN where it is empty; and the distinct cells, the training table's first."""

        def code() -> tuple[np.ndarray, np.ndarray]:
            known = self.training.coded(name, tidying)[1] if self.training else np.empty(0, object)
            cells = self.column(name, tidying).astype(object).map(_hashable).to_numpy(object)
            codes, distinct = pd.factorize(np.concatenate([known, cells]))
            return np.where(codes < 0, np.nan, codes)[len(known) :], distinct

        return self._view(("coded", name, tidying), code)

    def hashed(self, name: str, tidying: Tidying) -> np.ndarray:
        """A number for each cell that depends on that cell alone, or NaN where it is empty."""

        def hash_cells() -> np.ndarray:
            codes, distinct = self.coded(name, tidying)
            hashes = hashes_of(repr(cell).encode() for cell in distinct)
            return np.append(hashes, np.nan)[np.nan_to_num(codes, nan=-1).astype(int)]

        return self._view(("hashed", name, tidying), hash_cells)

    def typed_like(self, training: "Frame", names: dict[str, str]) -> "Frame":
        """New rows with the training table's columns and types. `names` gives this table's name for each of those."""
        columns = {}
        for name, own in names.items():
            what = f"{self.origin}: column {own!r} is not of the training data's type, {training.cells[name].dtype}"
            with as_input_error(what, "Correct it.", ValueError, TypeError):
                columns[name] = self._typed_like(own, training.cells[name])
        cells = pd.DataFrame(columns, self.cells.index)
        return replace(self, cells=cells, given_names=training.given_names, reread=None, training=training)

    @cached_property
    def widened(self) -> dict[str, pd.Series]:
        """The columns that are floats here and whole in training, as objects of that type wherever a cell fits it."""
        found = {}
        for name, like in self.training.cells.items() if self.training else ():
            if name in self.cells and like.dtype.kind in "biu" and self.cells[name].dtype.kind == "f":
                numbers = self.cells[name].to_numpy(float, na_value=np.nan)
                with np.errstate(invalid="ignore"):
                    whole = numbers.astype(like.dtype.type)
                cells = np.where(whole == numbers, whole.astype(object), numbers)
                found[name] = pd.Series(cells, self.cells.index, object)
        return found

    def _typed_like(self, name: str, like: pd.Series) -> pd.Series:
        column = self.cells[name]
        if isinstance(like.dtype, pd.CategoricalDtype):
            cells = self._typed_like(name, like.cat.categories.to_series())
            new = pd.Index(cells.dropna().unique()).difference(like.cat.categories)
            if like.cat.categories.dtype.kind in "iu" and (new % 1 == 0).all():
                new = new.astype(like.cat.categories.dtype)  # An empty cell has made them floats.
            return cells.astype(like.cat.add_categories(new).dtype)
        if holds_text(like):
            words = column if holds_text(column) else self.written(name).where(column.notna())
            # A file may differ from the training file in its spaces after commas, or in how it encodes accents.
            known = set(_words_in(like))
            spellings = {_bare(word): word for word in sorted(known)}
            strangers = [word for word in _words_in(words) if word not in known and _bare(word) in spellings]
            return words.replace({word: spellings[_bare(word)] for word in strangers}).astype(like.dtype)
        if like.dtype.kind not in "biuf" or column.dtype == like.dtype:
            return column.astype(like.dtype)
        numbers = column if column.dtype.kind in "iu" else self.numbers(name)
        with suppress(ValueError, TypeError):
            typed = numbers.astype(like.dtype)
            if like.dtype.kind == "f" or (typed == numbers).all():
                return typed
        return numbers

    def _view(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._views:
            self._views[key] = make()
        return self._views[key]


def holds_text(column: pd.Series) -> bool:
    """Whether all of a column's cells are strings, as far as they are not empty."""
    return is_string_dtype(column.dtype) and infer_dtype(column) == "string"


def _words_in(column: pd.Series) -> list[str]:
    return [cell for cell in column.map(_hashable).unique() if isinstance(cell, str)]


def _bare(word: str) -> str:
    return unicodedata.normalize("NFC", word).strip()


def _hashable(cell: Any) -> Any:
    return repr(cell) if isinstance(cell, list | np.ndarray | dict | set) else cell
