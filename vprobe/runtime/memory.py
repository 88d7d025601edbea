"""How vprobe's own processes get their memory. A program that imports vprobe keeps its own settings."""

import ctypes
import gc
import platform
import sys
from importlib import import_module

# The numbers of two of glibc's settings, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_REUSED, MOST_KEPT = 32 * 2**20, 256 * 2**20  # Bytes.

_may_freeze = False


def keep_freed_memory() -> None:
    """glibc otherwise hands each batch's activations back to the system, which zeroes new pages for the next batch."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        mallopt(M_TRIM_THRESHOLD, MOST_KEPT)


def freeze_libraries() -> None:
    """A library's objects all live to the end. From now on, no time goes to searching them for garbage."""
    global _may_freeze
    _may_freeze = True


def import_library(name: str) -> None:
    """Import a large one. All that exists is frozen with it, which would leave a user's open files unflushed."""
    if name in sys.modules or not _may_freeze:
        import_module(name)
        return
    gc.collect()
    gc.disable()
    try:
        import_module(name)
    finally:
        gc.freeze()
        gc.enable()
