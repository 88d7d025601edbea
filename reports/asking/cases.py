"""Each zoo's probabilities and right answers: on its test set, and in three cases that are hard for `ask`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from reports.standins.zoos import Zoo

PLAIN, SHIFTED, WRONG_GUESSES, NEARLY_PERFECT = "test set", "shifted", "wrong guesses", "a model of 99%"
MOST_SHIFTED, SWAPPED_SHARE = 1000, 0.2


def cases_of(zoo: Zoo, work: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each case's name, the probabilities that the questions are drawn by, and the hits of the models judged."""
    test = zoo.splits[1]
    probabilities = _probabilities(zoo, work, "test", test.inputs)
    hits = (probabilities.argmax(2) == test.labels.numpy()).astype(float)
    yield PLAIN, probabilities, hits
    shifted = _probabilities(zoo, work, "shifted", _damaged(test.inputs[:MOST_SHIFTED]))
    yield SHIFTED, shifted, (shifted.argmax(2) == test.labels[:MOST_SHIFTED].numpy()).astype(float)
    yield WRONG_GUESSES, _reversed(probabilities), hits
    yield NEARLY_PERFECT, probabilities, _nearly_perfect(hits)


def _probabilities(zoo: Zoo, work: Path, case: str, inputs: Tensor) -> np.ndarray:
    logits = [zoo.logits(name, network, inputs, case, work) for name, network in zoo.networks(work)]
    return torch.stack(logits).float().softmax(2).numpy()


def _damaged(inputs: Tensor) -> Tensor:
    """Inputs in which a share of the pixels, cells or tokens are those of another example."""
    is_swapped = torch.rand(inputs.shape, generator=torch.Generator().manual_seed(0)) < SWAPPED_SHARE
    return inputs.roll(1, 0).where(is_swapped, inputs)


def _reversed(probabilities: np.ndarray) -> np.ndarray:
    """The probabilities with those of the surest input given to the least sure one, and so on."""
    order = probabilities.mean(0).max(1).argsort()
    return probabilities[:, order[::-1]][:, order.argsort()]


def _nearly_perfect(hits: np.ndarray) -> np.ndarray:
    """The hits of one new model, which errs on 1% of the inputs, drawn from the best model's errors."""
    errors = np.flatnonzero(hits[hits.mean(1).argmax()] == 0)
    kept = np.random.default_rng(0).permutation(errors)[: round(hits.shape[1] / 100)]
    return 1 - np.isin(np.arange(hits.shape[1]), kept)[None].astype(float)
