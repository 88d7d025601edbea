"""A private, bounded cache on disk for small results that are slow to compute."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from platformdirs import user_cache_path
from pydantic import TypeAdapter

from vprobe.files import digest, write_atomically

T = TypeVar("T")
MOST_FILES, MOST_BYTES = 5000, 256 * 2**20


class Cache(Generic[T]):
    """Stored values of one type. A key is anything that JSON can hold, and must cover all that its value depends on."""

    def __init__(self, name: str, kind: type[T]) -> None:
        self._name = name
        self._adapter = TypeAdapter(kind)

    def get(self, key: object) -> T | None:
        """The value stored under this key, or None if it is missing or damaged."""
        file = self._file(key)
        with suppress(OSError):
            os.utime(file)  # Pruning goes by the time of last use.
        with suppress(OSError, ValueError):
            return self._adapter.validate_json(file.read_bytes())
        return None

    def put(self, key: object, value: T) -> None:
        """Store a value. A cache that cannot be written to is no error, since it costs only time."""
        file = self._file(key)
        with suppress(OSError):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(file, self._adapter.dump_json(value, warnings=False))
            _prune(file.parent)

    def _file(self, key: object) -> Path:
        # Downloaded data sets may lie in the cache folder too, so results have a subfolder to themselves.
        root = Path(os.environ.get("VPROBE_CACHE_DIR") or user_cache_path("vprobe"))
        return root / "vprobe-results" / f"{self._name}-{digest([key, _own_code()], 32)}.json"


def _prune(folder: Path) -> None:
    """Delete the results that were used longest ago, until the rest are within both limits."""
    statuses = {file: file.stat() for file in folder.glob("*.json")}
    size = 0
    for count, file in enumerate(sorted(statuses, key=lambda file: -statuses[file].st_mtime_ns), 1):
        size += statuses[file].st_size
        if count > MOST_FILES or size > MOST_BYTES:
            file.unlink(missing_ok=True)


@cache
def _own_code() -> str:
    """A hash of vprobe's source, so that no result outlives the code that made it."""
    files = sorted(file for file in Path(__file__).parent.rglob("*") if file.suffix in (".py", ".json"))
    return digest([file.read_text(encoding="utf-8") for file in files])
