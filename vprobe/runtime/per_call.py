"""Holders of work that the jobs of one call share, also in a worker process."""

import uuid
from functools import lru_cache
from typing import Any


class PerCall:
    """An object that is sent to a worker empty. There, all jobs of the same call get one such object."""

    def __init__(self, *arguments: object) -> None:
        self._recipe = type(self), arguments, uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_this_worker, self._recipe


@lru_cache(maxsize=2)
def _in_this_worker(kind: type, arguments: tuple[object, ...], call: str) -> PerCall:
    return kind(*arguments)
