"""A data table's file, a few thousand rows at a time: CSV and its kin, JSON Lines, or Parquet."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd

from vprobe.errors import DAMAGE, InputError, explained
from vprobe.files import parse_json
from vprobe.tables.cells import Cells

CELLS_AT_A_TIME = 100_000
Rows = Iterator[tuple[int, Any]]


def chunks_of(path: Path) -> Iterator[Cells]:
    """The file's rows, numbered by its lines."""
    if path.suffix.lower() == ".parquet":
        yield from _parquet_chunks(path)
        return
    with path.open("rb") as start:
        encoding = json.detect_encoding(start.read(4))
    unreadable = explained(f"{path}: not UTF-8 text", "Save it as UTF-8.", UnicodeError)
    with unreadable, path.open(encoding=encoding) as stream:
        header, rows = (None, _objects(path, stream)) if "json" in path.suffix.lower() else _delimited(path, stream)
        while chunk := dict(islice(rows, max(100, CELLS_AT_A_TIME // len(header or range(20))))):
            frame = pd.DataFrame(list(chunk.values()), columns=header, dtype=object)
            yield Cells.of_frame(str(path), frame, list(chunk))


def _parquet_chunks(path: Path) -> Iterator[Cells]:
    from pyarrow import ArrowException, parquet

    with explained(f"{path}: unreadable Parquet", "Fetch or write it again.", ArrowException, *DAMAGE):
        file, done = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False), 0
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        names = [name for name in file.schema_arrow.names if name not in index]
        for batch in file.iter_batches(max(100, CELLS_AT_A_TIME // len(names)), columns=names, use_threads=False):
            lines = list(range(done + 1, (done := done + len(batch)) + 1))
            yield Cells.of_frame(str(path), batch.to_pandas(ignore_metadata=True), lines)


def _objects(path: Path, stream: IO[str]) -> Rows:
    lines = ((number, line) for number, line in enumerate(stream, 1) if line.strip())
    is_list = stream.read(64).lstrip().startswith("[")
    stream.seek(0)
    rows = enumerate(parse_json(stream.read(), path), 1) if is_list else _parsed(path, lines)
    for number, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{path}, row {number}: not a JSON object. Give one object an example.")
        yield number, row


def _parsed(path: Path, lines: Iterable[tuple[int, str]]) -> Rows:
    return ((number, parse_json(line, f"{path}, row {number}")) for number, line in lines)


def _delimited(path: Path, stream: IO[str]) -> tuple[list[str], Rows]:
    """The header is the first row as wide as most are, so titles above it are passed over."""
    head = list(islice(stream, 200))
    delimiter = max(",;\t|", key=lambda mark: _regularity(head, mark))
    stream.seek(0)
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and _has_bare_quotes(stream) else csv.QUOTE_MINIMAL
    stream.seek(0)
    rows = _filled_rows(
        path, csv.reader(stream, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=delimiter != "\t")
    )
    first = list(islice(rows, 50))
    width = Counter(_width(row) for _, row in first).most_common(1)[0][0] if first else 0
    # A header may lack a name for pandas' index, and a title has only one cell.
    start = next((at for at, (_, row) in enumerate(first) if sum(map(bool, row)) >= max(2, width - 1)), None)
    if start is None:
        raise InputError(f"{path}: no table of two columns or more. Give a header, then an example a row.")
    header = first[start][1][: _width(first[start][1])]
    return header, _checked(path, header, (row for part in (first[start + 1 :], rows) for row in part))


def _regularity(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many rows have the commonest number of cells, above one, and that number."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        widths.update(len(row) for row in csv.reader(lines, delimiter=delimiter) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _has_bare_quotes(stream: IO[str]) -> bool:
    """Many TSV files quote nothing, so that a sentence may open a quotation which CSV's rules would run on with."""
    try:
        rows = [(len(row), "".join(row).count("\t")) for row in csv.reader(stream, delimiter="\t", strict=True)]
    except csv.Error:
        return True
    return any(tabs >= width - 1 > 0 for width, tabs in rows) and _is_rectangular(stream)


def _is_rectangular(stream: IO[str]) -> bool:
    stream.seek(0)
    return len({line.count("\t") for line in stream if line.strip()}) == 1


def _filled_rows(path: Path, reader: Any) -> Rows:
    line = 1
    try:
        for row in reader:
            if any(cell.strip(" \t\x1a") for cell in row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: {error}. Check for a stray quote or a cut line.") from error


def _checked(path: Path, header: list[str], rows: Rows) -> Rows:
    for line, row in rows:
        if row[: len(header)] == header or (_width(row) == 1 and row[0].startswith("#")):
            continue
        if len(row) < len(header) or _width(row) > len(header):
            raise InputError(
                f"{path}, row {line}: it has {len(row)} cells and the header has {len(header)}. "
                "Check for a cut line, a stray quote, or commas without quotes."
            )
        yield line, row[: len(header)]


def _width(row: list[str]) -> int:
    """Without the empty cells that spreadsheets add at the end."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)
