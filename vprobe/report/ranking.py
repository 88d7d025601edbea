"""Order checkpoints by expected test performance, from training data alone."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vprobe.errors import InputError, listed
from vprobe.notes import MEASURED_WRONGLY, Note, warn
from vprobe.records.check import Check
from vprobe.records.estimate import METRIC_NAMES, ON_STAND_INS, Estimate, check_metric
from vprobe.report import cautions
from vprobe.stats.ranking import LEADERS, MOST_ALL_TIED, Standing, expected_accuracy, standings, ties
from vprobe.tables.model import Column, ModelTable, measure_columns
from vprobe.tables.runs import moments
from vprobe.tables.sources import load_models
from vprobe.text_table import Table

if TYPE_CHECKING:
    import pandas as pd

NEAR_THE_BEST_FIT = 0.2
MOST_RUNS_SHOWN = 4
# Classes are imbalanced where one is this many times as large as another.
IMBALANCE = 2


@dataclass
class Ranked:
    """`fits` is whether its training accuracy is near the best. `tied_with` holds the ranks it cannot be told from.

    A checkpoint that is one of several from a `run` was saved after `progress` epochs or steps, as `unit` says.
    `notes` are the doubts about its record and its value. Only the first can be `recommended`, and only if
    `self_check` has passed.
    """

    rank: int
    checkpoint: str
    train_accuracy: float | None
    measure: str
    value: float
    stderr: float | None
    fits: bool
    tied_with: list[int]
    stand_in_accuracy: float | None = None
    stand_in_balanced_accuracy: float | None = None
    stand_in_macro_f1: float | None = None
    metric: str = "accuracy"
    recommended: bool = False
    self_check: Check | None = None
    run: str | None = None
    unit: str | None = None
    progress: float | None = None
    notes: list[Note] = field(default_factory=list)

    @property
    def is_measured_wrongly(self) -> bool:
        """Whether a note says that its numbers are probably not its real ones."""
        return any(note.code in MEASURED_WRONGLY for note in self.notes)

    @property
    def score(self) -> float | None:
        """Its `metric` on stand-ins."""
        return getattr(self, ON_STAND_INS[self.metric])

    def cells(self, metrics: Sequence[str] = ("accuracy",)) -> dict[str, str]:
        """Its numbers as text, by heading."""
        mark = " *" if not self.fits and self.stand_in_accuracy is None else ""
        scores = {METRIC_NAMES[metric]: getattr(self, ON_STAND_INS[metric]) for metric in metrics}
        cells = {f"stand-in {name}": f"{score:.4f}" for name, score in scores.items() if score is not None}
        cells["train accuracy"] = "n/a" if self.train_accuracy is None else f"{self.train_accuracy:.4f}{mark}"
        return cells | {self.measure: " ".join(Estimate(self.value, self.stderr).cells())}


class Ranking(list[Ranked]):
    """The result of `rank`, the best first.

    Attributes:
        metrics: Those that its table shows, the one that it is ordered by first.
        left_over: The number of real examples that none of the models was trained on, and that were not used.
    """

    metrics: tuple[str, ...] = ("accuracy",)
    left_over = 0

    @property
    def check(self) -> Check | None:
        """The self-check of the stand-ins, in the metric. None for a measure without stand-ins, or an old record."""
        return self[0].self_check

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each checkpoint."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self)).set_index("rank")

    def warn_unless_checked(self) -> None:
        """For those who do not see the table."""
        if self.check is not None and not self.check.passed:
            warn("self_check_failed", str(self.check))

    def runs(self) -> dict[str, list[Ranked]]:
        """The checkpoints of each run in the order of training, the run of the best one first."""
        runs: dict[str, list[Ranked]] = {entry.run: [] for entry in self if entry.run is not None}
        for entry in sorted(self, key=lambda entry: entry.progress or 0):
            runs.get(str(entry.run), []).append(entry)
        return runs

    def plot(self, path: str | Path) -> None:
        """Draw the runs along their epochs, to a .png or .pdf file."""
        from vprobe.report import plots

        runs = self.runs()
        if not runs:
            raise InputError("no two checkpoints are of one run, so there is no plot. Save `epoch` beside the weights.")
        plots.save(plots.along_runs(runs), Path(path))

    def tables(self) -> list[Table]:
        """The order, and then the leading runs along their epochs."""
        rows = [
            [str(entry.rank), entry.checkpoint, *entry.cells(self.metrics).values(), _span(entry)] for entry in self
        ]
        order = Table("", ["rank", "checkpoint", *self[0].cells(self.metrics), "cannot tell apart"], rows)
        _add_notes(order, self)
        if any(not entry.fits and entry.stand_in_accuracy is None for entry in self):
            order.notes.append("* Well below the best training accuracy, so ranked after those that fit better.")
        if len(self) > MOST_ALL_TIED:
            order.notes.append(f"Among so many checkpoints, only ties with the first {LEADERS} are judged.")
        runs = self.runs()
        tables = [order, *(_along(name, runs[name], self.metrics) for name in list(runs)[:MOST_RUNS_SHOWN])]
        if len(runs) > MOST_RUNS_SHOWN:
            tables[-1].notes.append(f"{len(runs) - MOST_RUNS_SHOWN} more runs rank lower.")
        tables[-1].notes.append(
            "Ties count the measure's own sampling error only. Its error as a predictor is larger: see docs/trust.md."
        )
        tables[-1].notes += self._verdict()
        return tables

    def _verdict(self) -> list[str]:
        lines = [str(self.check)]
        if self.metrics == ("accuracy", "balanced_accuracy"):
            lines.append("The classes differ in size. To count each alike, give --metric balanced_accuracy.")
        if self.left_over:
            lines.append(
                f"{self.left_over:,} real examples were not trained on, so they are a validation set. "
                "To rank by them, measure with --stand-ins held-out."
            )
        if self.check is None:
            return ["These values have no self-check, so no model is recommended."]
        return [*lines, f"Recommended: {self[0].checkpoint}" if self[0].recommended else "No model is recommended."]

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self.tables())


def _add_notes(order: Table, ranking: Ranking) -> None:
    """A row gets the numbers of its notes, whose texts stand below the table."""
    texts = dict.fromkeys(note.text for entry in ranking for note in entry.notes)
    numbers = {text: f"[{number}]" for number, text in enumerate(texts, 1)}
    if numbers:
        order.header.append("notes")
        for row, entry in zip(order.rows, ranking, strict=True):
            marks = [numbers[note.text] for note in entry.notes]
            row.append(" ".join([*marks, "not recommended"] if entry.is_measured_wrongly else marks))
    order.notes += [f"{number} {text}." for text, number in numbers.items()]


def _span(entry: Ranked) -> str:
    """Its own rank and those tied with it, in stretches."""
    ranks = sorted([*entry.tied_with, entry.rank]) if entry.tied_with else []
    stretches = [[rank for _, rank in part] for _, part in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    return listed(f"{part[0]} to {part[-1]}" if len(part) > 1 else part[0] for part in stretches)


def _along(name: str, run: list[Ranked], metrics: Sequence[str]) -> Table:
    best = min(run, key=lambda entry: entry.rank)
    verdicts = dict.fromkeys(best.tied_with, "tied with the best") | {best.rank: "best"}
    if best.self_check and not best.self_check.passed:
        verdicts = {}
    rows = [[f"{e.progress:g}", *e.cells(metrics).values(), str(e.rank), verdicts.get(e.rank, "")] for e in run]
    return Table(f"Along the run {name}", [str(best.unit), *best.cells(metrics), "rank", ""], rows)


def rank(source: Any, by: str = "gap_score", *, metric: str | None = None) -> Ranking:
    """Order measured models by expected test performance. Test results in the records are never read.

    Args:
        source: A record, a folder of records, or a list of these.
        by: The measure to order by.
        metric: "accuracy", "balanced_accuracy" or "macro_f1", on stand-ins. The default is accuracy.

    Returns:
        An entry for each model, the best first.
    """
    table = load_models(source)
    for problem in table.problems:
        warn("unreadable", problem)
    ranking = rank_models(table, by, metric)
    ranking.warn_unless_checked()
    return ranking


def rank_models(table: ModelTable, by: str, metric: str | None = None) -> Ranking:
    """The same for models that are loaded already."""
    column = _column_for(table, by)
    metrics = _metrics_shown(column, metric)
    order = standings(table, column, metrics[0])
    for note in (*table.notes, *cautions.about_ranking(table, column, order)):
        warn(note.code, note.text)
    ranking, saved_at = Ranking(), moments(table)
    fits, tied = _fit_well(table, order, column), ties(order, column, metrics[0])
    for place, standing in enumerate(order):
        model, estimate = table[standing.position], column.estimates[standing.position]
        accuracy = model.fits.get("train_accuracy", math.nan)
        entry = Ranked(
            rank=place + 1,
            checkpoint=model.name,
            train_accuracy=None if math.isnan(accuracy) else accuracy,
            measure=column.title,
            value=float(estimate.value or 0),
            stderr=estimate.stderr,
            fits=fits[place],
            tied_with=[other + 1 for other in tied[place]],
            notes=[*model.notes, *estimate.notes],
            metric=metrics[0],
            self_check=estimate.checks.get(metrics[0]),
        )
        if column.typical.accuracy_drop and entry.train_accuracy is not None:
            entry.stand_in_accuracy = expected_accuracy(model, estimate)
            entry.stand_in_balanced_accuracy = estimate.details.get(ON_STAND_INS["balanced_accuracy"])
            entry.stand_in_macro_f1 = estimate.details.get(ON_STAND_INS["macro_f1"])
        if standing.position in saved_at:
            entry.run, entry.unit, entry.progress = saved_at[standing.position]
        ranking.append(entry)
    ranking[0].recommended = not ranking[0].is_measured_wrongly and ranking.check is not None and ranking.check.passed
    ranking.metrics = metrics
    if ranking.check is not None and (ranking.check.pilots or not ranking.check.passed):
        ranking.left_over = min(model.left_over for model in table)
    return ranking


def _metrics_shown(column: Column, metric: str | None) -> tuple[str, ...]:
    """The one to order by, and another beside it."""
    estimates = [estimate for estimate in column.estimates.values() if estimate.value is not None]
    if metric is None:
        shares = [share for share in estimates[0].details.get("by_class", {}).get("share", ()) if share]
        is_imbalanced = shares and max(shares) >= IMBALANCE * min(shares)
        return ("accuracy", "balanced_accuracy") if is_imbalanced else ("accuracy",)
    check_metric(metric)
    if metric != "accuracy" and not all(metric in estimate.jackknife for estimate in estimates):
        raise InputError(f"these values of {column.measure} have no {metric}. Measure gap_score again, and rank by it.")
    return tuple(dict.fromkeys([metric, "accuracy"]))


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
