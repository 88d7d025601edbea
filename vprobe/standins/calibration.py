"""The temperature at which a model is as confident as it is accurate."""

import math

from scipy.optimize import brentq
from torch import Tensor

LOG_TEMPERATURES = (-4.0, 6.0)


def confidence(logits: Tensor, temperature: float = 1.0) -> float:
    """The mean probability of the predicted class."""
    return float((logits / temperature).softmax(1).amax(1).mean())


def matching_temperature(logits: Tensor, hits: Tensor) -> float:
    """The temperature at which the mean confidence is the mean of `hits`, which say how probably each answer is right.

    Unlike the temperature of least loss, it is not swayed by a few answers that were ruled out, as trees give.
    """
    # One more hit and one more miss keep a faultless model from being made certain.
    accuracy = (float(hits.sum()) + 1) / (len(hits) + 2)

    def excess(log_temperature: float) -> float:
        return confidence(logits, math.exp(log_temperature)) - accuracy

    low, high = LOG_TEMPERATURES
    if excess(low) <= 0 or excess(high) >= 0:
        return math.exp(low if excess(low) <= 0 else high)
    return math.exp(brentq(excess, low, high, xtol=1e-4))
