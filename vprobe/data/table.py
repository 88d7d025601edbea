"""A table with an example a row, from files or from memory. One reader serves training, test and unlabelled rows."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vprobe.data.examples import Data, NamedColumns, check_size
from vprobe.data.folders import TEST_NAMES, TRAIN_NAMES, files_by_split
from vprobe.data.labels import Part, assemble
from vprobe.data.parquet import class_names_in, read_parquet
from vprobe.data.roles import LABELS, Roles, roles_of
from vprobe.errors import InputError, as_input_error, listed
from vprobe.inputs.base import Inputs
from vprobe.inputs.frames import Frame, holds_text
from vprobe.inputs.image_stores import ImageCells, ImageFiles
from vprobe.inputs.images import Images
from vprobe.inputs.rows import Rows
from vprobe.inputs.tensors import Array
from vprobe.inputs.texts import Texts
from vprobe.notes import warn
from vprobe.tables.cells import numbers_in, refuse
from vprobe.tables.files import StoredTable, read_tables
from vprobe.tables.formats import format_of
from vprobe.tables.grid import SUMMARIES


def read_table_data(root: Path, files: list[Path], named: NamedColumns) -> Data:
    """The splits in one file, or in a folder's files that have their split in their names."""
    train_files, test_groups = ([root], []) if root.is_file() else files_by_split(root, files)
    splits = _splits_in(train_files, "train")
    roles = roles_of(splits["train"], named)
    splits |= _splits_by_column(splits.pop("train"), roles.split)
    if "train" not in splits:
        raise InputError(f"{root}: no row has 'train' in column {roles.split!r}. Measures need the training examples.")
    of_files = (_splits_in(group, "test").get("test") for group in test_groups)
    tests = (_test_part(frame, roles, root) for frame in chain(of_files, map(splits.get, TEST_NAMES)) if frame)
    data = assemble(str(root), _part(splits["train"], roles, root), tests)
    label_names = class_names_in(train_files[0]) if format_of(train_files[0]) == "parquet" else ()
    return replace(data, roles=roles, label_names=label_names)


def read_table_inputs(root: Path, files: list[Path], roles: Roles | None) -> Inputs:
    """The inputs alone, of all rows that are not marked for training. `roles` are those of a training table."""
    splits = _splits_in(files, "test")
    frame = next((splits[name] for name in TEST_NAMES if name in splits), None)
    if frame is not None and roles and roles.split in frame.cells:
        frame = frame.part(~frame.written(str(roles.split)).str.strip().str.lower().isin(TRAIN_NAMES).to_numpy())
    check_size(len(frame or ()), root)
    assert frame is not None
    # Training sentences that were given as a list name no column.
    is_named = roles and not (roles.content == "text" and roles.inputs == ("0",))
    return _inputs_in(frame, roles if roles and is_named else _roles_of_inputs(frame), root)


def frame_inputs(table: Any, origin: str, roles: Roles | None) -> Inputs:
    """The inputs in whatever makes a DataFrame. `roles` are those of a training table."""
    frame = _frame_of(table, origin)
    if roles and roles.content == "text" and frame.cells.shape[1] == len(roles.inputs) == 1:
        roles = replace(roles, inputs=tuple(frame.cells))
    return _inputs_in(frame, roles or _roles_of_inputs(frame), Path())


def frame_part(
    table: Any, labels: Any, origin: str, features: tuple[str, ...] | None, groups: str | None
) -> tuple[Part, Roles]:
    """The examples in whatever makes a DataFrame. Without `labels`, those are in one of its columns.

    `features` are the columns to take. If there are none, those are found. With None, they are all but the label
    and the column `groups`.
    """
    frame = _frame_of(table, origin)
    columns = tuple(name for name in frame.cells if name != groups)
    is_text = len(columns) == 1 and holds_text(frame.cells[columns[0]])
    if labels is not None and is_text and (features == () or not isinstance(table, pd.DataFrame)):
        named = NamedColumns(text=columns[0])
    elif labels is not None and (features is None or (features and isinstance(table, np.ndarray))):
        named = NamedColumns(features=columns)
    elif features is None:
        label = roles_of(frame, NamedColumns(groups=groups)).label
        others = tuple(name for name in columns if name != label)
        is_text = len(others) == 1 and holds_text(frame.cells[others[0]])
        named = NamedColumns(label=label, features=None if is_text else others)
    else:
        named = NamedColumns(features=features)
    roles = roles_of(frame, named._replace(groups=groups), has_label=labels is None)
    if len(_splits_by_column(frame, roles.split)) > 1:
        raise InputError(f"{origin}: column {roles.split!r} must name one split. Give each split's rows apart.")
    if labels is None:
        return _part(frame, roles, Path()), roles
    index = frame.given_index if frame.given_index is not None else pd.RangeIndex(len(frame))
    if isinstance(labels, pd.Series) and not labels.index.equals(index) and set(labels.index) == set(index):
        raise InputError(f"{origin}: its labels are in another order than its rows. Use labels.loc[frame.index].")
    return (_inputs_in(frame, roles, Path()), labels), roles


def _frame_of(table: Any, origin: str) -> Frame:
    cells = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table).infer_objects()
    check_size(len(cells), origin)
    return Frame.of(origin, cells)


def _roles_of_inputs(frame: Frame) -> Roles:
    labels = [name for name in frame.cells if name.lower() in (*LABELS, "y")]
    return roles_of(frame, NamedColumns(drop=",".join(labels)), has_label=False)


def _splits_in(files: list[Path], split: str) -> dict[str, Frame]:
    """The rows of some files by their split, which is that of their sheet or JSON list, or else `split`."""
    shards: dict[str, list[StoredTable]] = {}
    for file in files:
        for name, table in _tables_by_split(file, split):
            shards.setdefault(name, []).append(table)
    frames = {name: _joined(tables) for name, tables in shards.items()}
    check_size(sum(map(len, frames.values())), files[0])
    return frames


def _tables_by_split(file: Path, split: str) -> Iterator[tuple[str, StoredTable]]:
    tables = [read_parquet(file)] if format_of(file) == "parquet" else read_tables(file)
    tables = [_with_points_settled(table) if "," in table.decimal else table for table in tables]
    names = ["train" if table.name.lower() in TRAIN_NAMES else table.name.lower() for table in tables]
    if "train" not in names and len(tables) > 1:
        titles = listed(table.name for table in tables)
        raise InputError(f"{file}: it holds several tables ({titles}). Call the splits train and test.")
    return zip(names if "train" in names else [split], tables, strict=True)


def _with_points_settled(table: StoredTable) -> StoredTable:
    """A table with decimal commas, in which a column of numbers such as 1.234 is read as thousands or refused."""
    frame = table.frame.copy()
    for name, column in frame.select_dtypes(float).items():
        fractions = column[column % 1 > 0].abs()
        if fractions.empty or not (fractions.between(1, 1000).all() and fractions.round(3).equals(fractions)):
            continue
        texts = table.written([name])[name][column.notna()].str.strip()
        if texts.str.fullmatch(r"[-+]?\d{1,3}(\.\d{3})?").all():
            # Whatever writes fractions either keeps their last zeros or drops them, so 1.020 beside 930 is none.
            if not (texts.str.contains(r"\.\d\d0").any() and texts.str.isdigit().any()):
                cause = "may be thousands or a fraction, since other cells have a decimal comma"
                refuse(texts, table.origin, column % 1 > 0, cause)
            frame[name] = numbers_in(texts, table.origin, decimal=",")
    return replace(table, frame=frame)


def _joined(shards: list[StoredTable]) -> Frame:
    """The rows of one or several files, which must have the same columns."""
    first = shards[0]
    if len(shards) == 1:
        return Frame.of(first.origin, first.frame, reread=first.written, decimal=first.decimal)
    if any(set(shard.frame) != set(first.frame) for shard in shards):
        raise InputError(
            f"{listed(shard.origin for shard in shards)}: their columns differ. Give them the same columns."
        )
    lines = [f"{line} of {Path(shard.origin).name}" for shard in shards for line in shard.frame.index]
    cells = pd.concat([shard.frame for shard in shards]).set_axis(lines)

    def written(columns: list[str]) -> pd.DataFrame:
        return pd.concat([shard.written(columns) for shard in shards]).set_axis(lines)

    for name in cells:
        # One file may lack the word that makes a column text, or some of its categories.
        if any(holds_text(shard.frame[name]) for shard in shards) and not holds_text(cells[name]):
            cells[name] = written([name])[name].where(cells[name].notna())
        elif first.frame[name].dtype == "category":
            cells[name] = cells[name].astype("category")
    return Frame.of(str(Path(first.origin).parent), cells, reread=written, decimal=first.decimal)


def _splits_by_column(frame: Frame, column: str | None) -> dict[str, Frame]:
    if column is None:
        return {"train": frame}
    names = frame.filled(column).str.strip().str.lower().replace(dict.fromkeys(TRAIN_NAMES, "train"))
    return {name: frame.part((names == name).to_numpy()) for name in names.unique()}


def _test_part(frame: Frame, roles: Roles, root: Path) -> Part | None:
    labels = [name for name in frame.cells if name.lower() == str(roles.label).lower()]
    if not labels or (frame.written(labels[0]).str.strip() == "").all():
        warn("unused_split", f"{frame.origin}: test rows have no {roles.label!r}, so they are not used")
        return None
    return _part(frame, roles, root)


def _part(frame: Frame, roles: Roles, root: Path) -> Part:
    labels = _labels_in(frame, frame.called(str(roles.label), "it lacks the label"))
    return _inputs_in(frame, roles, root), labels


def _labels_in(frame: Frame, name: str) -> Any:
    """A column as labels: whole numbers if all are, however they are written, and else names. Lists stay lists."""
    column = frame.cells[name]
    if isinstance(column.iloc[0], list | np.ndarray) or (column.dtype.kind == "i" and column.notna().all()):
        return column.tolist()
    codes, names = pd.factorize(frame.filled(name).str.strip().to_numpy(object))
    if names[-1].lower().rstrip(":") in SUMMARIES and (codes == codes[-1]).sum() == 1 and codes[-1] == len(names) - 1:
        raise InputError(
            f"{frame.where(-1)}: this row looks like a total or a summary, and not like an example. Remove it, or if "
            "it is an example, move it above the last row."
        )
    if all(re.fullmatch(r"[-+]?\d{1,9}([.,]0*)?", name) for name in names):
        return np.array([int(re.split("[.,]", name)[0]) for name in names])[codes]
    return names[codes]


def _inputs_in(frame: Frame, roles: Roles, root: Path) -> Inputs:
    """A table's inputs, which keep it for its other columns. Paths of images start from `root`."""
    return replace(_of_their_kind(frame, roles, root), table=frame.with_index())


def _of_their_kind(frame: Frame, roles: Roles, root: Path) -> Inputs:
    if roles.content == "features":
        # Where the names are not quite the training table's, that table finds its columns among all.
        has_its_columns = set(roles.inputs) <= set(frame.cells)
        return Rows(frame, roles.inputs if has_its_columns else tuple(frame.cells), roles.flaw)
    names = [frame.needed(name) for name in roles.inputs]
    if roles.content == "text":
        return Texts([frame.filled(name).tolist() for name in names], f"{frame.where(0)}: column {names[0]!r}")
    if roles.content == "vectors":
        return Array(_vectors(frame.cells[names[0]], frame.origin))
    if roles.content == "images":
        return Images(ImageCells(frame.cells[names[0]], frame.origin))
    files = [file.strip().replace("\\", "/") for file in frame.filled(names[0])]
    return Images(ImageFiles(_folder_of(files[0], root, frame.where(0)), files))


def _vectors(column: pd.Series, origin: str) -> np.ndarray:
    """A column of lists as one array. pandas holds nested lists as arrays of arrays."""

    def stacked(cell: Any) -> np.ndarray:
        is_nested = isinstance(cell[0], list | np.ndarray)
        return np.stack(list(map(stacked, cell))) if is_nested else np.asarray(cell, np.float32)

    what = f"{origin}: column {column.name!r} is not all vectors"
    with as_input_error(what, "Give all vectors the same length.", ValueError, TypeError, IndexError):
        vectors = stacked(column.tolist())
    is_finite = np.isfinite(vectors).reshape(len(vectors), -1).all(1)
    refuse(column, origin, pd.Series(~is_finite, column.index), "holds a number that is not finite")
    return vectors


def _folder_of(file: str, table: Path, where: str) -> Path:
    beside = table if table.is_dir() else table.parent
    for folder in (beside, Path(), *sorted(child for child in beside.iterdir() if child.is_dir())):
        if (folder / file).is_file():
            return folder
    raise InputError(f"{where}: no image {file!r} beside the table or in the working folder. Correct the paths.")
