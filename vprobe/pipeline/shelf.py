"""What the models of one call share, such as their groups and their stand-ins."""

from collections.abc import Callable
from typing import Any, TypeVar

from vprobe.runtime.per_call import PerCall

T = TypeVar("T")
MOST_KEPT = 3


class Shelf(PerCall):
    """The last few things of each kind. Models that ask for one with the same key get the very same thing."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[str, dict[object, Any]] = {}

    def get(self, kind: str, key: object, make: Callable[[], T], most: int | None = MOST_KEPT) -> T:
        """The thing that is kept under this key, or else a new one. The `most` that were used last are kept."""
        kept = self._kept.setdefault(kind, {})
        if key not in kept and len(kept) == most:
            del kept[next(iter(kept))]
        kept[key] = kept.pop(key) if key in kept else make()
        return kept[key]
