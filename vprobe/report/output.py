"""Write a correlation report in the format that a file's suffix names."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vprobe.errors import UsageError
from vprobe.report import markup, sections
from vprobe.report.correlation import Correlation, flat_scores, reasons_of
from vprobe.runtime.files import write_atomically
from vprobe.tables.model import FITS, measure_columns

SUFFIXES = (".md", ".tex", ".csv", ".json", ".html")


def check_suffix(path: Path, suffixes: Sequence[str]) -> str:
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path}: vprobe does not write this format here. End the name in {', '.join(suffixes)}.")
    return path.suffix.lower()


def save_report(result: Correlation, path: Path) -> None:
    writers = {".md": _markdown, ".tex": _latex, ".csv": _csv, ".json": _json, ".html": _html}
    write_atomically(path, writers[check_suffix(path, SUFFIXES)](result))


def save_models(result: Correlation, path: Path) -> None:
    """A row for each model kept, in a form that `correlate` reads back."""
    models = result.overall.models
    hparams = [
        name for name in dict.fromkeys(n for m in models for n in m.hparams) if len({m.label(name) for m in models}) > 1
    ]
    columns = measure_columns(models)
    header = ["checkpoint", *(f"hparams.{name}" for name in hparams), *FITS, "test_size"]
    rows: list[list[Any]] = [header + [name + suffix for name in columns for suffix in ("", "_stderr")]]
    for position, model in enumerate(models):
        fits = [None if math.isnan(value := model.number(name)) else value for name in FITS]
        found = [
            getattr(column.get(position), part, None) for column in columns.values() for part in ("value", "stderr")
        ]
        rows.append([model.name, *map(model.label, hparams), *fits, model.test_size, *found])
    write_atomically(path, markup.csv_text(rows))


def save_plots(result: Correlation, folder: Path, suffix: str) -> None:
    from vprobe.report import plots

    analysis = result.overall
    for gap in analysis.gaps:
        plots.save(plots.intervals(analysis, gap), folder / f"intervals-{gap}.{suffix}")
        plots.save(plots.scatters(analysis, gap), folder / f"scatter-{gap}.{suffix}")
        if analysis.design.values:
            plots.save(plots.heat_map(analysis, gap), folder / f"psi-{gap}.{suffix}")


def _closing(result: Correlation) -> list[str]:
    return [
        *(f"Not read: {p}" for p in result.problems),
        *(f"Note: {n}." for n in sections.cautions(result)),
        *sections.conclusions(result),
    ]


def _markdown(result: Correlation) -> str:
    closing = "\n".join(f"- {markup.markdown_text(line)}" for line in _closing(result))
    return "\n\n".join([*map(markup.markdown, sections.for_documents(result)), "## Summary", closing]) + "\n"


def _latex(result: Correlation) -> str:
    closing = [rf"\noindent {markup.latex_text(line)}" + "\n" for line in _closing(result)]
    return markup.latex_document(
        [*map(markup.latex, sections.for_documents(result)), r"\subsection*{Summary}", *closing]
    )


def _csv(result: Correlation) -> str:
    rows = []
    for label, analysis in [("", result.overall), *result.groups.items()]:
        for predictor in analysis.predictors:
            row = {"measure": predictor.name, "kind": "hyperparameter" if predictor.hparam else "measure"}
            undefined = "; ".join(f"{name}: {reason}" for name, reason in reasons_of(predictor).items())
            by = {
                f"psi_{gap}[{k}]": v.value for gap, score in predictor.scores.items() for k, v in score.psi_by.items()
            }
            rows.append(
                row | ({"group": label} if result.by else {}) | flat_scores(predictor) | by | {"undefined": undefined}
            )
    header = list(dict.fromkeys(name for row in rows for name in row))
    return markup.csv_text([header, *([row.get(name) for name in header] for row in rows)])


def _json(result: Correlation) -> str:
    return json.dumps(result.to_dict(), indent=1, allow_nan=False) + "\n"


def _html(result: Correlation) -> str:
    from vprobe.report.page import page

    return page(result)
