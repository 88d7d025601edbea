"""Progress with time left, on standard error. It is silent until the command line turns it on."""

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
FIRST_LINE_SECONDS, LOG_EVERY_SECONDS = 1, 10

log = logging.getLogger("vprobe")
_display: ContextVar[Any] = ContextVar("display", default=None)


@contextmanager
def showing() -> Iterator[None]:
    """Show bars on a terminal, and an occasional line in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    is_log = not console.is_terminal
    bars = Progress(*columns, console=console, transient=True, disable=is_log, redirect_stdout=sys.stdout.isatty())
    with ExitStack() as undo:
        undo.callback(_display.reset, _display.set(bars))
        undo.enter_context(_occasional_lines(bars) if is_log else bars)
        handler = logging.StreamHandler()
        log.addHandler(handler)
        undo.callback(log.removeHandler, handler)
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        yield


@contextmanager
def _occasional_lines(bars: Any) -> Iterator[None]:
    """Log the running tasks from a thread, so that lines also come during one long step."""
    ended = threading.Event()

    def write() -> None:
        pause = FIRST_LINE_SECONDS
        while not ended.wait(pause):
            if tasks := bars.tasks:
                sys.stderr.write(f"working: {'; '.join(task.description for task in tasks)}\n")
                pause = LOG_EVERY_SECONDS

    thread = threading.Thread(target=write, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def stage(description: str, total: int | None = None) -> Iterator[Any]:
    """Name the work that is being done. It gives the display's task, or None."""
    bars = _display.get()
    if bars is None:
        yield None
        return
    task = bars.add_task(description, total=total)
    try:
        yield task
    finally:
        bars.remove_task(task)


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield the items, and show the progress through them."""
    bars, started = _display.get(), time.monotonic()
    if bars is None or total < 2:
        yield from items
        return
    with stage(f"{description} 0/{total}", total) as task:
        for done, item in enumerate(items, 1):
            yield item
            left = duration((time.monotonic() - started) / done * (total - done))
            bars.update(task, completed=done, description=f"{description} {done}/{total}, {left} left")


def duration(seconds: float) -> str:
    """A duration in words, in the largest unit that gives 2 or more."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            decimals = 1 if seconds < 100 * size else 0
            return f"{seconds / size:,.{decimals}f} {unit}"
    return f"{seconds:.0f} s"
