"""Calls to glibc's allocator, which otherwise holds on to the memory of freed images. Elsewhere they do nothing."""

import ctypes
from contextlib import suppress

M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Let all threads use one heap, so that each can use what another has freed. It holds for the whole process."""
    _call("mallopt", M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Give the system back the memory that is no longer in use."""
    _call("malloc_trim", 0)


def _call(function: str, *arguments: int) -> None:
    with suppress(AttributeError, OSError, TypeError):
        getattr(ctypes.CDLL(None), function)(*arguments)
