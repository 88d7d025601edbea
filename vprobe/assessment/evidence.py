"""One model's answers on labelled examples that it was not fitted on. No model, file or kind of data enters here."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.assessment.weighing import Weighed
from vprobe.notes import Note
from vprobe.records.assessment import Source
from vprobe.records.check import Check
from vprobe.standins.calibration import confidence, fitted_weights, matching_temperature
from vprobe.standins.scoring import Tally

# A small class is favoured where its mean probability is this many times its share, and so many standard errors more.
FAVOURED, STANDARD_ERRORS = 1.25, 4


@dataclass(frozen=True)
class Evidence:
    """Logits, with labels that are class numbers or probabilities.

    Attributes:
        groups: A number for each answer. Those that share one are not independent.
        check: How far the source can be trusted. Real examples need no self-check, and pass.
        training_share: The share of the training set that the models which answered were fitted on.
        candidates: The number of settings that a search chose the model's among, on these very examples.
        weighed: For the questions of `ask`, the accuracy by their exact weights. The answers are repeated by those.
        unknown_share: The share of the data that is of no class. It is not among the answers, and counts as wrong.
        hidden_overconfidence: How much more overconfident a model is expected to be on real examples than on these.
    """

    source: Source
    logits: Tensor
    labels: Tensor
    groups: Tensor
    check: Check
    training_share: float = 1.0
    candidates: int = 1
    notes: tuple[Note, ...] = ()
    weighed: Weighed | None = None
    unknown_share: float = 0.0
    hidden_overconfidence: float = 0.0

    def __len__(self) -> int:
        """The number of examples, without their repeats."""
        return self.weighed.asked.labels if self.weighed else len(self.labels)

    def first(self, count: int) -> "Evidence":
        """The first so many answers."""
        return replace(self, logits=self.logits[:count], labels=self.labels[:count], groups=self.groups[:count])

    @cached_property
    def tally(self) -> Tally:
        """The right and wrong answers, counted by class."""
        return Tally.of(self.logits.argmax(1), self.labels, self.logits.shape[1], self.groups)

    @property
    def accuracy(self) -> float:
        """The share of right answers."""
        return self.weighed.accuracy.value if self.weighed else round(self.tally.metrics()["accuracy"], 12)

    @cached_property
    def fitted_temperature(self) -> float:
        """The temperature at which the model is expected to be as confident as it is accurate."""
        return matching_temperature(self.logits, self._calibrated_confidence, len(self))

    @property
    def overconfidence(self) -> float:
        """The model's mean confidence less its accuracy, as expected on real examples."""
        return confidence(self.logits) - self._calibrated_confidence

    @property
    def _calibrated_confidence(self) -> float:
        """The mean confidence that a calibrated model has on these examples.

        No temperature reaches chance or certainty, so the correction goes at most halfway to either.
        """
        accuracy, chance = self.tally.metrics()["accuracy"], 1 / self.logits.shape[1]
        lowest, highest = min(accuracy, (accuracy + chance) / 2), (accuracy + 1) / 2
        return min(max(accuracy - self.hidden_overconfidence, lowest), highest)

    def calibration(self) -> tuple[float, Tensor | None]:
        """The temperature to advise, which is 1 unless another clearly helps; and any offsets to add after it."""
        if self._favours_a_class(1.0) and self._favours_a_class(self.fitted_temperature):
            [weight], offsets = fitted_weights(self.logits.log_softmax(1)[:, :, None], self._label_probabilities)
            return 1 / max(float(weight), 1e-3), offsets
        accuracy = (self.accuracy * len(self) + 1) / (len(self) + 2)
        sampling_error = 2 * (accuracy * (1 - accuracy) / len(self.groups.unique())) ** 0.5
        # The check's error includes the pilots' bias, so the correction for that bias is rarely the only reason.
        helps = abs(self.overconfidence) > max(self.check.confidence_error or 0, sampling_error)
        return self.fitted_temperature if helps else 1.0, None

    def _favours_a_class(self, temperature: float) -> bool:
        """Whether a small class gets far more probability than its share, as after training with class weights."""
        shares = self._label_probabilities.mean(0)
        excess = (self.logits / temperature).softmax(1).mean(0) - shares
        chance = STANDARD_ERRORS * ((shares + excess) * (1 - shares) / len(self.groups.unique())).sqrt()
        is_small = (shares > 0) & (FAVOURED * shares < 1 / (shares > 0).sum())
        return bool((is_small & (excess > chance.maximum((FAVOURED - 1) * shares))).any())

    @cached_property
    def _label_probabilities(self) -> Tensor:
        classes = self.logits.shape[1]
        labels = functional.one_hot(self.labels, classes) if self.labels.ndim == 1 else self.labels
        return functional.pad(labels.float(), (0, classes - labels.shape[1]))

    def probabilities_by_class(self) -> Tensor:
        """For each class, the mean calibrated probabilities on its examples."""
        sums = self._label_probabilities.T @ (self.logits / self.fitted_temperature).softmax(1)
        return sums / self._label_probabilities.sum(0).clamp_min(1e-9)[:, None]

    def confusions(self) -> Tensor:
        """A sparse matrix of how many examples of the row's class are predicted as the column's."""
        labels, predictions, classes = self.labels, self.logits.argmax(1), self.logits.shape[1]
        if labels.ndim == 1:
            places, amounts = torch.stack([labels, predictions]), torch.ones(len(labels))
        else:
            rows = torch.arange(labels.shape[1]).repeat(len(labels))
            places, amounts = torch.stack([rows, predictions.repeat_interleave(labels.shape[1])]), labels.flatten()
        return torch.sparse_coo_tensor(places, amounts, (classes, classes), check_invariants=True).coalesce()
