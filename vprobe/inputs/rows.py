"""Rows of a table. An estimator gets the user's own cells, and a network gets their numbers."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vprobe.errors import InputError, listed
from vprobe.files import digest
from vprobe.inputs.base import (
    CELLS_IN_A_LINE,
    Categories,
    Coding,
    Inputs,
    NotNumbers,
    OwnGenerator,
    Preparation,
    Results,
    Tensors,
    Tidying,
)
from vprobe.inputs.batch import Batch
from vprobe.inputs.frames import Frame
from vprobe.inputs.tensors import Array
from vprobe.tables.cells import refuse

LARGEST_EXACT_INTEGER = 2**53
ROWS_TRIED = 512


@dataclass(frozen=True, eq=False)
class Rows(Inputs):
    """The columns `features` of a table. `flaw` says why they would not suit a network, such as an ID among them."""

    frame: Frame
    features: tuple[str, ...]
    flaw: str | None = None
    tidying: Tidying = Tidying.NONE
    keeps_types: bool = False  # Whether the frame's widened columns are given in the training table's types.

    @property
    def stored_count(self) -> int:
        return len(self.frame)

    @property
    def form(self) -> str:
        return f"plain numbers of shape ({len(self.features)},)"

    @property
    def plan_facts(self) -> tuple[str, ...]:
        return ("scaler",)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.features

    def with_columns(self, names: Sequence[str]) -> Self:
        wanted = set(names)
        features = tuple(name for name in self.frame.cells if name in wanted)
        return self if features in ((), self.features) else replace(self, features=features)

    def in_order(self, names: Sequence[str]) -> Self:
        features = tuple(self.frame.needed(name) for name in names)
        return replace(self, features=features) if features else self

    def hashed(self) -> bytes:
        """A hash of the numbers in float32, and of the words in the columns that hold no numbers."""
        columns: list[np.ndarray] = []
        words: list[list[Any]] = []
        for name in self.features:
            if self.frame.holds_numbers(name):
                numbers, distinct = self.frame.numbers(name).to_numpy(), np.empty(0)
            else:
                numbers, distinct = self.frame.coded(name, Tidying.WORDS)
            columns.append(numbers[self.rows.numpy()])
            last_code = int(np.nan_to_num(columns[-1], nan=-1).max()) if len(distinct) else -1
            words.append(list(distinct[: last_code + 1]))
        of_numbers = Array(torch.tensor(np.stack(columns, 1)).float()).hashed()
        return hashlib.sha256(of_numbers + repr(words).encode()).digest() if any(words) else of_numbers

    def named_columns(self) -> Iterator[tuple[str, np.ndarray]]:
        frame = self.frame
        for name in self.features:
            holds_numbers = (frame.training or frame).holds_numbers(name) and frame.holds_numbers(name)
            values = frame.numbers(name).to_numpy() if holds_numbers else frame.hashed(name, Tidying.WORDS)
            yield name, values[self.rows.numpy()]

    @property
    def exact_hash(self) -> str:
        cells = self.plain()
        exact = cells.apply(lambda column: column.map(repr) if column.dtype == object else column)
        content = hashlib.sha256(pd.util.hash_pandas_object(exact, index=False).to_numpy().tobytes()).hexdigest()
        return digest([self.features, list(map(str, cells.dtypes)), content])

    def plain(self) -> pd.DataFrame:
        frame, rows = self.frame, self.rows.numpy()
        cells = frame.cells.iloc[rows, frame.cells.columns.get_indexer(self.features)].copy()
        for name in set(self.features) & frame.widened.keys() if self.keeps_types else ():
            cells[name] = frame.widened[name].iloc[rows]
        for name in self._tidied_columns():
            cells[name] = frame.column(name, self.tidying).iloc[rows]
        index = pd.RangeIndex(len(frame)) if frame.given_index is None else frame.given_index
        return cells.set_axis(index[rows]).set_axis([frame.given_names[name] for name in self.features], axis=1)

    def tidied(self, tidying: Tidying) -> Self:
        tidied = replace(self, tidying=tidying)
        return self if tidied._tidied_columns() == self._tidied_columns() else tidied

    def _tidied_columns(self) -> list[str]:
        return [name for name in self.features if self.frame.tidied(name, self.tidying) is not None]

    def matrix(self) -> np.ndarray:
        try:
            return np.stack([self.frame.numbers(name).to_numpy()[self.rows.numpy()] for name in self.features], 1)
        except InputError as error:
            remedy = "If the column holds categories, give your function that encodes them as --scaler FILE.py:CALLABLE"
            raise InputError(f"{error} {remedy}.") from error

    def tensors(self, preparation: Preparation) -> Tensors:
        if self.flaw:
            raise NotNumbers(self.flaw)
        try:
            numbers = torch.tensor(self.matrix()).float()
        except InputError as error:
            raise NotNumbers(str(error)) from error
        for position, place in numbers.isinf().nonzero()[:1].tolist():
            column = self.frame.cells[self.features[place]].iloc[[int(self.rows[position])]]
            refuse(column, self.frame.origin, column.notna(), "is not finite")
        self._check_empty_cells(numbers, preparation.takes_empty_cells)
        return Array(numbers)

    def _check_empty_cells(self, numbers: Tensor, are_taken: Callable[[Tensor], bool] | None) -> None:
        """Refuse empty cells, unless the network takes the first row with one in each column."""
        is_empty = numbers.isnan()
        firsts = is_empty.int().argmax(0)[is_empty.any(0)].unique()
        if len(firsts) and not (are_taken and are_taken(numbers[firsts.repeat(2)])):
            position, place = is_empty.nonzero()[0].tolist()
            where, name = self.frame.where(int(self.rows[position])), self.features[place]
            raise NotNumbers(
                f"{where}: the cell in column {name!r} is empty, and this model needs a number. Fill every such cell."
            )

    def coding(self, preparation: Preparation) -> Coding:
        return CellCoding(self.tidied(preparation.tidying))

    def conformed(self, other: Inputs, name: str) -> Inputs:
        """New rows with this table's columns and types. Columns without names are taken in order."""
        frame = other.frame if isinstance(other, Rows) else None
        if frame is None or list(frame.cells) == [str(place) for place in range(len(self.features))]:
            cells = super().conformed(other, name).plain()
            table = pd.DataFrame(cells.toarray() if hasattr(cells, "toarray") else np.asarray(cells))
            other = Rows(Frame.of(name, table.infer_objects().set_axis(self.features, axis=1)), self.features)
            frame = other.frame
        names = {own: frame.needed(own) for own in self.features}
        typed = frame.typed_like(self.frame.training or self.frame, names)
        return Rows(typed, self.features, chosen=other.chosen, table=other.table)

    def holding(self, table: pd.DataFrame, origin: str) -> "Rows":
        """Other rows that have this table's columns and types already."""
        frame = Frame.of(origin, table.set_axis(self.features, axis=1))
        training = self.frame.training or self.frame
        return Rows(
            replace(frame, given_names=training.given_names, decimal=training.decimal, training=training), self.features
        )

    def indexed_like(self, sources: Self) -> Self:
        index = sources.frame.given_index
        # Whole numbers without a name only count rows, and a pipeline that joins on them needs them to be distinct.
        if index is None or (index.name is None and index.dtype.kind in "iu"):
            return self
        return replace(self, frame=replace(self.frame, given_index=index[sources.rows.numpy()]))

    def scrambled(self) -> Inputs:
        cells = self.plain()
        for place in range(1, len(self.features), 2):
            cells.isetitem(place, cells.iloc[np.roll(np.arange(len(cells)), 1), place].set_axis(cells.index))
        return self.holding(cells, self.frame.origin).indexed_like(self)

    def typed_for(self, results: Results) -> Self:
        if not self.frame.widened:
            return self
        typed = replace(self, keeps_types=True)
        as_floats, as_typed = (_tried(results, rows.sample(ROWS_TRIED, "types")) for rows in (self, typed))
        return self if as_typed is None or _are_alike(as_floats, as_typed) else typed

    def check_words(self, categories: Categories, results: Results) -> None:
        found = {name: self._lost_words(name, categories) for name in self.features} if self.frame.reread else {}
        lost = pd.DataFrame({name: words for name, words in found.items() if len(words)})
        if lost.empty:
            return
        as_read = self.take(torch.tensor(lost.index))
        cells = as_read.plain()
        for name, words in lost.items():
            place = self.features.index(name)
            cells.isetitem(place, np.where(words.notna(), words, cells.iloc[:, place].astype(object)))
        as_written = self.holding(cells, self.frame.origin).indexed_like(as_read)
        if not _are_alike(_tried(results, as_read), _tried(results, as_written)):
            name = lost.columns[0]
            raise InputError(
                f"{self.frame.origin}: {found[name].iloc[0]!r} in column {name!r} is a category of the model's, but "
                "pandas reads it as something else. Save the table that the model was fitted on as Parquet."
            )

    def _lost_words(self, name: str, categories: Categories) -> pd.Series:
        """The text of a column's cells that are written as a known category and read otherwise, by position."""
        column = self.frame.column(name, self.tidying)
        own = [known for of, known in categories if of is not None and of.strip() == name]
        # An encoder that does not name its columns may be another column's, unless this one holds words.
        unnamed = [known for of, known in categories if of is None and column.dtype.kind == "O"]
        if not (known := set().union(*own, *unnamed)):
            return pd.Series()
        written = self.frame.written(name).str.strip()
        is_lost = (written.isin(known - {""}) & ~column.isin(known)).to_numpy()[self.rows.numpy()]
        return written.iloc[self.rows.numpy()].reset_index(drop=True)[is_lost]

    def bad_cell(self, is_taken: Callable[[Any], bool]) -> str | None:
        """Halve the rows down to one that fails, and then put its cells one at a time into a row that is taken."""
        training = replace(self, frame=self.frame.training or self.frame, chosen=None)
        firsts = (training.take(row).plain() for row in torch.arange(len(training))[:20, None])
        good, bad = next(filter(is_taken, firsts), None), self
        if good is None:
            return None
        while len(bad) > 1:
            first, second = map(bad.take, torch.arange(len(bad)).tensor_split(2))
            bad = second if is_taken(first.plain()) else first
        for place, (_, cell) in enumerate(bad.plain().items()):
            mixed = good.copy()
            mixed.isetitem(place, cell.set_axis(mixed.index))
            if not is_taken(mixed):
                what = "the empty cell" if cell.isna().all() else repr(str(cell.iloc[0])[:40])
                return f"{self.frame.where(int(bad.rows[0]))}: {what} in column {self.features[place]!r}"
        return None

    def first_cells(self, position: int) -> list[tuple[str, str]]:
        row = int(self.rows[position])
        cells = ((name, self.frame.column(name, self.tidying).iat[row]) for name in self.features[:CELLS_IN_A_LINE])
        return [(name, f"{cell:.6g}" if isinstance(cell, float | np.floating) else str(cell)) for name, cell in cells]

    def line(self, position: int) -> str:
        parts = (f"{name}={text}" for name, text in self.first_cells(position))
        return listed([*parts, *self.features[CELLS_IN_A_LINE:]], CELLS_IN_A_LINE)


def _tried(results: Results, rows: Rows) -> Tensor | None:
    with suppress(Exception):
        return results(rows)
    return None


def _are_alike(one: Tensor | None, other: Tensor | None) -> bool:
    if one is None or other is None or one.shape != other.shape:
        return False
    return torch.allclose(one.double(), other.double(), atol=1e-5, equal_nan=True)


class CellCoding(Coding):
    """A table as a matrix of float64. A column of anything but amounts becomes codes, which stand for its own cells."""

    def __init__(self, like: Rows) -> None:
        self._like = like
        self._columns = {name: like.frame.column(name, like.tidying) for name in like.features}
        self._is_category = {name: not _holds_amounts(column) for name, column in self._columns.items()}
        self.categories = torch.tensor(list(self._is_category.values()))
        if texts := [name for name in like.features if self._is_category[name] and like.frame.holds_sentences(name)]:
            self.obstacle = f"stand-ins cannot imitate the text in column {texts[0]!r} of a table"

    @cached_property
    def key(self) -> object:  # type: ignore[override]
        return self._like.features, self._like._tidied_columns(), self._like.exact_hash

    def encode(self, inputs: Rows) -> Tensors:
        frame, tidying = inputs.frame, self._like.tidying
        columns = [
            frame.hashed(name, tidying) if is_category else frame.numbers(name).to_numpy()
            for name, is_category in self._is_category.items()
        ]
        return Array(np.stack([column[inputs.rows.numpy()] for column in columns], 1))

    def decode(self, batches: list[Batch]) -> Rows:
        matrix = torch.cat([batch.values for batch in batches]).double().numpy()
        cells = {name: self._cells(name, numbers) for name, numbers in zip(self._columns, matrix.T, strict=True)}
        return self._like.holding(pd.DataFrame(cells), "the stand-ins")

    def _cells(self, name: str, numbers: np.ndarray) -> pd.Series:
        """A code becomes the first cell of the training table that has it, so that its type is kept exactly."""
        column = self._columns[name]
        if not self._is_category[name]:
            is_whole = not (numbers % 1 > 0).any()
            return pd.Series(numbers).astype(column.dtype if is_whole or column.dtype.kind == "f" else float)
        codes = self._like.frame.hashed(name, self._like.tidying)
        distinct, firsts = np.unique(codes, return_index=True)
        return column.iloc[firsts[np.searchsorted(distinct, numbers)]].reset_index(drop=True)

    def generated_by(self, function: OwnGenerator, sources: Rows, labels: Tensor) -> Inputs:
        """What a user's generator makes of a DataFrame; or of a tensor, where the table is all numbers."""
        if not (self._like.flaw or any(self._is_category.values()) or self._like.plain().isna().any(axis=None)):
            return super().generated_by(function, sources, labels)
        made = function(replace(sources, tidying=self._like.tidying).plain(), labels)
        if not isinstance(made, pd.DataFrame) or len(made) != len(sources):
            raise InputError("your generator of stand-ins gets a DataFrame, and must return one with as many rows.")
        frame = Frame.of("your stand-ins", made)
        return self._like.conformed(Rows(frame, tuple(frame.cells)), frame.origin)


def _holds_amounts(column: pd.Series) -> bool:
    """Whether a column is of numbers that float64 holds exactly, which long IDs and infinities are not."""
    if column.dtype.kind not in "biuf":
        return False
    sizes = np.abs(column.to_numpy(float, na_value=np.nan))
    return not (sizes >= (np.inf if column.dtype.kind == "f" else LARGEST_EXACT_INTEGER)).any()
