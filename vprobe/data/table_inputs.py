"""The input columns of a table's rows become a source: features, vectors, text or images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vprobe.data.features import Features
from vprobe.data.images import ImageFiles, SpooledImages
from vprobe.data.roles import Roles, column_called
from vprobe.data.split import ArraySource, Source
from vprobe.data.text import Texts
from vprobe.errors import InputError, as_input_error
from vprobe.tables.cells import Cells


class TableInputs:
    """Rows are added a chunk at a time. `first` is the first chunk, and is added like the rest."""

    def __init__(self, first: Cells, roles: Roles, has_types: bool) -> None:
        self.roles = roles
        self.first_row = f"{first.origin}, row {first.frame.index[0]}"
        self.numbers: list[np.ndarray] = []
        self.texts: list[list[str]] = [[] for _ in roles.inputs]
        self.images = SpooledImages() if roles.kind == "images" else None
        self.features = Features(first, self._names(first), has_types, roles.flaw) if roles.kind == "features" else None

    def add(self, cells: Cells) -> None:
        """Keep these rows' inputs."""
        names = self._names(cells)
        if self.images is not None:
            self.images.extend(cells.frame[names[0]], cells.origin)
        elif self.features is not None:
            self.features.add(cells, names)
        elif self.roles.kind == "vectors":
            self.numbers.append(self._vectors(cells, names[0]))
        else:
            for kept, name in zip(self.texts, names, strict=True):
                filled(cells, name)
                kept += map(str, cells.frame[name])

    def source(self, root: Path) -> Source:
        """All that was added. Paths of images start from `root`."""
        source = self._source(root)
        source.roles, source.reading = self.roles, self.roles.reading
        return source

    def _names(self, cells: Cells) -> list[str]:
        return [column_called(cells, name, "it lacks a column") for name in self.roles.inputs]

    def _vectors(self, cells: Cells, name: str) -> np.ndarray:
        what = f"{cells.origin}: column {name!r} is not all vectors"
        with as_input_error(what, "Give each one length.", ValueError, TypeError):
            vectors = np.array(cells.frame[name].tolist(), np.float32)
            if self.numbers and vectors.shape[1:] != self.numbers[0].shape[1:]:
                raise ValueError("their lengths differ")
        is_finite = np.isfinite(vectors).reshape(len(vectors), -1).all(1)
        cells.refuse(name, pd.Series(~is_finite, cells.frame.index), "holds a number that is not finite")
        return vectors

    def _source(self, root: Path) -> Source:
        if self.roles.kind == "text":
            return Texts(self.texts, f"{self.first_row}: column {self.roles.inputs[0]!r}")
        if self.roles.kind == "image files":
            files = [name.strip().replace("\\", "/") for name in self.texts[0]]
            return ImageFiles(_folder_of(files[0], root, self.first_row), files)
        if self.features is not None:
            return self.features.source()
        return self.images or ArraySource(np.concatenate(self.numbers))


def filled(cells: Cells, name: Any) -> list[str]:
    """A column's cells as text. An empty one is refused."""
    texts = cells.texts(name)
    if None in texts:
        line = cells.frame.index[texts.index(None)]
        raise InputError(
            f"{cells.origin}, row {line}: the cell in column {name!r} is empty. Fill it, or remove the row."
        )
    return list(filter(None, texts))


def _folder_of(file: str, table: Path, where: str) -> Path:
    beside = table if table.is_dir() else table.parent
    for folder in (beside, Path(), *sorted(child for child in beside.iterdir() if child.is_dir())):
        if (folder / file).is_file():
            return folder
    raise InputError(f"{where}: no image {file!r} beside the table or in the working folder. Correct the paths.")
