"""Order checkpoints by expected test performance, from training data alone."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vprobe.errors import Caution, InputError, listed, unknown
from vprobe.stats.kendall import Floats
from vprobe.tables.model import LARGER_IS_BETTER, Model, base_name, measure_columns
from vprobe.tables.sources import load_models

FIT_MARGIN = 0.05
GAP_SCORE_FIT_MARGIN = 0.2
Z_95 = 1.96


@dataclass
class Ranked:
    """`fits` is whether its training accuracy is near the best. `tied_with` holds the ranks it cannot be told from."""

    rank: int
    checkpoint: str
    train_accuracy: float | None
    measure: str
    value: float
    stderr: float | None
    fits: bool
    tied_with: list[int]


def ordered(models: Sequence[Model], column: str, values: Floats) -> list[tuple[int, int, float]]:
    """Position, tier and cost of each model that has a value, the best first.

    A model that hardly fits has a small gap, so tiers of training accuracy come first, each 0.05 wide. gap_score is an
    accuracy, so it is taken from the training accuracy instead, and its tiers are 0.2 wide.
    """
    known = np.flatnonzero(~np.isnan(values))
    fits = np.nan_to_num([models[position].number("train_accuracy") for position in known.tolist()])
    margin, costs = FIT_MARGIN, values[known]
    if base_name(column) == "gap_score":
        margin, costs = GAP_SCORE_FIT_MARGIN, costs - fits
    tiers = ((fits.max() - fits) / margin - 1e-9).clip(0).astype(int)
    return sorted(zip(known.tolist(), tiers.tolist(), costs.tolist(), strict=True), key=lambda row: row[1:])


def rank(source: Any, by: str = "gap_score") -> list[Ranked]:
    """Rank records by training fit and the measure `by`. Test results in them are never read."""
    models = load_models(source)
    for text in (*models.problems, *models.notes):
        warnings.warn(text, Caution, stacklevel=2)
    return rank_models(models, by)


def rank_models(models: Sequence[Model], by: str) -> list[Ranked]:
    columns = measure_columns(models)
    variants = [name for name in columns if by in (name, base_name(name))]
    if not variants:
        raise InputError(
            f"{unknown('measure', by, columns) if columns else 'no measures.'} "
            f"Take it with `vprobe measure --measures {by}`."
        )
    complete = [name for name in variants if len(columns[name]) == len(models)]
    if len(variants) > 1 and not complete:
        raise InputError(f"{by} was taken with different settings ({listed(variants)}). Measure all checkpoints alike.")
    column = min(complete or variants, key=lambda name: "quick" in name)
    estimates = {position: estimate for position, estimate in columns[column].items() if estimate.value is not None}
    if not estimates:
        reason = next(iter(columns[column].values())).reason
        raise InputError(f"no checkpoint has a value of {by} ({reason}). Choose another measure with --by.")
    if absent := [model.name for position, model in enumerate(models) if position not in estimates]:
        warnings.warn(f"not ranked, for lack of {by}: {listed(absent, 10)}", Caution, stacklevel=2)
    if len({model.other.get("data") for model in models}) > 1:
        warnings.warn(
            "the checkpoints were measured on different data sets, so their order means little", Caution, stacklevel=2
        )
    values = np.full(len(models), np.nan)
    values[list(estimates)] = [estimate.value for estimate in estimates.values()]
    order = ordered(models, column, -values if base_name(column) in LARGER_IS_BETTER else values)
    tiers, costs = (np.array([row[part] for row in order]) for part in (1, 2))
    errors = np.array([estimates[row[0]].stderr or 0 for row in order])
    ranked = []
    for place, (position, tier, cost) in enumerate(order):
        close = (tiers == tier) & (np.abs(costs - cost) <= Z_95 * np.hypot(errors, errors[place]))
        fit, estimate = models[position].number("train_accuracy"), estimates[position]
        tied = [int(other) + 1 for other in np.flatnonzero(close) if other != place]
        accuracy = None if math.isnan(fit) else fit
        ranked.append(
            Ranked(
                place + 1,
                models[position].name,
                accuracy,
                column,
                float(values[position]),
                estimate.stderr,
                not tier,
                tied,
            )
        )
    return ranked
