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

from vprobe.data.features import Features
from vprobe.data.folders import TEST_NAMES, TRAIN_NAMES, files_by_split
from vprobe.data.images import ImageFiles, SpooledImages
from vprobe.data.labels import Part, assemble, clean_labels
from vprobe.data.roles import NamedColumns, Roles, column_called, roles_of
from vprobe.data.split import ArraySource, Data, Source, check_size
from vprobe.data.text import Texts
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
        splits = _filled(cells, roles.split) if roles.split in cells.frame else [given_split] * len(cells.frame)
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
        self.first_row = f"{first.origin}, row {first.frame.index[0]}"
        first_label = first.frame[column_called(first, roles.label, "it lacks the label")].iloc[0]
        # Labels are read as text, but for lists and for those of Hugging Face's layout, which keep their type.
        is_hugging_face = is_parquet and roles.kind in ("images", "vectors")
        self.keeps_types = is_hugging_face or isinstance(first_label, list | np.ndarray)
        self.labels: list[Any] = []
        self.numbers: list[np.ndarray] = []
        self.texts: list[list[str]] = [[] for _ in roles.inputs]
        self.images = SpooledImages() if roles.kind == "images" else None
        self.features = Features(first, self._names(first), has_types, roles.flaw) if roles.kind == "features" else None

    def add(self, cells: Cells) -> None:
        self._add_labels(cells)
        names = self._names(cells)
        if self.images is not None:
            self.images.extend(cells.frame[names[0]], cells.origin)
        elif self.features is not None:
            self.features.add(cells, names)
        elif self.roles.kind == "vectors":
            self.numbers.append(self._vectors(cells, names[0]))
        else:
            for kept, name in zip(self.texts, names, strict=True):
                _filled(cells, name)
                kept += map(str, cells.frame[name])

    def _names(self, cells: Cells) -> list[str]:
        return [column_called(cells, name, "it lacks a column") for name in self.roles.inputs]

    def _add_labels(self, cells: Cells) -> None:
        label = column_called(cells, self.roles.label, "it lacks the label")
        texts = _filled(cells, label)
        self.labels += cells.frame[label].tolist() if self.keeps_types else map(sys.intern, texts)
        check_size(len(self.labels), cells.origin)
        if texts[-1].lower().rstrip(":") in SUMMARIES and self.labels.count(texts[-1]) == 1:
            raise InputError(f"{cells.origin}, row {cells.frame.index[-1]}: a summary, not an example. Remove it.")

    def _vectors(self, cells: Cells, name: str) -> np.ndarray:
        what = f"{cells.origin}: column {name!r} is not all vectors"
        with as_input_error(what, "Give each one length.", ValueError, TypeError):
            vectors = np.array(cells.frame[name].tolist(), np.float32)
            if self.numbers and vectors.shape[1:] != self.numbers[0].shape[1:]:
                raise ValueError("their lengths differ")
        is_finite = np.isfinite(vectors).reshape(len(vectors), -1).all(1)
        cells.refuse(name, pd.Series(~is_finite, cells.frame.index), "holds a number that is not finite")
        return vectors

    def part(self, root: Path) -> Part:
        source = self._source(root)
        source.reading = self.roles.reading
        return source, self.labels if self.keeps_types else _as_labels(self.labels)

    def _source(self, root: Path) -> Source:
        if self.roles.kind == "text":
            return Texts(self.texts, f"{self.first_row}: column {self.roles.inputs[0]!r}")
        if self.roles.kind == "image files":
            files = [name.strip().replace("\\", "/") for name in self.texts[0]]
            return ImageFiles(_folder_of(files[0], root, self.first_row), files)
        if self.features is not None:
            return self.features.source()
        return self.images or ArraySource(np.concatenate(self.numbers))


def _filled(cells: Cells, name: Any) -> list[str]:
    texts = cells.texts(name)
    if None in texts:
        line = cells.frame.index[texts.index(None)]
        raise InputError(
            f"{cells.origin}, row {line}: the cell in column {name!r} is empty. Fill it, or remove the row."
        )
    return list(filter(None, texts))


def _as_labels(texts: list[str]) -> np.ndarray:
    """Whole numbers if all are, however they are written, and else names."""
    codes, names = pd.factorize(np.array(texts, dtype=object))
    if all(re.fullmatch(r"[-+]?\d{1,9}([.,]0*)?", name) for name in names):
        return np.array([int(re.split("[.,]", name)[0]) for name in names])[codes]
    return np.array(names, dtype=object)[codes]


def _folder_of(file: str, table: Path, where: str) -> Path:
    beside = table if table.is_dir() else table.parent
    for folder in (beside, Path(), *sorted(child for child in beside.iterdir() if child.is_dir())):
        if (folder / file).is_file():
            return folder
    raise InputError(f"{where}: no image {file!r} beside the table or in the working folder. Correct the paths.")
