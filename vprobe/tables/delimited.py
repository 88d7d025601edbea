"""CSV and its kin, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from vprobe.errors import InputError
from vprobe.runtime.files import read_text
from vprobe.tables.cells import Cells

SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean", "median", "std"}


def read_delimited(path: Path, is_header: Callable[[list[str]], bool], notes: list[str]) -> Cells | None:
    """The header is the first row that `is_header` accepts under some delimiter; None if there is no such row."""
    text, readings = read_text(path), []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        with suppress(csv.Error, StopIteration):
            rows = [(reader.line_num, [_unguarded(cell.strip()) for cell in row]) for row in reader]
            start = next(at for at, (_, row) in enumerate(rows[:50]) if sum(map(bool, row)) > 1 and is_header(row))
            (_, header), *body = rows[start:]
            readings.append((header, body))
    if not readings:
        return None
    header, body = max(readings, key=lambda reading: _regular_rows(*reading))
    width = max(index for index, name in enumerate(header) if name) + 1
    kept = {line: row[:width] for line, row in body if _is_data(f"{path}, row {line}", row, header[:width], notes)}
    return Cells.of_frame(
        str(path), pd.DataFrame(list(kept.values()), columns=header[:width], dtype=object), list(kept)
    )


def _regular_rows(header: list[str], body: list[tuple[int, list[str]]]) -> int:
    return sum(len(row) == len(header) for _, row in body)


def _is_data(where: str, row: list[str], header: list[str], notes: list[str]) -> bool:
    filled, width = [cell for cell in row if cell], len(header)
    if not filled or row[:width] == header:
        return False
    is_summary = filled[0].lower().rstrip(":") in SUMMARIES and len(filled) < width
    if is_summary or (len(filled) == 1 and filled[0].startswith("#")):
        notes.append(f"{where} is a summary or a comment, and is left out")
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
