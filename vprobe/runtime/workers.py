"""What a worker process does with a job, and what it sends back."""

import gc
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any

import torch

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
    """What a job returned or raised, and a call that repeats each of its log lines and warnings."""

    result: Any = None
    error: Exception | None = None
    messages: list[Callable[[], None]] = field(default_factory=list)

    def replay(self) -> Any:
        """Log, warn, and return or raise, as if the job had run in this process."""
        for repeat in self.messages:
            repeat()
        if self.error is not None:
            raise self.error
        return self.result


def reported(function: Callable[[Any], Any], job: Any, folder: str, gpu: int | None = None) -> JobReport:
    """Do a job in a worker. A missing GPU raises here, since at the worker's start it would pass for a death."""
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
    report.messages += [partial(log.log, line.levelno, line.getMessage()) for line in lines.buffer]
    report.messages += map(_repetition, caught)
    return report


def _repetition(caught: warnings.WarningMessage) -> Callable[[], None]:
    """A call that issues a warning again, in the nearest class that the parent is sure to know."""
    kind = next(kind for kind in caught.category.__mro__ if kind.__module__ == "builtins")
    warning = caught.message if isinstance(caught.message, Caution) else kind(str(caught.message))
    return partial(warnings.warn_explicit, warning, type(warning), caught.filename, caught.lineno)
