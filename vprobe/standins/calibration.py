"""The temperature at which a model is as confident as it is accurate."""

import math

from torch import Tensor

LOG_TEMPERATURES = (-4.0, 6.0)
TOLERANCE = 1e-3


def confidence(logits: Tensor, temperature: float = 1.0) -> float:
    """The mean probability of the predicted class."""
    return float((logits / temperature).softmax(1).amax(1).mean())


def matching_temperature(logits: Tensor, hits: Tensor) -> float:
    """The temperature at which the mean confidence is the mean of `hits`, which say how probably each answer is right.

    Unlike the temperature of least loss, it is not swayed by a few answers that were ruled out, as trees give.
    """
    # One more hit and one more miss keep a faultless model from being made certain.
    accuracy = (float(hits.sum()) + 1) / (len(hits) + 2)
    # This bisects, since importing SciPy's root finders would delay every quick measurement.
    low, high = LOG_TEMPERATURES
    while high - low > TOLERANCE:
        middle = (low + high) / 2
        is_too_sure = confidence(logits, math.exp(middle)) > accuracy
        low, high = (middle, high) if is_too_sure else (low, middle)
    return math.exp((low + high) / 2)
