"""The files that hold one model's records. No measured value is ever lost from them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from vprobe.errors import InputError, as_input_error
from vprobe.files import digest
from vprobe.notes import warn
from vprobe.records.estimate import Estimate
from vprobe.records.identity import SCHEME, Identity
from vprobe.records.record import NewerFormat, Record

LOCK_SECONDS = 120


@dataclass(frozen=True)
class Store:
    """`path` is the record to write. `pattern` matches the files beside it that may hold the same model's values."""

    path: Path
    pattern: str

    def records(self) -> dict[Path, Record]:
        """Those that can be read, with the one at `path` first. A damaged one is set aside."""
        found = {}
        for file in sorted(self.path.parent.glob(self.pattern), key=lambda file: (file != self.path, file)):
            record = readable(file)
            if record is not None:
                found[file] = record
            else:
                with suppress(OSError):
                    file.read_bytes()  # One that cannot be read at all may be sound.
                    aside = file.replace(file.with_suffix(".damaged"))
                    warn("damaged_record", f"{file} is damaged. It is set aside as {aside.name}, and measured again")
        return found

    def records_of(self, identity: Identity) -> dict[Path, Record]:
        """Those whose values hold for this identity."""
        return {file: record for file, record in self.records().items() if is_of(record, identity)}

    def save(self, record: Record) -> None:
        """Keep what another process has added meanwhile, and set aside what `record` would overwrite."""
        with self._locked():
            present = readable(self.path)
            if present is not None and _would_lose(present, record):
                aside = self.path.with_suffix(f".{digest(replace(present, origin=None).to_json(), 8)}.json")
                present.save(aside)
                with suppress(OSError):
                    shutil.copymode(self.path, aside)
            if present is not None and is_of(present, record.identity):
                added = {name: found for name, found in present.measures.items() if name not in record.measures}
                record = replace(record, measures=record.measures | added, heads=present.heads | record.heads)
            record.save(self.path)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = self.path.with_name(f".{self.path.stem}.lock")
        # Where a file system has no locks, the file alone is the claim, and a killed writer leaves it behind.
        stuck = as_input_error(f"{lock}: still held", "If no other vprobe is running, delete it.", Timeout)
        with stuck, FileLock(lock, LOCK_SECONDS):
            yield
            # Scripts take every file in this folder for a record.
            with suppress(OSError):
                lock.unlink()


def readable(path: Path) -> Record | None:
    """A damaged record counts as missing, but one from a newer release stops the work."""
    try:
        return Record.load(path) if path.exists() else None
    except NewerFormat:
        raise
    except InputError:
        return None


def is_of(record: Record, identity: Identity | None) -> bool:
    """Whether the record has this identity. Where that cannot be told, a zoo's checkpoint says all that matters."""
    is_comparable = record.identity is not None and record.identity.scheme == SCHEME
    if not is_comparable and record.run is not None and identity is not None:
        return (record.checkpoint.sha256, record.quick) == (identity.weights, identity.quick)
    return record.identity == identity


def _would_lose(present: Record, new: Record) -> bool:
    values = (
        old.value is not None and name in new.measures and not _is_kept(old, new.measures[name])
        for name, old in present.measures.items()
    )
    heads = (name in new.heads and old.settings != new.heads[name].settings for name, old in present.heads.items())
    return not is_of(present, new.identity) or any(values) or any(heads)


def _is_kept(old: Estimate, new: Estimate) -> bool:
    return new.value is not None and new.settings == old.settings
