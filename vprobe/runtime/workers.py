"""What a worker process does with a job, and what it sends back."""

import gc
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from typing import Any

from vprobe.errors import InputError
from vprobe.notes import Caution
from vprobe.runtime.progress import log

ATTEMPTS = 3


class WorkerDied(Exception):
    """The result of a job that killed each worker that tried it."""

    def __str__(self) -> str:
        return f"its worker died {ATTEMPTS} times, probably for lack of memory. Use fewer workers"


class NodeLost(Exception):
    """The result of a job whose machines went away. The job is not to blame."""

    def __str__(self) -> str:
        return "the node that worked on it was lost. The same command tries it again"


@dataclass
class JobReport:
    """What a job returned or raised, with its log lines (level, text) and its warnings (warning, file, line)."""

    result: Any = None
    error: Exception | None = None
    logged: list[tuple[int, str]] = field(default_factory=list)
    warned: list[tuple[Warning, str, int]] = field(default_factory=list)

    def replay(self) -> Any:
        """Log, warn, and return or raise, as if the job had run in this process."""
        for level, text in self.logged:
            log.log(level, text)
        for warning, file, line in self.warned:
            warnings.warn_explicit(warning, type(warning), file, line)
        if self.error is not None:
            raise self.error
        return self.result


def reported(function: Callable[[Any], Any], job: Any, folder: str, gpu: int | None = None) -> JobReport:
    """Do a job in a worker. A missing GPU raises here, since at the worker's start it would pass for a death."""
    import torch

    if not os.path.isdir(folder):
        raise InputError(f"a worker cannot reach {folder}. Start from a folder on storage that all nodes share.")
    os.chdir(folder)
    if gpu is not None:
        torch.cuda.set_device(gpu)
    report, lines = JobReport(), BufferingHandler(sys.maxsize)
    log.setLevel(logging.INFO)
    log.addHandler(lines)
    with warnings.catch_warnings(record=True) as caught:
        try:
            report.result = function(job)
        except Exception as error:
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
            report.error = error
    log.removeHandler(lines)
    if torch.cuda.is_initialized():
        # The worker lives on, and the next job on its GPU may be another's.
        gc.collect()
        torch.cuda.empty_cache()
    report.logged = [(line.levelno, line.getMessage()) for line in lines.buffer]
    report.warned = [(_portable(each), each.filename, each.lineno) for each in caught]
    return report


def _portable(caught: warnings.WarningMessage) -> Warning:
    """A note as it is, and any other warning in its nearest built-in class, which the parent is sure to know."""
    if isinstance(caught.message, Caution):
        return caught.message
    kind = next(kind for kind in caught.category.__mro__ if kind.__module__ == "builtins")
    return kind(str(caught.message))
