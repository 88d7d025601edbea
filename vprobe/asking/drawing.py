"""Which inputs to ask about. They are cut into strata, small where the models are unsure, and each gives one.

The constants were chosen on half of the data sets of `python -m reports.asking.run`. They cannot bias an estimate.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata

from vprobe.records.question import Question

# The models answer a random sample of so many inputs for each question. More would add little.
CANDIDATES_A_QUESTION = 100
# The models vote three times. Each counts by a softmax of its agreement with the last vote, at these temperatures.
TEMPERATURES = 0.05, 0.05, 0.02
# So much of an input's variance is the leaders' disagreement, and more in a later round, which is to break ties.
FIRST_SHARE, LATER_SHARE = 0.45, 0.8
# The variance has a floor, which grows with the mean unsureness, since weak models guess badly.
LEAST_FLOOR, FLOOR_GROWTH = 0.05, 3
# How much the models' dissent and the class tell inputs apart, beside the guesses. The class takes so many dimensions.
DISSENT_WEIGHT, CLASS_WEIGHT, CLASS_DIMENSIONS = 0.6, 0.05, 16
GOLDEN_RATIO = (1 + 5**0.5) / 2


def drawn(strata: list[np.ndarray], random: np.random.Generator, round_: int, left: int, inputs: int) -> list[Question]:
    """A question from each stratum of rows. Their turns are such that any first few are spread over all strata."""
    count, sizes = len(strata), list(map(len, strata))
    rows, starts = [int(random.choice(stratum)) for stratum in strata], np.cumsum([0, *sizes]).tolist()
    order = (np.argsort(np.arange(count) * GOLDEN_RATIO % 1) + random.integers(count)) % count
    return [
        Question(rows[at], round_, turn, starts[at], sizes[at], starts[-1], left, inputs)
        for turn, at in enumerate(order)
    ]


def strata_of(probabilities: np.ndarray, count: int, accuracies: np.ndarray | None = None) -> list[np.ndarray]:
    """So many sets of positions, from (models, inputs, classes) and any `accuracies` that earlier rounds found."""
    answers, vote = probabilities.argmax(2).T, probabilities.mean(0)
    for temperature in TEMPERATURES:
        weights = softmax(np.take_along_axis(vote, answers, 1).mean(0) / temperature)
        if accuracies is not None:
            weights = (weights + softmax(accuracies / temperature)) / 2
        vote = np.einsum("m,mic->ic", weights, probabilities)
    # For each input and model: how probably its answer is right, and whether it goes against the vote more than others.
    guesses = np.take_along_axis(vote, answers, 1)
    dissents = answers != vote.argmax(1, keepdims=True)
    dissents = dissents - (dissents @ weights)[:, None]
    classes = vote @ np.random.default_rng(0).normal(size=(vote.shape[1], CLASS_DIMENSIONS))
    features = np.hstack([guesses * weights**0.5, DISSENT_WEIGHT * dissents * weights**0.5, CLASS_WEIGHT * classes])
    deviations = _deviations(
        guesses, dissents**2 @ weights, weights, FIRST_SHARE if accuracies is None else LATER_SHARE
    )
    return list(_halved(np.arange(len(answers)), count, features, deviations))


def _deviations(guesses: np.ndarray, disagreement: np.ndarray, weights: np.ndarray, share: float) -> np.ndarray:
    """About the deviation of the leaders' being right on each input. Guesses are not calibrated, so ranks serve."""
    unsureness = rankdata(-guesses @ weights) ** 2
    variances = share * disagreement / (disagreement.mean() + 1e-9) + (1 - share) * unsureness / unsureness.mean()
    return np.sqrt(variances + max(LEAST_FLOOR, FLOOR_GROWTH * (guesses * (1 - guesses) @ weights).mean()))


def _halved(positions: np.ndarray, count: int, features: np.ndarray, deviations: np.ndarray) -> Iterator[np.ndarray]:
    """Cut the inputs across their principal component, again and again, into parts of equal total deviation."""
    if count == 1:
        yield positions
        return
    centred = features[positions] - np.average(features[positions], 0, deviations[positions])
    component = np.linalg.eigh(centred.T / deviations[positions] @ centred).eigenvectors[:, -1]
    ordered, half = positions[np.argsort(centred @ component, kind="stable")], count // 2
    middles = deviations[ordered].cumsum() - deviations[ordered] / 2
    cut = np.searchsorted(middles, deviations[ordered].sum() * half / count).clip(half, len(ordered) - count + half)
    yield from _halved(ordered[:cut], half, features, deviations)
    yield from _halved(ordered[cut:], count - half, features, deviations)
