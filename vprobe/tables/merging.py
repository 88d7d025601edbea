"""Records become models: each counted once, and only as it is now."""

import math
from dataclasses import dataclass
from pathlib import Path

from vprobe.errors import listed
from vprobe.records import FileMark, Record
from vprobe.runtime.files import digest
from vprobe.tables import released
from vprobe.tables.model import Model


@dataclass(frozen=True, eq=False)
class Sighting:
    """A record, with what to call it and the path or list that it came by."""

    record: Record
    name: str
    source: str = ""
    file: Path | None = None

    def age(self) -> tuple[str, bool, float]:
        """Larger for the newer. Only records of release 0.1, which hold no time, fall back on their file's."""
        if self.record.origin:
            return self.record.origin.time, False, 0
        return "", not self.record.quick, self.file.stat().st_mtime if self.file else 0

    def changes(self, marks: list[FileMark]) -> set[bool | None]:
        """For each of these files, whether it differs now."""
        return {mark.differs(self.file.parent.resolve()) for mark in marks} if self.file else set()


def models_of(sightings: list[Sighting], notes: list[str]) -> list[Model]:
    """The newest record of a model leads. Older ones add their values only if they describe the same computation."""
    present = _present(sorted(sightings, key=Sighting.age, reverse=True), notes)
    leaders: dict[object, list[Sighting]] = {}
    models: dict[Sighting, Model] = {}
    for sighting in present:
        record, rivals = sighting.record, leaders.setdefault(_weights_of(sighting.record), [])
        leader = next((rival for rival in rivals if _same_data(rival.record, record)), None)
        model = Model.of(record, sighting.name, sighting.source)
        if leader is None:
            rivals.append(sighting)
            models[sighting] = model
        elif _same_computation(leader.record, record):
            models[leader].absorb(model)
        else:
            notes.append(f"{sighting.name} is replaced by {leader.name}, which has other code, data or options")
    if edited := [models[s].name for s in models if s.record.origin and True in s.changes(s.record.origin.code)]:
        notes.append(f"the model's code has changed since {listed(edited)} was measured. Measure again")
    if repeats := len(present) - len(models):
        notes.append(f"{repeats} more records describe models already counted")
    return [models[sighting] for sighting in sightings if sighting in models]


def _present(newest_first: list[Sighting], notes: list[str]) -> list[Sighting]:
    """Leave out records whose file now holds other weights. Without the file, its newest record says what it holds."""
    latest: dict[str, str | None] = {}
    kept = []
    for sighting in newest_first:
        record, origin, about = sighting.record, sighting.record.origin, sighting.record.checkpoint
        changes = sighting.changes(origin.weights if origin else released.weight_files(record, sighting.file or Path()))
        outdated = origin is not None and latest.setdefault(origin.place, about.sha256) != about.sha256
        if True in changes or (outdated and changes != {False}):
            notes.append(f"{sighting.name} is replaced and left out: {about.path} holds other weights now")
        else:
            kept.append(sighting)
    return kept


def _weights_of(record: Record) -> object:
    about, identity = record.checkpoint, record.identity
    if about.sha256:
        return about.sha256, about.weights
    if record.origin:
        return record.origin.place
    # An object in Python has no file, so its records are one model only if nothing at all tells them apart.
    return (
        about.path
        or (identity and (identity.computation(), digest([record.hparams, record.test or record.train])))
        or id(record)
    )


def _same_data(first: Record, second: Record) -> bool:
    """By name or by content. Stored embeddings and hand-made records are known by their path alone."""
    one, other = first.data, second.data
    return not first.checkpoint.sha256 or one.name == other.name or (one.fingerprint or 1) == other.fingerprint


def _same_computation(first: Record, second: Record) -> bool:
    def setup(record: Record) -> tuple[object, ...]:
        network, data = (record.checkpoint.architecture or "").rpartition(":")[2], record.data
        return network, record.checkpoint.head, data.train_size, data.fingerprint, digest(data.preprocess)

    if setup(first) != setup(second):
        return False
    if first.identity and second.identity:
        return first.identity.computation() == second.identity.computation()
    # Release 0.1 recorded nothing of the model's code, so the losses have to show that it is the same.
    fits = [(first.test, second.test), *[(first.train, second.train)] * (first.quick == second.quick)]
    return all(math.isclose(one.loss, other.loss, rel_tol=1e-3, abs_tol=1e-6) for one, other in fits if one and other)
