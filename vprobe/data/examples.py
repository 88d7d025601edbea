"""Labelled examples, and the splits of a data set."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vprobe.errors import InputError
from vprobe.files import digest
from vprobe.inputs.base import Inputs, Preparation
from vprobe.inputs.keys import mixed
from vprobe.notes import Note
from vprobe.runtime.randomness import derive_seed, generator_for

MOST_EXAMPLES = 100_000_000
QUICK_EXAMPLES, QUICK_PER_CLASS = 5000, 20


class NamedColumns(NamedTuple):
    """The columns of a table that --label, --text, --drop and --groups name, and those that an estimator takes."""

    label: str | None = None
    text: str | None = None
    drop: str | None = None
    features: tuple[str, ...] | None = None
    groups: str | None = None


@dataclass(frozen=True)
class Examples:
    """Inputs as the user stored them, with a class number each. Those of one group share a number in `groups`."""

    inputs: Inputs
    labels: Tensor
    groups: Tensor | None = None

    @classmethod
    def of(cls, inputs: Inputs, labels: Any) -> "Examples":
        """Examples whose class numbers are given in any type."""
        return cls(inputs, torch.as_tensor(labels).long().cpu())

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def rows(self) -> Tensor:
        """The place of each example in the split that it was read from."""
        return self.inputs.rows

    def take(self, positions: Tensor) -> "Examples":
        """The examples at these positions."""
        groups = None if self.groups is None else self.groups[positions]
        return Examples(self.inputs.take(positions), self.labels[positions], groups)

    def random_order(self, seed: int, preparation: Preparation | None = None) -> Tensor:
        """The positions in a random order that depends on the seed and the examples, and not on their own order."""
        exact, unordered = self.inputs.keys_for(preparation or Preparation())
        keys = mixed(unordered + self.labels.numpy().astype(np.uint64))
        if self.groups is not None:
            of_groups = np.zeros(int(self.groups.max()) + 1, np.uint64)
            np.add.at(of_groups, self.groups.numpy(), keys)
            keys = mixed(keys + of_groups[self.groups.numpy()])
        # Equal examples are counted off, or they would all stand together.
        order = np.argsort(exact, kind="stable")
        repeats = place_in_class(torch.from_numpy(keys[order].view(np.int64))).numpy().astype(np.uint64)
        return torch.from_numpy(order[mixed(keys[order] + mixed(repeats + np.uint64(derive_seed(seed)))).argsort()])

    def labelled(self) -> "Examples":
        """The examples whose label is not -1."""
        is_labelled = self.labels != -1
        return self if is_labelled.all() else self.take(is_labelled.nonzero()[:, 0])

    def sample(self, count: int, *purpose: object) -> "Examples":
        """At most `count` examples in a random order that depends on `purpose` alone."""
        return self.take(torch.randperm(len(self), generator=generator_for(*purpose))[:count])

    def stratified_sample(self, count: int) -> "Examples":
        """A fixed sample of at most `count` examples, in which each class has its own share, and at least one."""
        order = torch.randperm(len(self), generator=generator_for("balanced sample"))
        labels = self.labels[order]
        places = place_in_class(labels)
        depth_in_class = torch.where(places > 0, (places + 0.5).double() / labels.bincount()[labels], 0)
        return self.take(order[depth_in_class.argsort(stable=True)[:count]].sort().values)

    def quick_sample(self) -> "Examples":
        """The fixed sample that --quick uses."""
        return self.stratified_sample(max(QUICK_EXAMPLES, QUICK_PER_CLASS * (int(self.labels.max()) + 1)))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the inputs and the labels."""
        return hashlib.sha256(self.inputs.fingerprint + self.labels.numpy().tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Data:
    """The splits of a data set.

    Attributes:
        class_names: What the files call each label. It is empty where the labels are a model's class numbers.
        label_names: The names that go with labels which the files store as numbers.
        left_over: The number of examples in the training file that the model was not trained on.
        roles: For a table, which columns were taken for what. It prints as a sentence.
    """

    name: str
    train: Examples
    test: Examples | None
    class_names: tuple[str, ...]
    notes: tuple[Note, ...] = ()
    label_names: tuple[str, ...] = ()
    left_over: int = 0
    roles: Any = None

    @property
    def fingerprint(self) -> str:
        """A hash of both splits."""
        return digest(self.fingerprints, 16)

    @property
    def fingerprints(self) -> tuple[str, str | None]:
        """A hash of each split."""
        return self.train.fingerprint, None if self.test is None else self.test.fingerprint

    def with_splits(self, change: Callable[[Examples], Examples]) -> "Data":
        """The data with the same change to both splits."""
        return replace(self, train=change(self.train), test=None if self.test is None else change(self.test))

    def unused_columns(self, used: set[str]) -> list[str]:
        """The columns of a training table that may hold IDs, and that are neither `used` as inputs, nor the label."""
        table = self.train.inputs.table
        taken = {*used, self.roles.label, self.roles.split} if self.roles else used
        columns = {} if table is None else {name: table.cells[name] for name in set(table.cells) - taken}
        # Whole numbers are floats in a column that has an empty cell.
        return sorted(name for name, cells in columns.items() if cells.dtype.kind != "f" or not (cells % 1).any())

    def names_of_outputs(self, outputs: int) -> list[str]:
        """What the user calls each of a model's outputs. A class that has no name goes by its number."""
        names = [*self.class_names, *map(str, range(len(self.class_names), outputs))]
        spelled = {str(number): name for number, name in enumerate(self.label_names)}
        return [spelled.get(name, name) for name in names]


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
        raise InputError(
            f"{origin}: {count:,} examples is over the limit of {MOST_EXAMPLES:,}. Save a random sample of them, and "
            "give that."
        )
