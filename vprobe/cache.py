"""Small results that are slow to compute, kept on disk. Any of them can be computed again."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from platformdirs import user_cache_path
from pydantic import TypeAdapter

from vprobe.files import digest, write_atomically

T = TypeVar("T")


class Cache(Generic[T]):
    """Values of one type. A key is anything that JSON can hold, and must cover all that its value depends on."""

    def __init__(self, name: str, kind: type[T]) -> None:
        self._name = name
        self._adapter = TypeAdapter(kind)

    def get(self, key: object) -> T | None:
        """None if it is not there, or is damaged."""
        with suppress(OSError, ValueError):
            return self._adapter.validate_json(self._file(key).read_bytes())
        return None

    def put(self, key: object, value: T) -> None:
        """A folder that cannot be written to costs only time."""
        with suppress(OSError):
            write_atomically(self._file(key), self._adapter.dump_json(value, warnings=False))

    def _file(self, key: object) -> Path:
        folder = Path(os.environ.get("VPROBE_CACHE_DIR") or user_cache_path("vprobe"))
        return folder / self._name / f"{digest([key, _own_code()], 32)}.json"


@cache
def _own_code() -> str:
    """A hash of vprobe's source, so that no result outlives the code that made it."""
    return digest([file.read_text(encoding="utf-8") for file in sorted(Path(__file__).parent.rglob("*.py"))])
