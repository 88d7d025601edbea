"""The temperature at which a model is as confident as it is accurate."""

import math

from torch import Tensor

LOG_TEMPERATURES, HALVINGS = (-4.0, 6.0), 14


def confidence(logits: Tensor, temperature: float = 1.0) -> float:
    """The mean probability of the predicted class."""
    return float((logits / temperature).softmax(1).amax(1).mean())


def matching_temperature(logits: Tensor, hits: Tensor) -> float:
    """`hits` says for each input whether the prediction is right, or how probably.

    Unlike the temperature of least loss, it is not swayed by a few answers that were ruled out, as trees give.
    """
    # One more hit and one more miss keep a faultless model from being made certain.
    accuracy = (float(hits.sum()) + 1) / (len(hits) + 2)
    low, high = LOG_TEMPERATURES
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        if confidence(logits, math.exp(middle)) > accuracy:
            low = middle
        else:
            high = middle
    return math.exp((low + high) / 2)
