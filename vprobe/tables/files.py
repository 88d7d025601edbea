"""The one reader of table files: CSV and its kin, JSON, Parquet and Excel workbooks.

pandas makes every cell. This module finds what pandas must be told, and refuses what pandas would misread in silence.
"""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile

import pandas as pd

from vprobe.errors import DAMAGE, InputError, as_input_error
from vprobe.files import open_text
from vprobe.notes import warn
from vprobe.tables.cells import as_text, unmistakable, with_thousands_read
from vprobe.tables.formats import format_of, json_rows
from vprobe.tables.grid import SAMPLE_ROWS, Header, find_header, is_data, width_of


@dataclass(frozen=True)
class StoredTable:
    """A table of a file.

    Args:
        origin: What a message calls it.
        name: That of its sheet or JSON list, and otherwise "".
        frame: Its cells as pandas reads them. The index is the number by which a user finds each row.
        reread: Reads some columns again, without guessing their types.
        decimal: The decimal marks that its first rows show: one, both or none.
        row_names: The index that pandas stored in a Parquet file, unless that has become a column.
    """

    origin: str
    name: str
    frame: pd.DataFrame
    reread: Callable[[list[str]], pd.DataFrame]
    decimal: str = ""
    row_names: Sequence[object] = ()

    def written(self, columns: Sequence[str]) -> pd.DataFrame:
        """These columns as the text that the file holds, so that "NA" and "007" stay. An empty cell is ""."""
        return as_text(self.reread(list(columns))[list(columns)]).set_axis(self.frame.index)


def read_tables(path: Path, without: Sequence[str] = ()) -> list[StoredTable]:
    """A workbook's sheets, a JSON object's lists, or a file's one table. Parquet's columns `without` stay unread."""
    readers = {"workbook": _workbook, "json": _json, "delimited": _delimited}
    kind = format_of(path)
    tables = _parquet(path, without) if kind == "parquet" else readers[kind](path)
    if not tables:
        raise InputError(
            f"{path}: no table is in it. Give a header row, or a JSON object for each row, as orient='records' writes."
        )
    return tables


def _parquet(path: Path, without: Sequence[str]) -> list[StoredTable]:
    from pyarrow import ArrowException, parquet

    def read(columns: list[str], **options: Any) -> pd.DataFrame:
        with path.open("rb") as stream:
            stored = [name for name in schema.names if name in map(str, columns)]
            frame = pd.read_parquet(stream, columns=stored, **options)
        named = [name for name in frame.index.names if name is not None and name not in frame]
        return frame.reset_index(named) if named else frame

    with as_input_error(f"{path}: unreadable Parquet", "Fetch or write it again.", ArrowException, *DAMAGE):
        schema = parquet.read_schema(path)
        frame = read([name for name in schema.names if name not in without])
    # Parquet keeps only categories of text. pandas' metadata names the others.
    for column in (schema.pandas_metadata or {}).get("columns", []):
        name = column["name"]
        if column["pandas_type"] == "categorical" and name in frame and frame[name].dtype != "category":
            categories = pd.Index(read([name], dtype_backend="numpy_nullable")[name].dropna().unique().tolist())
            frame[name] = pd.Categorical(frame[name], categories.sort_values(), column["metadata"]["ordered"])
    numbered = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    reread = partial(read, dtype_backend="numpy_nullable")
    return [StoredTable(str(path), "", numbered, reread, row_names=frame.index)]


def _json(path: Path) -> list[StoredTable]:
    """The tables of a JSON file. A lone object is no row, but may hold lists of rows by name."""
    rows = json_rows(path)
    if len(rows) != 1 or not isinstance(lone := next(iter(rows.values())), dict):
        return [_of_objects(str(path), "", rows)] if rows else []
    return [
        _of_objects(f"{path} ({name})", name, dict(enumerate(value, 1)))
        for name, value in lone.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]


def _of_objects(origin: str, name: str, rows: dict[int, Any]) -> StoredTable:
    for number, row in rows.items():
        if not isinstance(row, dict):
            raise InputError(f"{origin}, row {number}: not a JSON object. Give one object for each row.")
    objects = [_flattened(row) for row in rows.values()]
    with as_input_error(f"{origin}: unreadable", "Save it as CSV or Parquet.", ValueError, OverflowError):
        frame = pd.read_json(io.StringIO(json.dumps(objects)), precise_float=True).set_axis(list(rows))
    cells = partial(pd.DataFrame, objects, dtype=object)
    return StoredTable(origin, name, frame, lambda _: cells().set_axis(frame.columns, axis=1))


def _flattened(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A row in which {"a": {"b": 1}} has become {"a.b": 1}."""
    cells: dict[str, Any] = {}
    for key, value in row.items():
        cells |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return cells


def _workbook(path: Path) -> list[StoredTable]:
    """The sheets that hold a table. Beside one of several columns, a single column is taken for notes."""
    from openpyxl import load_workbook

    damage = *DAMAGE, BadZipFile, SyntaxError
    with as_input_error(f"{path}: not a readable workbook", "Save it again as .xlsx.", *damage):
        book = load_workbook(path, data_only=True)
    tables = []
    for sheet in book.worksheets:
        origin = f"{path} ({sheet.title})"
        _fill_merged_cells(sheet)
        rows = [["" if cell is None else unmistakable(cell) for cell in row] for row in sheet.values]
        if header := find_header(enumerate(rows, 1)):
            # A sheet's cells cannot shift as a text file's can, so every filled column belongs to the table.
            header = header._replace(names=rows[header.line - 1][: max(map(width_of, rows))])
            lines = [line for line, row in enumerate(rows, 1) if is_data(origin, line, row, header)]
            skipped = set(range(len(rows))) - {line - 1 for line in (header.line, *lines)}
            read = partial(pd.read_excel, book, sheet.title, engine="openpyxl", skiprows=sorted(skipped))
            tables.append(_of_grid(origin, sheet.title, header, lines, read))
    return [table for table in tables if table.frame.shape[1] > 1] or tables


def _fill_merged_cells(sheet: Any) -> None:
    """Repeat a cell that is merged over several rows in each of them."""
    for merged in list(sheet.merged_cells.ranges):
        sheet.unmerge_cells(merged.coord)
        for row in range(merged.min_row, merged.max_row):
            sheet.cell(row + 1, merged.min_col).value = sheet.cell(row, merged.min_col).value


def _delimited(path: Path) -> list[StoredTable]:
    csv.field_size_limit(2**31 - 1)
    with open_text(path, newline="") as stream:
        if stream.encoding == "cp1252":
            warn("encoding", f"{path} is not UTF-8, and is read as Windows-1252. If it is neither, save it as UTF-8")
        dialect = _dialect(stream)
        header = find_header((span.start, cells) for span, cells in _csv_rows(path, _lines(stream), dialect))
        if header is None:
            return []
        rows = _row_of_each_line(path, _lines(stream), dialect, header)
    # Between commas, "1,2" is as likely a list as a number, so it stays the text that pandas gives.
    decimal = "," if header.decimal == "," != dialect["delimiter"] else "."

    def read(**options: Any) -> pd.DataFrame:
        with open_text(path, newline="") as stream:
            kept: Any = _LinesAsFile(compress(_lines(stream), rows))
            return pd.read_csv(kept, decimal=decimal, index_col=False, low_memory=False, **dialect, **options)

    return [_of_grid(str(path), "", header, pd.Index(rows).unique().difference([0, header.line]), read)]


@dataclass
class _LinesAsFile(io.TextIOBase):
    """Some lines of a file, for pandas. Its own `skiprows` loses the row after a blank one that ends in a bare CR."""

    lines: Iterator[str]

    def read(self, size: int | None = None) -> str:
        return "".join(islice(self.lines, SAMPLE_ROWS))


def _lines(stream: TextIO) -> Iterator[str]:
    """A file's lines from its start, without the marks that joined files leave at their seams."""
    stream.seek(0)
    return (line.strip("\ufeff\x1a") for line in stream)


def _row_of_each_line(path: Path, lines: Iterator[str], dialect: dict[str, Any], header: Header) -> list[int]:
    """For each line, the one on which its row starts, or 0 if it is left out. Only doubtful lines are parsed."""
    rows = [0 for _ in islice(lines, header.line - 1)]
    delimiter, gaps = dialect["delimiter"], len(header.names) - 1
    doubtful_starts = {"", "#", delimiter, header.names[0][:1]}
    for line in lines:
        number = len(rows) + 1
        if line.count(delimiter) == gaps and '"' not in line and line[:1].strip() not in doubtful_starts:
            rows.append(number)
        else:
            span, cells = next(_csv_rows(path, chain([line], lines), dialect, number))
            is_kept = number == header.line or is_data(str(path), number, cells, header)
            rows += [number if is_kept else 0] * len(span)
    return rows


def _dialect(stream: TextIO) -> dict[str, Any]:
    """The delimiter and quoting that give the most regular rows. pandas' defaults win a tie."""
    dialects = [{"delimiter": mark, "skipinitialspace": skips} for skips in (False, True) for mark in ",;\t|"]
    dialect = max(dialects, key=partial(_regularity, list(islice(_lines(stream), SAMPLE_ROWS))))
    if dialect["delimiter"] == "\t" and _has_bare_quotes(stream):
        return dialect | {"quoting": csv.QUOTE_NONE}
    return dialect


def _regularity(lines: list[str], dialect: dict[str, Any]) -> tuple[float, int]:
    """How many rows have the commonest number of cells, and that number. Rows of one cell count for a third."""
    widths = Counter(len(row) for row in csv.reader(lines, **dialect) if row)
    return max(((count if width > 1 else count / 3, width) for width, count in widths.items()), default=(0, 0))


def _has_bare_quotes(stream: TextIO) -> bool:
    """Whether a TSV file quotes nothing, so that a sentence's quotation marks are only text."""
    if any('"' in line for line in _lines(stream)):
        with suppress(csv.Error):
            quoted_rows = sum(len(row) > 1 for row in csv.reader(_lines(stream), delimiter="\t", strict=True))
            widths = Counter(line.count("\t") for line in _lines(stream) if line.strip())
            return len(widths) == 1 and quoted_rows < widths.total()
    return True


def _csv_rows(path: Path, lines: Iterator[str], dialect: dict, first: int = 1) -> Iterator[tuple[range, list[str]]]:
    reader = csv.reader(lines, strict=True, **dialect)
    start = first
    try:
        for cells in reader:
            yield range(start, first + reader.line_num), cells
            start = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, row {start}: {error}. Check for a stray quote or a cut line.") from error


def _of_grid(origin: str, name: str, header: Header, lines: Any, read: Callable[..., pd.DataFrame]) -> StoredTable:
    """The table that pandas' `read` gives, less its exact repeats of a column and its nameless, empty columns."""
    with as_input_error(f"{origin}: unreadable", "Save it again as CSV.", ValueError, OverflowError):
        frame = read(usecols=range(len(header.names))).set_axis(lines)
    places = {}
    for place, (title, (label, column)) in enumerate(zip(header.names, frame.items(), strict=True)):
        first = header.names.index(title)
        if title.strip() and first < place and not column.equals(frame.iloc[:, first]):
            raise InputError(f"{origin}: two different columns are called {title!r}. Rename one.")
        if first == place if title.strip() else column.notna().any():
            places[label] = place

    def reread(columns: list[str]) -> pd.DataFrame:
        wanted = [label for label in places if label in columns]
        cells = read(usecols=[places[label] for label in wanted], dtype=object, na_filter=False)
        return cells.set_axis(wanted, axis=1)

    frame = with_thousands_read(frame) if header.decimal == "," else frame
    return StoredTable(origin, name, frame[list(places)], reread, header.decimal)
