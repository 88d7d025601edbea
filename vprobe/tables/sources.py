"""Folders of records, tables and Python objects become one list of models, each counted once."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vprobe.errors import InputError, listed
from vprobe.records import Record, is_record, parse_json
from vprobe.runtime.files import is_hidden, read_text
from vprobe.tables.cells import Cells, read_delimited, read_parquet
from vprobe.tables.columns import Layout, models_in
from vprobe.tables.model import Model


class Models(list[Model]):
    """`notes` say what was done on the way; `problems` name the files that could not be read."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []
        self.problems: list[str] = []


def load_models(given: Any, layout: Layout | None = None) -> Models:
    """`given` is a path, a Record, a DataFrame, or a list of these."""
    models, layout = Models(), layout or Layout()
    single = isinstance(given, str | os.PathLike | Record | Mapping) or hasattr(given, "columns")
    items = [given] if single or not isinstance(given, Iterable) else list(given)
    records: list[tuple[Record, str, str, float]] = []
    rows: list[Model] = []
    seen: set[Path] = set()
    for position, item in enumerate(items):
        if isinstance(item, Record | Mapping):
            name = f"record {position}"
            records.append((item if isinstance(item, Record) else Record.from_dict(dict(item), name), name, "", 0))
        elif hasattr(item, "columns"):
            rows += models_in(Cells.of_frame("the DataFrame", item), layout, "", models.notes)
        elif isinstance(item, str | os.PathLike):
            for path, in_folder in _files(Path(item)):
                if path.resolve() in seen:
                    continue
                seen.add(path.resolve())
                try:
                    for found in _read(path, in_folder, layout, models.notes):
                        if isinstance(found, Record):
                            records.append((found, str(path), str(item), path.stat().st_mtime))
                        else:
                            rows += models_in(found, layout, str(item), models.notes)
                except InputError as error:
                    if not in_folder and (len(items) == 1 or path.suffix.lower() != ".json"):
                        raise
                    models.problems.append(str(error))
        else:
            raise InputError(f"a {type(item).__name__} holds no models. Give paths, records or a DataFrame.")
    _add_records(models, records)
    _add_rows(models, rows, layout.by == "source")
    if not models:
        raise InputError("\n".join(models.problems) or f"{listed(items)}: no records here. Run `vprobe measure` first.")
    return models


def _files(path: Path) -> Iterator[tuple[Path, bool]]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    if not path.is_dir():
        yield path, False
        return
    for file in sorted(path.rglob("*.[jJ][sS][oO][nN]")):
        if file.is_file() and not is_hidden(file, path):
            yield file, True


def _read(path: Path, in_folder: bool, layout: Layout, notes: list[str]) -> list[Record | Cells]:
    with path.open("rb") as stream:
        start = stream.read(4)
    if start == b"PAR1" or path.suffix.lower() == ".parquet":
        return [read_parquet(path)]
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or start[:2] == b"\x1f\x8b":
        raise InputError(
            f"{path}: a workbook, an archive or a checkpoint. Give a CSV file, or records from `vprobe measure`."
        )
    text = read_text(path)
    if path.suffix.lower() not in (".json", ".jsonl", ".ndjson") and not text.lstrip().startswith("{"):
        return [read_delimited(path, layout.is_header, notes)]
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > 1 and lines[0][1].strip().startswith("{") and lines[0][1].strip().endswith("}"):
        objects = [parse_json(line, f"{path}, line {number}") for number, line in lines]
    else:
        content = parse_json(text, path)
        objects = content if isinstance(content, list) else [content]
    if objects and all(isinstance(entry, dict) for entry in objects):
        if any(is_record(entry) or {"checkpoint", "train", "data"} <= entry.keys() for entry in objects):
            return [Record.from_dict(entry, path) for entry in objects]
        if not in_folder and len(objects) > 1:
            import pandas as pd

            return [Cells.of_frame(str(path), pd.json_normalize(objects))]
    if not in_folder:
        raise InputError(f"{path}: neither a record nor a table with one JSON object a model. Give one of these.")
    if not (objects and isinstance(objects[0], dict) and {"models", "measures"} <= objects[0].keys()):
        notes.append(f"{path} is not a record, and is passed over")
    return []


def _add_records(models: Models, records: list[tuple[Record, str, str, float]]) -> None:
    """Of several records of one model, the newest full one leads. Others add to it if they saw the model alike."""
    groups: dict[Any, list[tuple[Record, str, str, float]]] = {}
    for entry in records:
        about = entry[0].checkpoint
        identity = (about.sha256, about.weights, entry[0].data.name) if about.sha256 else about.path or id(entry[0])
        groups.setdefault(identity, []).append(entry)
    for group in groups.values():
        (first, origin, source, _), *rest = sorted(group, key=lambda entry: (entry[0].quick, -entry[3]))
        models.append(Model.of(first, origin, source))
        for record, other_origin, *_ in rest:
            if _setup(record) == _setup(first):
                models[-1].absorb(Model.of(record, other_origin, source))
            else:
                models.notes.append(
                    f"{other_origin} is left out: {origin} has the same model with another head or data"
                )
    if repeats := len(records) - len(groups):
        models.notes.append(f"{repeats} more records describe models already counted")


def _setup(record: Record) -> tuple[Any, ...]:
    return record.checkpoint.head, record.data.train_size, record.data.fingerprint, record.data.preprocess


def _add_rows(models: Models, rows: list[Model], by_source: bool) -> None:
    """Where sources are analysed apart, a row that stands in several counts once in each."""
    known = {model.keys["sha256"]: model for model in models if "sha256" in model.keys}
    contents: set[str] = set()
    repeats = 0
    for row in (row for row in rows if not row.other["joins"]):
        values = {name: estimates[0].value for name, estimates in row.measures.items()}
        content = repr((row.fits, row.hparams, values, row.other, by_source and row.source))
        if row.keys.get("sha256") in known:
            same = known[row.keys["sha256"]]
            same.measures = row.measures | same.measures
        elif content not in contents or not row.fits:
            models.append(row)
            known |= {row.keys["sha256"]: row} if "sha256" in row.keys else {}
            contents.add(content)
            continue
        repeats += 1
    if repeats:
        models.notes.append(f"{repeats} rows repeat models already counted")
    _join(models, [row for row in rows if row.other["joins"]])


def _join(models: Models, rows: list[Model]) -> None:
    exact: dict[str, list[Model]] = {}
    for model in models:
        for key in set(model.keys.values()):
            exact.setdefault(key, []).append(model)
    unmatched = []
    for row in rows:
        found = exact.get(row.name) or [model for model in models if model.answers_to(row.name)]
        if len(found) > 1:
            raise InputError(f"{row.source}: {row.name!r} fits {listed(m.name for m in found)}. Give more of its path.")
        if not found:
            unmatched.append(row.name)
            continue
        for name, estimates in row.measures.items():
            if found[0].measures.setdefault(name, estimates) != estimates:
                raise InputError(
                    f"{row.source}: {row.name!r} already has another value of {name}. "
                    "Rename the column or remove the row."
                )
        found[0].hparams |= row.hparams
        found[0].other = row.other | found[0].other
    if rows and len(unmatched) == len(rows):
        raise InputError(
            f"{rows[0].source}: it has no accuracy columns, and no record matches {listed(unmatched)}. "
            "Give the records too, or map the columns with --column NAME=COLUMN."
        )
    if unmatched:
        models.notes.append(f"no record matches {len(unmatched)} rows of {rows[0].source}: {listed(unmatched)}")
