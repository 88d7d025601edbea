"""How well logits fit their labels, and which order of classes they fit best. No model or data enters here."""

import math

from torch import Tensor
from torch.nn import functional

from vprobe.data.numbering import Order

LOGIT_SIZE = 4.0


def choose_order(logits: Tensor, targets: dict[Order, Tensor]) -> Order:
    """The first order of classes, unless another has clearly less loss. `targets` are the labels under each order."""
    losses = {order: scaled_losses(logits[:, : len(order)], targets[order]) for order in targets}
    first = next(iter(losses))
    better = [order for order in losses if is_clearly_less(losses[order], losses[first], standard_errors=2)]
    return min(better, key=lambda order: float(losses[order].mean()), default=first)


def scaled_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Each example's loss, after the logits are brought to one size. A target of -1 has no loss.

    The plain loss would reward larger inputs, which make a model surer of the examples that it already fits.
    """
    centred = logits.double() - logits.double().mean(1, keepdim=True)
    scaled = LOGIT_SIZE * centred / centred.square().mean().sqrt().clamp_min(1e-30)
    return functional.cross_entropy(scaled, targets, reduction="none", ignore_index=-1).nan_to_num(1e6, 1e6)


def is_clearly_less(losses: Tensor, rival: Tensor, standard_errors: float = 3) -> bool:
    """Whether the losses are below the rival's on the same examples, by so many standard errors."""
    gaps = rival - losses
    return bool(gaps.mean() > standard_errors * gaps.std() / math.sqrt(len(gaps)))


def average_class_accuracy(predicted: Tensor, labels: Tensor) -> float:
    """The accuracy with each class counted alike, so that always naming the commonest one counts as chance."""
    return float((labels.bincount((predicted == labels).double()) / labels.bincount()).nanmean())


def is_near_chance(accuracy: float, classes: int) -> bool:
    """Whether an accuracy is hardly better than guessing."""
    return accuracy < 1 / classes + min(0.1, 2 / classes)
