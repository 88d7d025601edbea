"""How vprobe's own processes get their memory. A program that imports vprobe keeps its own settings."""

import ctypes
import platform

# The numbers of two of glibc's settings, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_REUSED, MOST_KEPT = 32 * 2**20, 256 * 2**20  # Bytes.


def keep_freed_memory() -> None:
    """glibc otherwise hands each batch's activations back to the system, which zeroes new pages for the next batch."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED)
        mallopt(M_TRIM_THRESHOLD, MOST_KEPT)
