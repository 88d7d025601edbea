"""Python objects as splits: tensors, mappings of them, a DataFrame, a Dataset or a DataLoader, already preprocessed."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain, islice
from operator import length_hint
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from vprobe.data.batch import MAIN_INPUTS, Batch
from vprobe.data.examples import LABEL_KEYS, collated, inputs_and_labels, is_table_row, with_roles
from vprobe.data.fields import Fields
from vprobe.data.frames import in_columns_of
from vprobe.data.labels import Part, assemble, clean_labels
from vprobe.data.preprocess import Preprocess
from vprobe.data.samplers import keys_of, whole_stream
from vprobe.data.split import ArraySource, Data, Source, Split, bytes_of, check_size
from vprobe.errors import InputError, UsageError
from vprobe.notes import collected_notes, warn
from vprobe.runtime.randomness import seeded

AUGMENTED = (
    "the {} data gives different inputs on a second pass. Augmentation changes the values, and reading may advance "
    "its random generator: measure with the transforms that you use for evaluation"
)
# Data that is iterated is taken to be endless once it is past either of these, and far past any length that it states.
ENDLESS_EXAMPLES = 1_000_000
ENDLESS_BYTES = 2**32


class DatasetSource(Source):
    """A map-style Dataset of large inputs, read with its loader's collation and workers but in our order."""

    def __init__(self, loader: DataLoader, keys: list[Any]) -> None:
        self.loader = loader
        self.keys = keys
        self._whole_hash: bytes | None = None

    def pairs(self, batches: list[Tensor]) -> Iterator[tuple[Batch, Any]]:
        """The inputs and the labels of each batch of rows."""
        loader = DataLoader(
            self.loader.dataset,
            batch_sampler=[[self.keys[row] for row in rows.tolist()] for rows in batches],
            collate_fn=self.loader.collate_fn,
            num_workers=self.loader.num_workers if len(batches) > 8 and len(batches[0]) > 1 else 0,
            worker_init_fn=self.loader.worker_init_fn,
            generator=torch.Generator(),  # Or else each read would draw from the global one.
        )
        return map(inputs_and_labels, loader)

    def labels(self) -> np.ndarray:
        """All of them. The same pass hashes the inputs."""
        running = hashlib.sha256()
        labels = []
        for inputs, part in self.pairs(list(torch.arange(len(self.keys)).split(64))):
            running.update(bytes_of(inputs.values))
            labels.append(np.asarray(part))
        self._whole_hash = running.digest()
        return np.concatenate(labels)

    def read(self, rows: Tensor, preprocess: Preprocess) -> Tensor:
        """The inputs as the loader collates them."""
        return next(self.stream([rows], preprocess))

    def stream(self, batches: list[Tensor], preprocess: Preprocess) -> Iterator[Tensor]:
        """One loader serves all the batches, so that its workers start once."""
        return (inputs.values for inputs, _ in self.pairs(batches))

    def fingerprint(self, rows: Tensor) -> bytes:
        """A part of the set takes another pass."""
        return self._whole_hash if self._whole_hash and len(rows) == len(self.keys) else super().fingerprint(rows)


def as_data(train: Any, test: Any, features: tuple[str, ...] = (), labels_are_names: bool = False) -> Data:
    """Labels are the model's class numbers. They may also be names, and then the data has `class_names`.

    `features` are the columns to take of a table.
    """
    if isinstance(train, Data):
        return train
    if isinstance(train, Split):
        return Data("the data", train, test, ())
    if train is None:
        raise UsageError("the training data is None. Measures are taken on it, so give it before any test data.")
    with collected_notes() as notes:
        parts = [as_part(train, "training", features)]
        if test is not None:
            source, labels = as_part(test, "test", features)
            parts.append((in_columns_of(parts[0][0], source), labels))
        parts = [(source, clean_labels(labels, "the data")) for source, labels in parts]
        has_numbers = parts[0][1].dtype.kind == "i" and not labels_are_names
        data = _with_class_numbers(parts, train) if has_numbers else assemble("the data", parts[0], parts[1:])
    return replace(data, notes=tuple(notes))


def _with_class_numbers(parts: list[Part], train: Any) -> Data:
    splits = [Split.of(source, labels) for source, labels in parts]
    if hasattr(train, "column_names") and any((split.labels == -1).any() for split in splits):
        warn("unlabelled", "examples with the label -1, which Hugging Face gives to those without one, are left out")
        splits = [split.labelled() for split in splits]
    if any((split.labels < 0).any() for split in splits):
        raise InputError("the labels must be the model's class numbers, from 0. Convert them first.")
    check_size(len(splits[0]), "the training data")
    test = next((split for split in splits[1:] if len(split)), None)
    return Data("the data", splits[0], test, (), label_names=label_names_of(train))


def with_lists(given: Any) -> Any:
    """The same, where each column of a Hugging Face Dataset has been read out."""
    if type(given) is tuple or (type(given) is list and len(given) == 2):
        return type(given)(map(with_lists, given))
    if type(given) is dict:
        return {name: with_lists(value) for name, value in given.items()}
    return given[:] if isinstance(given, Sequence) and hasattr(given, "column_name") else given


def label_names_of(given: Any) -> tuple[str, ...]:
    """The names of a Hugging Face Dataset's classes, in the order of their numbers."""
    features = getattr(given.dataset if isinstance(given, DataLoader) else given, "features", None)
    found = [features[key] for key in LABEL_KEYS if key in features] if isinstance(features, Mapping) else []
    return tuple(getattr(found[0], "names", ())) if found else ()


def is_pair(given: Any) -> bool:
    """Whether it is (inputs, labels), as against (train, test)."""
    if not isinstance(given, tuple | list) or len(given) != 2:
        return False
    inputs, labels = given
    if isinstance(inputs, Mapping) or hasattr(inputs, "iloc"):
        is_another_table = hasattr(labels, "columns") and list(labels.columns) == list(getattr(inputs, "columns", ()))
        return not isinstance(labels, Mapping) and not is_another_table
    has_parts = isinstance(inputs, tuple | list) and all(isinstance(part, Tensor | np.ndarray) for part in inputs)
    if has_parts and not isinstance(labels, tuple) and not (isinstance(labels, list) and _is_array(labels[0])):
        return len(inputs) > 0 and all(part.shape[:1] == (len(labels),) for part in inputs)
    return _is_array(inputs) or hasattr(inputs, "toarray") or _are_sentences(inputs)


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


def as_part(given: Any, role: str, features: tuple[str, ...] = ()) -> Part:
    """A source of inputs, and the labels as they were given. `role` is "training" or "test"."""
    given = with_lists(given)
    if isinstance(given, Mapping) and "train" in given:
        raise InputError(f"the {role} data holds several splits. Give one of them, such as data['train'].")
    inputs, labels = given if is_pair(given) else (given, None)
    inputs = _dense(inputs, role) if hasattr(inputs, "toarray") else inputs
    has_words = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OU"
    if hasattr(inputs, "iloc") or has_words or (is_pair(given) and _are_sentences(inputs)):
        return _from_table(inputs, labels, role, features if hasattr(inputs, "columns") else ())
    if isinstance(inputs, Mapping):
        return _from_columns({**inputs, "labels": labels} if is_pair(given) else inputs, role)
    if is_pair(given) and isinstance(inputs, tuple | list):
        return _from_columns((inputs, labels), role)
    if is_pair(given):
        return _counted(ArraySource(inputs), len(inputs), labels, role)
    if isinstance(given, tuple) and isinstance(given[0], Tensor):
        return _from_columns(given, role)
    has_examples = isinstance(given, Iterable) or hasattr(given, "__getitem__")
    if isinstance(given, str | Tensor | np.ndarray) or not has_examples:
        forms = "(inputs, labels), a Dataset or a DataLoader"
        raise InputError(f"the {role} data is a {type(given).__name__}. Give {forms}.")
    with seeded("reading", role):
        return _from_examples(given, role)


def _from_examples(given: Any, role: str) -> Part:
    """A DataLoader, a Dataset, or a list of examples."""
    if not isinstance(given, DataLoader) and is_table_row(next(iter(given), None)):
        if hasattr(given, "__len__"):
            return _from_table(given.to_pandas() if hasattr(given, "to_pandas") else list(given), None, role)
        rows = list(islice(given, ENDLESS_EXAMPLES + 1))
        _require_end(given, len(rows), 0, role)
        return _from_table(rows, None, role)
    if isinstance(given, IterableDataset):
        return _from_stream(given, role)
    loader = given if isinstance(given, DataLoader) else DataLoader(given, 256, collate_fn=collated)
    if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
        return _from_stream(whole_stream(loader), role)
    check_size(len(loader.dataset), f"the {role} data")  # type: ignore[arg-type]
    return _from_dataset(DatasetSource(loader, keys_of(loader)), role)


def _are_sentences(inputs: Any) -> bool:
    return isinstance(inputs, list | np.ndarray) and len(inputs) > 0 and all(isinstance(i, str) for i in inputs[:9])


def _dense(matrix: Any, role: str) -> np.ndarray:
    if matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize > ENDLESS_BYTES:
        raise InputError(f"the {role} data is a sparse matrix of over 4 GiB. Give the whole pipeline its raw inputs.")
    return matrix.toarray()


def _from_table(rows: Any, labels: Any, role: str, features: tuple[str, ...] = ()) -> Part:
    from vprobe.data.table import frame_part  # It imports pandas, which other data does without.

    return frame_part(rows, labels, f"the {role} data", features)


def _counted(source: Source, count: int, labels: Any, role: str) -> Part:
    if count != len(labels):
        raise InputError(f"the {role} data has {count} inputs and {len(labels)} labels. Give one label each.")
    return source, labels


def _from_columns(columns: Any, role: str) -> Part:
    """Whole tensors, or a tokenizer's lists, which may differ in length."""
    if isinstance(columns, Mapping) and any(isinstance(v, list) and isinstance(v[0], list) for v in columns.values()):
        if len(set(map(len, columns.values()))) > 1:
            raise InputError(f"the {role} data's fields and labels differ in length. Give one of each an example.")
        return as_part([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], role)
    [inputs], [labels] = with_roles([inputs_and_labels(columns)])
    return _counted(Fields(inputs.fields, inputs.positional), len(inputs), labels, role)


def _from_dataset(source: DatasetSource, role: str) -> Part:
    """Sequences are collated one at a time, so that none is padded to another's length, and then held in memory."""
    singles = list(torch.arange(len(source.keys)).split(1))
    first, again = ([inputs for inputs, _ in source.pairs(singles[:32])] for _ in range(2))
    if not all(torch.equal(one.values, other.values) for one, other in zip(first, again, strict=True)):
        warn("augmented", AUGMENTED.format(role))
    return _held(source.pairs(singles)) if _must_stay_in_memory(first) else (source, source.labels())


def _must_stay_in_memory(batches: list[Batch]) -> bool:
    """All but images and vectors of one size, which a model takes as its one argument."""
    first = batches[0]
    is_tokens = first.values.ndim == 2 and not first.values.is_floating_point()
    is_alone = len(first.fields) == 1 or (first.values.ndim > 3 and next(iter(first.fields)) in MAIN_INPUTS)
    is_ragged = first.values.ndim < 4 and len({batch.values.shape[1:] for batch in batches}) > 1
    return is_tokens or is_ragged or not is_alone


def _held(pairs: Iterable[tuple[Batch, Any]]) -> Part:
    batches, labels = with_roles(list(pairs))
    return Fields.joined(batches), np.concatenate([np.atleast_1d(part) for part in labels])


def _from_stream(stream: DataLoader | IterableDataset, role: str) -> Part:
    """Data that can only be iterated is read once: sequences into memory, and the rest into a temporary file."""
    pairs = _finite_pairs(stream, role)
    first = list(islice(pairs, 8))
    check_size(len(first), f"the {role} data")
    if _must_stay_in_memory([inputs for inputs, _ in first]):
        return _held(chain(first, pairs))
    labels = []
    hashes: list[int] = []
    with tempfile.TemporaryFile() as spool:
        for inputs, batch_labels in chain(first, pairs):
            array = (inputs.values.float() if inputs.values.is_floating_point() else inputs.values).numpy()
            if array.shape[1:] != first[0][0].values.shape[1:]:
                raise InputError(f"the {role} data's inputs differ in shape. Bring them to one size.")
            spool.write(array.tobytes())
            labels.append(np.asarray(batch_labels))
            hashes += [hash(row.tobytes()) for row in array]
        spool.flush()
        stored = np.memmap(spool, array.dtype, "r", shape=(len(hashes), *array.shape[1:]))
    again, _ = next(_finite_pairs(stream, role), (None, None))
    if again and not {hash(row.tobytes()) for row in again.values.numpy().astype(array.dtype)} <= set(hashes):
        warn("augmented", AUGMENTED.format(role))
    return ArraySource(stored), np.concatenate(labels)


def _finite_pairs(stream: DataLoader | IterableDataset, role: str) -> Iterator[tuple[Batch, Any]]:
    dataset = stream.dataset if isinstance(stream, DataLoader) else stream
    count = size = 0
    for inputs, labels in map(inputs_and_labels, stream if isinstance(stream, DataLoader) else _batched(stream)):
        count += len(inputs)
        size += inputs.values.nbytes
        _require_end(dataset, count, size, role)
        yield inputs, labels


def _batched(dataset: IterableDataset) -> Iterator[Any]:
    for examples in DataLoader(dataset, 256, collate_fn=list):
        try:
            yield collated(examples)
        except RuntimeError:  # Their lengths differ, and none may be padded to another's.
            yield from (collated([example]) for example in examples)


def _require_end(dataset: Any, count: int, size_in_bytes: int, role: str) -> None:
    check_size(count, f"the {role} data")
    is_large = count > ENDLESS_EXAMPLES or size_in_bytes > ENDLESS_BYTES
    has_fixed_size = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
    if is_large and not has_fixed_size and count > 2 * length_hint(dataset):
        raise InputError(
            f"the {role} data seems endless: it goes on after {count:,} examples. "
            "Make it stop after one pass. If it does stop, give it a __len__."
        )
