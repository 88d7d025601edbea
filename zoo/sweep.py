"""Bring every run of a grid to a record, whatever happened to earlier attempts."""

import errno
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from vprobe.batch import Opened, Request
from vprobe.errors import InputError, brief
from vprobe.measurement import is_measured
from vprobe.measures.registry import FAILED, requested
from vprobe.records import NewerFormat, Record
from vprobe.runtime.hardware import choose_device
from vprobe.runtime.parallel import Pool, WorkerDied
from vprobe.runtime.usercode import import_file
from zoo.feed import data_for
from zoo.grid import Plan
from zoo.run import train
from zoo.spec import RunSpec
from zoo.store import RunFolder, load_yaml, save_yaml
from zoo.training import Diverged


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    plan: Plan
    out: Path
    data_dir: str | None = None
    device: str | None = None
    plugins: tuple[Path, ...] = ()
    retry: bool = False
    wait: bool = False

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.out / self.spec.id)

    def state(self) -> str:
        """ "done", "failed" or "pending". Once the weights are gone, the record alone makes a run done."""
        folder = self.folder
        if folder.failure.exists():
            return "pending" if self.retry else "failed"
        record = self.record()
        if record is None:
            return "pending"
        if not folder.checkpoint.exists():
            return "done"
        if folder.progress.exists():
            return "pending"
        plan = self.plan
        measured = all(is_measured(record, entry, plan.settings) for entry in requested(plan.measures, plan.settings))
        return "done" if measured and plan.heads.keys() <= record.heads.keys() and plan.keep_weights else "pending"

    def record(self) -> Record | None:
        """A damaged record counts as missing, but one from a newer release is never overwritten."""
        try:
            return Record.load(self.folder.record) if self.folder.record.exists() else None
        except NewerFormat:
            raise
        except InputError:
            return None


@dataclass(frozen=True)
class Outcome:
    """`state` is "done", "failed", or "busy" where another process holds the run."""

    state: str
    cause: str | None = None


def sweep(jobs: list[Job], pool: Pool) -> Iterator[tuple[Job, Outcome]]:
    """Runs that others hold are left to the end, then waited for, and taken over if their holder dies."""
    while jobs:
        busy = []
        for job, outcome in pool.run(work, jobs):
            if isinstance(outcome, WorkerDied):
                outcome = _fail(job, str(outcome))
            if outcome.state == "busy":
                busy.append(replace(job, wait=True, retry=False))
            else:
                yield job, outcome
        jobs = busy


def work(job: Job) -> Outcome:
    folder = job.folder
    for plugin in job.plugins:
        import_file(plugin)
    with folder.claim(job.wait) as held:
        if not held:
            return Outcome("busy")
        if (state := job.state()) != "pending":
            return Outcome(state, failure_cause(folder))
        folder.tidy()
        folder.failure.unlink(missing_ok=True)
        # Missing data is the fault of no run, so it stops the sweep.
        data = None if folder.checkpoint.exists() else data_for(job.spec, job.data_dir)
        try:
            if data is not None:
                train(job.spec, folder, data, choose_device(job.device))
            return _measure(job)
        except (Diverged, InputError) as error:
            folder.resume.unlink(missing_ok=True)
            return _fail(job, str(error))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
                raise
            memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)
            return _fail(
                job, f"out of memory ({brief(error)}). Lower batch_size or --workers" if memory else brief(error)
            )


def failure_cause(folder: RunFolder) -> str | None:
    return str(load_yaml(folder.failure).get("cause")) if folder.failure.exists() else None


def _measure(job: Job) -> Outcome:
    folder, plan = job.folder, job.plan
    options = {"measures": plan.measures, "settings": plan.settings, "heads": plan.heads, "quick": plan.quick}
    opened = Opened(str(folder.checkpoint), Request(data_dir=job.data_dir, device=job.device, **options))  # type: ignore[arg-type]
    record = job.record()
    if record is None or record.checkpoint.sha256 != opened.sha256 or record.quick != plan.quick:
        record = opened.new_record()
    opened.complete(record, folder.record)
    folder.resume.unlink(missing_ok=True)
    folder.progress.unlink(missing_ok=True)
    for name, estimate in record.measures.items():
        if (estimate.reason or "").startswith(FAILED):
            return _fail(job, f"{name} {estimate.reason}")
    if not plan.keep_weights:
        folder.checkpoint.unlink()
    return Outcome("done")


def _fail(job: Job, cause: str) -> Outcome:
    save_yaml(job.folder.failure, {"cause": cause, "hparams": job.spec.hparams()})
    return Outcome("failed", cause)
