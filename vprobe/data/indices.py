"""The file of --train-indices, which lists the examples that a model was trained on."""

import re
from pathlib import Path

import numpy as np
import torch

from vprobe.errors import DAMAGE, InputError, as_input_error
from vprobe.files import read_text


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
