"""The state and the results of a sweep, from its files alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from vprobe.errors import InputError, as_input_error
from vprobe.notes import warn
from vprobe.records.record import Record
from vprobe.report.means import Means
from vprobe.tables.sources import load_models
from zoo.store import load_yaml, run_folders


@dataclass
class Status:
    """A sweep's number of runs in each state, and the time left."""

    total: int = 0
    done: int = 0
    converged: int = 0  # Among those that are done.
    running: int = 0
    failed: int = 0
    pending: int = 0
    seconds_left: float | None = None  # If the runs to come take as long as those that are done.
    failures: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def status_of(out: Path) -> Status:
    """Count the runs in a sweep's folder."""
    folders = run_folders(out)
    if not folders:
        raise InputError(f"{out}: no sweep here. Give the folder that `vprobe zoo train` had as --out.")
    status = Status(len(folders))
    counts: Counter[str] = Counter()
    seconds_of_done: list[float] = []
    seconds_at_most: list[float] = []
    seconds_spent = 0.0
    for folder in folders:
        state = "pending"
        try:
            state = folder.state()
            record = Record.load(folder.record) if folder.record.exists() else None
            if state == "failed":
                status.failures[folder.path.name] = str(folder.failure_cause())
            elif state == "done" and record and record.run:
                measuring = sum(estimate.seconds or 0 for estimate in record.measures.values())
                seconds_of_done.append(record.run.seconds + measuring)
                if record.run.converged:
                    status.converged += 1
            elif folder.progress.exists():
                with as_input_error(f"{folder.progress}: damaged", "Delete it.", KeyError, TypeError):
                    progress = load_yaml(folder.progress)
                    seconds_spent += progress["seconds"]
                    seconds_at_most.append(progress["seconds"] * progress["max_epochs"] / progress["epochs"])
        except InputError as error:
            status.warnings.append(str(error))
        counts[state] += 1
    left = counts["running"] + counts["pending"]
    if seconds_of_done or seconds_at_most or not left:
        seconds = fmean(seconds_of_done or seconds_at_most or [0]) * left - seconds_spent
        status.seconds_left = max(0.0, seconds) / max(1, counts["running"])
    return replace(status, **counts)  # type: ignore[arg-type]


def means_over_seeds(paths: Sequence[Path], by: list[str], columns: list[str]) -> Means:
    """Average runs for each combination of the hyperparameters `by`. Versions of DIB's loss are kept apart."""
    models = load_models(paths)
    for problem in models.problems:
        warn("unreadable", problem)
    for note in models.notes:
        warn(note.code, note.text)
    revisions = {model.label("dib_revision") for model in models if model.label("regularizer") == "dib"}
    if len(revisions) > 1 and "dib_revision" not in by:
        by = [*by, "dib_revision"]
    return Means(models, by, columns)
