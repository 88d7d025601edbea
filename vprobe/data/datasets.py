"""The examples of a Dataset or a DataLoader. Large inputs of one size are read on demand, and others are held."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice
from operator import length_hint
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from vprobe.data.collation import collated, inputs_and_labels, with_roles
from vprobe.data.examples import check_size
from vprobe.data.labels import Part
from vprobe.data.samplers import keys_of, whole_stream
from vprobe.errors import InputError
from vprobe.inputs.base import CPU, bytes_of
from vprobe.inputs.batch import MAIN_INPUTS, Batch
from vprobe.inputs.fields import Fields
from vprobe.inputs.tensors import Array
from vprobe.notes import warn

AUGMENTED = (
    "{} gives different inputs on a second pass. Augmentation changes the values: "
    "measure with the transforms that you use for evaluation"
)
# Data that is iterated is taken to be endless once it is past either of these, and far past any length that it states.
ENDLESS_EXAMPLES = 1_000_000
ENDLESS_BYTES = 2**32


@dataclass(frozen=True, eq=False)
class DatasetInputs(Array):
    """A map-style Dataset, read with its loader's collation and workers but in our order. `values` are its keys."""

    loader: Any = None
    whole_hash: bytes | None = None

    def pairs(self, parts: Sequence[Tensor]) -> Iterator[tuple[Batch, Any]]:
        """The inputs and the labels at each set of positions. One loader serves all, so that its workers start once."""
        loader = DataLoader(
            self.loader.dataset,
            batch_sampler=[[self.values[row] for row in self.rows[part].tolist()] for part in parts],
            collate_fn=self.loader.collate_fn,
            num_workers=self.loader.num_workers if len(parts) > 8 and len(parts[0]) > 1 else 0,
            worker_init_fn=self.loader.worker_init_fn,
            generator=torch.Generator(),  # Or else each read would draw from the global one.
        )
        return map(inputs_and_labels, loader)

    def stored(self, parts: Sequence[Tensor], device: torch.device = CPU) -> Iterator[Batch]:
        """The inputs as the loader collates them."""
        return (Batch.of(inputs.values) for inputs, _ in self.pairs(parts))

    def hashed(self) -> bytes:
        """The hash from the pass that read the labels. A part of the set takes another pass."""
        return self.whole_hash if self.whole_hash and self.chosen is None else super().hashed()

    def like(self, values: Tensor) -> Array:
        """Other inputs, as one tensor."""
        return Array(values.to(self.example.dtype))


def dataset_part(given: Any, origin: str) -> Part:
    """The examples of a DataLoader, a Dataset or a list."""
    if isinstance(given, IterableDataset):
        return _from_stream(given, origin)
    loader = given if isinstance(given, DataLoader) else DataLoader(given, 256, collate_fn=collated)
    if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
        return _from_stream(whole_stream(loader), origin)
    check_size(len(loader.dataset), origin)  # type: ignore[arg-type]
    return _from_dataset(DatasetInputs(keys_of(loader), loader=loader), origin)


def _from_dataset(inputs: DatasetInputs, origin: str) -> Part:
    """Read a map-style Dataset. Sequences are collated one at a time, so that none is padded to another's length."""
    singles = inputs.rows.split(1)
    first, again = ([batch for batch, _ in inputs.pairs(singles[:32])] for _ in range(2))
    if not all(torch.equal(one.values, other.values) for one, other in zip(first, again, strict=True)):
        warn("augmented", AUGMENTED.format(origin))
    if _must_stay_in_memory(first):
        return _held(inputs.pairs(singles))
    running = hashlib.sha256()
    labels = []
    for batch, part in inputs.pairs(inputs.rows.split(64)):
        running.update(bytes_of(batch.values))
        labels.append(np.asarray(part))
    return DatasetInputs(inputs.values, loader=inputs.loader, whole_hash=running.digest()), np.concatenate(labels)


def _must_stay_in_memory(batches: list[Batch]) -> bool:
    """Whether the inputs are anything but images or vectors of one size, which a model takes as its one argument."""
    first = batches[0]
    is_tokens = first.values.ndim == 2 and not first.values.is_floating_point()
    is_alone = len(first.fields) == 1 or (first.values.ndim > 3 and next(iter(first.fields)) in MAIN_INPUTS)
    is_ragged = first.values.ndim < 4 and len({batch.values.shape[1:] for batch in batches}) > 1
    return is_tokens or is_ragged or not is_alone


def _held(pairs: Iterable[tuple[Batch, Any]]) -> Part:
    batches, labels = with_roles(list(pairs))
    return Fields.joined(batches), np.concatenate([np.atleast_1d(part) for part in labels])


def _from_stream(stream: DataLoader | IterableDataset, origin: str) -> Part:
    """Read data that can only be iterated: sequences into memory, and the rest into a temporary file."""
    pairs = _finite_pairs(stream, origin)
    first = list(islice(pairs, 8))
    check_size(len(first), origin)
    if _must_stay_in_memory([inputs for inputs, _ in first]):
        return _held(chain(first, pairs))
    labels = []
    hashes: list[int] = []
    with tempfile.TemporaryFile() as spool:
        for inputs, batch_labels in chain(first, pairs):
            array = (inputs.values.float() if inputs.values.is_floating_point() else inputs.values).numpy()
            if array.shape[1:] != first[0][0].values.shape[1:]:
                raise InputError(f"{origin}'s inputs differ in shape. Bring them to one size.")
            spool.write(array.tobytes())
            labels.append(np.asarray(batch_labels))
            hashes += [hash(row.tobytes()) for row in array]
        spool.flush()
        stored = np.memmap(spool, array.dtype, "r", shape=(len(hashes), *array.shape[1:]))
    again, _ = next(_finite_pairs(stream, origin), (None, None))
    if again and not {hash(row.tobytes()) for row in again.values.numpy().astype(array.dtype)} <= set(hashes):
        warn("augmented", AUGMENTED.format(origin))
    return Array(stored), np.concatenate(labels)


def _finite_pairs(stream: DataLoader | IterableDataset, origin: str) -> Iterator[tuple[Batch, Any]]:
    dataset = stream.dataset if isinstance(stream, DataLoader) else stream
    count = size = 0
    for inputs, labels in map(inputs_and_labels, stream if isinstance(stream, DataLoader) else _batched(stream)):
        count += len(inputs)
        size += inputs.values.nbytes
        _require_end(dataset, count, size, origin)
        yield inputs, labels


def _batched(dataset: IterableDataset) -> Iterator[Any]:
    for examples in DataLoader(dataset, 256, collate_fn=list):
        try:
            yield collated(examples)
        except RuntimeError:  # Their lengths differ, and none may be padded to another's.
            yield from (collated([example]) for example in examples)


def listed_rows(given: Any, origin: str) -> Any:
    """The rows of a Dataset that holds a table, in a form that pandas takes."""
    if hasattr(given, "__len__"):
        return given.to_pandas() if hasattr(given, "to_pandas") else list(given)
    rows = list(islice(given, ENDLESS_EXAMPLES + 1))
    _require_end(given, len(rows), 0, origin)
    return rows


def _require_end(dataset: Any, count: int, size_in_bytes: int, origin: str) -> None:
    check_size(count, origin)
    is_large = count > ENDLESS_EXAMPLES or size_in_bytes > ENDLESS_BYTES
    has_fixed_size = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
    if is_large and not has_fixed_size and count > 2 * length_hint(dataset):
        raise InputError(
            f"{origin} seems endless: it goes on after {count:,} examples. "
            "Make it stop after one pass. If it does stop, give it a __len__."
        )
