"""Bring every run of a grid to a record, whatever happened to earlier attempts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vprobe.errors import InputError, brief, is_machine_fault, is_out_of_memory
from vprobe.pipeline.on_disk import OnDisk
from vprobe.runtime.hardware import choose_device
from vprobe.runtime.parallel import Pool, WorkerDied
from vprobe.usercode import import_file
from zoo.feed import raw_data
from zoo.jobs import Job
from zoo.run import train
from zoo.store import require_locks, save_yaml
from zoo.training import Diverged


@dataclass(frozen=True)
class Outcome:
    """`state` is as `Job.state` gives it, or "busy" where another process holds the run."""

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
    """Train and measure one run, as far as that is still needed."""
    folder, request = job.folder, job.request
    for plugin in request.plugins:
        import_file(plugin)
    require_locks(request.out)
    with folder.claim(job.wait) as held:
        if not held:
            return Outcome("busy")
        if (state := job.state()) != "pending":
            return Outcome(state, folder.failure_cause())
        folder.tidy()
        folder.failure.unlink(missing_ok=True)
        # A missing GPU or missing data is the fault of no run, so it stops the sweep.
        device = choose_device(request.device)
        raw_data(job.spec, request.data_dir)
        try:
            if not folder.checkpoint.exists():
                train(job.spec, folder, request.data_dir, device)
            return _measure(job)
        except Diverged as error:
            folder.resume.unlink(missing_ok=True)
            return _fail(job, str(error))
        except InputError as error:
            return _fail(job, str(error))
        except Exception as error:  # A run's data and measures may be the user's code.
            if is_machine_fault(error):
                raise
            advice = f"out of memory ({brief(error)}). Lower batch_size or --workers"
            return _fail(job, advice if is_out_of_memory(error) else brief(error))


def _measure(job: Job) -> Outcome:
    folder = job.folder
    saved = [*job.earlier_epochs(), job]
    records = [OnDisk(str(each.folder.checkpoint), job.request).run(each.store()) for each in saved]
    folder.resume.unlink(missing_ok=True)
    folder.progress.unlink(missing_ok=True)
    if failures := [failure for record in records for failure in job.request.failures_in(record)]:
        return _fail(job, failures[0])
    if not job.keep_weights:
        for each in saved:
            each.folder.checkpoint.unlink()
    return Outcome("done")


def _fail(job: Job, cause: str) -> Outcome:
    save_yaml(job.folder.failure, {"cause": cause, "hparams": job.spec.hparams()})
    return Outcome("failed", cause)
