"""From answers to the questions of `ask` to an accuracy on all of the inputs (docs/guides/asking.md#the-method)."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from vprobe.records.assessment import TAIL, Asked, Interval
from vprobe.records.question import Question

# For the worth, this much of an error is added, so that a faultless model has a variance.
SMOOTHING = 0.1


class Weighed(NamedTuple):
    """One model's accuracy, and scaled differences between neighbouring strata, whose squares sum to its variance."""

    accuracy: Interval
    differences: np.ndarray
    asked: Asked


class Weighing:
    """The `weights` of the answered `questions`, which sum to 1. Every round up to the last must have an answer.

    Each round gives an estimate. In it, a new question stands for its stratum, and an earlier one for itself alone.
    The weights are those of the mean of the rounds' estimates, in which a round counts by its precision.
    """

    def __init__(self, answered: list[Question], blank: list[Question]) -> None:
        self.questions = sorted(answered, key=lambda question: (question.round, question.start))
        self._inputs = answered[0].inputs
        rounds, sizes, lefts = np.array([(each.round, each.size, each.left) for each in self.questions]).T
        self.weights, self._next, self.skipped = np.zeros(len(rounds)), np.arange(len(rounds)), 0.0
        for at, share in enumerate(_shares_of_rounds(rounds, lefts)):
            own, earlier = np.flatnonzero(rounds == at), np.flatnonzero(rounds < at)
            of_new_inputs = share * lefts[own[0]] / self._inputs
            self.weights[own] = of_new_inputs * sizes[own] / sizes[own].sum()
            self.weights[earlier] += (share - of_new_inputs) / max(1, len(earlier))
            self._next[own] = np.roll(own, -1)
        for at in set(rounds):
            answered_now, blank_now = ([each for each in some if each.round == at] for some in (answered, blank))
            self.skipped += float(self.weights[rounds == at].sum()) * _skipped_share(answered_now, blank_now)

    def weighed(self, hits: np.ndarray) -> Weighed:
        """The accuracy of a model that is right on these of the `questions`."""
        value = round(float(self.weights @ hits), 9)
        # A question that stands for itself alone has no sampling error.
        squares = (self.weights * (self.weights - 1 / self._inputs)).clip(0)
        differences = (hits[self._next] - hits) * np.sqrt(squares[self._next] + squares) / 2
        variance, typical_weight = float(differences @ differences), float(squares.sum())
        # The skipped questions may all be wrong, or all right.
        low = _lower_end(value, variance, typical_weight) * (1 - self.skipped)
        high = 1 - _lower_end(1 - value, variance, typical_weight) * (1 - self.skipped)
        added = SMOOTHING * typical_weight
        relative_variance = (variance + added * typical_weight) / (value * (1 - value) + added + 1e-12)
        worth = 1 / (relative_variance + self.skipped**2 + 1 / self._inputs)
        asked = Asked(len(hits), self._inputs, round(worth, -1 if worth > 50 else 0), self.skipped)
        return Weighed(Interval(value, low, high), differences, asked)


def _shares_of_rounds(rounds: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    """Each round's share of the precision, were its labels drawn at random from the inputs that were left."""
    _, firsts, labels = np.unique(rounds, return_index=True, return_counts=True)
    precisions = labels / lefts[firsts] / (lefts[firsts] - labels + 1e-9)
    return precisions / precisions.sum()


def _skipped_share(answered: list[Question], blank: list[Question]) -> float:
    """The share of a round's strata, up to its last answer, that was passed over. A deleted row's is taken as large."""
    reached, sizes = 1 + max(question.turn for question in answered), [question.size for question in answered]
    passed_over = [question.size for question in blank if question.turn < reached]
    deleted = reached - len(answered) - len(passed_over)
    size = min(sum(passed_over) + deleted * max(sizes), answered[0].candidates - sum(sizes))
    return size / (size + sum(sizes))


def _lower_end(value: float, variance: float, typical_weight: float) -> float:
    """Clopper and Pearson's bound for weighted answers: a quantile of the beta that one more miss would leave."""
    if value == 0 or typical_weight < 1e-9:
        return value
    mean = value / (1 + typical_weight)
    widened = (variance + (typical_weight * value) ** 2) / (1 + typical_weight) ** 2
    count = mean * (1 - mean) / widened - 1
    return float(betaincinv(mean * count, (1 - mean) * count, TAIL)) if count > 0 else 0.0
