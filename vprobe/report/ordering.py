"""From a table of scores to a `Ranking`, and from stored records to that table."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vprobe.errors import InputError, listed
from vprobe.notes import UNFIT_UNLABELLED, Note, warn
from vprobe.records.assessment import VALIDATION, VOTE
from vprobe.records.estimate import ON_STAND_INS
from vprobe.report import cautions
from vprobe.report.explaining import about_models_data
from vprobe.report.ranked import Ranked
from vprobe.report.ranking import Ranking
from vprobe.stats.ranking import ScoreRow, best_first, labels_to_decide, stored_rows, ties
from vprobe.tables.model import MeasureColumn, ModelTable, measure_columns, numbers_of
from vprobe.tables.naming import by_settings
from vprobe.tables.runs import moments

NEAR_THE_BEST_FIT = 0.2
# Classes are imbalanced where one is this many times as large as another.
IMBALANCE = 2


def rank_records(table: ModelTable, by: str, metric: str | None = None) -> Ranking:
    """Order measured models by a stored measure."""
    column = _column_for(table, by)
    estimates = [estimate for estimate in column.estimates.values() if estimate.value is not None]
    if metric not in (None, "accuracy") and not all(metric in estimate.jackknife for estimate in estimates):
        raise InputError(f"these values of {column.measure} have no {metric}. Measure gap_score again, and rank by it.")
    metrics = metrics_shown(metric, estimates[0].details.get("by_class", {}).get("share", ()))
    doubts = [*table.notes, *cautions.about_stored_values(table, column)]
    ranking = ranking_of(stored_rows(table, column, metrics[0]), metrics, doubts, column.title)
    ranking.data = about_models_data(table)
    return ranking


def ranking_of(
    table: Iterable[ScoreRow], metrics: Sequence[str], doubts: list[Note], measure: str | None = None
) -> Ranking:
    """Build the ranking from a table of scores, and issue the doubts about it. `measure` names the stored one."""
    rows = best_first(table)
    models = [row.model for row in rows]
    ranking = Ranking(_entry(row, rank, metrics[0], measure) for rank, row in enumerate(rows, 1))
    fits = np.nan_to_num(numbers_of(models, "train_accuracy"))
    fits_well = (fits >= fits.max() - NEAR_THE_BEST_FIT).tolist()
    for entry, row, tied, name in zip(ranking, rows, ties(rows, metrics[0]), by_settings(models), strict=True):
        is_placed = (row.metrics or row.evidence == VOTE) and row.has_order and not row.tier
        entry.behind = rows[0].deciding.value - row.deciding.value if is_placed else None
        entry.tied_with = [position + 1 for position in tied]
        entry.fits = row.tier == 0 and fits_well[entry.rank - 1]
        is_hash = "run" in row.model.keys and row.model.keys["run"] in row.model.name
        entry.name = name if is_hash and len(rows) > 1 else row.model.name
    ranking[0].more_labels = labels_to_decide(rows, [rank - 1 for rank in ranking[0].tied_with])
    for position, moment in moments(models).items():
        ranking[position].run, ranking[position].unit, ranking[position].progress = moment
    of_order = [*cautions.about_order(rows), *(note for note in doubts if note.code in UNFIT_UNLABELLED)]
    ranking.doubt, ranking.tie_broken_by = next(map(str, of_order), None), rows[0].tie_broken_by
    ranking[0].recommended = ranking.why_none_is_recommended() is None
    if rows[0].evidence not in (None, VALIDATION):
        ranking.left_over = min(model.left_over for model in models)
    doubts = [note for note in dict.fromkeys([*doubts, *of_order]) if note not in ranking[0].notes]
    if ranking[0].is_measured_wrongly:
        doubts.append(Note("none_recommended", f"no checkpoint is recommended: {ranking.why_none_is_recommended()}"))
    for note in doubts:
        warn(note.code, note.text)
    ranking.metrics, ranking.cautions = tuple(metrics), [f"{note}." for note in doubts]
    return ranking


def _entry(row: ScoreRow, rank: int, metric: str, measure: str | None) -> Ranked:
    train_accuracy = row.model.number("train_accuracy")
    on_stand_ins: dict[str, Any] = {ON_STAND_INS[name]: value for name, value in row.metrics.items()}
    unlabelled_interval = row.accuracy if row.asked else row.unlabelled_interval
    return Ranked(
        rank=rank,
        checkpoint=row.model.name,
        evidence=row.evidence,
        accuracy=row.accuracy,
        reason=row.reason,
        asked=row.asked,
        baseline=row.baseline,
        stand_ins_seen=row.stand_ins_seen,
        unlabelled_accuracy=unlabelled_interval.value if unlabelled_interval else None,
        unlabelled_interval=unlabelled_interval,
        is_by_unlabelled=row.on_unlabelled is not None,
        metric=metric,
        self_check=row.check,
        notes=[*row.model.notes, *(row.estimate.notes if row.estimate else ())],
        train_accuracy=None if math.isnan(train_accuracy) else train_accuracy,
        measure=measure,
        value=float(row.estimate.value or 0) if row.estimate else None,
        stderr=(row.estimate or row.score).stderr,
        **on_stand_ins,
    )


def metrics_shown(metric: str | None, shares: Sequence[float | None]) -> tuple[str, ...]:
    """The metric to order by, and any to show beside it, given the classes' shares."""
    if metric is not None:
        return tuple(dict.fromkeys([metric, "accuracy"]))
    present = list(filter(None, shares))
    is_imbalanced = present and max(present) >= IMBALANCE * min(present)
    return ("accuracy", "balanced_accuracy") if is_imbalanced else ("accuracy",)


def _column_for(table: ModelTable, by: str) -> MeasureColumn:
    """The measure's values in settings that every model has. Full ones go before quick ones, and then the newest."""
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
        hint = cautions.stand_ins_hint(variants, by)
        raise InputError(f"{by} was taken with different settings ({titles}). Measure all checkpoints alike{hint}.")
    column = min(complete or variants, key=lambda column: "quick" in column.typical.settings)
    if not column.has_values:
        raise InputError(
            f"no checkpoint has a value of {by} ({column.typical.reason}). Choose another measure with --by."
        )
    return column
