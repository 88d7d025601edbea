"""Where the table lies among the rows of a text file or a sheet: its header, and the rows that hold data."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple

from vprobe.errors import InputError
from vprobe.notes import warn
from vprobe.tables.cells import unmistakable

SUMMARIES = {"total", "totals", "grand total", "sum", "average", "avg", "mean", "median", "std", "stdev", "sd", "sem"}
SAMPLE_ROWS = 200

# The lines that a row stands on, counted from 1, and its cells.
Row = tuple[range, list[str]]


class CellGrid(NamedTuple):
    """A table's header, the lines of the header and of each row of data, and the cells of the first rows."""

    header: list[str]
    lines: list[range]
    sample: set[str]


def find_grid(origin: str, rows: Iterable[Row], width: int = 0) -> CellGrid | None:
    """The table among these rows, if there is one. Rows that do not fit `width`, or else the header, are refused."""
    rows = (row for row in rows if _width(row[1]))
    head = list(islice(rows, SAMPLE_ROWS))
    place = _header_place([cells for _, cells in head])
    if place is None:
        return None
    (header_lines, header), *first_rows = head[place:]
    header = header[: width or _width(header)]
    kept = [lines for lines, cells in chain(first_rows, rows) if _is_data(origin, lines.start, cells, header)]
    return CellGrid(header, [header_lines, *kept], {cell for _, cells in first_rows for cell in cells})


def grid_of_sheet(origin: str, values: Iterable[Iterable[object]]) -> CellGrid | None:
    """The table in a sheet. Its cells cannot shift as a text file's can, so every filled column belongs to it."""
    texts = [["" if cell is None else unmistakable(cell) for cell in row] for row in values]
    rows = [(range(line, line + 1), cells) for line, cells in enumerate(texts, 1)]
    return find_grid(origin, rows, width=max(map(_width, texts), default=0))


def _header_place(rows: list[list[str]]) -> int | None:
    """The first row that is no comment or title. A title has two cells at most, or under half of a usual row's."""
    if not rows:
        return None
    [(usual, _)] = Counter(len(_filled(row)) for row in rows).most_common(1)
    narrowest = min(3, max(2, usual), max(map(_width, rows)))
    for place, row in enumerate(rows):
        is_comment = row[0].startswith("# ") and len(row) != len(rows[-1])
        if len(_filled(row)) >= usual / 2 and _width(row) >= narrowest and not is_comment:
            return place
    return None


def _is_data(origin: str, line: int, row: list[str], header: list[str]) -> bool:
    """Whether a row is data, and no repeat of the header, comment, or short row of totals."""
    is_short = len(row) < len(header)
    is_comment = row[0].startswith("#") and _width(row) == 1 < len(header)
    if is_comment or (is_short and _filled(row)[0].lower().rstrip(":") in SUMMARIES):
        warn("summary_rows", f"{origin}, row {line} is a summary or a comment, and is left out")
        return False
    if is_short or _width(row) > len(header):
        raise InputError(
            f"{origin}, row {line}: it has {len(row)} cells and the header has {len(header)}. "
            "Check for a cut line, a stray quote, or commas without quotes."
        )
    return len(header) == 1 or row[: len(header)] != header


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _width(row: list[str]) -> int:
    """The number of a row's cells, without the empty ones that spreadsheets add at the end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width
