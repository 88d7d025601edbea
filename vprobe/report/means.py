"""Means over seeds, with standard errors: the table or plot of an experiment."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vprobe.errors import InputError, unknown
from vprobe.records import Estimate
from vprobe.report import markup
from vprobe.report.output import check_suffix
from vprobe.runtime.files import write_atomically
from vprobe.tables.model import Model, measure_columns

Means = dict[tuple[Any, ...], tuple[int, list[Estimate]]]


def means(models: Sequence[Model], by: list[str], columns: list[str]) -> Means:
    """For each combination of `by`: the number of models, and each column's mean."""
    labels, measures = {name for model in models for name in (*model.hparams, *model.other)}, measure_columns(models)
    for name in by:
        if name not in labels:
            raise InputError(unknown("hyperparameter", name, labels))
    values = []
    for name in columns:
        found = [
            getattr(measures[name].get(i), "value", None) if name in measures else m.number(name)
            for i, m in enumerate(models)
        ]
        values.append([None if value is None or math.isnan(value) else value for value in found])
        if name not in measures and set(values[-1]) == {None}:
            fits = {fit for model in models for fit in model.fits}
            gaps = {fit.replace("train_loss", gap) for fit in fits for gap in ("accuracy_gap", "loglik_gap")}
            raise InputError(unknown("column", name, {*measures, *fits, *gaps}))
    groups: dict[tuple[Any, ...], list[int]] = {}
    for position, model in enumerate(models):
        groups.setdefault(tuple(map(model.label, by)), []).append(position)
    result = {}
    for key in sorted(
        groups, key=lambda key: [(0, part, "") if isinstance(part, int | float) else (1, 0, str(part)) for part in key]
    ):
        known = [[column[position] for position in groups[key] if column[position] is not None] for column in values]
        result[key] = len(groups[key]), [Estimate.mean_of(part) if part else Estimate() for part in known]
    return result


def means_table(models: Sequence[Model], by: list[str], columns: list[str]) -> markup.Table:
    def cell(estimate: Estimate) -> str:
        error = "" if estimate.stderr is None else f" ± {estimate.stderr:.4f}"
        return "n/a" if estimate.value is None else f"{estimate.value:.4f}{error}"

    rows = [
        [*map(str, key), str(count), *map(cell, found)] for key, (count, found) in means(models, by, columns).items()
    ]
    return markup.Table("Means over runs, ± their standard errors", [*by, "runs", *columns], rows)


def save_means(models: Sequence[Model], by: list[str], columns: list[str], path: Path) -> None:
    suffix, table = check_suffix(path, (".md", ".csv", ".tex", ".png", ".pdf")), means_table(models, by, columns)
    if suffix in (".png", ".pdf"):
        _plot(means(models, by, columns), by, columns, path)
    elif suffix == ".csv":
        rows = [
            [*key, n, *(x for e in row for x in (e.value, e.stderr))]
            for key, (n, row) in means(models, by, columns).items()
        ]
        write_atomically(
            path, markup.csv_text([[*by, "runs", *(c + s for c in columns for s in ("", "_stderr"))], *rows])
        )
    else:
        write_atomically(
            path, markup.markdown(table) + "\n" if suffix == ".md" else markup.latex_document([markup.latex(table)])
        )


def _plot(found: Means, by: list[str], columns: list[str], path: Path) -> None:
    """The first of `by` runs along the axis, and the others make a line each."""
    from vprobe.report import plots

    figure, axes = plots.panels(len(columns), 4, 3.4, across=3)
    ticks = list(dict.fromkeys(key[0] for key in found))
    for index, (one, column) in enumerate(zip(axes, columns, strict=True)):
        for line in dict.fromkeys(key[1:] for key in found):
            points = [(ticks.index(key[0]), row[index]) for key, (_, row) in found.items() if key[1:] == line]
            x, y, error = zip(
                *((x, math.nan if e.value is None else e.value, e.stderr or 0) for x, e in points), strict=True
            )
            label = ", ".join(f"{name} = {value}" for name, value in zip(by[1:], line, strict=True))
            one.errorbar(x, y, error, marker="o", capsize=3, label=" " + plots.literal(label))
        one.set_xticks(range(len(ticks)), map(plots.literal, ticks))
        one.set(xlabel=plots.literal(by[0]), ylabel=plots.literal(column))
    if len(by) > 1:
        axes[0].legend(fontsize="small")
    plots.save(figure, path)
