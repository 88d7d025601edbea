"""From answers to the questions of `ask` to an accuracy on all of the inputs (docs/guides/asking.md#the-method)."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from vprobe.records.assessment import TAIL, Asked, Interval
from vprobe.records.question import Question


class Weighed(NamedTuple):
    """One model's accuracy. The `contrasts` are independent errors, whose squares add up to its variance."""

    accuracy: Interval
    contrasts: np.ndarray
    skipped: float
    asked: Asked


class Weighing:
    """What each answered question counts for. Every round up to the last of them must have one.

    Attributes:
        questions: Those that were answered, by their rounds and strata.
        weights: The share of all inputs that each stands for.
        skipped: The share of all inputs whose question was passed over, though a later one was answered.
    """

    def __init__(self, answered: list[Question], blank: list[Question]) -> None:
        self.questions = sorted(answered, key=lambda question: (question.round, question.start))
        rounds = [[each for each in self.questions if each.round == at] for at in range(self.questions[-1].round + 1)]
        self._inputs = answered[0].inputs
        counts, labelled = np.array([(questions[0].count, len(questions)) for questions in rounds]).T
        left = self._inputs - (counts.cumsum() - counts)
        # Each round gives an estimate from its own draw and the earlier labels. These mix by their precision.
        precisions = labelled / left / (left - labelled + 1e-9)
        shares = precisions / precisions.sum()
        weights, borrowed, self.skipped = [], [], 0.0
        for at, questions in enumerate(rounds):
            per_candidate = shares[at] * left[at] / questions[0].candidates / self._inputs
            as_known = shares[at + 1 :].sum() / self._inputs
            covered, sizes = _covered(questions), np.array([question.size for question in questions])
            weights.append(per_candidate * covered + as_known * counts[at] / labelled[at])
            borrowed.append(weights[-1] - per_candidate * sizes - as_known)
            skipped_count, skipped_size = _skipped(questions, [each for each in blank if each.round == at])
            self.skipped += per_candidate * skipped_size + as_known * skipped_count
        self.weights, self._borrowed = np.concatenate(weights), np.concatenate(borrowed).clip(1e-12)
        # A question that stands for itself alone has no sampling error.
        self._spreads = (self.weights * (self.weights - 1 / self._inputs)).clip(0)
        self._next = np.concatenate(
            [np.roll(part, -1) for part in np.split(np.arange(len(answered)), labelled.cumsum())]
        )

    def weighed(self, hits: np.ndarray) -> Weighed:
        """The accuracy of a model that is right on these of the `questions`."""
        value = float(np.clip(round(self.weights @ hits, 9), 0, 1))
        contrasts = (hits[self._next] - hits) * np.sqrt(self._spreads[self._next] + self._spreads) / 2
        variance, typical = contrasts @ contrasts, self._spreads.sum()
        # A skipped question took its neighbours' answers, and any of those may be false for it.
        taken_as_right = self.skipped * np.average(hits, weights=self._borrowed)
        low = _lower_end(value, variance, typical) - taken_as_right
        high = 1 - _lower_end(1 - value, variance, typical) + self.skipped - taken_as_right
        relative_variance = (variance + typical**2 / 10) / (value * (1 - value) + typical / 10 + 1e-12)
        worth = 1 / (relative_variance + self.skipped**2 + 1 / self._inputs)
        asked = Asked(len(hits), self._inputs, int(float(f"{worth:.2g}")))
        return Weighed(Interval(value, max(0.0, float(low)), min(1.0, float(high))), contrasts, self.skipped, asked)


def _covered(answered: list[Question]) -> np.ndarray:
    """The number of candidates that each question stands for: its stratum, and half of any gap on either side."""
    starts, sizes = np.array([(question.start, question.size) for question in answered]).T
    borders = (starts[:-1] + sizes[:-1] + starts[1:]) / 2
    return np.diff([0, *borders, answered[0].candidates])


def _skipped(answered: list[Question], blank: list[Question]) -> tuple[float, float]:
    """How many questions and how many candidates of a round have been passed over, as if it had been finished."""
    reached = 1 + max(question.turn for question in answered)
    sizes = [question.size for question in blank if question.turn < reached]
    deleted = reached - len(answered) - len(sizes)
    unseen = answered[0].candidates - sum(question.size for question in answered)
    size = min(unseen, sum(sizes) + deleted * max(question.size for question in answered))
    scale = answered[0].count / reached
    return scale * (reached - len(answered)), scale * size


def _lower_end(value: float, variance: float, typical: float) -> float:
    """Clopper and Pearson's bound for weighted answers: a beta quantile, after one more miss of a typical weight."""
    if value == 0 or typical < 1e-9:
        return value
    mean = value / (1 + typical)
    count = mean * (1 - mean) * (1 + typical) ** 2 / (variance + (typical * value) ** 2) - 1
    return float(betaincinv(mean * count, (1 - mean) * count, TAIL)) if count > 0 else 0.0
