"""The state of a sweep, from its files alone."""

from dataclasses import dataclass, field
from pathlib import Path

from vprobe.errors import InputError
from vprobe.records.record import Record
from zoo.store import load_yaml, run_folders


@dataclass
class Status:
    """`converged` counts among `done`. `seconds_left` assumes that runs to come take as long as those done."""

    total: int = 0
    done: int = 0
    converged: int = 0
    running: int = 0
    failed: int = 0
    pending: int = 0
    seconds_left: float | None = None
    failures: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def status_of(out: Path) -> Status:
    """Count the runs in a sweep's folder."""
    folders = run_folders(out)
    if not folders:
        raise InputError(f"{out}: no sweep here. Give the folder that `vprobe zoo train` had as --out.")
    status, finished, begun, at_most = Status(len(folders)), [], 0.0, []
    for folder in folders:
        state = folder.state()
        try:
            if state == "done":
                record = Record.load(folder.record)
                measuring = sum(estimate.seconds or 0 for estimate in record.measures.values())
                finished.append(measuring + (record.run.seconds if record.run else 0))
                status.converged += bool(record.run and record.run.converged)
            elif state == "failed":
                status.failures[folder.path.name] = str(folder.failure_cause())
            elif folder.progress.exists():
                progress = load_yaml(folder.progress)
                begun += progress["seconds"]
                at_most.append(progress["seconds"] * progress["max_epochs"] / progress["epochs"])
        except (InputError, KeyError, TypeError) as error:
            status.warnings.append(str(error) if isinstance(error, InputError) else f"{folder.progress} is damaged")
            state = "pending" if state == "done" else state
        setattr(status, state, getattr(status, state) + 1)
    left = status.running + status.pending
    if not left:
        status.seconds_left = 0.0
    elif durations := finished or at_most:
        status.seconds_left = max(0.0, sum(durations) / len(durations) * left - begun) / max(1, status.running)
    return status
