"""What is kept of each example's logits, so that memory does not grow as examples × classes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.errors import InputError
from vprobe.records.record import Fit

LINE_TOLERANCE, MEAN_TOLERANCE = 0.06, 0.03


class Outcomes(NamedTuple):
    """A model's prediction, loss and so on, with one number for each example. Losses and entropies are in nats."""

    predictions: Tensor
    correct: Tensor
    losses: Tensor  # In float32, as the model's own loss would be.
    exact_losses: Tensor
    entropies: Tensor
    margins: Tensor
    residuals: Tensor  # ‖softmax − one-hot label‖, the size of the loss's gradient at the logits.

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, scores: Tensor | None = None) -> "Outcomes":
        """The outcomes of one batch of logits. Losses and entropies are those of `scores`, if a model has any."""
        scores = logits if scores is None else scores.to(logits.device)
        predictions = logits.argmax(1)
        probabilities = scores.double().softmax(1)
        residuals = probabilities.scatter(1, labels[:, None], probabilities.gather(1, labels[:, None]) - 1)
        return cls(
            predictions=predictions,
            correct=predictions == labels,
            losses=functional.cross_entropy(scores, labels, reduction="none"),
            exact_losses=functional.cross_entropy(scores.double(), labels, reduction="none"),
            entropies=torch.special.entr(probabilities).sum(1),
            margins=margins_of(logits, labels),
            residuals=residuals.norm(dim=1),
        )

    def fit(self) -> Fit:
        """The mean loss and the accuracy."""
        return Fit(float(self.exact_losses.mean()), int(self.correct.sum()) / len(self.correct))


def margins_of(logits: Tensor, labels: Tensor) -> Tensor:
    """The label's logit less the best other one."""
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -math.inf).amax(1)


def refuse_squared_error(outputs: Tensor, labels: Tensor) -> None:
    """Refuse a single output that was fitted to the labels 0 and 1 themselves, and so is no logit.

    An early logit may also part the classes better at 0.5 than at 0. So the outputs must bear the marks of least
    squares too: no rescaling and shift of them fits the labels much better, or they are on their way to that.
    """
    outputs, labels = outputs.double().cpu(), labels.double().cpu()
    errors_at_zero, errors_at_half = (int(((outputs > threshold) != labels).sum()) for threshold in (0, 0.5))
    between = int(((outputs > 0) & (outputs <= 0.5)).sum())
    if errors_at_zero - errors_at_half <= 2 * math.sqrt(between):
        return  # Chance would give such a gain.
    variance = labels.var(correction=0)
    explained = torch.corrcoef(torch.stack([outputs, labels]))[0, 1].square() * variance
    is_best_line = functional.mse_loss(outputs, labels) - (variance - explained) < LINE_TOLERANCE * explained
    # Stopped early, least squares has found the labels' mean, and has moved each class a part of its way from there.
    zeros, ones = outputs[labels == 0], outputs[labels == 1]
    is_parted = max((zeros > 0.5).double().mean(), (ones <= 0.5).double().mean()) < 0.1
    is_on_its_way = abs(outputs.mean() - labels.mean()) < MEAN_TOLERANCE and zeros.mean() > 0.1 and ones.mean() < 0.9
    if is_best_line or (is_parted and is_on_its_way):
        raise InputError(
            f"the model's single output is not a logit: {1 - errors_at_half / len(labels):.0%} of the training labels "
            f"are right at the threshold 0.5 and {1 - errors_at_zero / len(labels):.0%} at 0, as after training by "
            "squared error. Have the model subtract 0.5 from its output. If it is a logit after all, end it with a "
            "sigmoid."
        )
