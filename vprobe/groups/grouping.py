"""A training set with its groups, as the user names them or as the data shows them (docs/guides/groups.md)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.data.examples import Examples, place_in_class
from vprobe.errors import InputError
from vprobe.groups.duplicates import duplicates_are_natural, smote_rows_in
from vprobe.groups.identifiers import Identifier, by_column, identifier_in
from vprobe.groups.near_copies import near_copies
from vprobe.groups.stated import column_named, says_none, stated_groups
from vprobe.inputs.base import Preparation
from vprobe.notes import GROUPS, MISSED_COPIES, Note
from vprobe.standins.neighbours import firsts_of, numbered
from vprobe.standins.pool import FEW_DUPLICATES, Pool
from vprobe.standins.sampling import MOST_STAND_INS, pool_of

# A sample takes so many examples of a group together, so that it shows what they have in common.
TOGETHER = 10
# Where a row stands so often on average, new rows will be the same ones again, and duplicates are not kept apart.
EXHAUSTIVE = 10
FOR_NEW_GROUPS = (
    "The results are for new groups. If new examples will come from these same groups, give `rank` or `assess` "
    "--groups none"
)


@dataclass(frozen=True)
class Grouping:
    """A training set in a random order, with its groups if it has any.

    Attributes:
        train: The examples. Where only a sample could be searched for their groups, they are that sample.
        sample: The first of them, as numbers.
        identifier: What tells the groups. Its `are_copies` says that each is one example, which new data has once.
        has_blends: Whether rows that SMOTE made were left out.
    """

    train: Examples
    sample: Pool
    identifier: Identifier | None = None
    notes: tuple[Note, ...] = ()
    has_blends: bool = False

    @cached_property
    def pool(self) -> Pool:
        """The examples that stand-ins are made from. Copies count once, and rows that are equal by nature all stay."""
        sample = self.sample
        if self.identifier is None:
            equals = numbered(sample.sample.inputs.keys.exact)
            return sample.regrouped(equals) if len(sample) <= EXHAUSTIVE * len(equals.unique()) else sample
        if not self.identifier.are_copies:
            return sample
        firsts = firsts_of(_paired(sample.groups, sample.labels))
        return type(sample)(replace(sample.sample.take(firsts), groups=None), sample.coding, sample.groups[firsts])

    @cached_property
    def is_judged(self) -> Tensor:
        """Whether each example counts in cross-validation. A class that was oversampled counts as it was before."""
        groups, labels = self.train.groups, self.train.labels
        if groups is None or self.identifier is None or not self.identifier.are_copies:
            return torch.ones(len(labels), dtype=torch.bool)
        originals = _paired(groups, labels)
        copies = labels.bincount() / labels[firsts_of(originals)].bincount()
        _, places, counts = originals.unique(return_inverse=True, return_counts=True)
        return place_in_class(originals) < (counts[places] * copies[labels].min() / copies[labels]).round().clamp_min(1)


def _paired(groups: Tensor, labels: Tensor) -> Tensor:
    """One number for each pair of a group and a class."""
    return groups * (1 + labels.max()) + labels


def grouping_of(train: Examples, preparation: Preparation, given: Any, unused: list[str], seed: int) -> Grouping:
    """The groups that are `given` as for --groups. With None they are sought, in the `unused` columns among others."""
    if given is not None and not says_none(given):
        names = stated_groups(given, train.inputs)
        if len(set(names)) < 2:
            raise InputError("--groups puts all examples in one group. Give two or more, or --groups none.")
        column = column_named(given) and train.inputs.table.called(given, "--groups")
        identifier = by_column(column) if column else Identifier("--groups", lambda _: None)
        return _grouped(train, preparation, names, identifier, seed)
    plain = _in_order(train.take(train.random_order(seed, preparation)), preparation)
    if given is not None:
        return plain
    if found := identifier_in(plain.train, plain.sample, unused):
        return _grouped(train, preparation, found.names_in(train.inputs), found, seed)
    return _with_copies(plain)


def _in_order(train: Examples, preparation: Preparation) -> Grouping:
    sample = _first_of(train)
    return Grouping(train, pool_of(sample, sample.inputs.coding(preparation)))


def _first_of(train: Examples) -> Examples:
    return train.take(torch.arange(min(len(train), MOST_STAND_INS)))


def _grouped(train: Examples, preparation: Preparation, names: Any, identifier: Identifier, seed: int) -> Grouping:
    train = replace(train, groups=groups_called(names))
    train = train.take(train.random_order(seed, preparation))
    groups = numbered(train.groups)
    turns = place_in_class(groups) // TOGETHER
    order = (turns * len(train) + groups).argsort(stable=True)
    return _found(_in_order(replace(train, groups=groups).take(order), preparation), identifier)


def groups_called(names: np.ndarray) -> Tensor:
    """A number for each name. An example whose name is empty is a group of its own."""
    numbers = np.unique(names.astype(str), return_inverse=True)[1]
    return numbered(np.where(names == "", -1 - np.arange(len(names)), numbers))


def _with_copies(plain: Grouping) -> Grouping:
    """The examples without SMOTE's blends, and with a group for each example's copies, where there are such."""
    train, sample = plain.train, plain.sample
    if (is_blend := smote_rows_in(sample)).any():
        sample = sample.part((~is_blend).nonzero()[:, 0])
        text = f"{int(is_blend.sum()):,} rows were blended from others, as SMOTE does. No stand-in is made from them"
        plain = Grouping(sample.sample, sample, notes=(Note("blended_rows", text),), has_blends=True)
        train = plain.train
    if near := near_copies(sample):
        train, title = replace(sample.sample, groups=numbered(near.groups)), "being nearly equal"
        plain = replace(plain, notes=(*plain.notes, MISSED_COPIES)) if near.may_be_missed else plain
    else:
        groups, title = numbered(train.inputs.keys.exact), "being equal"
        if len(groups.unique()) > (1 - FEW_DUPLICATES) * len(train) or duplicates_are_natural(sample):
            return plain
        train = replace(train, groups=groups)
    grouping = replace(plain, train=train, sample=pool_of(_first_of(train), sample.coding))
    return _found(grouping, Identifier(title, lambda _: None, are_copies=True))


def _found(grouping: Grouping, identifier: Identifier) -> Grouping:
    assert grouping.train.groups is not None
    kind = "groups of copies" if identifier.are_copies else "groups"
    found = f"{len(grouping.train):,} training examples form {len(grouping.train.groups.unique()):,} {kind}"
    note = Note(GROUPS, f"{found}, by {identifier.title}. {FOR_NEW_GROUPS}")
    return replace(grouping, identifier=identifier, notes=(*grouping.notes, note))
