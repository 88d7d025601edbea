"""A table with an example a row: features, text or the paths of images, and a label."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vprobe.data.folders import TEST_NAMES, TRAIN_NAMES, files_by_split
from vprobe.data.images import ImageFiles
from vprobe.data.labels import Part, assemble, clean_labels
from vprobe.data.roles import TRUTHS, Named, Roles, column_called, roles_of
from vprobe.data.split import ArraySource, Data, Source, check_size
from vprobe.data.table_files import chunks_of
from vprobe.data.text import Texts
from vprobe.errors import InputError, explained, listed
from vprobe.tables.cells import Cells
from vprobe.tables.delimited import SUMMARIES


def read_tables(root: Path, files: list[Path], named: Named) -> Data:
    """One file, or a folder's files with their split in their names."""
    train, tests = ([root], []) if root.is_file() else files_by_split(root, files)
    roles, parts = parts_of(chain.from_iterable(map(chunks_of, train)), named, root)
    if "train" not in parts:
        raise InputError(f"{root}: no row has 'train' in column {roles.split!r}. Measures need the training examples.")
    from_files = (parts_of(chain.from_iterable(map(chunks_of, group)), named, root, roles)[1] for group in tests)
    candidates = chain((part for found in from_files for part in found.values()), map(parts.get, TEST_NAMES))
    return assemble(str(root), parts["train"], candidates)


def frame_part(frame: Any, labels: Any, origin: str, named: Named) -> Part:
    """A DataFrame with its labels beside it, or with `labels=None`, in one of its columns."""
    if labels is not None:
        if len(labels) != len(frame):
            raise InputError(f"{origin} has {len(frame)} rows and {len(labels)} labels. Give one label each.")
        index = labels.index if isinstance(labels, pd.Series) else frame.index
        if not index.equals(frame.index) and index.sort_values().equals(frame.index.sort_values()):
            raise InputError(f"{origin}: its labels are in another order than its rows. Use labels.loc[frame.index].")
        frame = frame.assign(**{"(label)": clean_labels(labels, origin)})
        named = replace(named, label="(label)")
    check_size(len(frame), origin)
    roles, parts = parts_of([Cells.of_frame(origin, frame.reset_index(drop=True))], named, Path())
    if len(parts) > 1:
        raise InputError(f"{origin}: column {roles.split!r} names several splits. Give each split's rows apart.")
    return next(iter(parts.values()))


def parts_of(
    chunks: Iterable[Cells], named: Named, root: Path, roles: Roles | None = None
) -> tuple[Roles, dict[str, Part]]:
    """The rows of each split. A table without a column of splits is all "train"."""
    found: dict[str, _Rows] = {}
    for cells in chunks:
        roles = roles or roles_of(cells, named)
        splits = _filled(cells, roles.split) if roles.split in cells.frame else ["train"] * len(cells.frame)
        names = np.array(["train" if name in TRAIN_NAMES else name for name in map(str.lower, splits)])
        for split, frame in cells.frame.groupby(names):
            found.setdefault(str(split), _Rows()).add(Cells(cells.origin, frame), roles)
    if roles is None or not found:
        raise InputError(f"{root}: the table has no rows. Give an example a row.")
    return roles, {split: (rows.source(roles, root), _as_labels(rows.labels)) for split, rows in found.items()}


@dataclass
class _Rows:
    """What is kept of a split's rows while they are read."""

    labels: list[str] = field(default_factory=list)
    numbers: list[np.ndarray] = field(default_factory=list)
    texts: list[list[str]] = field(default_factory=lambda: [[], []])
    first_row: str = ""

    def add(self, cells: Cells, roles: Roles) -> None:
        names = [column_called(cells, name, "it lacks a column") for name in roles.inputs]
        self.first_row = self.first_row or f"{cells.origin}, row {cells.frame.index[0]}"
        self.labels += map(sys.intern, _filled(cells, column_called(cells, roles.label, "it lacks the label")))
        check_size(len(self.labels), cells.origin)
        if self.labels[-1].lower().rstrip(":") in SUMMARIES and self.labels.count(self.labels[-1]) == 1:
            raise InputError(f"{cells.origin}, row {cells.frame.index[-1]}: a summary, not an example. Remove it.")
        if roles.kind == "features":
            self.numbers.append(_features(cells, names))
        elif roles.kind == "vectors":
            with explained(
                f"{cells.origin}: column {names[0]!r} is not all vectors", "Give each one length.", ValueError
            ):
                self.numbers.append(np.array(cells.frame[names[0]].tolist(), np.float32))
        else:
            for kept, name in zip(self.texts, names, strict=False):
                _filled(cells, name)
                kept += map(str, cells.frame[name])

    def source(self, roles: Roles, root: Path) -> Source:
        source = self._source(roles, root)
        inputs = f"{len(roles.inputs)} features" if roles.kind == "features" else roles.kind
        source.reading = f"label {roles.label!r}; {inputs} from {listed(map(repr, roles.inputs), 6)}"
        source.features = tuple(roles.inputs) if roles.kind == "features" else ()
        return source

    def _source(self, roles: Roles, root: Path) -> Source:
        if roles.kind == "text":
            return Texts(self.texts[: len(roles.inputs)], f"{self.first_row}: column {roles.inputs[0]!r}")
        if roles.kind == "images":
            files = [name.strip().replace("\\", "/") for name in self.texts[0]]
            return ImageFiles(_folder_of(files[0], root, self.first_row), files)
        return ArraySource(np.concatenate(self.numbers))


def _filled(cells: Cells, name: Any) -> list[str]:
    texts = cells.texts(name)
    if None in texts:
        line = cells.frame.index[texts.index(None)]
        raise InputError(
            f"{cells.origin}, row {line}: the cell in column {name!r} is empty. Fill it, or remove the row."
        )
    return list(filter(None, texts))


def _features(cells: Cells, names: list[str]) -> np.ndarray:
    """Plain numbers are converted at once. Anything else is read a column at a time, which can say what is wrong."""
    with suppress(ValueError, TypeError), np.errstate(over="ignore"):
        if np.isfinite(matrix := cells.frame[names].to_numpy().astype(np.float64).astype(np.float32)).all():
            return matrix
    columns = []
    for name in names:
        truths = cells.frame[name].map(lambda cell: TRUTHS.get(str(cell).strip().lower()))
        numbers = truths if truths.notna().all() else cells.numbers(name)
        cells.refuse(name, numbers.isna(), "is empty, and a feature must be a number")
        cells.refuse(name, numbers.abs() > np.finfo(np.float32).max, "is not finite")
        columns.append(numbers.to_numpy(np.float32))
    return np.stack(columns, 1)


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
