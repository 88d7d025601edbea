"""What is left to do for each run of a grid, judged from its folder."""

from dataclasses import dataclass, fields, replace

from vprobe.data.named import NAMED
from vprobe.data.split import ArraySource
from vprobe.errors import InputError, listed
from vprobe.notes import warn
from vprobe.pipeline.on_disk import CHANGED_DATA
from vprobe.pipeline.request import Request
from vprobe.pipeline.store import Store, readable
from vprobe.records.record import Record
from zoo.feed import raw_data
from zoo.spec import RunSpec
from zoo.store import RunFolder, load_yaml


@dataclass(frozen=True)
class Job:
    """One run, and what to measure on it. With `wait`, a worker waits for a run that another holds.

    With `epoch`, it is about the checkpoint that was saved then.
    """

    spec: RunSpec
    request: Request
    keep_weights: bool = True
    retry: bool = False
    wait: bool = False
    epoch: int | None = None

    @property
    def folder(self) -> RunFolder:
        """The run's files."""
        folder = RunFolder(self.request.out / self.spec.id)
        return folder if self.epoch is None else folder.at_epoch(self.epoch)

    def earlier_epochs(self) -> list["Job"]:
        """A job for each checkpoint that was saved on the way and is still there."""
        jobs = (replace(self, epoch=epoch) for epoch in self.spec.save_epochs if self.epoch is None)
        return [job for job in jobs if job.folder.checkpoint.exists()]

    def store(self) -> Store:
        """Full values take the run's main record, and quick ones have it only until then."""
        main = self.folder.record
        taken = self.request.quick and (record := readable(main)) is not None and not record.quick
        return Store(main.with_stem("record-quick") if taken else main, "record*.json")

    def state(self) -> str:
        """One of "done", "failed", "pending", and "incomplete", where values are missing and the weights are gone."""
        folder = self.folder
        if folder.failure.exists():
            return "pending" if self.retry else "failed"
        if any(job.state() == "pending" for job in self.earlier_epochs()):
            return "pending"
        if not folder.checkpoint.exists():
            if readable(folder.record) is None:
                return "pending"
            return "incomplete" if self._lost() else "done"
        record = readable(self.store().path)
        if record is None or record.quick != self.request.quick or self.request.missing_from([record]):
            return "pending"
        replaced = record.origin and any(mark.differs(folder.path) for mark in record.origin.weights)
        return "pending" if replaced or folder.progress.exists() or not self.keep_weights else "done"

    def remark(self, state: str) -> str | None:
        """What a user should know of a run that will not be worked on, or not in full."""
        if state == "failed":
            return f"run {self.spec.id} failed earlier: {self.folder.failure_cause()}. --retry-failed tries it again."
        if state == "incomplete":
            missing = listed(self._lost(), 8)
            return f"{missing} cannot be taken, since the weights were dropped. Train again into another --out"
        if not self.folder.checkpoint.exists() and (older := self._by_older_formula()):
            return f"{listed(older)} stays as release 0.1 defined it, since the weights were dropped"
        stored = {name: self.request.stored_head(name, self._records()) for name in self.request.heads}
        if unverified := [name for name, fit in stored.items() if fit and fit.settings is None]:
            return f"head {listed(unverified)} was stored without its settings, and is kept. Rename it to fit it again"
        return None

    def _lost(self) -> list[str]:
        """What only the weights could give. A run that was done under release 0.1 stays done."""
        return [name for name in self.request.missing_from(self._records()) if name not in self._by_older_formula()]

    def _by_older_formula(self) -> list[str]:
        estimates = (pair for record in self._records() for pair in record.measures.items())
        return [name for name, estimate in estimates if estimate.settings["version"] == 0]

    def _records(self) -> list[Record]:
        records = list(self.store().records().values())
        main = readable(self.folder.record)
        same_weights = [record for record in records if main and record.checkpoint.sha256 == main.checkpoint.sha256]
        return [record for record in same_weights if record.quick == self.request.quick]


def distinct_runs(runs: list[RunSpec], request: Request) -> list[RunSpec]:
    """Runs that differ only in settings without effect are one run: one that is begun already, or else the first."""
    twins: dict[RunSpec, list[RunSpec]] = {}
    for run in runs:
        is_known = run.data in NAMED or not (run.normalize or run.input_size)
        twins.setdefault(run.in_effect(is_known or raw_data(run, request.data_dir).train.source.raw_images), []).append(
            run
        )
    if repeated := [group for group in twins.values() if len(group) > 1]:
        names = [
            key.name for key in fields(RunSpec) if any(len({getattr(r, key.name) for r in g}) > 1 for g in repeated)
        ]
        count = len(runs) - len(twins)
        warn("repeated_runs", f"{count} runs repeat others and are left out: {listed(names)} has no effect there")
    return [min(group, key=lambda run: not (request.out / run.id).exists()) for group in twins.values()]


def check_data(jobs: list[Job], states: dict[RunSpec, str]) -> None:
    """Before any work, read or fetch the data that is needed, and refuse data that differs from what runs were given.

    A finished run needs no data, so one on a named set is not checked.
    """
    for job in sorted(jobs, key=lambda job: (job.spec.data, job.spec.train_size or 0, job.spec.label_noise)):
        name, folder = job.spec.data, job.folder
        if states[job.spec] != "pending" and name in NAMED:
            continue
        data, record = raw_data(job.spec, job.request.data_dir), readable(folder.record)
        begun = load_yaml(folder.progress).get("fingerprint") if folder.progress.exists() else None
        if (record.data.fingerprint if record else begun) in (None, data.fingerprint):
            continue
        if record and record.identity is None and not isinstance(data.train.source, ArraySource):
            # Release 0.1 hashed only a sample of a Dataset or a large folder.
            warn("unchecked_data", f"{name} cannot be checked against the data that earlier runs were given")
        else:
            raise InputError(f"{folder.path}: {CHANGED_DATA.format(name)}, or train into another --out.")
