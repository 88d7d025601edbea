"""Run independent jobs in this process, in local workers, or on a Ray cluster."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import partial
from logging.handlers import BufferingHandler
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from vprobe.errors import InputError, as_input_error
from vprobe.notes import Caution
from vprobe.runtime.progress import log

J = TypeVar("J")
R = TypeVar("R")
ATTEMPTS = 3


class WorkerDied(Exception):
    """The result of a job that killed each worker that tried it."""

    def __str__(self) -> str:
        return f"its worker died {ATTEMPTS} times, probably for lack of memory. Use fewer workers"


@dataclass(frozen=True)
class Pool:
    """`ray` is an address, "" for a running cluster or else a new local one, or None for no Ray."""

    workers: int = 1
    ray: str | None = None
    device: str | None = None

    def run(self, function: Callable[[J], R], jobs: Sequence[J]) -> Iterator[tuple[J, R | WorkerDied]]:
        """Each job with its result, as they finish. A job whose worker dies is tried again.

        A worker's warnings and log lines are issued in this process when its job ends.
        """
        if jobs and self.ray is not None:
            return self._on_ray(function, jobs)
        if self.workers > 1 and len(jobs) > 1:
            return self._in_workers(function, jobs)
        return ((job, function(job)) for job in jobs)

    def _in_workers(self, function: Callable[[J], R], jobs: Sequence[J]) -> Iterator[tuple[J, R | WorkerDied]]:
        import torch

        count = min(self.workers, len(jobs))
        threads = max(1, torch.get_num_threads() // count)
        gpus = torch.cuda.device_count() if self.device in (None, "auto", "cuda") else 0
        workers_end, own_end = multiprocessing.Pipe(duplex=False)
        # A pool for each worker: in a shared pool, one death would break every job in flight.
        pools: dict[int, ProcessPoolExecutor] = {}
        running: dict[Future[_Report], tuple[int, J, int]] = {}

        def submit(worker: int, job: J, attempt: int) -> None:
            call = partial(_reported, function, job, os.getcwd(), worker % gpus if gpus else None)
            try:
                future = pools[worker].submit(call)
            except (KeyError, BrokenProcessPool):
                spawn = multiprocessing.get_context("spawn")
                pools[worker] = ProcessPoolExecutor(1, spawn, _become_worker, (workers_end, threads))
                future = pools[worker].submit(call)
            running[future] = worker, job, attempt

        waiting = deque(jobs)
        try:
            for worker in range(count):
                submit(worker, waiting.popleft(), 1)
            while running:
                future = wait(running, return_when=FIRST_COMPLETED).done.pop()
                worker, job, attempt = running.pop(future)
                has_died = isinstance(future.exception(), BrokenProcessPool)
                if has_died and attempt < ATTEMPTS:
                    submit(worker, job, attempt + 1)
                    continue
                result = WorkerDied() if has_died else future.result().replay()
                if waiting:
                    submit(worker, waiting.popleft(), 1)
                yield job, result
        finally:
            own_end.close()
            for pool in pools.values():
                pool.shutdown()

    def _on_ray(self, function: Callable[[J], R], jobs: Sequence[J]) -> Iterator[tuple[J, R | WorkerDied]]:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        with as_input_error("--ray needs Ray", "Run `pip install ray`.", ImportError):
            import ray
        quiet = {"log_to_driver": False, "logging_level": "error", "include_dashboard": False}
        with as_input_error(
            f"no Ray cluster answers at {self.ray!r}", "Check the address.", ConnectionError, ValueError
        ):
            ray.init(self.ray or None, ignore_reinit_error=True, **quiet)
        uses_gpus = ray.cluster_resources().get("GPU") and self.device != "cpu"
        share = 1 / self.workers if uses_gpus else 0
        # Without max_calls=0, Ray ends a worker that has a GPU after each job.
        task = ray.remote(num_cpus=1, num_gpus=share, max_retries=ATTEMPTS - 1, max_calls=0)(_reported)
        running = {task.remote(function, job, os.getcwd()): job for job in jobs}
        try:
            while running:
                [ready], _ = ray.wait(list(running))
                try:
                    result = ray.get(ready).replay()
                except ray.exceptions.RayTaskError as error:
                    raise error.cause from error
                except ray.exceptions.RayError:
                    result = WorkerDied()
                yield running.pop(ready), result
        finally:
            ray.shutdown()


@dataclass
class _Report:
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


def _reported(function: Callable[[J], R], job: J, folder: str, gpu: int | None = None) -> _Report:
    """Do a job in a worker. A missing GPU raises here, since at the worker's start it would pass for a death."""
    import torch

    if not os.path.isdir(folder):
        raise InputError(f"a worker cannot reach {folder}. Start from a folder on storage that all nodes share.")
    os.chdir(folder)
    if gpu is not None:
        torch.cuda.set_device(gpu)
    report, lines = _Report(), BufferingHandler(sys.maxsize)
    log.setLevel(logging.INFO)
    log.addHandler(lines)
    with warnings.catch_warnings(record=True) as caught:
        try:
            report.result = function(job)
        except Exception as error:
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
            report.error = error
    log.removeHandler(lines)
    report.logged = [(line.levelno, line.getMessage()) for line in lines.buffer]
    report.warned = [(_portable(each), each.filename, each.lineno) for each in caught]
    return report


def _portable(caught: warnings.WarningMessage) -> Warning:
    """A note as it is, and any other warning in its nearest built-in class, which the parent is sure to know."""
    if isinstance(caught.message, Caution):
        return caught.message
    kind = next(kind for kind in caught.category.__mro__ if kind.__module__ == "builtins")
    return kind(str(caught.message))


def _become_worker(parent: Connection, threads: int) -> None:
    def follow_parent() -> None:
        """End when the parent closes the pipe, or dies. An orphan would keep its run's claim, and train on unseen."""
        try:
            parent.recv()
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    import torch

    torch.set_num_threads(threads)
