"""The start of a command that needs PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from vprobe.runtime.progress import showing, stage


@contextmanager
def started(device: str | None = None) -> Iterator[None]:
    """Show progress from the first second, which goes to loading PyTorch."""
    with showing():
        with stage("loading PyTorch"):
            import_module("torch")
        yield
