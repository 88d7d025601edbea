"""The examples that a model was trained on, read once for all the checkpoints of one call."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch

from vprobe.data.examples import Data, NamedColumns
from vprobe.data.indices import read_indices
from vprobe.data.labels import check_classes, with_label_noise
from vprobe.data.loading import known_name, load_data
from vprobe.errors import InputError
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
            data = self._whole(known_name(name) or name, data_dir or self.data_dir, *columns)
        check_classes(data)
        available = len(data.train)
        if size and size > available:
            raise InputError(f"{data.name} has {available} training examples, not {size}. Lower the training size.")
        if indices or size:
            train = data.train.take(read_indices(Path(indices), available) if indices else torch.arange(size or 0))
            data = replace(data, train=train, left_over=available - len(train))
        return with_label_noise(data, label_noise or 0)
