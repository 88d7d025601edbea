"""The one reader of table files, for examples and for models: CSV and its kin, JSON, Parquet and Excel workbooks.

pandas, pyarrow and openpyxl are imported on use, since folders of records are read without them.
"""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple
from zipfile import BadZipFile

from vprobe.errors import DAMAGE, InputError, as_input_error
from vprobe.files import open_text, parse_json, read_text, uncompressed_name
from vprobe.notes import warn

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
SUMMARIES = {"total", "totals", "grand total", "sum", "average", "avg", "mean", "median", "std", "stdev", "sd", "sem"}
CELLS_AT_A_TIME = 100_000
BYTES_AT_A_TIME = 2**23

# Rows, and DataFrames of a few thousand of them, come with the numbers that a user would find them by.
Rows = Iterator[tuple[int, Any]]
Chunks = Iterator[tuple[Any, list[int]]]


class StoredTable(NamedTuple):
    """`origin` is what a message calls it. Only a workbook's sheets and the lists in a JSON object have a `name`."""

    origin: str
    name: str
    columns: list[str]
    chunks: Chunks


def tables_in(path: Path) -> list[StoredTable]:
    """A file's tables. Their rows are read as `chunks` is iterated."""
    readers = {"parquet": _parquet, "workbook": _workbook, "json": _json, "delimited": _delimited}
    tables = readers[format_of(path)](path)
    if not tables:
        raise InputError(f"{path}: no table of two columns or more. Give a header row, or a JSON object for each row.")
    return tables


def format_of(path: Path) -> Literal["parquet", "workbook", "json", "delimited"]:
    """By the file's first bytes, or else by its name."""
    suffix = uncompressed_name(path).suffix.lower()
    with as_input_error(f"{path}: unreadable", "Check the path.", OSError), path.open("rb") as stream:
        start = stream.read(4)
    if start == b"PAR1" or suffix == ".parquet":
        return "parquet"
    if suffix in WORKBOOK_SUFFIXES:
        return "workbook"
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path}: a workbook, an archive or a checkpoint. Give a .csv or .xlsx file.")
    is_json = suffix in JSON_SUFFIXES or start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \r\n").startswith(b"{")
    return "json" if is_json else "delimited"


def json_rows(path: Path) -> Rows:
    """The values in a file of one a line, of a list, or of one alone."""
    with open_text(path) as stream:
        lines = ((number, line.strip()) for number, line in enumerate(stream, 1) if line.strip(" \t\n\x1a"))
        head = list(islice(lines, 2))
        if len(head) == 2 and head[0][1].startswith("{") and head[0][1].endswith("}"):
            yield from ((number, parse_json(line, f"{path}, row {number}")) for number, line in chain(head, lines))
            return
    content = parse_json(read_text(path), path)
    yield from enumerate(content if isinstance(content, list) else [content], 1)


def parquet_errors(path: Path) -> AbstractContextManager[None]:
    """Blames the file for what goes wrong while it is read."""
    from pyarrow import ArrowException

    return as_input_error(f"{path}: unreadable Parquet", "Fetch or write it again.", ArrowException, *DAMAGE)


def _parquet(path: Path) -> list[StoredTable]:
    from pyarrow import parquet, types

    def chunks(file: Any) -> Chunks:
        rows_that_fit = BYTES_AT_A_TIME * file.metadata.num_rows // path.stat().st_size
        size = max(100, min(rows_that_fit, CELLS_AT_A_TIME // len(file.schema_arrow)))
        done = 0
        with parquet_errors(path):
            for batch in file.iter_batches(size, use_threads=False):
                # pandas would make arrays of arrays, which NumPy cannot join.
                nested = {c.name: batch[c.name].to_pylist() for c in batch.schema if types.is_nested(c.type)}
                yield batch.to_pandas().assign(**nested), list(range(done + 1, done + len(batch) + 1))
                done += len(batch)

    with parquet_errors(path):
        file = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    return [StoredTable(str(path), "", file.schema_arrow.names, chunks(file))]


def _json(path: Path) -> list[StoredTable]:
    """A lone object is no row, but may hold lists of rows by name."""
    rows = json_rows(path)
    head = list(islice(rows, 2))
    if len(head) != 1 or not isinstance(head[0][1], dict):
        return [_of_objects(str(path), "", chain(head, rows))] if head else []
    lists = {name: value for name, value in head[0][1].items() if isinstance(value, list) and value}
    return [
        _of_objects(f"{path} ({name})", name, enumerate(objects, 1))
        for name, objects in lists.items()
        if isinstance(objects[0], dict)
    ]


def _of_objects(origin: str, name: str, rows: Rows) -> StoredTable:
    import pandas as pd

    def chunks() -> Chunks:
        while chunk := dict(islice(rows, CELLS_AT_A_TIME // 20)):
            for number, row in chunk.items():
                if not isinstance(row, dict):
                    raise InputError(f"{origin}, row {number}: not a JSON object. Give one object a row.")
            yield pd.json_normalize(list(chunk.values())), list(chunk)

    frames = chunks()
    first, lines = next(frames)
    return StoredTable(origin, name, list(first.columns), chain([(first, lines)], frames))


def _workbook(path: Path) -> list[StoredTable]:
    from openpyxl import load_workbook

    with as_input_error(
        f"{path}: not a readable workbook", "Save it again as .xlsx.", *DAMAGE, BadZipFile, SyntaxError
    ):
        sheets = load_workbook(path, data_only=True).worksheets
    return [table for sheet in sheets for table in _of_grid(f"{path} ({sheet.title})", sheet.title, _sheet_rows(sheet))]


def _sheet_rows(sheet: Any) -> Rows:
    """A cell that is merged over several rows stands in each."""
    rows = [[_as_text(cell) for cell in row] for row in sheet.values]
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return enumerate(rows, 1)


def _as_text(cell: object) -> str:
    """A number is written so that its point cannot be taken for a separator of thousands."""
    return f"{cell:.17e}" if isinstance(cell, float) else "" if cell is None else str(cell)


def _delimited(path: Path) -> list[StoredTable]:
    csv.field_size_limit(2**31 - 1)
    with open_text(path) as stream:
        if stream.encoding == "cp1252":
            warn("encoding", f"{path} is not UTF-8, and is read as Windows-1252. If it is neither, save it as UTF-8")
        head = list(islice(stream, 200))
    delimiter = max(",;\t|", key=lambda mark: _regularity(head, mark))
    has_quoting = delimiter != "\t" or not _has_bare_quotes(path)
    return _of_grid(str(path), "", _csv_rows(path, delimiter, has_quoting))


def _regularity(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many rows have the commonest number of cells, above one, and that number."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _has_bare_quotes(path: Path) -> bool:
    """Many TSV files quote nothing, so that a sentence may open a quotation which CSV's rules would run on with."""
    with suppress(InputError):
        quoted_rows = sum(len(row) > 1 for _, row in _csv_rows(path, "\t", has_quoting=True))
        widths = Counter(len(row) for _, row in _csv_rows(path, "\t", has_quoting=False) if "".join(row).strip())
        return len(widths) == 1 and quoted_rows < widths.total()
    return True


def _csv_rows(path: Path, delimiter: str, has_quoting: bool) -> Rows:
    quoting: Any = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
    line = 1
    with open_text(path) as stream:
        reader = csv.reader(
            stream, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=delimiter != "\t"
        )
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, row {line}: {error}. Check for a stray quote or a cut line.") from error


def _of_grid(origin: str, name: str, rows: Rows) -> list[StoredTable]:
    """The table under the header, if there is one. Titles above it have two cells at most, or under half a row's."""
    rows = ((line, row) for line, row in rows if _width(row))
    head = list(islice(rows, 50))
    usual = Counter(len(_filled(row)) for _, row in head).most_common(1)[0][0] if head else 0
    for place, (_, row) in enumerate(head):
        is_comment = row[0].startswith("# ") and len(row) != len(head[-1][1])
        if len(_filled(row)) >= max(2, usual / 2) and _width(row) >= min(3, usual) and not is_comment:
            header = row[: _width(row)]
            return [StoredTable(origin, name, header, _grid_chunks(origin, header, chain(head[place + 1 :], rows)))]
    return []


def _grid_chunks(origin: str, header: list[str], rows: Rows) -> Chunks:
    import pandas as pd

    width = len(header)
    kept = ((line, row[:width]) for line, row in rows if _is_data(origin, line, row, header))
    while chunk := dict(islice(kept, max(100, CELLS_AT_A_TIME // width))):
        yield pd.DataFrame(list(chunk.values()), columns=header, dtype=object), list(chunk)


def _is_data(origin: str, line: int, row: list[str], header: list[str]) -> bool:
    """Not so a repeat of the header, a comment, or a short row of totals. Any other row must fit the header."""
    is_short = len(row) < len(header)
    is_comment = row[0].startswith("#") and _width(row) == 1
    if is_comment or (is_short and _filled(row)[0].lower().rstrip(":") in SUMMARIES):
        warn("summary_rows", f"{origin}, row {line} is a summary or a comment, and is left out")
        return False
    if is_short or _width(row) > len(header):
        raise InputError(
            f"{origin}, row {line}: it has {len(row)} cells and the header has {len(header)}. "
            "Check for a cut line, a stray quote, or commas without quotes."
        )
    return row[: len(header)] != header


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _width(row: list[str]) -> int:
    """Without the empty cells that spreadsheets add at the end."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip().strip("\x1a")), 0)
