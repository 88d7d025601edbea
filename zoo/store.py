"""The folder of a sweep: a subfolder a run, whose files alone give its state (docs/reference/formats.md)."""

import io
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import yaml
from filelock import BaseFileLock, FileLock, Timeout

from vprobe.errors import InputError, as_input_error
from vprobe.files import digest, read_text, write_atomically
from vprobe.pipeline.store import load_or_none

FORMAT = 1
State = Literal["pending", "running", "failed", "incomplete", "done"]


class RunFolder:
    """The files of one run. Only records end in .json and checkpoints in .pt, so any command can read the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "record.json"
        self.checkpoint = path / "checkpoint.pt"
        self.resume = path / "resume.state"
        self.progress = path / "progress.yaml"
        self.failure = path / "failure.yaml"
        self.lock = path / "claim.lock"

    def state(self, has_work_left: bool = False, retry_failed: bool = False, is_ours: bool = False) -> State:
        """The run's state. `has_work_left` says that the grid asks for more than the record holds.

        A pending run is running while it is claimed, unless that claim `is_ours`. It ends as failed or as done.
        A done run with work left is pending again, or incomplete if its weights are gone.
        """
        if self.failure.exists() and not retry_failed:
            return "failed"
        has_weights = self.checkpoint.exists()
        # A record is saved after each measure, and the progress file goes only after the last.
        was_cut_short = self.failure.exists() or (has_weights and self.progress.exists())
        if was_cut_short or load_or_none(self.record) is None or (has_work_left and has_weights):
            return "pending" if is_ours or not self._is_claimed() else "running"
        return "incomplete" if has_work_left else "done"

    def at_epoch(self, epoch: int) -> "RunFolder":
        """The folder of a checkpoint that was saved on the way, and of its record."""
        return RunFolder(self.path / f"epoch-{epoch}")

    def failure_cause(self) -> str | None:
        """Why the run failed, if it did."""
        return str(load_yaml(self.failure).get("cause")) if self.failure.exists() else None

    def claim(self, wait: bool = False) -> BaseFileLock:
        """The run's lock, which raises `Timeout` if another holds it. The system frees it when its holder dies."""
        return FileLock(self.lock, timeout=-1 if wait else 0)

    def _is_claimed(self) -> bool:
        if not self.lock.exists():
            return False
        try:
            with self.claim():
                return False
        except OSError as error:  # A folder that cannot be written to can still be read.
            return isinstance(error, Timeout)

    def tidy(self) -> None:
        """Remove what a killed writer or a failed attempt left. Only the claim's holder may call this."""
        self.failure.unlink(missing_ok=True)
        for partial in self.path.rglob(".*.partial"):
            partial.unlink(missing_ok=True)


def require_locks(out: Path) -> None:
    """Refuse a folder without `flock`. There, a claim would be a marker file, which a dead holder never frees."""
    if sys.platform == "win32":
        return
    import fcntl

    out.mkdir(parents=True, exist_ok=True)
    what = f"{out}: its file system has no locks, which vprobe needs so that two processes do not train the same run"
    remedy = "Choose another --out, or mount it with the option flock."
    with tempfile.TemporaryFile(dir=out) as file, as_input_error(what, remedy, OSError):
        fcntl.flock(file, fcntl.LOCK_EX)


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    """`torch.save`, whole or not at all."""
    import torch

    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_atomically(path, buffer.getbuffer(), is_update=True)


def save_yaml(path: Path, content: dict[str, Any]) -> None:
    """Write a YAML file, whole or not at all."""
    write_atomically(path, yaml.safe_dump(content, sort_keys=False, default_flow_style=None), is_update=True)


def load_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that holds a mapping, and refuse a damaged one."""
    with as_input_error(f"{path}: damaged", "Delete it and run the sweep again.", yaml.YAMLError):
        content = yaml.safe_load(read_text(path))
    if not isinstance(content, dict):
        raise InputError(f"{path}: damaged. Delete it and run the sweep again.")
    return content


def list_runs(out: Path, name: str, ids: list[str]) -> None:
    """Write down a grid's runs, so that `zoo status` knows those not yet begun. Each grid has its own file."""
    path = out / f"sweep-{digest(sorted(ids))}.yaml"
    if not path.exists():
        save_yaml(path, {"format": FORMAT, "grid": name, "runs": ids})


def run_folders(out: Path) -> list[RunFolder]:
    """The folder of each run that a grid has listed, or that has ended."""
    ids = {path.parent.name for name in ("record.json", "failure.yaml") for path in out.glob(f"*/{name}")}
    for path in out.glob("sweep-*.yaml"):
        listed = load_yaml(path)
        if listed.get("format") != FORMAT or not isinstance(listed.get("runs"), list):
            raise InputError(f"{path}: damaged, or from a newer vprobe. Upgrade, or delete it and run the sweep again.")
        ids.update(Path(str(name)).name for name in listed["runs"])
    return [RunFolder(out / name) for name in sorted(ids)]
