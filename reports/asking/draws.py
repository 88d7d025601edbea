"""Many draws of questions on one zoo, whose test labels answer them."""

from collections.abc import Iterator

import numpy as np

from vprobe.asking.drawing import CANDIDATES_A_QUESTION, drawn, strata_of
from vprobe.assessment.weighing import Weighed, Weighing
from vprobe.records.question import Question

LEADING = 3
# A round that depends on labels, or on a sample of the inputs, needs new strata in each draw, and so gets fewer.
DRAWS, SLOW_DRAWS = 2000, 400


def asked(probabilities: np.ndarray, hits: np.ndarray, counts: tuple[int, ...]) -> Iterator[list[Weighed]]:
    """For each draw of rounds of these sizes, the result of each model in `hits`."""
    random, inputs = np.random.default_rng(counts), hits.shape[1]
    is_sampled = inputs > CANDIDATES_A_QUESTION * counts[0]
    first_strata = strata_of(probabilities, counts[0])
    for _ in range(DRAWS if counts == (100,) else SLOW_DRAWS):
        questions: list[Question] = []
        results: list[Weighed] = []
        for round_, count in enumerate(counts):
            strata = first_strata
            if round_ or is_sampled:
                left = np.setdiff1d(np.arange(inputs), [question.row for question in questions])
                rows = random.permutation(left)[: CANDIDATES_A_QUESTION * count]
                so_far = np.array([result.accuracy.value for result in results]) if round_ else None
                strata = [rows[stratum] for stratum in strata_of(probabilities[:, rows], count, so_far)]
            questions += drawn(strata, random, round_, inputs - len(questions), inputs)
            weighing = Weighing(questions, [])
            results = list(map(weighing.weighed, hits[:, [question.row for question in weighing.questions]]))
        yield results


def figures_of_asked(probabilities: np.ndarray, hits: np.ndarray, counts: tuple[int, ...]) -> dict[str, float]:
    """The figures of `figures_of`, with the leading models' coverage, width and stated worth."""
    numbers = [
        [(each.accuracy.value, each.accuracy.low, each.accuracy.high, each.asked.worth) for each in results]
        for results in asked(probabilities, hits, counts)
    ]
    values, lows, highs, stated = np.array(numbers).transpose(2, 0, 1)
    truth, leading = hits.mean(1), leading_of(hits)
    is_covered = (lows - 1e-9 <= truth) & (truth <= highs + 1e-9)
    return figures_of(values, hits) | {
        "covered": is_covered[:, leading].mean(),
        "all_covered": is_covered.mean(),
        "width": (highs - lows)[:, leading].mean(),
        "stated_worth": stated[:, leading].mean(),
    }


def figures_of_random(hits: np.ndarray, count: int) -> dict[str, float]:
    """The figures of `figures_of` for so many distinct random labels."""
    random = np.random.default_rng(count)
    return figures_of(
        np.array([hits[:, random.permutation(hits.shape[1])[:count]].mean(1) for _ in range(DRAWS)]), hits
    )


def figures_of(values: np.ndarray, hits: np.ndarray) -> dict[str, float]:
    """From estimates as (draws, models): the leading models' error and its worth, and the loss of choosing the best."""
    truth, leading, inputs = hits.mean(1), leading_of(hits), hits.shape[1]
    errors = (values - truth)[:, leading]
    relative_variance = (errors**2).mean() / (truth * (1 - truth))[leading].mean()
    are_best = values == values.max(1, keepdims=True)
    return {
        "off": np.abs(errors).mean(),
        "bias": errors.mean(),
        # So many random labels, drawn without replacement, have this mean squared error.
        "worth": inputs / (relative_variance * (inputs - 1) + 1),
        "lost": truth.max() - (are_best @ truth / are_best.sum(1)).mean(),
    }


def leading_of(hits: np.ndarray) -> np.ndarray:
    """The models that really are the best."""
    return np.argsort(-hits.mean(1), kind="stable")[:LEADING]
