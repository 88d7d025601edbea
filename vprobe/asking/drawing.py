"""Which inputs to ask about. They are cut into strata, small where the models are in doubt, and each gives one."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from vprobe.records.question import Question

# The models answer a random sample of so many inputs for each question. More would add little.
CANDIDATES_A_QUESTION = 100
# A model that is this far behind the best counts 1/e times as much.
LAG = 0.02
# Every input's doubt is raised by a share of the mean doubt. That share grows with it, since weak models guess badly.
LEAST_FLOOR, FLOOR_GROWTH = 0.1, 3
# How much the class counts in a stratum, beside the models' being right. It is taken in so many random directions.
CLASS_WEIGHT, CLASS_DIRECTIONS = 0.2, 16
GOLDEN_RATIO = (1 + 5**0.5) / 2


def drawn(strata: list[np.ndarray], random: np.random.Generator, round_: int, inputs: int) -> list[Question]:
    """A question from each stratum of rows. Their turns are such that any first few are spread over all strata."""
    count, sizes = len(strata), list(map(len, strata))
    starts = np.cumsum([0, *sizes]).tolist()
    places = (np.argsort(np.arange(count) * GOLDEN_RATIO % 1) + random.integers(count)) % count
    return [
        Question(
            int(random.choice(strata[place])), round_, count, turn, starts[place], sizes[place], starts[-1], inputs
        )
        for turn, place in enumerate(places)
    ]


def strata_of(probabilities: np.ndarray, count: int, accuracies: np.ndarray | None = None) -> list[np.ndarray]:
    """So many sets of positions, with like sets next to each other.

    Args:
        probabilities: An array of (models, inputs, classes).
        count: The number of strata, which is that of the inputs at most.
        accuracies: Each model's estimate from earlier rounds, which shows the leaders better than their vote does.
    """
    answers = probabilities.argmax(2).T
    leads = softmax(np.take_along_axis(probabilities.mean(0), answers, 1).mean(0) / LAG)
    if accuracies is not None:
        leads = (leads + softmax(accuracies / LAG)) / 2
    vote = np.einsum("m,mic->ic", leads, probabilities)
    guesses = np.take_along_axis(vote, answers, 1)
    dissents = answers != vote.argmax(1, keepdims=True)
    directions = np.random.default_rng(0).normal(size=(vote.shape[1], CLASS_DIRECTIONS)) / CLASS_DIRECTIONS**0.5
    own_dissents = dissents - (dissents @ leads)[:, None]
    traits = np.hstack([guesses * leads**0.5, own_dissents * leads**0.5, CLASS_WEIGHT * vote @ directions])
    doubts = _doubts((guesses * (1 - guesses)).clip(0) @ leads, own_dissents**2 @ leads)
    return list(_halved(np.arange(len(answers)), count, traits, doubts))


def _doubts(unsure: np.ndarray, disputed: np.ndarray) -> np.ndarray:
    """How much each label is worth, from the variance of the leaders' being right and that of their answers."""
    variances = unsure / (unsure.mean() + 1e-9) + disputed / (disputed.mean() + 1e-9)
    floor = max(LEAST_FLOOR, FLOOR_GROWTH * unsure.mean())
    return np.sqrt(variances / 2 + floor)


def _halved(positions: np.ndarray, count: int, traits: np.ndarray, doubts: np.ndarray) -> Iterator[np.ndarray]:
    """Cut the inputs across their principal component, again and again, into so many parts of equal total doubt."""
    if count == 1:
        yield positions
        return
    centred = traits[positions] - np.average(traits[positions], 0, doubts[positions])
    component = np.linalg.eigh(centred.T / doubts[positions] @ centred).eigenvectors[:, -1]
    ordered, half = positions[np.argsort(centred @ component, kind="stable")], count // 2
    middles = doubts[ordered].cumsum() - doubts[ordered] / 2
    cut = np.searchsorted(middles, doubts[ordered].sum() * half / count).clip(half, len(ordered) - count + half)
    yield from _halved(ordered[:cut], half, traits, doubts)
    yield from _halved(ordered[cut:], count - half, traits, doubts)
