"""Order models by expected test performance, from training data alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vprobe.tables.model import Column, Model

FIT_MARGIN = 0.05
ACCURACY_FIT_MARGIN = 0.2


@dataclass(frozen=True, order=True)
class Standing:
    """Smaller is better. `position` is the model's in its table."""

    tier: int
    cost: float
    position: int


def standings(models: Sequence[Model], column: Column) -> list[Standing]:
    """Those of the models that have a value, the best first.

    A model that hardly fits has a small gap, so tiers of training accuracy come first, each 0.05 wide. A drop in
    accuracy is taken from the training accuracy instead, and its tiers are 0.2 wide.
    """
    values = column.signed_values(len(models))
    known = np.flatnonzero(~np.isnan(values))
    fits = np.nan_to_num([models[position].number("train_accuracy") for position in known.tolist()])
    is_drop = column.typical.accuracy_drop
    margin, costs = (ACCURACY_FIT_MARGIN, values[known] - fits) if is_drop else (FIT_MARGIN, values[known])
    tiers = ((fits.max() - fits) / margin - 1e-9).clip(0).astype(int)
    return sorted(map(Standing, tiers.tolist(), costs.tolist(), known.tolist()))


def ties(order: list[Standing], column: Column) -> list[list[int]]:
    """For each place, the other places of its tier that Welch's t-test cannot tell from it at the 5% level."""
    from scipy.special import stdtrit

    estimates = [column.estimates[standing.position] for standing in order]
    tiers, costs = np.array([s.tier for s in order]), np.array([s.cost for s in order])
    variances = np.array([estimate.stderr or 0 for estimate in estimates], dtype=float) ** 2
    doubts = variances**2 / np.array([max((estimate.samples or np.inf) - 1, 1) for estimate in estimates])
    # The quantile is smooth in the inverse of the degrees of freedom, so a small table serves every pair.
    inverse_freedom = np.linspace(1e-9, 1, 200)
    quantiles, found = stdtrit(1 / inverse_freedom, 0.975), []
    for place, standing in enumerate(order):
        variance = variances + variances[place]
        quantile = np.interp((doubts + doubts[place]) / np.maximum(variance**2, 1e-300), inverse_freedom, quantiles)
        close = (tiers == standing.tier) & (np.abs(costs - standing.cost) <= quantile * np.sqrt(variance))
        found.append([other for other in np.flatnonzero(close).tolist() if other != place])
    return found
