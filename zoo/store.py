"""The folder of a sweep: a subfolder a run, whose files alone give its state (docs/formats.md)."""

import io
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from vprobe.errors import InputError, explained
from vprobe.files import digest, read_text, write_atomically

FORMAT = 1


class RunFolder:
    """Only records end in .json and only checkpoints in .pt, so other commands can read a sweep as it is."""

    def __init__(self, path: Path) -> None:
        self.path, self.record, self.checkpoint = path, path / "record.json", path / "checkpoint.pt"
        self.resume, self.progress = path / "resume.state", path / "progress.yaml"
        self.failure, self.lock = path / "failure.yaml", path / "claim.lock"

    def at_epoch(self, epoch: int) -> "RunFolder":
        """The folder of a checkpoint that was saved on the way, and of its record."""
        return RunFolder(self.path / f"epoch-{epoch}")

    def failure_cause(self) -> str | None:
        """Why the run failed, if it did."""
        return str(load_yaml(self.failure).get("cause")) if self.failure.exists() else None

    @contextmanager
    def claim(self, wait: bool = False) -> Iterator[bool]:
        """Whether this process now holds the run. The system frees the lock when its holder dies, however it dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.lock, timeout=-1 if wait else 0)
        try:
            lock.acquire()
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def state(self) -> str:
        """One of "running", "failed", "done" and "pending", whatever a grid asks for."""
        if self.lock.exists():
            try:
                with self.claim() as free:
                    if not free:
                        return "running"
            except OSError:
                pass  # A folder that cannot be written to can still be read.
        # A record is saved after each measure, and the progress file goes only after the last.
        finished = self.record.exists() and not (self.progress.exists() and self.checkpoint.exists())
        return "failed" if self.failure.exists() else "done" if finished else "pending"

    def tidy(self) -> None:
        """Remove what a killed writer left. Only the claim's holder may call this."""
        for partial in self.path.rglob(".*.partial"):
            partial.unlink(missing_ok=True)


def require_locks(out: Path) -> None:
    """Refuse a folder without `flock`. There, a claim would be a marker file, which a dead holder never frees."""
    if sys.platform == "win32":
        return
    import fcntl

    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=out) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            raise InputError(
                f"{out}: its file system has no locks ({error.strerror}), so a killed run would stay claimed for ever. "
                "Choose another --out, or mount it with the option flock."
            ) from error


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    """`torch.save`, whole or not at all."""
    import torch

    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_atomically(path, buffer.getbuffer())


def save_yaml(path: Path, content: dict[str, Any]) -> None:
    """Write it whole or not at all."""
    write_atomically(path, yaml.safe_dump(content, sort_keys=False, default_flow_style=None))


def load_yaml(path: Path) -> dict[str, Any]:
    """Read back what `save_yaml` wrote."""
    with explained(f"{path}: damaged", "Delete it and run the sweep again.", yaml.YAMLError):
        content = yaml.load(read_text(path), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    if not isinstance(content, dict):
        raise InputError(f"{path}: damaged. Delete it and run the sweep again.")
    return content


def announce(out: Path, name: str, ids: list[str]) -> None:
    """List a grid's runs, so that `zoo status` knows those not yet begun. Each grid has its own file."""
    path = out / f"sweep-{digest(sorted(ids))}.yaml"
    if not path.exists():
        save_yaml(path, {"format": FORMAT, "grid": name, "runs": ids})


def run_folders(out: Path) -> list[RunFolder]:
    """Those of every run that is listed or has ended."""
    ids = {path.parent.name for name in ("record.json", "failure.yaml") for path in out.glob(f"*/{name}")}
    for path in out.glob("sweep-*.yaml"):
        listed = load_yaml(path)
        if listed.get("format") != FORMAT or not isinstance(listed.get("runs"), list):
            raise InputError(f"{path}: damaged, or from a newer vprobe. Upgrade, or delete it and run the sweep again.")
        ids.update(Path(str(name)).name for name in listed["runs"])
    return [RunFolder(out / name) for name in sorted(ids)]
