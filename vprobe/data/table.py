"""A table with an example a row: features, text or images, and a label."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import parquet

from vprobe.data.folders import TEST_NAMES, TRAIN_NAMES, files_by_split
from vprobe.data.labels import Part, assemble, clean_labels
from vprobe.data.roles import NamedColumns, Roles, column_called, roles_of, roles_of_inputs
from vprobe.data.split import Data, Source, check_size
from vprobe.data.table_inputs import TableInputs, filled
from vprobe.errors import InputError, as_input_error, listed
from vprobe.notes import warn
from vprobe.tables.cells import Cells
from vprobe.tables.reading import SUMMARIES, format_of, parquet_errors, tables_in


def read_tables(root: Path, files: list[Path], named: NamedColumns) -> Data:
    """One file, or a folder's files with their split in their names."""
    train, tests = ([root], []) if root.is_file() else files_by_split(root, files)
    named = replace(named, is_parquet=format_of(train[0]) == "parquet")
    chunks = _chunks(train, "train")
    first = next(chunks, None)
    if first is None:
        raise InputError(f"{root}: the table has no rows. Give an example a row.")
    roles = roles_of(first[1], named)
    parts = _parts(chain([first], chunks), roles, root, named.is_parquet)
    if "train" not in parts:
        raise InputError(f"{root}: no row has 'train' in column {roles.split!r}. Measures need the training examples.")
    of_files = (_parts(_chunks(group, "test"), roles, root, named.is_parquet).values() for group in tests)
    data = assemble(str(root), parts["train"], chain(chain.from_iterable(of_files), map(parts.get, TEST_NAMES)))
    return replace(data, label_names=_class_names_in(train[0])) if named.is_parquet else data


def frame_part(rows: Any, labels: Any, origin: str, features: tuple[str, ...] = ()) -> Part:
    """Whatever makes a DataFrame, with its labels beside it, or with `labels=None`, in one of its columns."""
    frame = pd.DataFrame(rows)
    named = NamedColumns(features=features)
    check_size(len(frame), origin)
    if labels is not None:
        if len(labels) != len(frame):
            raise InputError(f"{origin} has {len(frame)} rows and {len(labels)} labels. Give one label each.")
        index = labels.index if isinstance(labels, pd.Series) else frame.index
        if not index.equals(frame.index) and index.sort_values().equals(frame.index.sort_values()):
            raise InputError(f"{origin}: its labels are in another order than its rows. Use labels.loc[frame.index].")
        is_text = frame.shape[1] == 1 and isinstance(frame.iat[0, 0], str) and not features
        named = replace(named, label="(label)", text=(str(frame.columns[0]),) if is_text else ())
        frame = frame.assign(**{"(label)": clean_labels(labels, origin)})
    cells = Cells.of_frame(origin, frame.reset_index(drop=True))
    roles = roles_of(cells, named)
    parts = _parts([("train", cells)], roles, Path(), is_parquet=False, has_types=True)
    if len(parts) != 1:
        raise InputError(f"{origin}: column {roles.split!r} must name one split. Give each split's rows apart.")
    return next(iter(parts.values()))


def read_table_inputs(root: Path, files: list[Path], roles: Roles | None) -> tuple[Source, int]:
    """The inputs alone, and their number. `roles` are those of the training table, if there is one."""
    chunks = (cells for file in files for cells in _test_chunks(file))
    return _inputs_in(chunks, roles, root, has_types=format_of(files[0]) == "parquet")


def frame_inputs(rows: Any, origin: str, roles: Roles) -> tuple[Source, int]:
    """Likewise, from whatever makes a DataFrame. Columns without names are taken in order."""
    frame = pd.DataFrame(rows)
    is_unnamed = isinstance(frame.columns, pd.RangeIndex) or (roles.kind == "text" and frame.shape[1] == 1)
    if is_unnamed and frame.shape[1] == len(roles.inputs):
        frame = frame.set_axis(roles.inputs, axis=1)
    check_size(len(frame), origin)
    return _inputs_in(iter([Cells.of_frame(origin, frame.reset_index(drop=True))]), roles, Path(), has_types=True)


def _test_chunks(file: Path) -> Iterator[Cells]:
    """All rows, unless sheets or JSON lists name a training split."""
    return (cells for split, cells in _chunks([file], "test") if split not in TRAIN_NAMES)


def _inputs_in(chunks: Iterator[Cells], roles: Roles | None, root: Path, has_types: bool) -> tuple[Source, int]:
    first = next(chunks, None)
    if first is None:
        raise InputError(f"{root}: the table has no rows. Give an input a row.")
    roles = replace(roles, flaw=None) if roles else roles_of_inputs(first, has_types)
    inputs, count = TableInputs(first, roles, has_types), 0
    for cells in chain([first], chunks):
        if roles.split and roles.split in cells.frame:
            is_training = [str(name).lower() in TRAIN_NAMES for name in cells.texts(roles.split)]
            cells = Cells(cells.origin, cells.frame[~np.array(is_training)])
        if len(cells.frame):
            inputs.add(cells)
            count += len(cells.frame)
    check_size(count, root)
    return inputs.source(root), count


def _chunks(files: list[Path], split: str) -> Iterator[tuple[str, Cells]]:
    """Rows, with their split: the name of their sheet or JSON list if one is called train, and otherwise `split`."""
    _check_stated_size(files)
    for file in files:
        tables = tables_in(file)
        by_name = {table.name.lower(): table for table in tables}
        by_split = {name: by_name[name] for name in TRAIN_NAMES + TEST_NAMES if name in by_name}
        if not by_split.keys() & TRAIN_NAMES:
            if len(tables) > 1:
                names = listed(table.name for table in tables)
                raise InputError(f"{file}: it holds several tables ({names}). Call the splits train and test.")
            by_split = {split: tables[0]}
        for name, table in by_split.items():
            for frame, lines in table.chunks:
                yield name, Cells.of_frame(table.origin, _with_image_bytes(frame.reset_index(drop=True), file), lines)


def _check_stated_size(files: list[Path]) -> None:
    """Parquet files say how many rows they have, so too many are refused unread."""
    count = 0
    for file in files:
        if format_of(file) == "parquet":
            with parquet_errors(file):
                count += parquet.read_metadata(file).num_rows
            check_size(max(1, count), file)


def _class_names_in(file: Path) -> tuple[str, ...]:
    """Hugging Face stores labels as numbers, and their names in a Parquet file's metadata."""
    stored = json.loads((parquet.read_schema(file).metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features", {}).values()
    found = [feature["names"] for feature in features if isinstance(feature, dict) and "names" in feature]
    return tuple(found[0]) if len(found) == 1 else ()


def _with_image_bytes(frame: pd.DataFrame, file: Path) -> pd.DataFrame:
    """Hugging Face stores an image as a mapping that holds its bytes, or else its path."""
    for name, first in frame.iloc[0].items():
        if isinstance(first, dict) and "bytes" in first:
            with as_input_error(f"{file}: an image of column {name!r} is missing", "Restore it.", OSError, TypeError):
                frame[name] = [cell["bytes"] or (file.parent / cell.get("path")).read_bytes() for cell in frame[name]]
    return frame


def _parts(
    chunks: Iterable[tuple[str, Cells]], roles: Roles, root: Path, is_parquet: bool, has_types: bool = False
) -> dict[str, Part]:
    """Each split's examples. A column of splits goes before the split that a chunk comes with."""
    found: dict[str, _Examples] = {}
    for given_split, cells in chunks:
        splits = filled(cells, roles.split) if roles.split in cells.frame else [given_split] * len(cells.frame)
        names = np.array(["train" if name in TRAIN_NAMES else name for name in map(str.lower, splits)])
        for split, frame in cells.frame.groupby(names):
            rows = Cells(cells.origin, frame)
            has_labels = any(any(rows.texts(name)) for name in frame if name.lower() == roles.label.lower())
            if split != "train" and not has_labels:
                warn("unused_split", f"{cells.origin}: test rows have no {roles.label!r}, so they are not used")
                continue
            if split not in found:
                found[str(split)] = _Examples(rows, roles, is_parquet, has_types or is_parquet)
            found[str(split)].add(rows)
    return {split: examples.part(root) for split, examples in found.items()}


class _Examples:
    """What is kept of a split's rows while they are read."""

    def __init__(self, first: Cells, roles: Roles, is_parquet: bool, has_types: bool) -> None:
        self.roles = roles
        first_label = first.frame[column_called(first, roles.label, "it lacks the label")].iloc[0]
        # Labels are read as text, but for lists and for those of Hugging Face's layout, which keep their type.
        is_hugging_face = is_parquet and roles.kind in ("images", "vectors")
        self.keeps_types = is_hugging_face or isinstance(first_label, list | np.ndarray)
        self.labels: list[Any] = []
        self.inputs = TableInputs(first, roles, has_types)

    def add(self, cells: Cells) -> None:
        label = column_called(cells, self.roles.label, "it lacks the label")
        texts = filled(cells, label)
        self.labels += cells.frame[label].tolist() if self.keeps_types else map(sys.intern, texts)
        check_size(len(self.labels), cells.origin)
        if texts[-1].lower().rstrip(":") in SUMMARIES and self.labels.count(texts[-1]) == 1:
            raise InputError(f"{cells.origin}, row {cells.frame.index[-1]}: a summary, not an example. Remove it.")
        self.inputs.add(cells)

    def part(self, root: Path) -> Part:
        return self.inputs.source(root), self.labels if self.keeps_types else _as_labels(self.labels)


def _as_labels(texts: list[str]) -> np.ndarray:
    """Whole numbers if all are, however they are written, and else names."""
    codes, names = pd.factorize(np.array(texts, dtype=object))
    if all(re.fullmatch(r"[-+]?\d{1,9}([.,]0*)?", name) for name in names):
        return np.array([int(re.split("[.,]", name)[0]) for name in names])[codes]
    return np.array(names, dtype=object)[codes]
