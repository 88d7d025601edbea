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
from vprobe.records.identity import Identity
from vprobe.records.record import NewerFormat, Record
from vprobe.records.upgrade import is_old_run_of

LOCK_SECONDS = 120


@dataclass(frozen=True)
class Store:
    """The record files of one model in one folder."""

    path: Path  # The record to write.
    pattern: str  # Matches the files beside it that may hold values of the same model.

    def records(self) -> dict[Path, Record]:
        """The records by their files, with the one at `path` first. A damaged file is set aside."""
        found = {}
        for file in sorted(self.path.parent.glob(self.pattern), key=lambda file: (file != self.path, file)):
            record = load_or_none(file)
            if record is not None:
                found[file] = record
            else:
                with suppress(OSError):
                    file.read_bytes()  # One that cannot be read at all may be sound.
                    aside = file.replace(file.with_suffix(".damaged"))
                    warn("damaged_record", f"{file} is damaged. It is set aside as {aside.name}, and measured again")
        return found

    def records_of(self, identity: Identity) -> dict[Path, Record]:
        """The records whose values hold for this identity."""
        return {file: record for file, record in self.records().items() if is_of(record, identity)}

    def save(self, record: Record) -> None:
        """Write the record with what another process has added. One that would lose a value is first copied aside."""
        with self._locked():
            present = load_or_none(self.path)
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


def load_or_none(path: Path) -> Record | None:
    """The record in a file, or None if that is missing or damaged. One from a newer release raises an error."""
    try:
        return Record.load(path) if path.exists() else None
    except NewerFormat:
        raise
    except InputError:
        return None


def is_of(record: Record, identity: Identity | None) -> bool:
    """Whether the record's values hold for this identity."""
    if record.run and identity and is_old_run_of(identity, record.identity, record.checkpoint.sha256, record.quick):
        return True
    return record.identity == identity


def _would_lose(present: Record, new: Record) -> bool:
    """Whether saving `new` over `present` would drop a value, or replace it by one with other settings."""
    pairs = ((old, new.measures.get(name, old)) for name, old in present.measures.items() if old.value is not None)
    values = (now.value is None or now.settings != old.settings for old, now in pairs)
    heads = (name in new.heads and old.settings != new.heads[name].settings for name, old in present.heads.items())
    return not is_of(present, new.identity) or any(values) or any(heads)
