"""Text, progress and tables for a terminal. Nothing from a user's file is read as markup or as an escape code."""

import atexit
import gc
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import click
from rich.cells import cell_len, set_cell_size

from vprobe.errors import InputError, UsageError
from vprobe.records.estimate import STAND_IN_ACCURACY, Estimate
from vprobe.records.record import Record
from vprobe.runtime.heap import share_one_heap
from vprobe.runtime.progress import log, showing, stage
from vprobe.text_table import Table


def printable(text: str) -> str:
    """The text without control characters, apart from line breaks."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def say(text: str) -> None:
    """Print a result on standard output."""
    click.echo(printable(text))


def warn(text: str, label: str = "warning: ") -> None:
    """Print a message on standard error."""
    click.echo(printable(label + text), file=sys.stderr)


def say_written(files: Sequence[Path], examples: str, as_json: bool) -> None:
    """Name each file of a result, and say if it may show training examples."""
    remark = " It may show training examples." if examples == "training" else ""
    for file in files:
        click.echo(printable(f"Wrote {file}.{remark}"), err=as_json)


@contextmanager
def started(device: str | None, ray: str | None = None) -> Iterator[None]:
    """Show progress from the first second, which goes to loading PyTorch. Then say where the work will be done."""
    # Python would otherwise spend a second at its exit on collecting the objects of torch's modules.
    atexit.register(gc.freeze)
    share_one_heap()
    with showing():
        with stage("loading PyTorch"):
            from vprobe.runtime.devices import choose_device, device_in_words
        if ray is None:
            log.info(f"device: {device_in_words(choose_device(device))}")
        else:
            log.info(f"device: {device or 'a GPU where there is one, or else the CPU,'} on each node of Ray's")
        yield


class Errors:
    """The errors of single inputs, which are printed as they come while the other inputs go on."""

    def __init__(self) -> None:
        self._reported: list[InputError] = []

    def report(self, error: InputError) -> None:
        """Print an error, and remember it for the exit status."""
        warn(str(error), label="error: ")
        self._reported.append(error)

    def exit(self, has_results: bool) -> NoReturn:
        """End the command: with 1 after any error, or 2 if there was nothing but wrong usage."""
        only_usage = not has_results and all(isinstance(error, UsageError) for error in self._reported)
        raise SystemExit(0 if not self._reported else 2 if only_usage else 1)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table with no cell cut. One too wide for the terminal goes on below, with its first column again."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) + 3 for column in zip(*cells, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    pages: list[list[int]] = [[0]]
    for column in range(1, len(header)):
        if len(pages[-1]) > 1 and sum(widths[c] for c in (*pages[-1], column)) > room:
            pages.append([0])
        pages[-1].append(column)
    for page in pages:
        titles, *lines = ("".join(set_cell_size(row[c], widths[c]) for c in page).rstrip() for row in cells)
        rule = "─" if "utf" in str(sys.stdout.encoding).lower() else "-"
        click.echo("\n".join([titles, rule * (sum(widths[c] for c in page) - 3), *lines, ""]))


def show(table: Table) -> None:
    """Print a table between its title and its notes."""
    if table.title:
        say(table.title)
    print_table(table.header, table.rows)
    if table.footnotes:
        say("\n".join([*table.footnotes, ""]))


def print_record(record: Record, path: Path, as_json: bool) -> None:
    """Print a record on standard output, and its warnings on standard error."""
    if as_json:
        click.echo(record.to_json())
    else:
        _print_in_words(record)
        say(f"Record: {path}\n")
    own = [f"{name}: {text}" for name, estimate in record.measures.items() for text in estimate.warnings]
    for text in (*record.warnings, *own):
        warn(f"{record.checkpoint.path}: {text}")


def _remark(estimate: Estimate) -> str:
    details = estimate.details
    if STAND_IN_ACCURACY in details:
        kind = estimate.recipe
        return f"accuracy {details[STAND_IN_ACCURACY]:.4f} on stand-ins" + (f" of the kind {kind}" if kind else "")
    return f"its ceiling is {details['ceiling']:.3f} nats" if "ceiling" in details and not estimate.reason else ""


def _print_in_words(record: Record) -> None:
    about, data = record.checkpoint, record.data
    say(f"{about.path}: {about.architecture or 'stored embeddings'} on {data.name}")
    if about.head:
        say(f"  the representation has {about.representation_size} features, and the head is the module {about.head!r}")
    for choice in about.choices:
        say(f"  {choice}")
    for name, fit, size in (("train", record.train, data.train_size), ("test", record.test, data.test_size)):
        if fit is not None:
            sampled = "a quick sample of the " if record.quick and name == "train" else ""
            say(f"  {name:5} accuracy {fit.accuracy:.4f}, loss {fit.loss:.4f} ({sampled}{size:,} examples)")
    for name, head in record.heads.items():
        gaps = f"accuracy gap {head.train.accuracy - head.test.accuracy:.4f}"
        gaps += f", loss gap {head.test.loss - head.train.loss:.4g}"
        say(f"  new head {name}: train accuracy {head.train.accuracy:.4f}, {gaps}")
    say("")
    rows = [[name, *each.cells(), f"{each.seconds or 0:.1f}", _remark(each)] for name, each in record.measures.items()]
    if rows:
        print_table(["measure", "value", "standard error", "seconds", "remark"], rows)
    for name, estimate in record.measures.items():
        if estimate.reason:
            say(f"{name} has no value: {estimate.reason}")
