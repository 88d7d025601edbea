"""One model's answers on labelled examples that it was not fitted on. No model, file or kind of data enters here."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.records.check import Check
from vprobe.standins.calibration import confidence, matching_temperature
from vprobe.standins.scoring import Tally


@dataclass(frozen=True)
class Evidence:
    """Logits, with labels that are class numbers or probabilities.

    The examples come as `copies` equal runs. Those at the same place in each run share a source, and are not
    independent.
    """

    logits: Tensor
    labels: Tensor
    copies: int = 1

    def take(self, positions: Tensor) -> "Evidence":
        """The answers at these positions, as if they were independent."""
        return Evidence(self.logits[positions], self.labels[positions])

    @cached_property
    def tally(self) -> Tally:
        """The right and wrong answers, counted by class."""
        return Tally.of(self.logits.argmax(1), self.labels, self.logits.shape[1], self.copies)

    @property
    def accuracy(self) -> float:
        """The share of right answers."""
        return self.tally.metrics()["accuracy"]

    @cached_property
    def fitted_temperature(self) -> float:
        """The temperature at which the model is as confident as it is accurate."""
        return matching_temperature(self.logits, self.tally.hits)

    @property
    def overconfidence(self) -> float:
        """The model's mean confidence less its accuracy."""
        return confidence(self.logits) - self.accuracy

    def temperature(self, check: Check) -> float:
        """The fitted temperature, if the model is further off than the pilots are after theirs. Otherwise 1."""
        sampling_error = 2 * float(self.tally.hits.std()) / len(self.labels) ** 0.5
        error = 0.0 if check.is_of_real_examples else check.confidence_error
        helps = error is not None and abs(self.overconfidence) > max(error, sampling_error)
        return self.fitted_temperature if helps else 1.0

    def probabilities_by_class(self) -> Tensor:
        """For each class, the mean calibrated probabilities on its examples."""
        classes = self.logits.shape[1]
        labels = functional.one_hot(self.labels, classes) if self.labels.ndim == 1 else self.labels
        labels = functional.pad(labels.float(), (0, classes - labels.shape[1]))
        sums = labels.T @ (self.logits / self.fitted_temperature).softmax(1)
        return sums / labels.sum(0).clamp_min(1e-9)[:, None]

    def confusions(self) -> Tensor:
        """A sparse matrix of how many examples of the row's class are predicted as the column's."""
        labels, predictions, classes = self.labels, self.logits.argmax(1), self.logits.shape[1]
        if labels.ndim == 1:
            places, amounts = torch.stack([labels, predictions]), torch.ones(len(labels))
        else:
            rows = torch.arange(labels.shape[1]).repeat(len(labels))
            places, amounts = torch.stack([rows, predictions.repeat_interleave(labels.shape[1])]), labels.flatten()
        return torch.sparse_coo_tensor(places, amounts, (classes, classes), check_invariants=True).coalesce()
