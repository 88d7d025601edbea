"""Train and measure one run, going on from whatever earlier attempts left."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property

from filelock import Timeout

from vprobe.errors import InputError, brief, is_machine_fault, is_out_of_memory, listed
from vprobe.notes import Note
from vprobe.pipeline.from_files import measure_plan
from vprobe.pipeline.options import MeasureOptions
from vprobe.pipeline.store import Store, load_or_none
from vprobe.plans.plan import Plan
from vprobe.plans.resolving import CHANGED_DATA, Resolver
from vprobe.records.record import Record
from vprobe.runtime.devices import choose_device
from vprobe.usercode import import_file
from zoo.feed import raw_data
from zoo.run import train
from zoo.spec import RunSpec
from zoo.store import RunFolder, State, load_yaml, require_locks, save_yaml
from zoo.training import Diverged


@dataclass(frozen=True)
class Outcome:
    """A run's state after an attempt, and the cause if it failed."""

    state: State
    cause: str | None = None


@dataclass(frozen=True)
class Job:
    """One run, and all that a worker needs to know of its sweep."""

    spec: RunSpec
    options: MeasureOptions
    keep_weights: bool
    retry_failed: bool
    wait: bool = False  # Whether to wait for the run while another process holds it.

    @cached_property
    def folder(self) -> RunFolder:
        """The run's files."""
        return RunFolder(self.options.out / self.spec.id)

    def state(self, is_ours: bool = False) -> State:
        """The run's state, given what the grid asks for."""
        if self.folder.checkpoint.exists():
            has_work_left = not self.keep_weights or any(map(self._needs_measuring, self._saved()))
        else:
            has_work_left = bool(self._lost())
        return self.folder.state(has_work_left, self.retry_failed, is_ours)

    def work(self) -> Outcome:
        """Train and measure the run, as far as that is still needed."""
        for plugin in self.options.plugins:
            import_file(plugin)
        require_locks(self.options.out)
        try:
            with self.folder.claim(self.wait), redirect_stdout(sys.stderr):
                return self._attempt()
        except Timeout:
            return Outcome("running")

    def _attempt(self) -> Outcome:
        state = self.state(is_ours=True)
        if state != "pending":
            return Outcome(state, self.folder.failure_cause())
        self.folder.tidy()
        # A missing GPU or missing data is the fault of no run, so it stops the sweep.
        device = choose_device(self.options.device)
        raw_data(self.spec, self.options.reader)
        try:
            if not self.folder.checkpoint.exists():
                train(self.spec, self.folder, self.options.reader, device)
            return self._measure()
        except Diverged as error:
            self.folder.resume.unlink(missing_ok=True)
            return self.fail(str(error))
        except InputError as error:
            return self.fail(str(error))
        except Exception as error:  # A run's data and measures may be the user's code.
            if is_machine_fault(error):
                raise
            advice = f"out of memory ({brief(error)}). Lower batch_size or --workers"
            return self.fail(advice if is_out_of_memory(error) else brief(error))

    def fail(self, cause: str) -> Outcome:
        """Record why the run failed."""
        save_yaml(self.folder.failure, {"cause": cause, "hparams": self.spec.hparams()})
        return Outcome("failed", cause)

    def check_data(self) -> None:
        """Read or fetch the run's data, and refuse it if it differs from what the run began with."""
        record = load_or_none(self.folder.record)
        progress = load_yaml(self.folder.progress) if self.folder.progress.exists() else {}
        began_with = record.data.fingerprint if record else progress.get("fingerprint")
        if began_with not in (None, raw_data(self.spec, self.options.reader).fingerprint):
            raise InputError(f"{self.folder.path}: {CHANGED_DATA.format(self.spec.data)}, or train into another --out.")

    def note(self, state: State) -> Note | None:
        """The warning for a run that will not be worked on, or not in full; None if there is nothing to say."""
        if state == "failed":
            text = f"run {self.spec.id} failed earlier: {self.folder.failure_cause()}. --retry-failed tries it again."
            return Note("failed_earlier", text)
        if state == "incomplete":
            text = f"{listed(self._lost(), 8)} cannot be taken, since the weights were dropped"
            return Note("weights_dropped", f"{text}. Train again into another --out")
        earlier = [] if self.folder.checkpoint.exists() else self._of_earlier_versions()
        if earlier:
            text = (
                f"the stored values of {listed(earlier)} use an earlier formula, and cannot be computed again since "
                "the weights were dropped. For new values, train again into another --out"
            )
            return Note("earlier_version", text)
        return None

    def _measure(self) -> Outcome:
        resolver = Resolver(Plan(trust_code=True), self.options.reader, choose_device(self.options.device))
        failures = []
        for folder in self._saved():
            [plan] = resolver.plans([str(folder.checkpoint)])
            record, _ = measure_plan(plan, self.options, self._store(folder))
            failures += self.options.failures_in(record)
        self.folder.resume.unlink(missing_ok=True)
        self.folder.progress.unlink(missing_ok=True)
        if failures:
            return self.fail(failures[0])
        if not self.keep_weights:
            for folder in self._saved():
                folder.checkpoint.unlink()
        return Outcome("done")

    def _saved(self) -> list[RunFolder]:
        """The folders that hold a checkpoint: those of the saved epochs, and last the run's own."""
        folders = [*map(self.folder.at_epoch, self.spec.save_epochs), self.folder]
        return [folder for folder in folders if folder.checkpoint.exists()]

    def _store(self, folder: RunFolder) -> Store:
        """Where the record goes: record.json, or record-quick.json for quick values once full ones are there."""
        main = load_or_none(folder.record) if self.options.quick else None
        is_taken = main is not None and not main.quick
        return Store(folder.record.with_stem("record-quick") if is_taken else folder.record, "record*.json")

    def _needs_measuring(self, folder: RunFolder) -> bool:
        record = load_or_none(self._store(folder).path)
        if record is None or record.quick != self.options.quick or self.options.missing_from([record]):
            return True
        return record.origin is not None and any(mark.differs(folder.path) for mark in record.origin.weights)

    def _lost(self) -> list[str]:
        """The measures and heads that are missing and would need the dropped weights. Outdated values do not count."""
        missing = self.options.missing_from(self._records())
        return [name for name in missing if name not in self._of_earlier_versions()]

    def _of_earlier_versions(self) -> list[str]:
        versions = {measure.name: measure.version for measure in self.options.chosen}
        estimates = (pair for record in self._records() for pair in record.measures.items())
        return sorted({name for name, estimate in estimates if estimate.settings["version"] < versions.get(name, 0)})

    def _records(self) -> list[Record]:
        """The records of the run's present weights, quick or full as the grid asks."""
        main = load_or_none(self.folder.record)
        if main is None:
            return []
        records = self._store(self.folder).records().values()
        return [r for r in records if r.checkpoint.sha256 == main.checkpoint.sha256 and r.quick == self.options.quick]
