"""What --data, --train-size and --train-indices name."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from vprobe.data import arrays, folders, objects
from vprobe.data.labels import assemble, with_label_noise
from vprobe.data.named import NAMED, load_named
from vprobe.data.split import Data
from vprobe.errors import DAMAGE, InputError, UsageError, explained, naming, unknown
from vprobe.runtime.files import read_text
from vprobe.runtime.usercode import load_callable


def known_name(name: str) -> str | None:
    """The named set that `name` spells, unless it is another spelling and also a path."""
    spellings = {re.sub(r"[-_ ]", "", known): known for known in NAMED}
    if name in NAMED or not Path(name).exists():
        return spellings.get(re.sub(r"[-_ ]", "", name.lower()))
    return None


def load_data(name: str, data_dir: str | Path | None = None) -> Data:
    """Read a named set, a path, or FILE.py:CALLABLE."""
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


@lru_cache(maxsize=1)
def training_data(
    name: str, data_dir: str | None, size: int | None = None, indices: Path | None = None, label_noise: float = 0
) -> Data:
    """The data as a model was trained on it. It is read once for all the checkpoints of a command."""
    return with_label_noise(training_part(load_once(known_name(name) or name, data_dir), size, indices), label_noise)


def forget_data() -> None:
    """Data may change between commands."""
    load_once.cache_clear()
    training_data.cache_clear()


def _from_callable(reference: str) -> Data:
    """The callable returns a training split, (train, test), or a dict with those keys."""
    function = load_callable(reference)
    notes: list[str] = []
    with explained(f"{reference}: it failed", "Fix it and run again.", Exception), naming(reference):
        train, test = function(), None
        if isinstance(train, dict) and "train" in train:
            train, test = train["train"], train.get("test", train.get("val"))
        elif isinstance(train, tuple | list) and len(train) == 2 and not objects.is_pair(train):
            train, test = train
        parts = (
            objects.as_part(train, "training", notes),
            None if test is None else objects.as_part(test, "test", notes),
        )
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
    with explained(f"{path}: not a list of indices", remedy, *DAMAGE):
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
