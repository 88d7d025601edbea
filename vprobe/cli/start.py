"""The start of a command that needs PyTorch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from vprobe.runtime.memory import freeze_libraries, import_library, keep_freed_memory
from vprobe.runtime.progress import showing, stage


@contextmanager
def started() -> Iterator[None]:
    """Show progress from the first second, which goes to loading PyTorch."""
    keep_freed_memory()
    with showing():
        if "torch" not in sys.modules:
            freeze_libraries()
            with stage("loading PyTorch"):
                import_library("torch")
        yield
