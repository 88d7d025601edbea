"""Inputs that pass through a function as they are read: a scaler, or a model that is no network."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.frames import Frame
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import Source, Split
from vprobe.data.text import Texts
from vprobe.files import digest


class Transformed(Source):
    """`function` gets what `as_held` gives. Stand-ins are made from the `original`, and pass through it too."""

    def __init__(self, original: Source, function: Callable[[Any], Any]) -> None:
        self.original = original
        self.function = function
        self.reading = original.reading

    def read(self, rows: Tensor, preprocess: Preprocess) -> Tensor:
        """The function's result."""
        result = self.function(as_held(self.original, rows))
        return torch.tensor(np.asarray(result.toarray() if hasattr(result, "toarray") else result, np.float32))

    def fingerprint(self, rows: Tensor) -> bytes:
        """That of the original."""
        return self.original.fingerprint(rows)


def outputs_digest(split: Split) -> str:
    """A hash of what a split's function does: to some of its rows and, for a table, to rows that mix their cells."""
    source, rows = split.source, split.sample(256, "outputs").rows
    assert isinstance(source, Transformed)
    outputs = [source.read(rows, split.preprocess)]
    if isinstance(source.original, Frame):
        cells = source.original.exact(rows)
        mixed = cells.where(torch.arange(cells.shape[1]) % 2 == 0, cells.roll(1, 0))
        table = Transformed(Frame(mixed.numpy(), source.original.columns), source.function)
        outputs.append(table.read(torch.arange(len(rows)), split.preprocess))
    return digest(torch.cat(outputs).round(decimals=4).tolist(), 64)


def as_held(source: Source, rows: Tensor) -> Any:
    """These rows as a user of scikit-learn holds them: a DataFrame, a list of sentences, or an array."""
    if isinstance(source, Frame):
        return source.frame(rows)
    if isinstance(source, Texts):
        return [" ".join(sentences) for sentences in source.of_rows(rows)]
    return Batch.of(source.read(rows, Preprocess())).values.numpy()
