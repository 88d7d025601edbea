"""Progress with time left, on standard error. It is silent until the command line turns it on."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
LOG_EVERY_SECONDS = 15

_display: ContextVar[Any] = ContextVar("display", default=None)


@contextmanager
def showing() -> Iterator[None]:
    """Show bars on a terminal, and an occasional line in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bars = Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=sys.stdout.isatty()
    )
    token = _display.set(bars)
    try:
        if bars.disable:
            yield
        else:
            with bars:
                yield
    finally:
        _display.reset(token)


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """The items, with their progress shown as they are used."""
    bars = _display.get()
    if bars is None or total < 2:
        yield from items
        return
    task = bars.add_task(description, total=total)
    started = logged = time.monotonic()
    try:
        for done, item in enumerate(items, 1):
            yield item
            bars.advance(task)
            now = time.monotonic()
            if bars.disable and done < total and now - logged > LOG_EVERY_SECONDS:
                logged = now
                tell(f"{description}: {done}/{total}, {duration((now - started) / done * (total - done))} left")
    finally:
        bars.remove_task(task)


def tell(message: str) -> None:
    """Print a line beside the progress."""
    if _display.get() is not None:
        print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    """In the largest unit that gives 2 or more."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"
