"""Inputs without labels, from any file or Python object that training data may be. Labels that they have are ignored.

Where a set has a training and a test split, the inputs are those of the test split.
"""

import copy
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from vprobe.data import arrays, folders, objects
from vprobe.data.examples import LABEL_KEYS, collated, is_table_row
from vprobe.data.fields import Fields
from vprobe.data.images import ImageFiles
from vprobe.data.loading import check_data_name, is_table, known_name, load_data
from vprobe.data.split import Source, Split, check_size
from vprobe.errors import InputError, as_input_error, naming
from vprobe.files import is_hidden
from vprobe.usercode import load_callable

ROLE = "unlabelled"


def read_unlabelled(given: Any, like: Source, data_dir: str | None = None) -> Split:
    """`like` holds the training inputs, and says which columns or parts count. Every label of the result is 0."""
    is_named = isinstance(given, str | os.PathLike)
    source, count = _from_name(os.fspath(given), like, data_dir) if is_named else _from_object(given, like)
    check_size(count, given if is_named else "the unlabelled data")
    return Split.of(source, torch.zeros(count))


def _from_name(name: str, like: Source, data_dir: str | None) -> tuple[Source, int]:
    check_data_name(name)
    path = Path(name).expanduser()
    if ".py:" in name:
        with as_input_error(f"{name}: it failed", "Fix it.", Exception), naming(name), redirect_stdout(sys.stderr):
            return _from_object(_test_part(load_callable(name)()), like)
    if known_name(name) or (path.is_dir() and _holds_cifar(path)):
        data = load_data(name, data_dir)
        split = data.test or data.train
        return split.source, len(split)
    if path.suffix.lower() == ".npz":
        return arrays.read_npz_inputs(path)
    files = [file for file in sorted(path.rglob("*")) if not is_hidden(file, path)] if path.is_dir() else [path]
    files = _of_test_split(path, [file for file in files if file.is_file()])
    images = [file for file in files if file.suffix.lower() in folders.EXTENSIONS]
    if images and like.raw_images:
        return ImageFiles(Path(), list(map(str, images))), len(images)
    if tables := list(filter(is_table, files)):
        from vprobe.data.table import read_table_inputs  # It imports pandas, which other data does without.

        return read_table_inputs(path, tables, like.roles)
    raise InputError(f"{name}: no inputs like the training data's. Give a table, a folder of images or an .npz.")


def _holds_cifar(folder: Path) -> bool:
    is_python_release = folder.name == "cifar-10-batches-py" or (folder / "cifar-10-batches-py").is_dir()
    return is_python_release or arrays.cifar_binary_folder(folder) is not None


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


def _test_part(given: Any) -> Any:
    """Of what a callable returns: inputs, (train, test), or a dict of splits."""
    if isinstance(given, Mapping) and "train" in given:
        return next(given[name] for name in (*folders.TEST_NAMES, "train") if name in given)
    has_two = isinstance(given, tuple | list) and len(given) == 2
    return given[1] if has_two and not objects.is_pair(given) and not isinstance(given[0], str) else given


def _from_object(given: Any, like: Source) -> tuple[Source, int]:
    parts = like.positional if isinstance(like, Fields) and like.positional else 1
    given = objects.with_lists(given)
    if isinstance(given, tuple | list) and given and _is_whole(given[0]) and len(given) <= parts + 1:
        given = given[0] if parts == 1 or isinstance(given[0], tuple | list) else tuple(given[:parts])
    if hasattr(given, "to_pandas") and is_table_row(given[0]):
        given = given.to_pandas()
    if like.roles is not None and _are_rows(given):
        from vprobe.data.table import frame_inputs

        return frame_inputs(given, f"the {ROLE} data", like.roles)
    source, labels = objects.as_part(_with_zeros_as_labels(given, parts), ROLE)
    return source, len(labels)


def _is_whole(part: Any) -> bool:
    """Whether it holds many inputs, as the first half of (inputs, labels) does."""
    if isinstance(part, tuple | list):
        return len(part) > 0 and (all(isinstance(item, str) for item in part[:9]) or all(map(_is_whole, part)))
    return isinstance(part, Mapping) or getattr(part, "ndim", 0) > 0


def _are_rows(given: Any) -> bool:
    """Whether pandas can make a table of it."""
    is_list = isinstance(given, list) and len(given) > 0 and (isinstance(given[0], str) or is_table_row(given[0]))
    return is_list or hasattr(given, "iloc") or (isinstance(given, np.ndarray) and given.dtype.kind in "OU")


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
