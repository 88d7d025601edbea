"""Means over seeds, with standard errors: the table or plot of an experiment."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vprobe.errors import InputError, check_known, unknown
from vprobe.files import check_suffix, write_atomically
from vprobe.records.estimate import Estimate
from vprobe.report import markup
from vprobe.tables.model import ModelRow, measure_columns
from vprobe.text_table import Table

SUFFIXES = (".md", ".csv", ".tex", ".png", ".pdf")


class Means:
    """The number of `runs` and the `means` of some `columns`, for each combination of the hyperparameters `by`."""

    def __init__(self, models: Sequence[ModelRow], by: list[str], columns: list[str]) -> None:
        labels = {name for model in models for name in (*model.hparams, *model.other)}
        check_known("hyperparameter", *by, among=labels, blame=InputError)
        keys = [tuple(map(model.label, by)) for model in models]
        self.by, self.columns, self.runs = by, columns, Counter(keys)
        self.means: dict[tuple[Any, ...], list[Estimate]] = {key: [] for key in sorted(self.runs, key=_numbers_first)}
        for values in (_values(models, name) for name in columns):
            for key, row in self.means.items():
                known = [value for own, value in zip(keys, values, strict=True) if own == key and not math.isnan(value)]
                row.append(Estimate.mean_of(known) if known else Estimate())

    def table(self) -> Table:
        """A table with a row for each combination."""
        rows = [[*map(str, key), str(self.runs[key]), *map(_cell, row)] for key, row in self.means.items()]
        return Table("Means over runs, ± their standard errors", [*self.by, "runs", *self.columns], rows)

    def save(self, path: Path) -> None:
        """Write a table or a plot, as the suffix says."""
        suffix = check_suffix(path, SUFFIXES)
        if suffix == ".csv":
            header = [*self.by, "runs", *(column + ending for column in self.columns for ending in ("", "_stderr"))]
            rows = [
                [*key, self.runs[key], *(x for e in row for x in (e.value, e.stderr))]
                for key, row in self.means.items()
            ]
            write_atomically(path, markup.csv_text([header, *rows]))
        elif suffix == ".md":
            write_atomically(path, markup.markdown(self.table()) + "\n")
        elif suffix == ".tex":
            write_atomically(path, markup.latex_document([markup.latex(self.table())]))
        else:
            self._plot(path)

    def _plot(self, path: Path) -> None:
        """Save a plot, with the first of `by` along the axis and a line for each value of the others."""
        from vprobe.report import plots

        figure, axes = plots.panels(len(self.columns), 4, 3.4, across=3)
        ticks = list(dict.fromkeys(tick for tick, *_ in self.means))
        for index, (one, column) in enumerate(zip(axes, self.columns, strict=True)):
            for line in dict.fromkeys(key[1:] for key in self.means):
                points = {ticks.index(key[0]): row[index] for key, row in self.means.items() if key[1:] == line}
                label = ", ".join(f"{name} = {value}" for name, value in zip(self.by[1:], line, strict=True))
                plots.error_bars(one, points, " " + plots.literal(label))
            one.set_xticks(range(len(ticks)), map(plots.literal, ticks))
            one.set(xlabel=plots.literal(self.by[0]), ylabel=plots.literal(column))
        if len(self.by) > 1:
            axes[0].legend(fontsize="small")
        plots.save(figure, path)


def _values(models: Sequence[ModelRow], name: str) -> list[float]:
    measures = {column.title: column for column in measure_columns(models)}
    if name in measures:
        return measures[name].values(len(models)).tolist()
    values = [model.number(name) for model in models]
    if all(map(math.isnan, values)):
        fits = {fit for model in models for fit in model.fits}
        gaps = {fit.replace("train_loss", gap) for fit in fits for gap in ("accuracy_gap", "loglik_gap")}
        raise InputError(unknown("column", name, {*measures, *fits, *gaps}))
    return values


def _numbers_first(key: tuple[Any, ...]) -> list[tuple[int, Any]]:
    return [(0, part) if isinstance(part, int | float) else (1, str(part)) for part in key]


def _cell(estimate: Estimate) -> str:
    error = "" if estimate.stderr is None else f" ± {estimate.stderr:.4f}"
    return "n/a" if estimate.value is None else f"{estimate.value:z.4f}{error}"
