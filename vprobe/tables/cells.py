"""Table files become rows of cells, and cells become numbers, as people and spreadsheets write them."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vprobe.errors import InputError, brief
from vprobe.runtime.files import read_text

_EMPTY = {"", "nan", "na", "n/a", "null", "none", "-", "--", "—", "<na>", "#n/a", "#div/0!", "#value!", "#num!"}
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?%?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean", "median", "std"}


@dataclass
class Cells:
    """Columns by name, and for each row the number that a user would find it by."""

    origin: str
    columns: dict[str, list[Any]]
    lines: list[int]

    @classmethod
    def of_rows(cls, origin: str, header: Sequence[str], rows: Sequence[Sequence[Any]], lines: list[int]) -> "Cells":
        columns: dict[str, list[Any]] = {}
        for index, name in enumerate(header):
            cells = [row[index] for row in rows]
            if (
                name
                and columns.setdefault(name, cells) is not cells
                and list(map(str, columns[name])) != list(map(str, cells))
            ):
                raise InputError(f"{origin}: two different columns are called {name!r}. Rename one.")
        return cls(origin, columns, lines)

    @classmethod
    def of_frame(cls, origin: str, frame: Any) -> "Cells":
        frame = frame.reset_index() if any(name is not None for name in frame.index.names) else frame
        rows = frame.astype(object).where(frame.notna(), None).values.tolist()
        return cls.of_rows(origin, [str(name).strip() for name in frame.columns], rows, list(range(1, len(rows) + 1)))

    def numeric_share(self, name: str) -> float:
        filled = [cell for cell in self.columns[name] if not is_empty(cell)]
        return sum(map(_is_number, filled)) / len(filled) if filled else 0.0

    def numbers(self, name: str) -> list[float]:
        """NaN for an empty cell. Whether 1,234 has a decimal mark follows from the column, or else from the file."""
        cells = self.columns[name]
        marks: set[str] | None = None
        numbers = []
        for line, cell in zip(self.lines, cells, strict=True):
            if is_empty(cell) or (not isinstance(cell, str) and _is_number(cell)):
                numbers.append(math.nan if is_empty(cell) else float(cell))
                continue
            if marks is None:
                marks = _decimal_marks(cells) or _decimal_marks([c for column in self.columns.values() for c in column])
            try:
                numbers.append(_number(_squeezed(cell), marks))
            except ValueError as error:
                raise InputError(
                    f"{self.origin}, row {line}: {str(cell)[:40]!r} in column {name!r} {error}. "
                    "Correct or empty the cell."
                ) from error
        return numbers


def is_empty(cell: Any) -> bool:
    return (
        cell is None
        or (isinstance(cell, float) and math.isnan(cell))
        or (isinstance(cell, str) and cell.strip().lower() in _EMPTY)
    )


def read_parquet(path: Path) -> Cells:
    import pandas as pd

    try:
        return Cells.of_frame(str(path), pd.read_parquet(path))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: not a readable Parquet file ({brief(error)}). Export it again.") from error


def read_delimited(path: Path, is_header: Callable[[list[str]], bool], notes: list[str]) -> Cells:
    """The header is the first row that `is_header` accepts under some delimiter. Titles above it are passed over."""
    text, found = read_text(path), []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            rows = [(reader.line_num, [_unguarded(cell.strip()) for cell in row]) for row in reader]
        except csv.Error:
            continue
        start = next((at for at, (_, row) in enumerate(rows[:50]) if sum(map(bool, row)) > 1 and is_header(row)), None)
        if start is not None:
            found.append(rows[start:])
    if not found:
        raise InputError(
            f"{path}: no header row with train_accuracy and test_accuracy, or with a checkpoint column to join by. "
            "Rename the columns, or map them with --column NAME=COLUMN."
        )
    (_, header), *body = max(found, key=lambda rows: sum(len(row) == len(rows[0][1]) > 1 for _, row in rows))
    width = max(index for index, name in enumerate(header) if name) + 1
    kept = []
    for line, row in body:
        filled = [cell for cell in row if cell]
        if not filled or row[:width] == header[:width]:
            continue
        if (filled[0].lower().rstrip(":") in _SUMMARIES and len(filled) < width) or (
            len(filled) == 1 and filled[0].startswith("#")
        ):
            notes.append(f"{path}, row {line} is a summary or a comment, and is left out")
        elif len(row) < width or any(row[width:]) or any("\n" in cell and cell.count(",") > width for cell in row):
            raise InputError(
                f"{path}, row {line}: it has {len(row)} cells and the header has {width}. "
                "Check for a cut line, a stray quote, or decimal commas without quotes."
            )
        else:
            kept.append((line, row))
    return Cells.of_rows(str(path), header[:width], [row for _, row in kept], [line for line, _ in kept])


def _unguarded(cell: str) -> str:
    """Undo the ways in which text is kept from being read as a formula."""
    if len(cell) > 3 and cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    return cell[1:] if re.match(r"'[-+=@\d]", cell) else cell


def _squeezed(cell: Any) -> str:
    return re.sub(r"(?<=\d)[\s'’](?=\d{3}|%)", "", str(cell).strip().lower().replace("−", "-"))


def _is_number(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_NUMBER.fullmatch(text := _squeezed(cell))) or text.lstrip("+-") in ("inf", "infinity")
    return isinstance(cell, int | float) and not isinstance(cell, bool)


def _decimal_marks(cells: list[Any]) -> set[str]:
    """The marks that stand where they can only be decimal ones."""
    texts = [text.rstrip("%") for cell in cells if isinstance(cell, str) and _NUMBER.fullmatch(text := _squeezed(cell))]
    last = [(text, max(".,", key=text.rfind)) for text in texts]
    return {mark for text, mark in last if text.count(mark) == 1 and not _GROUPED[mark].fullmatch(text)}


def _number(text: str, marks: set[str]) -> float:
    if not _is_number(text):
        raise ValueError("is not a number")
    digits, divisor = text.rstrip("%"), 100 if text.endswith("%") else 1
    decimal = max(".,", key=digits.rfind)
    if _GROUPED[decimal].fullmatch(digits):
        if digits.count(decimal) > 1 or (marks and decimal not in marks):
            return float(digits.replace(decimal, "")) / divisor
        if decimal == "," and marks != {","}:
            raise ValueError("may have a decimal comma or a thousands separator")
    whole, _, fraction = digits.rpartition(decimal)
    grouping = "," if decimal == "." else "."
    if decimal in whole or (grouping in whole and not _GROUPED[grouping].fullmatch(whole)):
        raise ValueError("is not a number")
    return float(f"{whole.replace(grouping, '')}.{fraction}" if decimal in digits else digits) / divisor
