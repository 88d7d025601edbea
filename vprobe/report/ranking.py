"""Order checkpoints by expected test performance, from training data alone."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

from vprobe.errors import Caution, InputError, listed, unknown
from vprobe.report import cautions
from vprobe.stats.ranking import standings, ties
from vprobe.tables.model import Column, ModelTable, measure_columns
from vprobe.tables.sources import load_models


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


def rank(source: Any, by: str = "gap_score") -> list[Ranked]:
    """Rank records by training fit and the measure `by`. Test results in them are never read."""
    table = load_models(source)
    for problem in table.problems:
        warnings.warn(problem, Caution, stacklevel=2)
    return rank_models(table, by)


def rank_models(table: ModelTable, by: str) -> list[Ranked]:
    """The same for models that are loaded already."""
    for note in table.notes:
        warnings.warn(note, Caution, stacklevel=3)
    column = _column_for(table, by)
    order, doubts = standings(table, column), list(cautions.about_column(column))
    if absent := sorted(set(range(len(table))) - {standing.position for standing in order}):
        doubts.append(f"not ranked, for lack of {by}: {listed((table[position].name for position in absent), 10)}")
    if cautions.unexplained_training_sets(table) > 1:
        doubts.append("the checkpoints were measured on different training data sets, so their order means little")
    for doubt in doubts:
        warnings.warn(doubt, Caution, stacklevel=3)
    ranked = []
    for place, (standing, tied) in enumerate(zip(order, ties(order, column), strict=True), 1):
        model, estimate = table[standing.position], column.estimates[standing.position]
        accuracy = None if math.isnan(fit := model.number("train_accuracy")) else fit
        numbers = float(estimate.value or 0), estimate.stderr
        ranked.append(
            Ranked(place, model.name, accuracy, column.title, *numbers, not standing.tier, [t + 1 for t in tied])
        )
    return ranked


def _column_for(table: ModelTable, by: str) -> Column:
    """Of settings that every model has, full ones go before quick ones, and then the newest."""
    columns = measure_columns(table)
    variants = [column for column in columns if by in (column.title, column.measure)]
    if not variants:
        raise InputError(
            f"{unknown('measure', by, (c.title for c in columns))} Take it with `vprobe measure --measures {by}`."
        )
    complete = [column for column in variants if len(column.estimates) == len(table)]
    if len(variants) > 1 and not complete:
        titles = listed(column.title for column in variants)
        raise InputError(f"{by} was taken with different settings ({titles}). Measure all checkpoints alike.")
    column = min(complete or variants, key=lambda column: "quick" in column.typical.settings)
    if all(estimate.value is None for estimate in column.estimates.values()):
        raise InputError(
            f"no checkpoint has a value of {by} ({column.typical.reason}). Choose another measure with --by."
        )
    return column
