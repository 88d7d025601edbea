"""Evidence from a validation set, less the examples that the training set has given away."""

import numpy as np
import torch
from torch import Tensor

from vprobe.assessment.evidence import Evidence
from vprobe.data.examples import Examples
from vprobe.errors import InputError
from vprobe.groups.grouping import Grouping, groups_called
from vprobe.groups.near_copies import are_near_copies
from vprobe.models.model import Model
from vprobe.notes import Note
from vprobe.records.assessment import VALIDATION
from vprobe.records.check import Check
from vprobe.standins.neighbours import numbered
from vprobe.standins.pool import FEW_DUPLICATES


class Validation:
    """The examples that are new to a training set. With `keeps_relatives`, only exact copies are left out."""

    def __init__(
        self, examples: Examples, train: Examples, grouping: Grouping, keeps_relatives: bool, seed: int
    ) -> None:
        examples = examples.take(examples.random_order(seed))
        names_in = grouping.identifier.names_in if grouping.identifier else lambda _: None
        names, known = names_in(examples.inputs), names_in(train.inputs)
        causes = {"are copies of training examples": _are_copies(examples, train, grouping)}
        if not keeps_relatives:
            causes["are nearly equal to training examples"] = _are_near(examples, train, grouping)
        if names is not None and known is not None:
            causes["are of groups that the training set has"] = torch.tensor(np.isin(names, known) & (names != ""))
        is_kept = torch.ones(len(examples), dtype=torch.bool)
        self._notes = []
        for cause, is_given_away in causes.items():
            if count := int((is_given_away & is_kept).sum()):
                text = f"{count:,} of the {len(examples):,} validation examples {cause}, and are left out"
                self._notes.append(Note("validation_copies", text))
            is_kept &= ~is_given_away
        if not is_kept.any():
            remedy = "Give examples that are new. With --groups none, only exact copies are left out."
            raise InputError(f"no validation example is left: {'; '.join(map(str, self._notes))}. {remedy}")
        self.examples = examples.take(is_kept.nonzero()[:, 0])
        self._groups = numbered(self.examples.inputs.keys.exact)
        if names is not None:
            self._groups = groups_called(names[is_kept.numpy()])

    def evidence_on(self, model: Model) -> Evidence:
        """The model's answers."""
        examples, check = self.examples, Check(True, examples=len(self.examples))
        logits, notes = model.logits(examples.inputs), tuple(self._notes)
        return Evidence(VALIDATION, logits, examples.labels, self._groups, check, examples.rows, notes=notes)


def _are_copies(examples: Examples, train: Examples, grouping: Grouping) -> Tensor:
    """Which examples equal a training example. None counts where the training examples do so about as often."""
    are_equal = torch.tensor(np.isin(examples.inputs.keys.exact, train.inputs.keys.exact))
    counts = np.unique(train.inputs.keys.exact, return_counts=True)[1]
    by_nature = 0 if grouping.identifier else counts[counts > 1].sum() / len(train)
    are_natural = by_nature > FEW_DUPLICATES and are_equal.double().mean() < by_nature + 2 / len(examples) ** 0.5
    return are_equal & (not are_natural)


def _are_near(examples: Examples, train: Examples, grouping: Grouping) -> Tensor:
    are_equal = torch.tensor(np.isin(examples.inputs.keys.exact, train.inputs.keys.exact))
    return are_near_copies(grouping.sample, examples.inputs) & ~are_equal
