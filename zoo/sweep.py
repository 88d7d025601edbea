"""Train and measure a grid's runs. `vprobe zoo train` is `Sweep(grid).train()`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from vprobe.data.named import NAMED
from vprobe.data.reader import DataReader
from vprobe.errors import UsageError, listed
from vprobe.notes import warn
from vprobe.runtime.parallel import Processes
from vprobe.runtime.progress import log, stage, track
from vprobe.runtime.workers import NodeLost, WorkerDied
from vprobe.usercode import import_file
from zoo.feed import raw_data
from zoo.forecast import Forecast, shard_of
from zoo.grid import load_grid
from zoo.jobs import Job, Outcome
from zoo.spec import RunSpec
from zoo.store import State, list_runs, require_locks


class Sweep:
    """The runs of a grid, in a folder. Nothing happens until you call `train`. `states` has each run's state.

    Args:
        grid: A shipped grid's name, or a TOML file.
        out: The folder of the runs.
        data_dir: Where named sets are.
        plugins: Python files that register measures.
        shard: (I, N) takes part I of N equal ones, counting from 0.
        measure: If false, only losses and accuracies are recorded.
        drop_weights: Delete each checkpoint once it is measured.
        retry_failed: Try failed runs again.
        device: "cpu", "cuda" or "cuda:N". By default, CUDA where there is one.
        workers: The number of local processes. With `ray`, the number of runs that share each GPU.
        ray: A Ray cluster's address, or "" for a running or a new local one.
    """

    def __init__(
        self,
        grid: str | Path,
        out: str | Path = "results",
        *,
        data_dir: str | None = None,
        plugins: Sequence[str | Path] = (),
        shard: tuple[int, int] = (0, 1),
        measure: bool = True,
        drop_weights: bool = False,
        retry_failed: bool = False,
        device: str | None = None,
        workers: int = 1,
        ray: str | None = None,
    ) -> None:
        if drop_weights and not measure:
            raise UsageError("--no-measure with --drop-weights would leave nothing to measure. Drop one.")
        self._processes = Processes(workers, ray, device)
        self._own_device = self._processes.own_device()
        reader = DataReader(data_dir)
        files = tuple(map(Path, plugins))
        for file in files:
            import_file(file)
        loaded = load_grid(str(grid))
        self.name = loaded.name
        self.out = Path(out)
        wanted = loaded.wanted if measure else replace(loaded.wanted, measures=[], heads={})
        options = replace(wanted, out=self.out, reader=reader, device=device, plugins=files)
        keep_weights = not measure or (loaded.keep_weights and not drop_weights)
        with stage("working out what is left to do"):
            runs = _distinct(loaded.runs, self.out, reader)
            self._of_all_shards = {run: Job(run, options, keep_weights, retry_failed) for run in runs}
            self.jobs = [self._of_all_shards[run] for run in shard_of(runs, *shard, reader)]
            self.states = {job.spec.id: job.state() for job in self.jobs}

    @property
    def to_do(self) -> list[Job]:
        """The runs that have not ended, with those that another process is working on."""
        return [job for job in self.jobs if self.states[job.spec.id] in ("pending", "running")]

    def forecast(self) -> Forecast:
        """Estimate the cost of the remaining runs. The result has their `flops`, and their `seconds` for one worker."""
        with stage("estimating the cost"):
            whole_grid = list(self._of_all_shards.values())
            return self._processes.prepare(partial(Forecast.of, self.to_do, whole_grid, self._own_device))

    def train(self, report: Callable[[RunSpec, Outcome], None] | None = None) -> dict[str, State]:
        """Train and measure what is left. After an interruption, the same call goes on.

        Args:
            report: A function that is called as each run ends, with the run and its outcome. The run has an `id`, and
                an attribute for each key of the grid. The outcome has a `state`, and a `cause` if the run failed.

        Returns:
            Each run's state by its id: "done", "failed", "incomplete", or "pending" if its node was lost.
        """
        self._check_data()
        to_do = self.to_do
        if to_do:
            require_locks(self.out)
        list_runs(self.out, self.name, [run.id for run in self._of_all_shards])
        notes = (job.note(self.states[job.spec.id]) for job in self.jobs)
        for note, count in Counter(filter(None, notes)).items():
            warn(note.code, note.text + (f" ({count} runs)" if count > 1 else ""))
        for run, outcome in track(self._outcomes(to_do), "runs", len(to_do)):
            self.states[run.id] = outcome.state
            if outcome.cause:
                log.info(f"run {run.id} {outcome.state}: {outcome.cause}")
            if report is not None:
                report(run, outcome)
        return self.states

    def _check_data(self) -> None:
        """Refuse data that changed since a run began, except a finished run's named set. Each set is read once."""
        jobs = self.to_do + [job for job in self.jobs if job.spec.data not in NAMED]
        for job in sorted(jobs, key=lambda job: (job.spec.data, job.spec.train_size or 0, job.spec.label_noise)):
            job.check_data()

    def _outcomes(self, jobs: list[Job]) -> Iterator[tuple[RunSpec, Outcome]]:
        """Yield each job's outcome. Runs that others hold are waited for last, and taken over if their holder dies."""
        while jobs:
            held = []
            for job, result in self._processes.run(Job.work, jobs):
                if isinstance(result, NodeLost):
                    yield job.spec, Outcome("pending", str(result))
                    continue
                outcome = job.fail(str(result)) if isinstance(result, WorkerDied) else result
                if outcome.state == "running":
                    held.append(replace(job, wait=True, retry_failed=False))
                else:
                    yield job.spec, outcome
            jobs = held


def _distinct(runs: list[RunSpec], out: Path, reader: DataReader) -> list[RunSpec]:
    """Keep one of the runs that differ only in settings without effect: one that has begun, or else the first."""
    twins: dict[RunSpec, list[RunSpec]] = {}
    for run in runs:
        needs_a_look = run.data not in NAMED and (run.normalize or run.input_size)
        has_images = raw_data(run, reader).train.inputs.channels() is not None if needs_a_look else True
        twins.setdefault(run.in_effect(has_images), []).append(run)
    if len(twins) < len(runs):
        pairs = ((vars(first), vars(other)) for first, *others in twins.values() for other in others)
        names = listed(sorted({name for first, other in pairs for name in first if first[name] != other[name]}))
        count = len(runs) - len(twins)
        warn("repeated_runs", f"{count} runs repeat others and are left out: {names} has no effect there")
    return [min(group, key=lambda run: not (out / run.id).exists()) for group in twins.values()]
