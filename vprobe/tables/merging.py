"""Records become models: each counted once, and only as it is now."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath

from vprobe.errors import listed
from vprobe.files import digest, located
from vprobe.notes import warn
from vprobe.records import upgrade
from vprobe.records.identity import FileMark
from vprobe.records.record import Record
from vprobe.tables.model import ModelRow


@dataclass(frozen=True, eq=False)
class FoundRecord:
    """A record, with what to call it and the path or list that it came by."""

    record: Record
    name: str
    source: str = ""
    file: Path | None = None

    def recency(self) -> tuple[str, tuple[float, ...]]:
        """A key that sorts records from the oldest to the newest."""
        origin = self.record.origin
        return (origin.time, ()) if origin else ("", upgrade.recency_without_origin(self.record.quick, self.file))

    @cached_property
    def weight_files(self) -> list[FileMark]:
        """The checkpoint's files, as far as they can be found from here."""
        if self.file is None:
            return []
        origin, about = self.record.origin, self.record.checkpoint
        if origin is None:
            return upgrade.weights_without_origin(about.path, about.sha256, self.file)
        # The records may have moved while the checkpoint stayed.
        typed = str(located(Path(about.path or "")))
        is_there = len(origin.weights) == 1 and digest(typed, 16) == origin.place and Path(typed).is_file()
        return [replace(origin.weights[0], path=typed)] if is_there else origin.weights

    @property
    def weights_path(self) -> Path | None:
        """The path at which the checkpoint's first file should be."""
        return located(self.file.parent / self.weight_files[0].path) if self.file and self.weight_files else None

    def is_at_home(self) -> bool:
        """Whether the weights are where they were measured: in the same file, or the same Hugging Face folder."""
        origin, path = self.record.origin, self.weights_path or Path()
        return origin is None or origin.place in (digest(str(path), 16), digest(str(path.parent), 16))

    def changes(self, marks: list[FileMark]) -> set[bool | None]:
        """For each of these files, whether it differs now."""
        return {mark.differs(self.file.parent.resolve()) for mark in marks} if self.file else set()


def models_of(records: list[FoundRecord]) -> list[ModelRow]:
    """A model for each set of weights and data. Its older records add values only if of the same computation."""
    present = _present(sorted(records, key=FoundRecord.recency, reverse=True))
    leaders: dict[object, list[FoundRecord]] = {}
    models: dict[FoundRecord, ModelRow] = {}
    repeats = 0
    for found in present:
        record, rivals = found.record, leaders.setdefault(_weights_of(found.record), [])
        leader = next((rival for rival in rivals if _same_model(rival.record, record)), None)
        model = ModelRow.of(record, found.name, found.source)
        if leader is None:
            rivals.append(found)
            models[found] = model
        elif _same_computation(leader.record, record):
            models[leader].absorb(model)
            if model.name != models[leader].name:
                repeats += 1
        else:
            warn("replaced", f"{found.name} is replaced by {leader.name}, which has other code, data or options")
    code = {found: found.record.origin.code for found in models if found.record.origin}
    edited = [models[found].name for found, marks in code.items() if True in found.changes(marks)]
    if edited:
        warn("code_changed", f"the model's code has changed since {listed(edited)} was measured. Measure again")
    _tell_apart(models)
    if repeats:
        warn(
            "repeated_models",
            f"{repeats} more records describe models that are already counted, and are merged with those",
        )
    return [models[found] for found in records if found in models]


def _tell_apart(models: dict[FoundRecord, ModelRow]) -> None:
    """Add their keys to the names of models whose weights come from one file."""
    sets_in_file = Counter((model.name, found.record.checkpoint.sha256) for found, model in models.items())
    for found, model in models.items():
        about = found.record.checkpoint
        if sets_in_file[model.name, about.sha256] > 1 and about.weights:
            model.name += f" [{about.weights} on {found.record.data.name}]"


def _present(newest_first: list[FoundRecord]) -> list[FoundRecord]:
    """Leave out records whose file now holds other weights. Without the file, its newest record says what it holds."""
    states = {found: found.changes(found.weight_files) for found in newest_first}
    unchanged = {found for found, changes in states.items() if changes == {False}}
    accounted_for = {found.weights_path for found in unchanged}
    latest: dict[str, str | None] = {}
    kept = []
    for found in newest_first:
        origin, about = found.record.origin, found.record.checkpoint
        is_outdated = origin is not None and latest.setdefault(origin.place, about.sha256) != about.sha256
        has_changed = True in states[found]
        # Records that were copied beside another file of the same name have not been replaced by it.
        is_replaced = has_changed and (found.is_at_home() or found.weights_path in accounted_for)
        if is_replaced or (is_outdated and found not in unchanged):
            warn("replaced", f"{found.name} is replaced and left out: {about.path} holds other weights now")
            continue
        if has_changed:
            warn(
                "moved",
                f"{found.name} has been moved, and describes other weights than those now in {found.weights_path}",
            )
        kept.append(found)
    return kept


def _weights_of(record: Record) -> object:
    """A key that all records of one model share. Stored embeddings go by their file's name."""
    about, identity = record.checkpoint, record.identity
    if about.sha256:
        return about.sha256, about.weights
    if about.path:
        return PurePath(about.path).name
    # An object in Python has no file, so its records are one model only if nothing at all tells them apart.
    return (identity.computation(), digest([record.hparams, record.test or record.train])) if identity else id(record)


def _same_model(first: Record, second: Record) -> bool:
    """Whether two records of the same weights are on one data set, by its name or its content."""
    same_content = first.data.fingerprint is not None and first.data.fingerprint == second.data.fingerprint
    if first.checkpoint.sha256:
        return same_content or os.path.abspath(first.data.name or "") == os.path.abspath(second.data.name or "")
    if first.origin and second.origin:
        return same_content or first.origin.place == second.origin.place
    return first.checkpoint.path == second.checkpoint.path


def _same_computation(first: Record, second: Record) -> bool:
    """Whether two records of one model had the same code, data, head and preprocessing."""
    if _setup(first) != _setup(second):
        return False
    if first.identity and second.identity and upgrade.are_comparable(first.identity, second.identity):
        return first.identity.computation() == second.identity.computation()
    fits = [(first.test, second.test)] + ([(first.train, second.train)] if first.quick == second.quick else [])
    return upgrade.same_without_identity((one.loss, other.loss) for one, other in fits if one and other)


def _setup(record: Record) -> tuple[object, ...]:
    """The network, head, data and preprocessing that a record's options led to."""
    network, data = (record.checkpoint.architecture or "").rpartition(":")[2], record.data
    return network, record.checkpoint.head, data.train_size, data.fingerprint, digest(data.preprocess)
