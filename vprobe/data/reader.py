"""Data is read once for all the checkpoints of a command."""

from functools import lru_cache
from pathlib import Path

from vprobe.data.labels import with_label_noise
from vprobe.data.loading import known_name, load_data, training_part
from vprobe.data.split import Data
from vprobe.runtime.progress import stage

load_once = lru_cache(maxsize=2)(load_data)


@lru_cache(maxsize=1)
def training_data(
    name: str,
    data_dir: str | None,
    size: int | None = None,
    indices: Path | None = None,
    label_noise: float = 0,
    columns: tuple[str | None, str | None] = (None, None),
) -> Data:
    """The data as a model was trained on it. It is read once for all the checkpoints of a command."""
    with stage("reading the data"):
        whole = load_once(known_name(name) or name, data_dir, *columns)
    return with_label_noise(training_part(whole, size, indices), label_noise)


def forget_data() -> None:
    """Data may change between commands."""
    load_once.cache_clear()
    training_data.cache_clear()
