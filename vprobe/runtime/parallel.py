"""Run independent jobs in this process, in local workers, or on a Ray cluster."""

import multiprocessing
import operator
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import TypeVar

import torch

from vprobe.errors import InputError
from vprobe.runtime.cluster import on_ray
from vprobe.runtime.devices import choose_device, parse_device
from vprobe.runtime.workers import ATTEMPTS, JobReport, NodeLost, WorkerDied, reported

J = TypeVar("J")
R = TypeVar("R")


@dataclass(frozen=True)
class Processes:
    """Where jobs run. `ray` is an address, "" for a running cluster or else a new local one, or None for no Ray."""

    workers: int = 1
    ray: str | None = None
    device: str | None = None

    def own_device(self) -> torch.device:
        """The device for work that comes before the jobs. Under Ray, this machine need not have the jobs' device."""
        if self.ray is None:
            return choose_device(self.device)
        wants_cpu = parse_device(self.device) == torch.device("cpu")
        return torch.device("cuda" if not wants_cpu and torch.cuda.is_available() else "cpu")

    def prepare(self, work: Callable[[], R]) -> R:
        """Do work that comes before the jobs. If they need the GPU, a separate process does it, and so frees it."""
        if self.own_device().type == "cpu" or (self.workers == 1 and self.ray is None):
            return work()
        [(_, result)] = self._in_workers(operator.call, [work])
        if isinstance(result, WorkerDied):
            raise InputError(f"vprobe could not load the models and their data: {result}.")
        return result

    def run(self, function: Callable[[J], R], jobs: Sequence[J]) -> Iterator[tuple[J, R | WorkerDied | NodeLost]]:
        """Yield each job with its result, as they finish. A job whose worker dies is tried again.

        A worker's warnings and log lines are issued in this process when its job ends.
        """
        if jobs and self.ray is not None:
            return on_ray(function, jobs, self.ray, self.workers, self.device)
        if self.workers > 1 and len(jobs) > 1:
            return self._in_workers(function, jobs)
        return ((job, function(job)) for job in jobs)

    def _in_workers(self, function: Callable[[J], R], jobs: Sequence[J]) -> Iterator[tuple[J, R | WorkerDied]]:
        count = min(self.workers, len(jobs))
        threads = max(1, torch.get_num_threads() // count)
        gpus = torch.cuda.device_count() if self.device in (None, "auto", "cuda") else 0
        workers_end, own_end = multiprocessing.Pipe(duplex=False)
        # A pool for each worker: in a shared pool, one death would break every job in flight.
        pools: dict[int, ProcessPoolExecutor] = {}
        running: dict[Future[JobReport], tuple[int, J, int]] = {}

        def submit(worker: int, job: J, attempt: int) -> None:
            call = partial(reported, function, job, os.getcwd(), worker % gpus if gpus else None)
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


def _become_worker(parent: Connection, threads: int) -> None:
    def follow_parent() -> None:
        """End when the parent closes the pipe, or dies. An orphan would keep its run's claim, and train on unseen."""
        try:
            parent.recv()
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    torch.set_num_threads(threads)
