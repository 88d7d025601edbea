"""Jobs on a Ray cluster: a running one, or a new one that stays on this machine."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from vprobe.errors import UsageError, as_input_error
from vprobe.runtime.devices import choose_device
from vprobe.runtime.progress import log
from vprobe.runtime.workers import ATTEMPTS, NodeLost, WorkerDied, reported

QUIET = {"log_to_driver": False, "logging_level": "error", "include_dashboard": False, "ignore_reinit_error": True}
# Jobs that wait are what makes a cluster grow.
WAITING_JOBS = 16


def on_ray(
    function: Callable[[Any], Any], jobs: Sequence[Any], address: str, jobs_to_a_gpu: int, device: str | None
) -> Iterator[tuple[Any, Any]]:
    """Run jobs on Ray, and yield each with its result. Resources are read anew for each, since a cluster may grow."""
    if str(device).startswith("cuda:"):
        raise UsageError(f"under --ray, the cluster chooses each job's GPU. Give --device cuda in place of {device}.")
    ray = _connected(address, device)
    if device is None and not ray.cluster_resources().get("GPU"):
        log.info("the cluster has no GPU now, so jobs start on CPUs. To wait for one, give --device cuda")
    # A process keeps the first GPU that it sees, so each job on a GPU gets a new worker. Others are used again.
    on_cpu, on_gpu = (ray.remote(num_cpus=1, max_retries=ATTEMPTS - 1, max_calls=calls)(reported) for calls in (0, 1))
    waiting = deque(jobs)
    running: dict[Any, Any] = {}
    try:
        while waiting or running:
            resources = ray.cluster_resources()
            uses_gpus = str(device).startswith("cuda") or (device != "cpu" and resources.get("GPU"))
            options = on_gpu.options(num_gpus=1 / jobs_to_a_gpu) if uses_gpus else on_cpu.options(num_gpus=0)
            while waiting and len(running) < resources.get("CPU", 0) + WAITING_JOBS:
                job = waiting.popleft()
                running[options.remote(function, job, os.getcwd())] = job
            [ready], _ = ray.wait(list(running))
            yield running.pop(ready), _result(ray, ready)
    finally:
        ray.shutdown()


def _result(ray: Any, ready: Any) -> Any:
    try:
        return ray.get(ready).replay()
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
        return WorkerDied()
    except ray.exceptions.RayError:
        return NodeLost()


def _connected(address: str, device: str | None) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with as_input_error("--ray needs Ray", "Run `pip install ray`.", ImportError):
        import ray
    address = address or os.environ.get("RAY_ADDRESS", "")
    if address not in ("", "local"):
        with as_input_error(
            f"no Ray cluster answers at {address!r}", "Check the address.", ConnectionError, ValueError
        ):
            ray.init(address, **QUIET)
        return ray
    if not address:
        with suppress(ConnectionError):
            ray.init("auto", **QUIET)
            return ray
    # A cluster of this machine alone would wait for ever for a GPU that it lacks.
    choose_device(device)
    # With clusters off, Ray listens on the loopback address alone. Its API server, which jobs do not need, would ask
    # the cloud providers' metadata addresses where it is, whatever the setting for usage statistics.
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.services.start_api_server", return_value=("", None)),
    ):
        ray.init("local", **QUIET)
    return ray
