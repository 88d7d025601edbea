"""Python objects as splits: a pair of tensors, a Dataset or a DataLoader, already preprocessed."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, RandomSampler, WeightedRandomSampler

from vprobe.data.labels import Part, clean_labels
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import ArraySource, Source, Split, check_size
from vprobe.errors import InputError
from vprobe.runtime.randomness import seeded

AUGMENTED = (
    "the {} data gives different inputs on a second pass. Augmentation changes the values: "
    "measure with the transforms that you use for evaluation"
)


class DatasetSource(Source):
    """A map-style Dataset, read with its loader's collation and workers but in our order."""

    def __init__(self, loader: DataLoader, keys: list[Any]) -> None:
        self.loader = loader
        self.keys = keys

    def pairs(self, batches: list[Tensor]) -> Iterator[tuple[Tensor, Any]]:
        """The inputs and the labels of each batch of rows."""
        loader = DataLoader(
            self.loader.dataset,
            batch_sampler=[[self.keys[row] for row in rows.tolist()] for rows in batches],
            collate_fn=self.loader.collate_fn,
            num_workers=self.loader.num_workers if len(batches) > 8 else 0,
            worker_init_fn=self.loader.worker_init_fn,
        )
        return map(_pair, loader)

    def read(self, rows: Tensor, preprocess: Preprocess) -> Tensor:
        """The inputs as the loader collates them."""
        return next(self.pairs([rows]))[0]

    def stream(self, batches: list[Tensor], preprocess: Preprocess) -> Iterator[Tensor]:
        """One loader serves all the batches, so that its workers start once."""
        return (inputs for inputs, _ in self.pairs(batches))


def as_split(given: Any, role: str, notes: list[str]) -> Split:
    """A split whose labels are the model's class numbers."""
    if isinstance(given, Split):
        return given
    source, labels = as_part(given, role, notes)
    labels = clean_labels(labels, f"the {role} data")
    if labels.dtype.kind != "i" or labels.min() < 0:
        raise InputError(f"the {role} labels must be the model's class numbers, from 0. Convert them first.")
    return Split.of(source, labels)


def is_pair(given: Any) -> bool:
    """Whether it is (inputs, labels), as against (train, test)."""
    return isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], Tensor | np.ndarray)


def as_part(given: Any, role: str, notes: list[str]) -> Part:
    """A source of inputs, and the labels as they were given."""
    if is_pair(given):
        inputs, labels = given
        if len(inputs) != len(labels):
            raise InputError(f"the {role} data has {len(inputs)} inputs and {len(labels)} labels. Give one label each.")
        return ArraySource(inputs), labels
    if isinstance(given, str | Mapping | Tensor | np.ndarray) or not (
        isinstance(given, Iterable) or hasattr(given, "__getitem__")
    ):
        raise InputError(
            f"the {role} data is a {type(given).__name__}. Give (inputs, labels), a Dataset or a DataLoader."
        )
    loader = given if isinstance(given, DataLoader) else DataLoader(given, batch_size=256)
    with seeded("reading", role):
        if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
            return _spool(loader, role, notes)
        source = DatasetSource(loader, _keys(loader, role))
        rows = torch.arange(len(source.keys))
        if not torch.equal(source.read(rows[:32], Preprocess()), source.read(rows[:32], Preprocess())):
            notes.append(AUGMENTED.format(role))
        return source, np.concatenate([np.asarray(labels) for _, labels in source.pairs(list(rows.split(64)))])


def _keys(loader: DataLoader, role: str) -> list[Any]:
    """Every example that the loader can give, once: shuffling, reweighting and drop_last lose none."""
    sampler = getattr(loader.batch_sampler, "sampler", None)
    size = len(loader.dataset)  # type: ignore[arg-type]
    check_size(size, f"the {role} data")
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero().flatten().tolist()
    if isinstance(sampler, RandomSampler):
        return list(range(size))
    drawn = sampler if sampler is not None else (key for batch in loader.batch_sampler or () for key in batch)
    return sorted({int(key) for key in drawn})


def _spool(loader: DataLoader, role: str, notes: list[str]) -> Part:
    """Data that can only be iterated is written to a temporary file once."""
    labels, sums, count = [], [], 0
    with tempfile.TemporaryFile() as spool:
        for inputs, batch_labels in map(_pair, loader):
            array = (inputs.float() if inputs.is_floating_point() else inputs).numpy()
            count += len(array)
            check_size(count, f"the {role} data")
            spool.write(array.tobytes())
            labels.append(np.asarray(batch_labels))
            sums += [hash(row.tobytes()) for row in array]
        check_size(count, f"the {role} data")
        spool.flush()
        stored = np.memmap(spool, array.dtype, "r", shape=(count, *array.shape[1:]))
    again = next(map(_pair, loader), None)
    if again and not {hash(row.tobytes()) for row in again[0].numpy().astype(array.dtype)} <= set(sums):
        notes.append(AUGMENTED.format(role))
    return ArraySource(stored), np.concatenate(labels)


def _pair(batch: Any) -> tuple[Tensor, Any]:
    if isinstance(batch, Mapping):
        names = ("pixel_values", "image", "img", "inputs", "input", "x"), ("labels", "label", "target", "y")
        batch = [next((batch[key] for key in keys if key in batch), None) for keys in names]
    if not isinstance(batch, tuple | list) or len(batch) < 2 or not isinstance(batch[0], Tensor) or batch[1] is None:
        raise InputError("each example must be (input tensor, label). Add a transform that makes tensors.")
    return batch[0].detach().cpu(), batch[1].cpu() if isinstance(batch[1], Tensor) else batch[1]
