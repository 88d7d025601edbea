"""A model's metrics on labelled inputs, where a label may be a distribution over the classes."""

from dataclasses import dataclass

import torch
from torch import Tensor

BLOCKS = 50


@dataclass(frozen=True)
class Tally:
    """For each block of inputs and each class, how many have it, are predicted as it, and both."""

    actual: Tensor
    predicted: Tensor
    right: Tensor
    hits: Tensor  # For each input, how probably it is right.

    @classmethod
    def of(cls, predictions: Tensor, labels: Tensor, classes: int, groups: Tensor | None = None) -> "Tally":
        """The tally under labels that are class numbers or probabilities. The inputs of a group share a block."""
        numbers = torch.arange(len(labels)) if groups is None else groups.unique(return_inverse=True)[1]
        blocks = numbers % BLOCKS
        count = int(blocks.max()) + 1

        def summed(columns: Tensor, amounts: Tensor) -> Tensor:
            return torch.zeros(count, classes).double().index_put_((blocks, columns), amounts, accumulate=True)

        ones = torch.ones(len(labels)).double()
        if labels.ndim == 1:
            hits, actual = (predictions == labels).double(), summed(labels, ones)
        else:
            shares = torch.nn.functional.pad(labels.double(), (0, classes - labels.shape[1]))
            hits = shares.gather(1, predictions[:, None])[:, 0]
            actual = torch.zeros(count, classes).double().index_add_(0, blocks, shares)
        return cls(actual, summed(predictions, ones), summed(predictions, hits), hits)

    def metrics(self) -> dict[str, float]:
        """The value of each metric, by its name."""
        return {name: float(value) for name, value in _metrics(*self._totals()).items()}

    def pseudo_values(self) -> dict[str, Tensor]:
        """Each metric's jackknife values, one a block. They can be treated as independent measurements of it."""
        totals = self._totals()
        parts = self.actual, self.predicted, self.right
        whole, without = _metrics(*totals), _metrics(*(total - part for total, part in zip(totals, parts, strict=True)))
        count = len(self.actual)
        return {name: (count * whole[name] - (count - 1) * without[name]).nan_to_num() for name in whole}

    def by_class(self) -> dict[str, Tensor]:
        """Each class's share, recall and precision. They are NaN where it never occurs, or is never predicted."""
        actual, predicted, right = self._totals()
        return {"share": actual / actual.sum(), "recall": right / actual, "precision": right / predicted}

    def _totals(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.actual.sum(0), self.predicted.sum(0), self.right.sum(0)


def _metrics(actual: Tensor, predicted: Tensor, right: Tensor) -> dict[str, Tensor]:
    """scikit-learn's metrics. A class that never occurs has no recall, and no F1 unless it is predicted."""
    occurs = actual.where(actual > 0.5, torch.nan)
    is_involved = (actual + predicted).where(actual + predicted > 0.5, torch.nan)
    return {
        "accuracy": right.sum(-1) / actual.sum(-1),
        "balanced_accuracy": (right / occurs).nanmean(-1),
        "macro_f1": (2 * right / is_involved).nanmean(-1),
    }
