"""Measured models become a ranking."""

import math
from collections.abc import Sequence

from vprobe.errors import InputError, listed
from vprobe.notes import Note, warn
from vprobe.records.estimate import ON_STAND_INS
from vprobe.report import cautions
from vprobe.report.ranking import Ranked, Ranking
from vprobe.stats.ranking import Standing, expected_accuracy, standings, ties
from vprobe.tables.model import Column, Model, ModelTable, measure_columns
from vprobe.tables.naming import by_settings
from vprobe.tables.runs import moments

NEAR_THE_BEST_FIT = 0.2
# Classes are imbalanced where one is this many times as large as another.
IMBALANCE = 2


def rank_models(table: ModelTable, by: str, metric: str | None = None) -> Ranking:
    """Order them by a stored measure."""
    column = _column_for(table, by)
    estimates = [estimate for estimate in column.estimates.values() if estimate.value is not None]
    if metric not in (None, "accuracy") and not all(metric in estimate.jackknife for estimate in estimates):
        raise InputError(f"these values of {column.measure} have no {metric}. Measure gap_score again, and rank by it.")
    metrics = metrics_shown(metric, estimates[0].details.get("by_class", {}).get("share", ()))
    order = standings(table, column, metrics[0])
    doubts = [*table.notes, *cautions.about_stored_values(table, column, order)]
    fits, tied = _fit_well(table, order, column), ties(order, column, metrics[0])
    entries = [_entry(table, column, standing.position, metrics[0]) for standing in order]
    for place, entry in enumerate(entries):
        entry.rank, entry.fits, entry.tied_with = place + 1, fits[place], [other + 1 for other in tied[place]]
    return completed(entries, [table[standing.position] for standing in order], metrics, doubts)


def _entry(table: ModelTable, column: Column, position: int, metric: str) -> Ranked:
    model, estimate = table[position], column.estimates[position]
    accuracy = model.fits.get("train_accuracy", math.nan)
    entry = Ranked(
        rank=0,
        checkpoint=model.name,
        train_accuracy=None if math.isnan(accuracy) else accuracy,
        measure=column.title,
        value=float(estimate.value or 0),
        stderr=estimate.stderr,
        notes=[*model.notes, *estimate.notes],
        metric=metric,
        self_check=estimate.checks.get(metric),
    )
    if column.typical.accuracy_drop and entry.train_accuracy is not None:
        entry.stand_in_accuracy = expected_accuracy(model, estimate)
        entry.stand_in_balanced_accuracy = estimate.details.get(ON_STAND_INS["balanced_accuracy"])
        entry.stand_in_macro_f1 = estimate.details.get(ON_STAND_INS["macro_f1"])
        entry.stand_ins_seen = estimate.answers.count if estimate.answers else None
    return entry


def completed(
    entries: list[Ranked], models: Sequence[Model], metrics: tuple[str, ...], doubts: Sequence[Note]
) -> Ranking:
    """Add what follows from all the models together. Both lists are in the order of rank."""
    ranking = Ranking(entries)
    ranking.metrics = metrics
    doubts = [*doubts, *cautions.about_ranked(models)]
    for note in doubts:
        warn(note.code, note.text)
    ranking.cautions = [f"{note}." for note in doubts]
    for place, moment in moments(models).items():
        ranking[place].run, ranking[place].unit, ranking[place].progress = moment
    for entry, model, name in zip(ranking, models, by_settings(models), strict=True):
        is_hash = "run" in model.keys and model.keys["run"] in model.name
        entry.name = name if is_hash and len(models) > 1 else model.name
    check = ranking.check
    ranking[0].recommended = not ranking[0].is_measured_wrongly and check is not None and check.passed
    if check is not None and not check.is_of_real_examples:
        ranking.left_over = min(model.left_over for model in models)
    return ranking


def metrics_shown(metric: str | None, shares: Sequence[float | None]) -> tuple[str, ...]:
    """The one to order by, and another beside it. `shares` are the classes'."""
    if metric is not None:
        return tuple(dict.fromkeys([metric, "accuracy"]))
    present = list(filter(None, shares))
    is_imbalanced = present and max(present) >= IMBALANCE * min(present)
    return ("accuracy", "balanced_accuracy") if is_imbalanced else ("accuracy",)


def _fit_well(table: ModelTable, order: list[Standing], column: Column) -> list[bool]:
    """Whether each is in the top tier; or for a drop in accuracy, which has no tiers, near the best fit."""
    if not column.typical.accuracy_drop:
        return [not standing.tier for standing in order]
    accuracies = [table[standing.position].fits.get("train_accuracy", 0) for standing in order]
    least = max(accuracies) - NEAR_THE_BEST_FIT
    return [accuracy >= least for accuracy in accuracies]


def _column_for(table: ModelTable, by: str) -> Column:
    """Of settings that every model has, full ones go before quick ones, and then the newest."""
    columns = measure_columns(table)
    variants = [column for column in columns if by in (column.title, column.measure)]
    if not variants:
        present = f"They hold {listed((column.title for column in columns), 40)}: name one with --by, or take"
        raise InputError(
            f"no record has the measure {by!r}. {present if columns else 'Take'} it with "
            f"`vprobe measure --measures {by}`."
        )
    complete = [column for column in variants if len(column.estimates) == len(table)]
    if len(variants) > 1 and not complete:
        titles = listed(column.title for column in variants)
        hint = cautions.one_kind(variants, by)
        raise InputError(f"{by} was taken with different settings ({titles}). Measure all checkpoints alike{hint}.")
    column = min(complete or variants, key=lambda column: "quick" in column.typical.settings)
    if not column.has_values:
        raise InputError(
            f"no checkpoint has a value of {by} ({column.typical.reason}). Choose another measure with --by."
        )
    return column
