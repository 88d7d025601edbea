"""Run independent jobs in this process, in local workers, or on a Ray cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeVar

from vprobe.errors import InputError, brief
from vprobe.runtime.memory import keep_freed_memory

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
        """Each job with its result, as they finish. A job whose worker dies is tried again."""
        if jobs and self.ray is not None:
            return self._on_ray(function, jobs)
        if self.workers > 1 and len(jobs) > 1:
            return self._in_workers(function, jobs)
        return ((job, function(job)) for job in jobs)

    def _in_workers(self, function: Callable[[J], R], jobs: Sequence[J]) -> Iterator[tuple[J, R | WorkerDied]]:
        import torch

        workers = min(self.workers, len(jobs))
        threads, gpus = max(1, torch.get_num_threads() // workers), torch.cuda.device_count()
        stopping, started = threading.Event(), []

        def start(number: int) -> tuple[int, ProcessPoolExecutor]:
            # A pool of one each: in a shared pool, one death would break every job in flight.
            started.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _become_worker, (threads,)))
            return number, started[-1]

        idle: SimpleQueue[tuple[int, ProcessPoolExecutor]] = SimpleQueue()
        for number in range(workers):
            idle.put(start(number))

        def attempt(job: J) -> R | WorkerDied:
            number, process = idle.get()
            gpu = number % gpus if gpus and self.device in (None, "auto", "cuda") else None
            try:
                for _ in range(ATTEMPTS):
                    try:
                        return process.submit(_on_gpu, gpu, function, job).result()
                    except BrokenProcessPool:
                        if stopping.is_set():
                            break
                        number, process = start(number)
                return WorkerDied()
            finally:
                idle.put((number, process))

        waiters = ThreadPoolExecutor(workers)
        try:
            futures = {waiters.submit(attempt, job): job for job in jobs}
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            stopping.set()
            waiters.shutdown(wait=False, cancel_futures=True)
            for process in started:
                for child in list((process._processes or {}).values()):
                    child.kill()
                process.shutdown()

    def _on_ray(self, function: Callable[[J], R], jobs: Sequence[J]) -> Iterator[tuple[J, R | WorkerDied]]:
        ray = _connect(self.ray or None)
        gpus = ray.cluster_resources().get("GPU", 0) and self.device != "cpu"
        share = 1 / self.workers if gpus else 0
        # Without max_calls=0, Ray ends a worker that has a GPU after each job.
        task = ray.remote(num_cpus=1, num_gpus=share, max_retries=ATTEMPTS - 1, max_calls=0)(_in_folder)
        pending = {task.remote(os.getcwd(), function, job): job for job in jobs}
        try:
            while pending:
                [ready], _ = ray.wait(list(pending))
                try:
                    result = ray.get(ready)
                except ray.exceptions.RayTaskError as error:
                    raise error.cause from error
                except ray.exceptions.RayError:
                    result = WorkerDied()
                yield pending.pop(ready), result
        finally:
            ray.shutdown()


def _connect(address: str | None) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise InputError("--ray needs Ray. Run `pip install ray`.") from error
    try:
        ray.init(address, ignore_reinit_error=True, log_to_driver=False, logging_level="error", include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address} ({brief(error)}). Check the address.") from error
    return ray


def _in_folder(folder: str, function: Callable[[J], R], job: J) -> R:
    if not os.path.isdir(folder):
        raise InputError(f"a Ray worker cannot reach {folder}. Start from a folder on storage that all nodes share.")
    os.chdir(folder)
    return function(job)


def _on_gpu(gpu: int | None, function: Callable[[J], R], job: J) -> R:
    """A missing GPU raises here, in the job. At the worker's start it would pass for a death from lack of memory."""
    import torch

    if gpu is not None:
        torch.cuda.set_device(gpu)
    return function(job)


def _become_worker(threads: int) -> None:
    import torch

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(threads)
    keep_freed_memory()
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    """An orphan would keep its run's claim, and train on unseen."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)
