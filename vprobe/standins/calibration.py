"""Ways to make a model as confident as it is accurate: a temperature, or weights and biases for its logits."""

import math

import torch
from torch import Tensor
from torch.nn import functional

LOG_TEMPERATURES = (-4.0, 6.0)
TOLERANCE = 1e-3


def confidence(logits: Tensor, temperature: float = 1.0) -> float:
    """The mean probability of the predicted class."""
    return float((logits / temperature).softmax(1).amax(1).mean())


def matching_temperature(logits: Tensor, accuracy: float, count: int) -> float:
    """The temperature at which the mean confidence is `accuracy`, which was found on `count` distinct answers.

    Unlike the temperature of least loss, it is not swayed by a few answers that were ruled out, as trees give.
    """
    # One more hit and one more miss keep a faultless model from being made certain.
    accuracy = (accuracy * count + 1) / (count + 2)
    # This bisects, since importing SciPy's root finders would delay every quick measurement.
    low, high = LOG_TEMPERATURES
    while high - low > TOLERANCE:
        middle = (low + high) / 2
        is_too_sure = confidence(logits, math.exp(middle)) > accuracy
        low, high = (middle, high) if is_too_sure else (low, middle)
    return math.exp((low + high) / 2)


@torch.enable_grad()
def fitted_weights(opinions: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """A weight for each member and a bias for each class, from log probabilities as (inputs, classes, members).

    Both have a slight penalty, since classes may be separable.
    """
    weights = torch.full(opinions.shape[2:], 1 / opinions.shape[2], requires_grad=True)
    biases = torch.zeros(opinions.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, biases], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        penalty = (weights.square().sum() + biases.square().sum()) / len(y)
        total = functional.cross_entropy(opinions @ weights + biases, y) + penalty
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach(), biases.detach()
