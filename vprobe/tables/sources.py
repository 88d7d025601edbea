"""Folders of records, tables and Python objects become one table of models."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vprobe.errors import DAMAGE, InputError, explained, listed
from vprobe.files import is_hidden, parse_json, read_text
from vprobe.notes import collected_notes, warn
from vprobe.records.record import Record, is_record
from vprobe.tables.columns import Layout, models_in
from vprobe.tables.joining import add_rows
from vprobe.tables.merging import FoundRecord, models_of
from vprobe.tables.model import Model, ModelTable

if TYPE_CHECKING:
    from vprobe.tables.cells import Cells


def load_models(given: Any, layout: Layout | None = None) -> ModelTable:
    """`given` is a path, a Record, a DataFrame, or a list of these."""
    table, layout = ModelTable(), layout or Layout()
    single = isinstance(given, str | os.PathLike | Record | Mapping) or hasattr(given, "columns")
    items = [given] if single or not isinstance(given, Iterable) else list(given)
    with collected_notes() as table.notes:
        found = list(_contents(items, layout, table))
        table += models_of([part for part in found if isinstance(part, FoundRecord)])
        add_rows(table, [part for part in found if isinstance(part, Model)], layout.by == "source")
    if not table:
        causes = [*table.problems, *map(str)]
        raise InputError("\n".join([*causes, f"{listed(items)}: no records here. Run `vprobe measure` first."]))
    return table


def _contents(items: list[Any], layout: Layout, table: ModelTable) -> Iterator[FoundRecord | Model]:
    seen: set[Path] = set()
    for position, item in enumerate(items):
        if isinstance(item, Record | Mapping):
            name = f"record {position}"
            yield FoundRecord(item if isinstance(item, Record) else Record.from_dict(dict(item), name), name)
        elif hasattr(item, "columns"):
            yield from models_in(_cells("the DataFrame", item), layout, "")
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"a {type(item).__name__} holds no models. Give paths, records or a DataFrame.")
        else:
            for path in _files(Path(item)):
                if (real := path.resolve()) in seen:
                    continue
                seen.add(real)
                try:
                    yield from _read(path, str(item), layout)
                except InputError as error:
                    if path == Path(item) and (len(items) == 1 or path.suffix.lower() != ".json"):
                        raise
                    table.problems.append(str(error))


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    inside = (file for file in path.rglob("*.[jJ][sS][oO][nN]") if file.is_file() and not is_hidden(file, path))
    return sorted(inside) if path.is_dir() else [path]


def _read(path: Path, source: str, layout: Layout) -> list[FoundRecord] | list[Model]:
    was_named = path == Path(source)
    if was_named and (cells := _table_in(path, layout)) is not None:
        return models_in(cells, layout, source)
    objects = _json_objects(path)
    if any(is_record(entry) or {"checkpoint", "train", "data"} <= entry.keys() for entry in objects):
        return [FoundRecord(Record.from_dict(entry, path), str(path), source, path) for entry in objects]
    if was_named and len(objects) > 1:
        return models_in(_cells(str(path), objects), layout, source)
    if was_named:
        raise InputError(f"{path}: neither a record nor a table with one JSON object a model. Give one of these.")
    if not any({"models", "measures"} <= entry.keys() for entry in objects):
        warn("not_a_record", f"{path} is not a record, and is passed over")
    return []


def _table_in(path: Path, layout: Layout) -> "Cells | None":
    """None for JSON."""
    with path.open("rb") as stream:
        start = stream.read(4)
    if start == b"PAR1" or path.suffix.lower() == ".parquet":
        import pandas as pd

        with explained(f"{path}: not a readable Parquet file", "Export it again.", *DAMAGE):
            return _cells(str(path), pd.read_parquet(path))
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    if not is_workbook and start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{path}: a workbook, an archive or a checkpoint. Give a .csv or .xlsx file, or records.")
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    if not is_workbook and (is_json or read_text(path).lstrip().startswith("{")):
        return None
    from vprobe.tables.delimited import read_delimited, read_workbook

    if (cells := (read_workbook if is_workbook else read_delimited)(path, layout.is_header)) is None:
        raise InputError(
            f"{path}: no header row with train_accuracy and test_accuracy, or with a checkpoint column to join by. "
            "Rename the columns, or map them with --column NAME=COLUMN."
        )
    return cells


def _json_objects(path: Path) -> list[dict[str, Any]]:
    """The objects in a file of one, of a list, or of one a line; none if it holds anything else."""
    text = read_text(path)
    lines = {number: line for number, line in enumerate(map(str.strip, text.split("\n")), 1) if line}
    first = next(iter(lines.values()), "")
    if len(lines) > 1 and first.startswith("{") and first.endswith("}"):
        objects = [parse_json(line, f"{path}, line {number}") for number, line in lines.items()]
    else:
        objects = content if isinstance(content := parse_json(text, path), list) else [content]
    return objects if all(isinstance(entry, dict) for entry in objects) else []


def _cells(origin: str, rows: Any) -> "Cells":
    """A DataFrame, or JSON objects. pandas is slow to import, and records do without it."""
    import pandas as pd

    from vprobe.tables.summaries import model_cells

    return model_cells(origin, pd.json_normalize(rows) if isinstance(rows, list) else rows)
