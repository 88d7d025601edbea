"""How much more often than by chance pairs of examples share a label, or anything else."""

import numpy as np


def agreement(one: np.ndarray, other: np.ndarray, population: np.ndarray) -> float:
    """Cohen's κ of paired values: 0 if they are equal as often as two of the `population` are, and 1 if always."""
    by_chance = ((np.unique(population, return_counts=True)[1] / len(population)) ** 2).sum()
    return float(((one == other).mean() - by_chance) / (1 - by_chance)) if len(one) and by_chance < 1 else 0.0


def label_agreements(values: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The agreement in label of examples that have an equal value, and of those that have the next larger one."""
    order = values.argsort(kind="stable")
    is_equal = values[order][:-1] == values[order][1:]
    lower, upper = labels[order][:-1], labels[order][1:]
    return agreement(lower[is_equal], upper[is_equal], labels), agreement(lower[~is_equal], upper[~is_equal], labels)
