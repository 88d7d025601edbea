"""Which inputs to ask about. They are cut into strata, small where the models are in doubt, and each gives one.

The constants were chosen on half of the data sets of `python -m reports.asking.run`. They cannot bias an estimate.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata

from vprobe.records.question import Question

# The models answer a random sample of so many inputs for each question. More would add little.
CANDIDATES_A_QUESTION = 100
# In each vote in turn, a model that agreed so much less with the last vote counts 1/e times as much as the best.
LAGS = 0.05, 0.05, 0.02
# So much of the doubt about an input is the leaders' disagreement, and more in a later round, which is to break ties.
FIRST_SHARE, LATER_SHARE = 0.45, 0.8
# The doubt has a floor, which grows with the mean unsureness, since weak models guess badly.
LEAST_FLOOR, FLOOR_GROWTH = 0.05, 3
# How much the models' dissent and the class tell inputs apart, beside the guesses. The class takes so many dimensions.
DISSENT_WEIGHT, CLASS_WEIGHT, CLASS_DIMENSIONS = 0.6, 0.05, 16
GOLDEN_RATIO = (1 + 5**0.5) / 2


def drawn(strata: list[np.ndarray], random: np.random.Generator, round_: int, inputs: int) -> list[Question]:
    """A question from each stratum of rows. Their turns are such that any first few are spread over all strata."""
    count, sizes = len(strata), list(map(len, strata))
    rows, starts = [int(random.choice(stratum)) for stratum in strata], np.cumsum([0, *sizes]).tolist()
    order = (np.argsort(np.arange(count) * GOLDEN_RATIO % 1) + random.integers(count)) % count
    return [
        Question(rows[at], round_, count, turn, starts[at], sizes[at], starts[-1], inputs)
        for turn, at in enumerate(order)
    ]


def strata_of(probabilities: np.ndarray, count: int, accuracies: np.ndarray | None = None) -> list[np.ndarray]:
    """So many sets of positions, from (models, inputs, classes) and any `accuracies` that earlier rounds found."""
    answers, vote = probabilities.argmax(2).T, probabilities.mean(0)
    for lag in LAGS:
        leads = softmax(np.take_along_axis(vote, answers, 1).mean(0) / lag)
        leads = leads if accuracies is None else (leads + softmax(accuracies / lag)) / 2
        vote = np.einsum("m,mic->ic", leads, probabilities)
    guesses = np.take_along_axis(vote, answers, 1)
    dissents = answers != vote.argmax(1, keepdims=True)
    dissents = dissents - (dissents @ leads)[:, None]
    classes = vote @ np.random.default_rng(0).normal(size=(vote.shape[1], CLASS_DIMENSIONS))
    traits = np.hstack([guesses * leads**0.5, DISSENT_WEIGHT * dissents * leads**0.5, CLASS_WEIGHT * classes])
    doubts = _doubts(guesses, dissents**2 @ leads, leads, FIRST_SHARE if accuracies is None else LATER_SHARE)
    return list(_halved(np.arange(len(answers)), count, traits, doubts))


def _doubts(guesses: np.ndarray, disagreement: np.ndarray, leads: np.ndarray, share: float) -> np.ndarray:
    """About the deviation of the leaders' being right on each input. Guesses are not calibrated, so ranks serve."""
    unsureness = rankdata(-guesses @ leads) ** 2
    variances = share * disagreement / (disagreement.mean() + 1e-9) + (1 - share) * unsureness / unsureness.mean()
    return np.sqrt(variances + max(LEAST_FLOOR, FLOOR_GROWTH * (guesses * (1 - guesses) @ leads).mean()))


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
