"""Inputs without labels, from any file or Python object that training data may be. Labels that they have are ignored.

Where a set has a training and a test split, the inputs are those of the test split.
"""

import copy
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from vprobe.data import arrays, folders, loading, objects
from vprobe.data.collation import LABEL_KEYS, collated, is_table_row
from vprobe.data.examples import Data, check_size
from vprobe.errors import InputError
from vprobe.files import is_hidden
from vprobe.inputs.base import Inputs, loose_name
from vprobe.inputs.fields import Fields
from vprobe.inputs.image_stores import ImageFiles
from vprobe.inputs.images import Images
from vprobe.inputs.texts import Texts

NAME = "the unlabelled data"


def read_unlabelled(given: Any, training: Data, data_dir: str | None = None) -> Inputs:
    """The inputs that a name, a path or an object holds, in the form of the training inputs."""
    is_named = isinstance(given, str | os.PathLike)
    name = os.fspath(given) if is_named else NAME
    inputs = _from_name(name, training, data_dir) if is_named else _from_object(given, training)
    check_size(len(inputs), name)
    return training.train.inputs.conformed(inputs, name)


def keys_of(inputs: Inputs, training: Data) -> list[int]:
    """A hash of each input as it is written. A row's is of the training table's columns, whichever a model takes."""
    if inputs.columns and inputs.table is not None and training.train.inputs.table is not None:
        from vprobe.inputs.rows import Rows

        known = set(map(loose_name, training.train.inputs.table.cells)) - {loose_name(training.roles.label)}
        inputs = Rows(inputs.table, tuple(sorted(name for name in inputs.table.cells if loose_name(name) in known)))
    sentences = inputs if isinstance(inputs, Texts) else getattr(inputs, "sentences", None)
    keys = inputs.keys.exact if sentences is None else sentences.keys.unordered
    return (keys % np.uint64(2**48)).tolist()


def shown_cells(inputs: Inputs, training: Data) -> dict[str, list[str]]:
    """What a person needs to label the inputs: a table's inputs and IDs as they are written, or the files' names."""
    table, roles = inputs.table, training.roles
    if table is None or (roles and roles.content in ("images", "vectors")):
        files = list(map(os.path.normpath, inputs.file_names()))
        return {"file": files} if files else {"input": list(map(inputs.line, range(len(inputs))))}
    taken = set(map(loose_name, inputs.columns or (roles.inputs if roles else table.cells)))
    # Another column may hold a model's answers, unless each of its cells is distinct and none is a fraction.
    ids = {name for name, cells in table.cells.items() if cells.dtype.kind != "f" and cells.astype(str).is_unique}
    names = [name for name in table.cells if name in ids or loose_name(name) in taken]
    return dict(table.all_written()[names].iloc[inputs.rows.numpy()].to_dict("list"))


def _from_name(name: str, training: Data, data_dir: str | None) -> Inputs:
    loading.check_data_name(name)
    path = Path(name).expanduser()
    if ".py:" in name:
        with loading.splits_from(name) as splits:
            return _from_object(splits[1] if len(splits) > 1 else splits[0], training)
    if loading.known_name(name) or loading.holds_cifar(path):
        data = loading.load_data(name, data_dir)
        return (data.test or data.train).inputs
    if path.suffix.lower() == ".npz":
        return arrays.read_npz_inputs(path)
    files = [file for file in sorted(path.rglob("*")) if not is_hidden(file, path)] if path.is_dir() else [path]
    files = _of_test_split(path, [file for file in files if file.is_file()])
    images = [str(file) for file in files if file.suffix.lower() in folders.EXTENSIONS]
    if images and isinstance(training.train.inputs, Images):
        return Images(ImageFiles(Path(), images))
    if tables := list(filter(loading.is_table_file, files)):
        from vprobe.data.table import read_table_inputs  # It imports pandas, which other data does without.

        return read_table_inputs(path, tables, training.roles)
    raise InputError(f"{name}: no inputs like the training data's. Give a table, a folder of images or an .npz.")


def _of_test_split(root: Path, files: list[Path]) -> list[Path]:
    """All of the files, unless the names at the top show a training split beside a test split."""

    def of_split(name: str) -> list[Path]:
        return [file for file in files if name in folders.words_in(_top_of(file.relative_to(root)))]

    if root.is_file() or not any(map(of_split, folders.TRAIN_NAMES)):
        return files
    return next(filter(None, map(of_split, folders.TEST_NAMES)), files)


def _top_of(path: Path) -> str:
    """A table's whole path, and an image's first folder. Further down, "train" may be a class."""
    return path.parts[0] if path.suffix.lower() in folders.EXTENSIONS else str(path)


def _from_object(given: Any, training: Data) -> Inputs:
    like = training.train.inputs
    parts = like.positional if isinstance(like, Fields) and like.positional else 1
    given = objects.with_lists(given)
    if isinstance(given, tuple | list) and given and _holds_many(given[0]) and len(given) <= parts + 1:
        given = given[0] if parts == 1 or isinstance(given[0], tuple | list) else tuple(given[:parts])
    if hasattr(given, "to_pandas") and is_table_row(given[0]):
        given = given.to_pandas()
    if objects.is_table(given) or (isinstance(given, list) and given and training.roles and is_table_row(given[0])):
        from vprobe.data.table import frame_inputs

        return frame_inputs(given, NAME, training.roles)
    (inputs, _), _ = objects.as_part(_with_zeros_as_labels(given, parts), "unlabelled")
    return inputs


def _holds_many(part: Any) -> bool:
    """Whether an item holds many inputs, as the first half of (inputs, labels) does."""
    if isinstance(part, tuple | list):
        return objects.is_table(list(part)) or (len(part) > 0 and all(map(_holds_many, part)))
    return isinstance(part, Mapping) or getattr(part, "ndim", 0) > 0


def _with_zeros_as_labels(given: Any, parts: int) -> Any:
    """The same inputs in a form that training data may have."""
    if isinstance(given, Mapping):
        inputs = {name: value for name, value in given.items() if name not in LABEL_KEYS}
        return inputs, np.zeros(len(next(iter(inputs.values()))), int)
    if isinstance(given, tuple):
        return given, np.zeros(len(given[0]), int)
    if hasattr(given, "shape") and not hasattr(given, "column_names"):
        return given, np.zeros(given.shape[0], int)
    loader = copy.copy(given) if isinstance(given, DataLoader) else DataLoader(given, 256, collate_fn=collated)
    loader.collate_fn = partial(_labelled_batch, loader.collate_fn, parts)
    return loader


def _labelled_batch(collate: Callable[[Any], Any], parts: int, examples: Any) -> Any:
    batch = collate(examples)
    items = [batch] if isinstance(batch, Tensor | Mapping) else batch[:parts]
    if isinstance(items[0], Mapping | tuple | list):
        return _with_zeros_as_labels(items[0] if isinstance(items[0], Mapping) else tuple(items[0]), parts)
    return *items, torch.zeros(len(items[0]), dtype=torch.long)
