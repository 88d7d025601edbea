"""A model's accuracy on unlabelled inputs, which may differ from the training set."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vprobe.assessment.differences import Difference
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.shift_intervals import UnlabelledEstimate, shifted_interval
from vprobe.assessment.transport import matched_probabilities, shares_behind, under_other_shares, within_chance
from vprobe.data.examples import Examples
from vprobe.inputs.base import Inputs
from vprobe.models.model import Model
from vprobe.notes import Note
from vprobe.records.assessment import Interval, OnUnlabelled
from vprobe.records.fitted import fitted
from vprobe.standins.pool import Pool

MOST_ROWS, FEW_ROWS = 5000, 200
# Shares have plainly moved where this much of the data lies in other classes than chance allows.
PLAINLY_MOVED = 0.05
# Other shares alone do not make inputs so easy to tell from the training set.
UNMISTAKABLE = 0.95
MOST_DUPLICATES = 0.25


@dataclass(frozen=True)
class Shift:
    """How unlabelled inputs differ from the training set.

    `moved_shares` are their classes', where those have moved. `unknown_share` of them are unlike any training example.
    """

    differs: bool | None
    distinguishability: float
    moved_shares: list[float] | None
    unknown_share: float = 0.0


def random_rows(inputs: Inputs, seed: int) -> Tensor:
    """The positions of unlabelled inputs in a random order, which does not depend on their own."""
    return Examples.of(inputs, [0] * len(inputs)).random_order(seed)


def about_inputs(inputs: Inputs, pool: Pool) -> list[Note]:
    """Warnings of too few unlabelled inputs, and of ones that are training examples."""
    few = Note("few_unlabelled", f"under {FEW_ROWS} unlabelled inputs give only a rough estimate")
    return ([few] if len(inputs) < FEW_ROWS else []) + about_copies(inputs, pool)


def about_copies(inputs: Inputs, pool: Pool) -> list[Note]:
    """A warning if many unlabelled inputs are training examples."""
    share = pool.share_of_duplicates(inputs)
    text = (
        f"{share:.0%} of the unlabelled inputs equal training examples. The estimate may then be too high for new "
        "data, and too low for these inputs"
    )
    return [Note("unlabelled_copies", text)] if share > MOST_DUPLICATES else []


def about_estimate(estimate: UnlabelledEstimate, shift: Shift, whose: str = "the accuracy") -> list[Note]:
    """A warning if the estimate rests on an assumption that may be wrong. `whose` names the figure in it."""
    if shift.unknown_share:
        text = (
            f"about {shift.unknown_share:.0%} of the unlabelled inputs are unlike every training example, and may "
            f"be of no known class. They count as wrong. Without them, {whose} is about "
            f"{estimate.value / (1 - shift.unknown_share):.0%}"
        )
        return [Note("unknown_classes", text)]
    if estimate.if_shares_moved is not None:
        text = (
            "on the unlabelled data, the predicted classes have other shares than in training. The estimate "
            f"assumes that the true shares are unchanged. If they have changed too, {whose} is about "
            f"{estimate.if_shares_moved:.0%}"
        )
        return [Note("crowded_predictions", text)]
    return []


class Unlabelled:
    """Estimates one model's accuracy on unlabelled inputs.

    `logits` are the model's on the inputs of `difference`, and the evidence `calibrating` gives their temperature.
    """

    def __init__(self, logits: Tensor, difference: Difference, calibrating: Evidence) -> None:
        self.inputs = difference.inputs
        self._pool = difference.pool
        self._difference = difference
        self._usual_shares = self._pool.labels.bincount(minlength=logits.shape[1]) / len(self._pool)
        self._probabilities = (logits / calibrating.fitted_temperature).softmax(1)
        self._shares = shares_behind(self._probabilities, calibrating.probabilities_by_class())

    @classmethod
    def of(cls, model: Model, inputs: Inputs, calibrating: Evidence, pool: Pool, seed: int) -> "Unlabelled":
        """Run a model on a random sample of the inputs. `pool` is its training set."""
        sample = inputs.take(random_rows(inputs, seed)[:MOST_ROWS])
        return cls(model.logits(sample), Difference(pool, sample), calibrating)

    def shift(self) -> Shift:
        """How the inputs differ. Damaged ones also crowd into a few classes, so new shares must show in the inputs."""
        difference = self._difference
        if unknown_share := difference.unknown_share:
            return Shift(True, difference.distinguishability, None, unknown_share)
        has_moved = self._seems_moved() and difference.is_explained_by(self._shares)
        differs = has_moved or difference.is_clear
        return Shift(differs, difference.distinguishability, self._shares.tolist() if has_moved else None)

    def chances(self, shift: Shift) -> Tensor:
        """A number for each input, whose mean estimates the accuracy. This is the costly step."""
        if shift.moved_shares is not None:
            return self._under(self._shares.new_tensor(shift.moved_shares))
        known = torch.arange(len(self.inputs))
        if shift.unknown_share:
            known = self._difference.distances.argsort()[: round((1 - shift.unknown_share) * len(known))]
        probabilities = self._probabilities[known]
        matched = matched_probabilities(probabilities, self._within_chance(probabilities.mean(0)))
        return torch.zeros(len(self.inputs)).index_copy(0, known, matched)

    def estimate(self, shift: Shift, chances: Tensor) -> UnlabelledEstimate:
        """The estimated accuracy on the inputs, from their `chances` under this shift."""
        value = float(chances.mean().clamp(0, 1))
        return UnlabelledEstimate(value, len(self.inputs), shift.differs, self._if_shares_moved(shift))

    def result(self, accuracy: Interval) -> tuple[OnUnlabelled, list[Note]]:
        """What this model finds by itself, and the warnings about that. `accuracy` is its test accuracy."""
        shift = self.shift()
        estimate = self.estimate(shift, self.chances(shift))
        found = shifted_interval(estimate, accuracy, fitted().unlabelled)
        about_shift = shift.differs, shift.distinguishability, shift.moved_shares, estimate.if_shares_moved
        notes = [*about_inputs(self.inputs, self._pool), *about_estimate(estimate, shift)]
        return OnUnlabelled(found.value, found.low, found.high, len(self.inputs), *about_shift), notes

    def _if_shares_moved(self, shift: Shift) -> float | None:
        """The accuracy if the classes' true shares have changed too, or None where that is not in question."""
        is_settled = shift.differs is False or shift.moved_shares is not None or shift.unknown_share > 0
        if is_settled or shift.distinguishability >= UNMISTAKABLE or not self._seems_moved():
            return None
        return float(self._under(self._shares).mean().clamp(0, 1))

    def _seems_moved(self) -> bool:
        return float((self._shares - self._within_chance(self._shares)).abs().sum()) / 2 > PLAINLY_MOVED

    def _within_chance(self, found: Tensor) -> Tensor:
        return within_chance(found, self._usual_shares, len(self.inputs), len(self._pool))

    def _under(self, shares: Tensor) -> Tensor:
        return under_other_shares(self._probabilities, self._usual_shares, shares)
