"""Whether two records are of one model, and whether their values may stand together."""

import os
from pathlib import PurePath

from vprobe.files import digest
from vprobe.records import upgrade
from vprobe.records.record import Record


def weights_of(record: Record) -> object:
    """A key that all records of one model share. Stored embeddings go by their file's name."""
    about, identity = record.checkpoint, record.identity
    if about.sha256:
        return about.sha256, about.weights
    if about.path:
        return PurePath(about.path).name
    # An object in Python has no file, so its records are one model only if nothing at all tells them apart.
    return (identity.computation(), digest([record.hparams, record.test or record.train])) if identity else id(record)


def same_model(first: Record, second: Record) -> bool:
    """Whether two records of the same weights are on one data set, by its name or its content."""
    same_content = first.data.fingerprint is not None and first.data.fingerprint == second.data.fingerprint
    if first.checkpoint.sha256:
        return same_content or os.path.abspath(first.data.name or "") == os.path.abspath(second.data.name or "")
    if first.origin and second.origin:
        return same_content or first.origin.place == second.origin.place
    return first.checkpoint.path == second.checkpoint.path


def same_computation(first: Record, second: Record) -> bool:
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
