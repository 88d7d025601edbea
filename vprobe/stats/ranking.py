"""Order models by expected test performance, from training data alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from vprobe.records.estimate import ON_STAND_INS, Estimate
from vprobe.stats.kendall import Floats, Ints
from vprobe.tables.model import Column, Model

FIT_MARGIN = 0.05
# Among more checkpoints than the first, the ties of all pairs would fill the output, so only the leaders' are judged.
MOST_ALL_TIED, LEADERS = 1000, 100


@dataclass(frozen=True, order=True)
class Standing:
    """Smaller is better. `position` is the model's in its table."""

    is_measured_wrongly: bool
    tier: int
    cost: float
    position: int


def standings(models: Sequence[Model], column: Column, metric: str = "accuracy") -> list[Standing]:
    """Those of the models that have a value, the best first, and those that were measured wrongly last.

    A drop in accuracy gives an expected accuracy, which alone decides. Any other measure predicts a gap, and a model
    that hardly fits has a small one, so tiers of training accuracy come first, each 0.05 wide.
    """
    values = column.signed_values(len(models))
    known = np.flatnonzero(~np.isnan(values)).tolist()
    are_wrong = [models[position].is_measured_wrongly for position in known]
    if column.typical.accuracy_drop:
        costs = [-expected_accuracy(models[position], column.estimates[position], metric) for position in known]
        return sorted(Standing(wrong, 0, cost, at) for wrong, cost, at in zip(are_wrong, costs, known, strict=True))
    fits = np.nan_to_num([models[position].number("train_accuracy") for position in known])
    tiers = ((fits.max() - fits) / FIT_MARGIN - 1e-9).clip(0).astype(int)
    return sorted(map(Standing, are_wrong, tiers.tolist(), values[known].tolist(), known))


def expected_accuracy(model: Model, drop: Estimate, metric: str = "accuracy") -> float:
    """The metric on stand-ins where it is stored, and else the training accuracy less the drop."""
    stored = drop.details.get(ON_STAND_INS[metric])
    return float(np.nan_to_num(model.number("train_accuracy")) - drop.value if stored is None else stored)


def ties(order: list[Standing], column: Column, metric: str = "accuracy") -> list[list[int]]:
    """For each place, the other places of its tier that a t-test cannot tell from it at the 5% level.

    The test is paired where both models answered the same stand-ins, and Welch's where they did not. The level
    holds for all pairs at once (Bonferroni), since the best of many equal models leads the rest by chance.
    """
    estimates = [column.estimates[standing.position] for standing in order]
    judged = len(order) if len(order) <= MOST_ALL_TIED else LEADERS
    tiers, costs = np.array([s.tier for s in order]), np.array([s.cost for s in order])
    own, samples = np.array([_variance_and_samples(estimate, metric) for estimate in estimates]).T
    inverse_freedoms = 1 / np.maximum(samples - 1, 1)
    variances, doubts = own[:judged, None] + own, own**2 * inverse_freedoms
    inverse_freedom = (doubts[:judged, None] + doubts) / np.maximum(variances**2, 1e-300)
    for cells, paired in _paired_variances(estimates, judged, metric):
        variances[cells], inverse_freedom[cells] = paired, inverse_freedoms[cells[0]]
    # The quantile is smooth in the inverse of the degrees of freedom, so a small table serves every pair.
    grid = np.linspace(1e-9, 1, 200)
    pairs = max(1, math.comb(len(order), 2))
    margins = np.interp(inverse_freedom, grid, stdtrit(1 / grid, 1 - 0.025 / pairs)) * np.sqrt(variances)
    close = (tiers[:judged, None] == tiers) & (np.abs(costs[:judged, None] - costs) <= margins)
    np.fill_diagonal(close, False)
    return [np.flatnonzero(row).tolist() for row in (*close, *close.T[judged:])]


def _variance_and_samples(estimate: Estimate, metric: str) -> tuple[float, float]:
    if metric == "accuracy":
        return (estimate.stderr or 0) ** 2, estimate.samples or math.inf
    values = estimate.jackknife[metric]
    return float(np.var(values) / max(1, len(values) - 1)), len(values)


def _paired_variances(estimates: list[Estimate], judged: int, metric: str) -> Iterator[tuple[tuple[Ints, ...], Floats]]:
    """Blocks of pairs of places that answered the same inputs, with the variances of their mean differences."""
    groups: dict[object, list[int]] = {}
    for place, answers in enumerate(estimate.answers for estimate in estimates):
        if answers and answers.count > answers.copies:
            groups.setdefault((answers.inputs, answers.count, answers.copies), []).append(place)
    for places in (places for places in groups.values() if places[0] < judged):
        leaders = [place for place in places if place < judged]
        first = _deviations([estimates[place] for place in leaders], metric)
        for part in (places[start : start + MOST_ALL_TIED] for start in range(0, len(places), MOST_ALL_TIED)):
            second = _deviations([estimates[place] for place in part], metric)
            squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
            yield np.ix_(leaders, part), squares.clip(0) / (first.shape[1] * (first.shape[1] - 1))


def _deviations(estimates: list[Estimate], metric: str) -> Floats:
    if metric == "accuracy":
        values = np.stack([estimate.answers.by_example() for estimate in estimates if estimate.answers])
    else:
        values = np.array([estimate.jackknife[metric] for estimate in estimates])
    return values - values.mean(1, keepdims=True)
