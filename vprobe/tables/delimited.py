"""CSV, its kin and Excel workbooks, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from vprobe.errors import DAMAGE, InputError, explained, listed
from vprobe.files import read_text
from vprobe.notes import warn
from vprobe.tables.cells import Cells
from vprobe.tables.summaries import SUMMARIES, model_cells

Rows = list[tuple[int, list[str]]]
HeaderTest = Callable[[list[str]], bool]


def read_delimited(path: Path, is_header: HeaderTest) -> Cells | None:
    """The header is the first row that `is_header` accepts under some delimiter; None if there is no such row."""
    text = read_text(path)
    readings: list[Rows] = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        with suppress(csv.Error):
            rows = [(reader.line_num, [_unguarded(cell.strip()) for cell in row]) for row in reader]
            readings += filter(None, [_from_header(rows, is_header)])
    return _cells(str(path), max(readings, key=_regular_rows)) if readings else None


def read_workbook(path: Path, is_header: HeaderTest) -> Cells | None:
    """Likewise for the one sheet of an .xlsx file that has such a header."""
    from openpyxl import load_workbook

    with explained(f"{path}: not a readable workbook", "Save it again as .xlsx.", *DAMAGE, BadZipFile, SyntaxError):
        sheets = {sheet.title: _rows_of(sheet) for sheet in load_workbook(path, data_only=True).worksheets}
    found = {name: table for name, rows in sheets.items() if (table := _from_header(rows, is_header))}
    if len(found) > 1:
        raise InputError(f"{path}: several sheets hold models ({listed(found)}). Save the one that you mean alone.")
    return next((_cells(str(path), table) for table in found.values()), None)


def _rows_of(sheet: Any) -> Rows:
    """A cell that is merged over several rows stands in each."""
    rows = [[_typed(cell) for cell in row] for row in sheet.values]
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return list(enumerate(rows, 1))


def _typed(cell: object) -> str:
    """A number is written so that its point cannot be taken for a separator of thousands."""
    return f"{cell:.17e}" if isinstance(cell, float) else "" if cell is None else str(cell).strip()


def _from_header(rows: Rows, is_header: HeaderTest) -> Rows:
    starts = (at for at, (_, row) in enumerate(rows[:50]) if sum(map(bool, row)) > 1 and is_header(row))
    return rows[next(starts, len(rows)) :]


def _cells(origin: str, rows: Rows) -> Cells:
    (_, header), *body = rows
    width = max(index for index, name in enumerate(header) if name) + 1
    kept = {line: row[:width] for line, row in body if _is_data(f"{origin}, row {line}", row, header[:width])}
    frame = pd.DataFrame(list(kept.values()), columns=header[:width], dtype=object)
    return model_cells(origin, frame, list(kept))


def _regular_rows(rows: Rows) -> int:
    return sum(len(row) == len(rows[0][1]) for _, row in rows)


def _is_data(where: str, row: list[str], header: list[str]) -> bool:
    filled, width = [cell for cell in row if cell], len(header)
    if not filled or row[:width] == header:
        return False
    is_summary = filled[0].lower().rstrip(":") in SUMMARIES and len(filled) < width
    if is_summary or (len(filled) == 1 and filled[0].startswith("#")):
        warn("summary_rows", f"{where} is a summary or a comment, and is left out")
        return False
    if len(row) < width or any(row[width:]) or any("\n" in cell and cell.count(",") > width for cell in row):
        raise InputError(
            f"{where}: it has {len(row)} cells and the header has {width}. "
            "Check for a cut line, a stray quote, or decimal commas without quotes."
        )
    return True


def _unguarded(cell: str) -> str:
    """Undo the ways in which text is kept from being read as a formula."""
    return re.sub(r"""^="(.+)"$|^'(?=[-+=@\d])""", r"\1", cell)
