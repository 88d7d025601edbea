"""Where the table lies among the rows of a text file or a sheet: its header, and the rows that hold data."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from vprobe.errors import InputError
from vprobe.notes import warn
from vprobe.tables.cells import decimal_marks

SUMMARIES = {"total", "totals", "grand total", "sum", "average", "avg", "mean", "median", "std", "stdev", "sd", "sem"}
SAMPLE_ROWS = 200


class Header(NamedTuple):
    """The line on which a table's header starts, its names, and the decimal marks that the first rows show."""

    line: int
    names: list[str]
    decimal: str


def find_header(rows: Iterable[tuple[int, list[str]]]) -> Header | None:
    """The first of these numbered rows that is no comment or title, which is a row of few cells."""
    head = dict(islice(((line, row) for line, row in rows if width_of(row)), SAMPLE_ROWS))
    counts = [len(_filled(row)) for row in head.values()]
    usual = max(counts, key=counts.count, default=0)
    narrowest = min(3, max(2, usual), max(map(width_of, head.values()), default=0))
    for line, row in head.items():
        is_comment = row[0].startswith("# ") and len(row) != len(head[max(head)])
        if len(_filled(row)) >= usual / 2 and width_of(row) >= narrowest and not is_comment:
            cells = {cell for later in head if later > line for cell in head[later]}
            return Header(line, row[: width_of(row)], decimal_marks(cells))
    return None


def is_data(origin: str, line: int, row: list[str], header: Header) -> bool:
    """Whether a row is data, and no blank, header, comment or short total. One of another width is refused."""
    filled, width = width_of(row), len(header.names)
    if line <= header.line or not filled:
        return False
    is_comment = row[0].startswith("#") and filled == 1 < width
    if is_comment or (len(row) < width and _filled(row)[0].lower().rstrip(":") in SUMMARIES):
        warn("summary_rows", f"{origin}, row {line} is a summary or a comment, and is left out")
        return False
    if not filled <= width <= len(row):
        raise InputError(
            f"{origin}, row {line}: it has {len(row)} cells and the header has {width}. "
            "Check for a cut line, a stray quote, or commas without quotes."
        )
    return width == 1 or row[:width] != header.names


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def width_of(row: list[str]) -> int:
    """The number of a row's cells, without the empty ones that spreadsheets add at the end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width
