"""Data is read once for all the checkpoints of one call."""

import uuid
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from vprobe.data.labels import with_label_noise
from vprobe.data.loading import known_name, load_data, training_part
from vprobe.data.split import Data
from vprobe.runtime.progress import stage


class DataReader:
    """It lives as long as one call, since files may change before the next. A worker process gets one of its own.

    `data_dir` is where named data sets are.
    """

    def __init__(self, data_dir: str | None = None, call: str | None = None) -> None:
        self.data_dir = data_dir
        self._call = call or uuid.uuid4().hex
        self._whole = lru_cache(maxsize=2)(load_data)
        self.read = lru_cache(maxsize=2)(self._read)

    def _read(
        self,
        name: str,
        size: int | None = None,
        indices: str | None = None,
        label_noise: float | None = None,
        columns: tuple[Any, ...] = (),
        data_dir: str | None = None,
    ) -> Data:
        """The data as a model was trained on it. `columns` are the last arguments of `load_data`."""
        label, text, drop, features = columns or (None,) * 4
        with stage("reading the data"):
            whole = self._whole(known_name(name) or name, data_dir or self.data_dir, label, text, drop, features)
        data = training_part(whole, size, Path(indices) if indices else None)
        return with_label_noise(replace(data, left_over=len(whole.train) - len(data.train)), label_noise or 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reader_in_this_worker, (self.data_dir, self._call)


@lru_cache(maxsize=1)
def _reader_in_this_worker(data_dir: str | None, call: str) -> DataReader:
    return DataReader(data_dir, call)
