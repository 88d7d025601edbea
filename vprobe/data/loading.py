"""What --data, --train-size and --train-indices name."""

import multiprocessing
import re
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from vprobe.data import arrays, folders, objects
from vprobe.data.labels import assemble
from vprobe.data.named import NAMED, load_named
from vprobe.data.split import Data
from vprobe.errors import DAMAGE, InputError, UsageError, as_input_error, naming, unknown
from vprobe.files import is_hidden, read_text, uncompressed_name
from vprobe.notes import collected_notes
from vprobe.tables.reading import SUFFIXES
from vprobe.usercode import load_callable

_TRAINING_TABLE = re.compile(r"(.*[^a-z])?train(ing)?([^a-z]*|_data|_set)")


def known_name(name: str) -> str | None:
    """The named set that `name` spells, unless it is another spelling and also a path."""
    spellings = {re.sub(r"[-_ ]", "", known): known for known in NAMED}
    if name in NAMED or not Path(name).exists():
        return spellings.get(re.sub(r"[-_ ]", "", name.lower()))
    return None


def load_data(
    name: str,
    data_dir: str | Path | None = None,
    label: str | None = None,
    text: str | None = None,
    drop: str | None = None,
    features: tuple[str, ...] | None = None,
) -> Data:
    """Read a named set, a path, or FILE.py:CALLABLE. `label`, `text` and `drop` name a table's columns, with commas."""
    check_data_name(name)
    path = Path(name).expanduser()
    known = known_name(name)
    tables = [] if known or ".py:" in name else _tables_at(path)
    if not tables and (label or text or drop):
        raise UsageError(f"--label, --text and --drop name a table's columns, and {name} is no table. Leave them out.")
    # Standard output is for results, and a download or the user's code may print.
    with collected_notes() as notes, redirect_stdout(sys.stderr):
        if tables:
            data = _from_tables(path, tables, label, text, drop, features or ())
        elif known:
            data = load_named(known, data_dir)
        else:
            data = _from_callable(name) if ".py:" in name else _from_path(path)
    return replace(data, notes=tuple(notes))


def check_data_name(name: str) -> None:
    """Refuse, without reading anything, what is neither a named set, nor a path, nor code."""
    path = Path(name).expanduser()
    if known_name(name) or ".py:" in name or path.exists():
        return
    if len(path.parts) > 1 or path.suffix:
        raise InputError(f"{name}: no such file or folder. Check the path given as data.")
    raise UsageError(f"{unknown('data set', name, NAMED)} A path works too.")


def _from_path(path: Path) -> Data:
    if path.is_dir():
        if binary := arrays.cifar_binary_folder(path):
            return arrays.read_cifar_binary(binary)
        if path.name == "cifar-10-batches-py" or (path / "cifar-10-batches-py").is_dir():
            return load_named("cifar10", path.parent if path.name == "cifar-10-batches-py" else path)
        return folders.read_folders(path)
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path)
    kinds = "a folder, a table (.csv, .xlsx, .json or .parquet), .npz or FILE.py:CALLABLE"
    raise InputError(f"{path}: not a kind of data that vprobe reads. Give {kinds}.")


def _tables_at(path: Path) -> list[Path]:
    """A table, or a folder's tables, unless it also has class folders of images, which go first."""
    if not path.is_dir():
        return [path] if is_table(path) else []
    nested = (file for pattern in ("*", "*/*", "*/*/*") for file in path.glob(pattern + ".parquet"))
    if found := sorted(file for file in nested if not is_hidden(file, path)):
        return found
    tables = sorted(file for file in path.iterdir() if is_table(file) and not is_hidden(file, path))
    tables = [file for file in tables if not _is_packed_copy(file)]
    training = [file for file in map(uncompressed_name, tables) if _TRAINING_TABLE.fullmatch(file.stem.lower())]
    if not training or arrays.cifar_binary_folder(path) or (path / "cifar-10-batches-py").is_dir():
        return []
    has_classes = any(child.is_dir() for name in folders.TRAIN_NAMES for child in (path / name).glob("[!.]*"))
    may_be_listing = all(file.suffix.lower() in (".txt", ".json") for file in training)
    return [] if has_classes or (may_be_listing and any(map(Path.is_dir, path.iterdir()))) else tables


def is_table(file: Path) -> bool:
    """By its name."""
    return uncompressed_name(file).suffix.lower() in SUFFIXES and file.is_file()


def _is_packed_copy(file: Path) -> bool:
    """Such as train.csv.gz or train.xlsx beside train.csv."""
    plain = file.with_suffix(".csv") if file.suffix.lower() == ".xlsx" else uncompressed_name(file)
    return plain != file and plain.is_file()


def _from_tables(
    path: Path, files: list[Path], label: str | None, text: str | None, drop: str | None, features: tuple[str, ...]
) -> Data:
    from vprobe.data import roles, table  # They import pandas, which other data does without.

    texts, dropped = (tuple(map(str.strip, names.split(","))) if names else () for names in (text, drop))
    if len(texts) > 2:
        raise UsageError(f"--text {text}: give one column, or two for pairs.")
    return table.read_tables(path, files, roles.NamedColumns(label, texts, dropped, features))


def _from_callable(reference: str) -> Data:
    """The callable returns a training split, (train, test), or a dict with those keys."""
    function = load_callable(reference)
    with as_input_error(f"{reference}: it failed", "Fix it and run again.", Exception), naming(reference):
        given = objects.with_lists(function())
        if isinstance(given, dict) and "train" in given:
            train, *tests = (given[name] for name in ("train", *folders.TEST_NAMES) if name in given)
        elif isinstance(given, tuple | list) and len(given) == 2 and not objects.is_pair(given):
            train, *tests = given
        else:
            train, tests = given, []
        training = objects.as_part(_without_spawned_workers(train), "training")
        others = [objects.as_part(_without_spawned_workers(test), "test") for test in tests if test is not None]
    return replace(assemble(reference, training, others), label_names=objects.label_names_of(train))


def _without_spawned_workers(given: Any) -> Any:
    """A process that is not forked cannot import the classes of the user's file, so their loader reads in this one."""
    if isinstance(given, DataLoader) and given.num_workers:
        contexts = multiprocessing, given.multiprocessing_context or multiprocessing
        if any(context.get_start_method() != "fork" for context in contexts):
            given.num_workers = given.timeout = 0
    return given


def training_part(data: Data, size: int | None = None, indices: Path | None = None) -> Data:
    """Keep the examples that the model was trained on: the first `size`, or those listed in a file."""
    available = len(data.train)
    if indices is not None:
        return replace(data, train=data.train.subset(read_indices(indices, available)))
    if size is None:
        return data
    if size > available:
        raise InputError(f"{data.name} has {available} training examples, not {size}. Lower the training size.")
    return replace(data, train=data.train.subset(torch.arange(size)))


def read_indices(path: Path, available: int) -> torch.Tensor:
    """Positions from 0, in a .npy or .pt file, a JSON list, or text with one to a line."""
    remedy = "List each training example's position once, counting from 0."
    with as_input_error(f"{path}: not a list of indices", remedy, *DAMAGE):
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
        elif path.suffix.lower() in (".pt", ".pth"):
            values = np.asarray(torch.load(path, map_location="cpu", weights_only=True))
        else:
            values = _indices_in_text(read_text(path))
    if values.dtype == bool and values.shape == (available,):
        values = np.flatnonzero(values)
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "iuf" or (values % 1 != 0).any():
        raise InputError(f"{path}: not a flat list of whole numbers. {remedy}")
    if values.min() < 0 or values.max() >= available:
        raise InputError(
            f"{path}: indices run from {values.min():.0f} to {values.max():.0f}, "
            f"but the data has {available} training examples. {remedy}"
        )
    if len(np.unique(values)) < len(values):
        raise InputError(f"{path}: an index stands more than once. {remedy}")
    return torch.from_numpy(np.sort(values).astype(np.int64))


def _indices_in_text(text: str) -> np.ndarray:
    text = text.strip()
    if text.startswith("["):
        if not text.endswith("]"):
            raise ValueError("the list is cut short")
        return np.array(text[1:-1].split(","), dtype=float)
    lines = [line.replace('"', "").strip(" \t,;") for line in text.split("\n") if not line.lstrip().startswith("#")]
    rows = [re.split(r"[\s,;]+", line) for line in lines if line]
    if rows and len(rows[0]) == 1 and re.fullmatch(r"[A-Za-z_]+", rows[0][0]):
        rows = rows[1:]
    if len(rows) > 1 and max(map(len, rows)) > 1:
        raise ValueError("it has several columns")
    return np.array([cell for row in rows for cell in row], dtype=float)
