"""A split: labelled examples whose inputs are read on demand."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.preprocess import Preprocess
from vprobe.errors import InputError
from vprobe.files import digest
from vprobe.notes import Note
from vprobe.runtime.hardware import most_bytes
from vprobe.runtime.randomness import generator_for, seeded

MOST_EXAMPLES = 100_000_000
USUAL_TOKENS = 16


class Source(ABC):
    """Stored inputs. Only those with `raw_images` are resized and normalized.

    Sequences have `lengths`. Unless they `may_pad`, a batch holds only sequences of one length.
    For a table, `roles` says which columns were taken for what, and `reading` says it in words.
    """

    raw_images = False
    lengths: Tensor | None = None
    may_pad = True
    roles: Any = None
    reading: str | None = None

    @abstractmethod
    def read(self, rows: Tensor, preprocess: Preprocess) -> Tensor | Batch:
        """The inputs in `rows`, in their final shape but not yet normalized. On the CPU, unless `on` moved them."""

    def stream(self, batches: list[Tensor], preprocess: Preprocess) -> Iterator[Tensor | Batch]:
        """`read` for each batch of rows."""
        return (self.read(rows, preprocess) for rows in batches)

    def on(self, device: torch.device) -> "Source":
        """A source that reads the same inputs straight onto the device, where it can hold them all there."""
        return self

    def fingerprint(self, rows: Tensor) -> bytes:
        """A hash of the content of every input in `rows`."""
        running = hashlib.sha256()
        for inputs in self.stream(list(rows.split(64)), Preprocess()):
            running.update(bytes_of(Batch.of(inputs).values))
        return running.digest()


class ArraySource(Source):
    """Inputs in a tensor or a memory-mapped array, images as (n, channels, height, width)."""

    def __init__(self, inputs: Any, raw_images: bool = False) -> None:
        self.inputs = inputs
        self.raw_images = raw_images
        self._copies: dict[torch.device, Source] = {}

    def on(self, device: torch.device) -> Source:
        """They are copied once. Inputs that the user holds on a GPU stay there, however large."""
        is_there = isinstance(self.inputs, Tensor) and self.inputs.is_cuda
        if device.type == "cpu" or (self.inputs.nbytes > most_bytes(device) / 4 and not is_there):
            return self
        if device not in self._copies:
            whole = (
                self.inputs.detach()
                if isinstance(self.inputs, Tensor)
                else torch.tensor(np.ascontiguousarray(self.inputs))
            )
            self._copies[device] = _OnGpu(whole if is_there else whole.to(device), self.raw_images)
        return self._copies[device]

    def read(self, rows: Tensor, preprocess: Preprocess) -> Tensor:
        """Only raw images are reshaped."""
        if isinstance(self.inputs, Tensor):
            batch = self.inputs.detach()[rows.to(self.inputs.device)].cpu()
        else:
            batch = torch.from_numpy(np.ascontiguousarray(self.inputs[rows.numpy()]))
        return preprocess.reshape(batch) if self.raw_images else batch


class _OnGpu(ArraySource):
    def read(self, rows: Tensor, preprocess: Preprocess) -> Tensor:
        batch = self.inputs[rows.to(self.inputs.device, non_blocking=True)]
        return preprocess.reshape(batch) if self.raw_images else batch


@dataclass(frozen=True)
class Split:
    """The examples `rows` of a source, with a label each. Tokenized text keeps its `wording`."""

    source: Source
    labels: Tensor
    rows: Tensor
    preprocess: Preprocess = field(default_factory=Preprocess)
    wording: Any = None
    # What was worked out from these examples. Their subsets and preprocessed forms share it, so keys must say which.
    derived: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, source: Source, labels: Any) -> "Split":
        """All of a source's examples."""
        labels = torch.as_tensor(labels).long().cpu()
        return cls(source, labels, torch.arange(len(labels)))

    def __getstate__(self) -> dict[str, Any]:
        """What is derived holds trained models, which a copy can make again."""
        return vars(self) | {"derived": {}}

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, positions: Tensor) -> "Split":
        """The examples at these positions."""
        return replace(self, labels=self.labels[positions], rows=self.rows[positions])

    def labelled(self) -> "Split":
        """Without the examples whose label is -1."""
        return self.subset((self.labels != -1).nonzero()[:, 0])

    def prepared(self, preprocess: Preprocess) -> "Split":
        """The same examples under this preprocessing."""
        return replace(self, preprocess=preprocess)

    def read(self, positions: Tensor, device: torch.device | str = "cpu") -> Batch:
        """The preprocessed inputs at these positions."""
        return next(self.stream([positions], device))

    def inputs(self, positions: Tensor, device: torch.device | str = "cpu") -> Any:
        """The same as a tensor, or a dict of them."""
        return self.read(positions, device).plain

    def stream(self, parts: Sequence[Tensor], device: torch.device | str = "cpu") -> Iterator[Batch]:
        """`read` for each of these sets of positions."""
        device = torch.device(device)
        for stored in self.source.on(device).stream([self.rows[part] for part in parts], self.preprocess):
            batch = Batch.of(stored).mapped(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))
            if self.source.raw_images:
                yield batch.with_values(self.preprocess.normalize(batch.values))
            else:
                yield batch.mapped(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)

    def batches(self, size: int, device: torch.device | str = "cpu") -> Iterator[Batch]:
        """All preprocessed inputs, in order."""
        return self.stream(self.parts(torch.arange(len(self)), size), device)

    def parts(self, positions: Tensor, size: int) -> list[Tensor]:
        """These positions in order, cut into batches of at most `size`. Long sequences make smaller ones."""
        if self.source.lengths is None:
            return list(positions.split(size))
        sizes = [0]
        longest = 0
        for length in self.source.lengths[self.rows[positions]].tolist():
            is_full = sizes[-1] == size or (sizes[-1] + 1) * max(longest, length) > size * USUAL_TOKENS
            if sizes[-1] and (is_full or (length != longest and not self.source.may_pad)):
                sizes.append(0)
                longest = 0
            sizes[-1] += 1
            longest = max(longest, length)
        return list(positions.split(sizes))

    def by_length(self, positions: Tensor) -> Tensor:
        """These positions with the longest sequences first, so that batches need little padding."""
        return positions[self.length_order(positions)]

    def length_order(self, positions: Tensor) -> Tensor:
        """The permutation that `by_length` applies."""
        if self.source.lengths is None:
            return torch.arange(len(positions))
        return self.source.lengths[self.rows[positions]].argsort(descending=True, stable=True)

    def sample(self, count: int, *purpose: object) -> "Split":
        """At most `count` examples in a random order that depends on `purpose` alone."""
        return self.subset(torch.randperm(len(self), generator=generator_for(*purpose))[:count])

    def stratified_sample(self, count: int) -> "Split":
        """A fixed sample of at most `count` examples, in which each class has its own share, and at least one."""
        order = torch.randperm(len(self), generator=generator_for("balanced sample"))
        labels = self.labels[order]
        places = place_in_class(labels)
        depth_in_class = torch.where(places > 0, (places + 0.5).double() / labels.bincount()[labels], 0)
        return self.subset(order[depth_in_class.argsort(stable=True)[:count]].sort().values)

    def channels(self) -> int:
        """Three if any image of a sample is in colour."""
        return next(self.prepared(Preprocess(size=8)).sample(64, "channels").batches(64)).values.shape[1]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the stored inputs and the labels."""
        with seeded("fingerprint"):
            return hashlib.sha256(self.source.fingerprint(self.rows) + self.labels.numpy().tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Data:
    """A data set's splits. `class_names[i]` is what the files call label i.

    Where they call it by a number, `label_names` may give each number's name. `left_over` counts the examples of
    the training file that the model was not trained on.
    """

    name: str
    train: Split
    test: Split | None
    class_names: tuple[str, ...]
    notes: tuple[Note, ...] = ()
    label_names: tuple[str, ...] = ()
    left_over: int = 0

    @property
    def fingerprint(self) -> str:
        """A hash of both splits."""
        return digest(self.fingerprints, 16)

    @property
    def fingerprints(self) -> tuple[str, str | None]:
        """A hash of each split."""
        return self.train.fingerprint, None if self.test is None else self.test.fingerprint

    def prepared(self, preprocess: Preprocess) -> "Data":
        """Both splits under this preprocessing."""
        return self.with_splits(lambda split: split.prepared(preprocess))

    def with_splits(self, change: Callable[[Split], Split]) -> "Data":
        """The same change to both splits."""
        return replace(self, train=change(self.train), test=None if self.test is None else change(self.test))


def bytes_of(values: Tensor) -> memoryview:
    """A tensor's content, for hashing."""
    return values.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data


def place_in_class(labels: Tensor) -> Tensor:
    """For each example, how many earlier ones have its label."""
    ordered, order = labels.sort(stable=True)
    places = torch.empty_like(order)
    places[order] = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return places


def check_size(count: int, origin: object) -> None:
    """Refuse a split that is empty or too large."""
    if count == 0:
        raise InputError(f"{origin}: it holds no examples. Check the path and the layout.")
    if count > MOST_EXAMPLES:
        raise InputError(f"{origin}: {count:,} examples is over the limit of {MOST_EXAMPLES:,}. Measure on a part.")
