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
    from rich.progress import BarColumn, Progress, ProgressColumn
    from rich.text import Text

    class Words(ProgressColumn):
        def render(self, task: Any) -> Text:
            return Text(_in_words(task))

    console = Console(stderr=True)
    bars = Progress(
        BarColumn(20),
        Words(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    )
    with ExitStack() as undo:
        undo.callback(_display.reset, _display.set(bars))
        undo.enter_context(_occasional_lines(bars) if bars.disable else bars)
        handler = logging.StreamHandler()
        log.addHandler(handler)
        undo.callback(log.removeHandler, handler)
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        yield


@contextmanager
def _occasional_lines(bars: Any) -> Iterator[None]:
    """A thread writes the lines, so that they also come during one long step."""
    ended = threading.Event()

    def write() -> None:
        pause = FIRST_LINE_SECONDS
        while not ended.wait(pause):
            if tasks := bars.tasks:
                sys.stderr.write(f"working: {'; '.join(map(_in_words, tasks))}\n")
                pause = LOG_EVERY_SECONDS

    thread = threading.Thread(target=write, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _in_words(task: Any) -> str:
    if task.total is None:
        return task.description
    done, left = task.completed, task.total - task.completed
    time_left = f", {duration(task.fields['seconds'] / done * left)} left" if done else ""
    return f"{task.description} {done}/{task.total}{time_left}"


@contextmanager
def stage(description: str, total: int | None = None) -> Iterator[Any]:
    """Name the work that is being done. It gives the display's task, or None."""
    bars = _display.get()
    if bars is None:
        yield None
        return
    task = bars.add_task(description, total=total, seconds=0)
    try:
        yield task
    finally:
        bars.remove_task(task)


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """The items, with their progress shown as they are used."""
    bars, started = _display.get(), time.monotonic()
    if bars is None or total < 2:
        yield from items
        return
    with stage(description, total) as task:
        for item in items:
            yield item
            bars.update(task, advance=1, seconds=time.monotonic() - started)


def duration(seconds: float) -> str:
    """In the largest unit that gives 2 or more."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            decimals = 1 if seconds < 100 * size else 0
            return f"{seconds / size:,.{decimals}f} {unit}"
    return f"{seconds:.0f} s"
