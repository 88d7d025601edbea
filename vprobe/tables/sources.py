"""Folders of records, tables and Python objects become one table of models."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vprobe.errors import InputError, listed
from vprobe.files import is_hidden, uncompressed_name, unprotect
from vprobe.notes import collected_notes, warn
from vprobe.records.record import Record, is_record
from vprobe.tables.formats import SUFFIXES, format_of, json_rows
from vprobe.tables.joining import add_rows
from vprobe.tables.merging import FoundRecord, models_of
from vprobe.tables.model import ModelRow, ModelTable, Question
from vprobe.tables.naming import by_settings


def load_models(given: Any, question: Question | None = None) -> ModelTable:
    """The models of a path, a Record, a DataFrame, a list of these, or a mapping from names to records."""
    table = ModelTable()
    question = question or Question()
    if isinstance(given, Mapping) and all(isinstance(record, Record) for record in given.values()):
        given = [replace(each, checkpoint=replace(each.checkpoint, path=str(name))) for name, each in given.items()]
    single = isinstance(given, str | os.PathLike | Record | Mapping) or hasattr(given, "columns")
    items = [given] if single or not isinstance(given, Iterable) else list(given)
    with collected_notes() as table.notes:
        found = list(_contents(items, question, table))
        table += models_of([part for part in found if isinstance(part, FoundRecord)])
        _name_those_in_memory(table)
        add_rows(table, [part for part in found if isinstance(part, ModelRow)], question.by == "source")
    if not table:
        causes = [*table.problems, *map(str, table.notes)]
        raise InputError("\n".join([*causes, f"{listed(items)}: no records here. Run `vprobe measure` first."]))
    return table


def holds_records(path: Path) -> bool:
    """Whether a path is a record or a table of models, or a folder with a record in it, be that damaged or not."""
    if path.is_dir():
        return any(b'"measures"' in file.read_bytes() for file in _files(path))
    return uncompressed_name(path).suffix.lower() in SUFFIXES


def _name_those_in_memory(table: ModelTable) -> None:
    unnamed = [model for model in table if not model.source and "checkpoint" not in model.keys]
    for model, name in zip(unnamed, by_settings(unnamed), strict=True):
        model.name = name


def _contents(items: list[Any], question: Question, table: ModelTable) -> Iterator[FoundRecord | ModelRow]:
    seen: set[Path] = set()
    for position, item in enumerate(items):
        if isinstance(item, Record | Mapping):
            name = f"model no. {position + 1}"
            yield FoundRecord(item if isinstance(item, Record) else Record.from_dict(dict(item), name), name)
        elif hasattr(item, "columns"):
            from vprobe.tables.columns import models_in_frame

            yield from models_in_frame(item, question, may_join=len(items) > 1)
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"a {type(item).__name__} holds no models. Give paths, records or a DataFrame.")
        else:
            for path in _files(Path(item)):
                if path.resolve() in seen:
                    continue
                seen.add(path.resolve())
                try:
                    yield from _read(path, str(item), question, may_join=len(items) > 1)
                except InputError as error:
                    if path == Path(item) and (len(items) == 1 or path.suffix.lower() != ".json"):
                        raise
                    table.problems.append(str(error))


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    inside = (file for file in path.rglob("*.[jJ][sS][oO][nN]") if file.is_file() and not is_hidden(file, path))
    return sorted(inside) if path.is_dir() else [path]


def _read(path: Path, source: str, question: Question, may_join: bool) -> list[FoundRecord] | list[ModelRow]:
    rows = json_rows(path) if format_of(path) == "json" else {}
    objects = [row for row in rows.values() if isinstance(row, dict)]
    if any(is_record(entry) or {"checkpoint", "train", "data"} <= entry.keys() for entry in objects):
        return [FoundRecord(Record.from_dict(entry, path), str(path), source, path) for entry in objects]
    if path == Path(source):
        # pandas is slow to import, and records do without it.
        from vprobe.tables.columns import models_in_file

        return [replace(model, source=source) for model in models_in_file(path, question, may_join)]
    if not any({"models", "measures"} <= entry.keys() for entry in objects):
        warn("not_a_record", f"{path} is not a record, and is passed over")
    unprotect(path)
    return []
