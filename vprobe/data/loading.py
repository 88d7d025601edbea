"""What --data, --train-size and --train-indices name."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from vprobe.data import arrays, folders, objects
from vprobe.data.labels import assemble
from vprobe.data.named import NAMED, load_named
from vprobe.data.split import Data
from vprobe.errors import InputError, UsageError, brief, unknown
from vprobe.runtime.files import read_text
from vprobe.runtime.usercode import load_callable


def known_name(name: str) -> str | None:
    """The named set that `name` spells, unless it is another spelling and also a path."""
    spellings = {re.sub(r"[-_ ]", "", known): known for known in NAMED}
    if name in NAMED or not Path(name).exists():
        return spellings.get(re.sub(r"[-_ ]", "", name.lower()))
    return None


def load_data(name: str, data_dir: str | Path | None = None) -> Data:
    if known := known_name(name):
        return load_named(known, data_dir)
    if ".py:" in name:
        return _from_callable(name)
    path = Path(name).expanduser()
    if not path.exists():
        if len(path.parts) > 1 or path.suffix:
            raise InputError(f"{name}: no such file or folder. Check the path given as data.")
        raise UsageError(f"{unknown('data set', name, NAMED)} A path works too.")
    from vprobe.data import parquet

    if path.is_dir():
        if binary := arrays.cifar_binary_folder(path):
            return arrays.read_cifar_binary(binary)
        if path.name == "cifar-10-batches-py" or (path / "cifar-10-batches-py").is_dir():
            return load_named("cifar10", path.parent if path.name == "cifar-10-batches-py" else path)
        return parquet.read_parquet(path) if parquet.parquet_files(path) else folders.read_folders(path)
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path)
    if path.suffix.lower() == ".parquet":
        return parquet.read_parquet(path)
    raise InputError(
        f"{path}: not a kind of data that vprobe reads. Give a folder, .npz, .parquet or FILE.py:CALLABLE."
    )


load_once = lru_cache(maxsize=2)(load_data)


def _from_callable(reference: str) -> Data:
    """The callable returns a training split, (train, test), or a dict with those keys."""
    function = load_callable(reference)
    notes: list[str] = []
    try:
        given = function()
        if isinstance(given, dict) and "train" in given:
            train, test = given["train"], given.get("test", given.get("val"))
        elif isinstance(given, tuple | list) and len(given) == 2 and not objects.is_pair(given):
            train, test = given
        else:
            train, test = given, None
        parts = (
            objects.as_part(train, "training", notes),
            None if test is None else objects.as_part(test, "test", notes),
        )
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"it failed ({brief(error)}). Fix it and run again."
        raise InputError(f"{reference}: {cause}") from error
    return assemble(reference, *parts, notes)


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
    try:
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
        elif path.suffix.lower() in (".pt", ".pth"):
            values = np.asarray(torch.load(path, map_location="cpu", weights_only=True))
        else:
            values = _indices_in_text(read_text(path))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: not a list of indices ({brief(error)}). {remedy}") from error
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
