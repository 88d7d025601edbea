"""Which format a table file has, and the rows of a JSON file. Records are read with these, and without pandas."""

from pathlib import Path
from typing import Any, Literal

from vprobe.errors import InputError, as_input_error
from vprobe.files import parse_json, protect, read_text, uncompressed_name

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)


def format_of(path: Path) -> Literal["parquet", "workbook", "json", "delimited"]:
    """A table file's format, by its first bytes or else by its name."""
    protect(path)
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


def json_rows(path: Path) -> dict[int, Any]:
    """The values in a file of one a line, of a list, or of one alone, by the numbers that a user finds them by."""
    text = read_text(path)
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t\x1a")}
    first = next(iter(lines.values()), "")
    if len(lines) > 1 and first.startswith("{") and first.endswith("}"):
        return {number: parse_json(line, f"{path}, row {number}") for number, line in lines.items()}
    content = parse_json(text, path)
    return dict(enumerate(content if isinstance(content, list) else [content], 1))
