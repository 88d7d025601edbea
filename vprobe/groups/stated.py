"""The groups that a user names with --groups: a column of the table, a file, or an array."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from vprobe.errors import DAMAGE, InputError, as_input_error, listed
from vprobe.groups.identifiers import is_named_as_id, tidy_names
from vprobe.inputs.base import Inputs

REMEDY = "Give one group for each training example, in their order."


def says_none(given: Any) -> bool:
    """Whether --groups says that there are no groups."""
    return isinstance(given, str) and given == "none"


def column_named(given: Any) -> str | None:
    """The column that --groups names, unless it is "none", a file or an array."""
    return given if isinstance(given, str) and not says_none(given) and not Path(given).is_file() else None


def stated_groups(given: Any, inputs: Inputs) -> np.ndarray:
    """The name of each input's group. The user may list them for all of a file that the inputs are a part of."""
    if column := column_named(given):
        if inputs.table is None:
            raise InputError(
                f"--groups {column}: there is no such file, and the data has no columns. Give a file of the groups."
            )
        return tidy_names(inputs.table.filled(inputs.table.called(column, "--groups")).to_numpy()[inputs.rows.numpy()])
    _refuse_another_order(given, inputs)
    is_file = isinstance(given, str | os.PathLike)
    origin = given if is_file else "groups"
    with as_input_error(f"{origin}: not a list of groups", REMEDY, *DAMAGE):
        names = (
            _in_file(Path(given), inputs) if is_file else np.asarray(given.cpu() if hasattr(given, "cpu") else given)
        )
    if names.shape not in ((len(inputs),), (inputs.stored_count,)):
        found = " × ".join(map(str, names.shape)) or "no"
        raise InputError(f"{origin}: it has {found} entries for {len(inputs)} training examples. {REMEDY}")
    texts = tidy_names(names)
    if (is_empty := texts == "").any():
        raise InputError(f"{origin}: entry {is_empty.argmax() + 1} is empty. {REMEDY}")
    return texts if len(texts) == len(inputs) else texts[inputs.rows.numpy()]


def _refuse_another_order(given: Any, inputs: Inputs) -> None:
    own = inputs.plain().index if hasattr(given, "iloc") and inputs.columns else None
    if own is not None and not given.index.equals(own) and set(given.index) == set(own):
        raise InputError("groups: they are in another order than the rows. Use groups.loc[frame.index].")


def _in_file(path: Path, inputs: Inputs) -> np.ndarray:
    """An array; a table of one column, with or without a header; or a table of image files with their groups."""
    from vprobe.tables.files import read_tables  # It imports pandas, which other data does without.

    if path.suffix.lower() == ".npy":
        return np.load(path, allow_pickle=False)
    table = read_tables(path)[0]
    cells = table.written([name for name in table.frame if not str(name).startswith("Unnamed: ")])
    if inputs.file_names() and cells.shape[1] == 2:
        return _by_file(dict(cells.to_numpy()), inputs.file_names(), path)
    if len(named := list(filter(is_named_as_id, map(str, cells)))) == 1 and cells[named[0]].duplicated().any():
        cells = cells[named]
    if cells.shape[1] != 1:
        raise InputError(f"{path}: it has the columns {listed(cells)}. Keep only the one with the groups.")
    names, header = cells.iloc[:, 0].tolist(), str(cells.columns[0])
    lacks_header = len(names) + 1 in (len(inputs), inputs.stored_count)
    if lacks_header and header not in names:
        raise InputError(f"{path}: either {header!r} is a group, or a row is missing. Add a header, or the row.")
    return np.array([header, *names] if lacks_header else names)


def _by_file(groups: dict[str, str], files: list[str], origin: Path) -> np.ndarray:
    """Each file's group. The table may give any end of a file's path, and the longest counts."""
    known = {Path(name.strip().replace("\\", "/")).parts: group for name, group in groups.items()}
    found = []
    for parts in (Path(file).parts for file in files):
        ends = [parts[start:] for start in range(len(parts)) if parts[start:] in known]
        if not ends:
            raise InputError(f"{origin}: its first column lacks {Path(*parts)}. Give each image, and then its group.")
        found.append(known[ends[0]])
    return np.array(found)
