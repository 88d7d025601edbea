"""Evidence from a validation set, less the examples that the training set has given away."""

import numpy as np
import torch

from vprobe.assessment.evidence import Evidence
from vprobe.data.examples import Examples
from vprobe.errors import InputError
from vprobe.groups.grouping import Grouping, groups_called
from vprobe.groups.near_copies import are_near_copies
from vprobe.inputs.base import Inputs
from vprobe.models.model import Model
from vprobe.notes import Note
from vprobe.records.assessment import VALIDATION
from vprobe.records.check import Check
from vprobe.standins.neighbours import numbered
from vprobe.standins.pool import FEW_DUPLICATES

# Far more rows are hashed in another way, and so would equal no row of a small set.
HASHED_AT_ONCE = 100_000
# Classes are missing by more than chance where a random set would have had so many examples of them.
MOST_LACKING = 10
UNKNOWN_GROUPS = Note(
    "validation_groups",
    "the groups of the validation examples are unknown, so vprobe assumes that none is of a group in the training "
    "set. To have that checked, add the column of groups to the validation set",
)


class Validation:
    """The examples that are new to a training set. With `keeps_relatives`, only exact copies are left out."""

    def __init__(
        self, examples: Examples, train: Examples, grouping: Grouping, keeps_relatives: bool, seed: int
    ) -> None:
        examples = examples.take(examples.random_order(seed))
        keys, known_keys, identifier = _keys_of(examples.inputs), _keys_of(train.inputs), grouping.identifier
        has_copies = identifier is not None and identifier.are_copies
        is_equal = np.isin(keys, known_keys)
        repeats_by_nature = not has_copies and _repeat_as_often(is_equal, known_keys)
        causes = {"are copies of training examples": is_equal & (not repeats_by_nature)}
        if not keeps_relatives:
            is_near = are_near_copies(grouping.sample, examples.inputs).numpy()
            causes["are nearly equal to training examples"] = is_near & ~is_equal
        groups = torch.arange(len(keys)) if repeats_by_nature else numbered(keys)
        names, known = (identifier.names_in(each.inputs) if identifier else None for each in (examples, train))
        if identifier and names is not None and known is not None:
            is_of_known_group = np.isin(names, known) & (names != "")
            causes[f"share a group with training examples, by {identifier.title}"] = is_of_known_group
            groups = groups_called(names)
        self._notes = [UNKNOWN_GROUPS] if identifier and names is None and not has_copies else []
        self._examples = self._without(Examples(examples.inputs, examples.labels, groups), causes)
        is_lacking = ~torch.isin(train.labels, self._examples.labels)
        if is_lacking.double().mean() * len(self._examples) > MOST_LACKING:
            text = f"the validation set lacks classes that are {is_lacking.double().mean():.0%} of the training set"
            self._notes.append(Note("validation_classes", f"{text}, so the results say nothing of those"))

    def evidence_on(self, model: Model) -> Evidence:
        """The model's answers."""
        examples, check = self._examples, Check(True, examples=len(self._examples))
        assert examples.groups is not None
        logits = model.logits(examples.inputs)
        return Evidence(VALIDATION, logits, examples.labels, examples.groups, check, notes=tuple(self._notes))

    def _without(self, examples: Examples, causes: dict[str, np.ndarray]) -> Examples:
        """The examples that none of the causes holds for. Each cause that does hold gets a note."""
        is_kept = np.ones(len(examples), bool)
        for cause, holds in causes.items():
            if count := (holds & is_kept).sum():
                text = f"{count:,} of the {len(examples):,} validation examples {cause}, and are left out"
                self._notes.append(Note("validation_copies", text))
            is_kept &= ~holds
        if not is_kept.any():
            remedy = "Give examples that are new. With --groups none, only exact copies are left out."
            raise InputError(f"no validation example is left: {'; '.join(map(str, self._notes))}. {remedy}")
        return examples.take(torch.tensor(np.flatnonzero(is_kept)))


def _keys_of(inputs: Inputs) -> np.ndarray:
    if len(inputs) <= HASHED_AT_ONCE:
        return inputs.keys.exact
    return np.concatenate([inputs.take(block).keys.exact for block in torch.arange(len(inputs)).split(HASHED_AT_ONCE)])


def _repeat_as_often(is_equal: np.ndarray, known_keys: np.ndarray) -> bool:
    """Whether many training examples equal others, and validation examples equal them no more often than that."""
    counts = np.unique(known_keys, return_counts=True)[1]
    share = counts[counts > 1].sum() / len(known_keys)
    return bool(share > FEW_DUPLICATES and is_equal.mean() < share + 2 / len(is_equal) ** 0.5)
