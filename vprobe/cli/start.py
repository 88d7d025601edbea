"""The start of a command that needs PyTorch."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from vprobe.runtime.memory import keep_freed_memory
from vprobe.runtime.progress import showing, stage


@contextmanager
def started() -> Iterator[None]:
    """Show progress from the first second, which goes to loading PyTorch."""
    keep_freed_memory()
    with showing():
        if "torch" not in sys.modules:
            # Its objects all live to the end, so searching them for garbage, now and at exit, only costs time.
            gc.disable()
            with stage("loading PyTorch"):
                import_module("torch")
            gc.freeze()
            gc.enable()
        yield
