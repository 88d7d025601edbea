"""Order models by expected test performance, from training data alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vprobe.records import STAND_IN_ACCURACY, Estimate
from vprobe.stats.kendall import Floats
from vprobe.tables.model import Column, Model

FIT_MARGIN = 0.05


@dataclass(frozen=True, order=True)
class Standing:
    """Smaller is better. `position` is the model's in its table."""

    tier: int
    cost: float
    position: int


def standings(models: Sequence[Model], column: Column) -> list[Standing]:
    """Those of the models that have a value, the best first.

    A drop in accuracy gives an expected accuracy, which alone decides. Any other measure predicts a gap, and a model
    that hardly fits has a small one, so tiers of training accuracy come first, each 0.05 wide.
    """
    values = column.signed_values(len(models))
    known = np.flatnonzero(~np.isnan(values)).tolist()
    if column.typical.accuracy_drop:
        return sorted(Standing(0, -expected_accuracy(models[at], column.estimates[at]), at) for at in known)
    fits = np.nan_to_num([models[position].number("train_accuracy") for position in known])
    tiers = ((fits.max() - fits) / FIT_MARGIN - 1e-9).clip(0).astype(int)
    return sorted(map(Standing, tiers.tolist(), values[known].tolist(), known))


def expected_accuracy(model: Model, drop: Estimate) -> float:
    """The accuracy on stand-ins where it is stored, and else the training accuracy less the drop."""
    stored = drop.details.get(STAND_IN_ACCURACY)
    return float(np.nan_to_num(model.number("train_accuracy")) - drop.value if stored is None else stored)


def ties(order: list[Standing], column: Column) -> list[list[int]]:
    """For each place, the other places of its tier that a t-test cannot tell from it at the 5% level.

    The test is paired where both models answered the same stand-ins, and Welch's where they did not.
    """
    from scipy.special import stdtrit

    estimates = [column.estimates[standing.position] for standing in order]
    tiers, costs = np.array([s.tier for s in order]), np.array([s.cost for s in order])
    variances = np.array([estimate.stderr or 0 for estimate in estimates], dtype=float) ** 2
    inverse_freedoms = 1 / np.array([max((estimate.samples or np.inf) - 1, 1) for estimate in estimates])
    doubts, paired = variances**2 * inverse_freedoms, _paired_variances(estimates)
    # The quantile is smooth in the inverse of the degrees of freedom, so a small table serves every pair.
    grid = np.linspace(1e-9, 1, 200)
    quantiles, found = stdtrit(1 / grid, 0.975), []
    for place, standing in enumerate(order):
        variance = variances + variances[place]
        inverse_freedom = (doubts + doubts[place]) / np.maximum(variance**2, 1e-300)
        if place in paired:
            others, differences = paired[place]
            variance[others], inverse_freedom[others] = differences, inverse_freedoms[place]
        margin = np.interp(inverse_freedom, grid, quantiles) * np.sqrt(variance)
        close = (tiers == standing.tier) & (np.abs(costs - standing.cost) <= margin)
        close[place] = False
        found.append(np.flatnonzero(close).tolist())
    return found


def _paired_variances(estimates: list[Estimate]) -> dict[int, tuple[list[int], Floats]]:
    """For each place: those with answers to the same inputs, and the variance of its mean difference from each."""
    groups: dict[object, dict[int, Floats]] = {}
    for place, answers in enumerate(estimate.answers for estimate in estimates):
        if answers and answers.count > answers.copies:
            groups.setdefault((answers.inputs, answers.count, answers.copies), {})[place] = answers.by_example()
    found: dict[int, tuple[list[int], Floats]] = {}
    for group in groups.values():
        shares, places = np.stack(list(group.values())), list(group)
        shares -= shares.mean(1, keepdims=True)
        covariance = shares @ shares.T / (shares.shape[1] * (shares.shape[1] - 1))
        own = covariance.diagonal()
        differences = (own + own[:, None] - 2 * covariance).clip(0)
        found |= {place: (places, row) for place, row in zip(places, differences, strict=True)}
    return found
