"""The examples that a model was trained on, read once for all the checkpoints of one call."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from vprobe.data.examples import Data, NamedColumns
from vprobe.data.labels import check_classes, with_label_noise
from vprobe.data.loading import known_name, load_data
from vprobe.errors import DAMAGE, InputError, as_input_error
from vprobe.files import read_text
from vprobe.runtime.per_call import PerCall
from vprobe.runtime.progress import stage


class DataReader(PerCall):
    """Reads data, and keeps the last of it. It lives as long as one call, since files may change before the next.

    `data_dir` is where named data sets are. `groups` names a column that is no input.
    """

    def __init__(self, data_dir: str | None = None, groups: str | None = None) -> None:
        super().__init__(data_dir, groups)
        self.groups = groups
        self.data_dir = data_dir
        self._whole = lru_cache(maxsize=2)(load_data)
        self.read = lru_cache(maxsize=2)(self._read)

    def _read(
        self,
        name: str,
        size: int | None = None,
        indices: str | None = None,
        label_noise: float | None = None,
        columns: NamedColumns | None = None,
        data_dir: str | None = None,
    ) -> Data:
        """The data, with only its first `size` training examples, or only those that the file `indices` lists."""
        columns = (columns or NamedColumns())._replace(groups=self.groups)
        with stage("reading the data"):
            data = self._whole(known_name(name) or name, data_dir or self.data_dir, columns)
        check_classes(data)
        available = len(data.train)
        if size and size > available:
            raise InputError(f"{data.name} has {available} training examples, not {size}. Lower the training size.")
        if indices or size:
            train = data.train.take(read_indices(Path(indices), available) if indices else torch.arange(size or 0))
            data = replace(data, train=train, left_over=available - len(train))
        return with_label_noise(data, label_noise or 0)


def read_indices(path: Path, available: int) -> torch.Tensor:
    """The positions from 0 in --train-indices: a .npy or .pt file, a JSON list, or text with one to a line."""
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
