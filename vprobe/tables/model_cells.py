"""The cells of a table of models, column by column, without the rows of means and totals that people add to it."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import pandas as pd

from vprobe.errors import InputError
from vprobe.notes import warn
from vprobe.tables.cells import numbers_in, numeric_share, refuse
from vprobe.tables.grid import SUMMARIES

_CLOSING = SUMMARIES | {"all", "overall"}
_REMARK = re.compile(r"\s*([.:]|\(.*\)|(±|\+/?-).*)$")
# These may also be a run's name, so they count only beside one of the above.
_COMPANIONS = {"min", "max", "count", "var", "25%", "50%", "75%"}
# Quotes after a space, and the ways in which text is kept from being read as a formula.
_WRAPPING = re.compile(r"""^=?"(.*)"$|^'(?=[-+=@\d])""")


@dataclass(frozen=True)
class ColumnCells:
    """One column of a table, as pandas' `values` and as the `texts` that were written. Both go by row number."""

    origin: str
    values: pd.Series
    texts: pd.Series
    decimal: str

    def numbers(self) -> pd.Series:
        """The cells as floats, with NaN for an empty one."""
        return numbers_in(self.values, self.origin, self.decimal)

    def labels(self) -> list[Any]:
        """The cells as numbers if all are, so that 0.10 and 0,1 are one value, and otherwise as text. Empty is None."""
        if numeric_share(self.values) < 1:
            return [text or None for text in self.texts]
        return [None if math.isnan(x) else int(x) if x.is_integer() else x for x in self.numbers()]

    def refuse(self, wrong: pd.Series, cause: str) -> None:
        """Raise an error that names the first cell that is marked as wrong, if any is."""
        refuse(self.texts, self.origin, wrong, cause)


Columns = dict[str, ColumnCells]


def columns_of(origin: str, values: pd.DataFrame, texts: pd.DataFrame, row_names: Any, decimal: str = "") -> Columns:
    """A table's columns by name, from its cells as pandas reads them and as they were written."""
    if values.empty:
        raise InputError(f"{origin}: the table has no rows. Give one row for each model.")
    texts = texts.map(_unwrapped)
    summaries = _closing_rows(row_names) or _closing_rows(texts.iloc[:, 0])
    summaries |= _subtotals(texts)
    if summaries:
        names = ", ".join(summaries.values())
        warn(
            "summary_rows",
            f"{origin}: these rows are named like totals or averages, and are left out: {names}. If one is a model, "
            "rename it",
        )
    kept = [place for place in range(len(texts)) if place not in summaries]
    whole_row = re.compile(rf"\n(?:[^,\n]*,(?! )){{{max(2, texts.shape[1] - 1)}}}")
    columns: Columns = {}
    for place, title in enumerate(texts):
        name = _unwrapped(str(title))
        own = values.iloc[kept, place].map(_unwrapped).rename(name)
        column = ColumnCells(origin, own, texts.iloc[kept, place].rename(name), decimal)
        column.refuse(column.texts.str.contains(whole_row), "runs over several rows, as after a stray quote")
        if not columns.setdefault(name, column).texts.equals(column.texts):
            raise InputError(f"{origin}: two different columns are called {name!r}. Rename one.")
    return {name: column for name, column in columns.items() if name and not name.startswith("Unnamed: ")}


def _unwrapped(cell: Any) -> Any:
    return _WRAPPING.sub(r"\1", cell.strip()) if isinstance(cell, str) else cell


def _closing_rows(labels: Any) -> dict[int, str]:
    """The places and names of the last rows, where these labels call them summaries."""
    names = [_REMARK.sub("", str(label).strip().lower()) for label in labels]
    known = {name for name, count in Counter(names).items() if count == 1} & (_CLOSING | _COMPANIONS)
    last = list(takewhile(known.__contains__, reversed(names)))[::-1]
    are_summaries = _CLOSING.intersection(last) and len(last) < len(names)
    return dict(enumerate(last, len(names) - len(last))) if are_summaries else {}


def _subtotals(texts: pd.DataFrame) -> dict[int, str]:
    """The places and names of rows anywhere that begin with a summary's name and have blank cells."""
    rows = (list(filter(None, row)) for row in texts.to_numpy())
    names = {place: row[0].lower().rstrip(":") for place, row in enumerate(rows) if 0 < len(row) < texts.shape[1]}
    return {place: name for place, name in names.items() if name in SUMMARIES}
