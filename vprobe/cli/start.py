"""The start of a command that needs PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager

from vprobe.runtime.progress import log, showing, stage


@contextmanager
def started(device: str | None, ray: str | None = None) -> Iterator[None]:
    """Show progress from the first second, which goes to loading PyTorch. Then say where the work will be done."""
    with showing():
        with stage("loading PyTorch"):
            from vprobe.runtime.devices import choose_device, device_in_words
        if ray is None:
            log.info(f"device: {device_in_words(choose_device(device))}")
        else:
            log.info(f"device: {device or 'a GPU where there is one, or else the CPU,'} on each node of Ray's")
        yield
