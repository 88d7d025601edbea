"""The baseline of the benchmarks: judge the models on random labelled examples that none of them was trained on."""

import numpy as np

HELD_OUT_SHARE = 0.1
DRAWS = 1000


def with_random_labels(hits: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Each model's mean error on `count` test examples, and what choosing by them loses.

    `hits` has a row for each model, which says whether it is right on each test example.
    """
    draws = np.random.default_rng(0).integers(hits.shape[1], size=(DRAWS, count))
    truth = hits.mean(1)
    found = np.stack([hits[:, rows].mean(1) for rows in draws])
    are_best = found == found.max(1, keepdims=True)
    chosen = are_best @ truth / are_best.sum(1)
    return np.abs(found - truth).mean(0), float(truth.max() - chosen.mean())
