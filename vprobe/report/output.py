"""A correlation report in each format that a file's suffix may name."""

import json
from pathlib import Path
from typing import Any

from vprobe.files import jsonable, write_atomically
from vprobe.records.estimate import Estimate
from vprobe.report import markup, sections
from vprobe.report.page import page
from vprobe.report.verdict import sentences
from vprobe.stats.analysis import Analysis, Predictor
from vprobe.stats.comparison import Comparison
from vprobe.tables.model import FITS, IN_ACCURACY, TRAITS, measure_columns

_WITH_INTERVALS = ("tau", "behind", "psi", "cmi", "ahead", "adds", "labels_worth")


def save_models(result: Comparison, path: Path) -> None:
    """Write a CSV with a row for each model kept, which `correlate` reads back."""
    models = result.overall.models
    cells: dict[str, list[Any]] = {"checkpoint": [model.name for model in models]}
    for name in dict.fromkeys(name for model in models for name in model.hparams):
        labels = [model.label(name) for model in models]
        if len(set(labels)) > 1:
            cells[f"hparams.{name}"] = labels
    cells |= {name: [model.fits.get(name) for model in models] for name in FITS}
    cells["test_size"] = [model.test_size for model in models]
    for column in measure_columns(models):
        estimates = [column.estimates.get(position, Estimate()) for position in range(len(models))]
        cells[column.title] = [estimate.value for estimate in estimates]
        cells[f"{column.title}_stderr"] = [estimate.stderr for estimate in estimates]
        if "stand_ins" in column.typical.settings:
            cells[f"{column.title}_stand_ins"] = [column.typical.settings["stand_ins"]] * len(models)
        for trait in (trait for trait in TRAITS if getattr(column.typical, trait)):
            cells[f"{column.title}_{trait}"] = [True] * len(models)
    write_atomically(path, markup.csv_text([list(cells), *zip(*cells.values(), strict=True)]))


def as_dict(result: Comparison) -> dict[str, Any]:
    """Every statistic, in JSON's types."""
    content = _described(result.overall) | {"notes": result.notes + result.overall.notes, "problems": result.problems}
    if result.by is not None:
        content |= {"by": result.by, "groups": {name: _described(group) for name, group in result.groups.items()}}
    return dict(jsonable(content))


def flat_scores(predictor: Predictor) -> dict[str, Any]:
    """A predictor's statistics as one flat row."""
    row: dict[str, Any] = {"n": predictor.count}
    for target, score in predictor.scores.items():
        for name in _WITH_INTERVALS:
            statistic = getattr(score, name)
            low, high = statistic.interval or (None, None)
            row |= {f"{name}_{target}": statistic.value, f"{name}_{target}_low": low, f"{name}_{target}_high": high}
        if target in IN_ACCURACY:
            row[f"labels_worth_{target}_bound"] = score.labels_worth.bound(score.labels_worth.value)
            error = score.sign_error
            parts = {"mean": error.value, "p90": error.p90, "max": error.max, "environments": error.environments}
            row |= {f"sign_error_{target}_{name}": value for name, value in parts.items()}
    return row | {"seconds": predictor.seconds, "regret": predictor.regret}


def _reasons(predictor: Predictor) -> dict[str, str]:
    return {
        f"{name}_{target}": reason
        for target, score in predictor.scores.items()
        for name in (*_WITH_INTERVALS, "sign_error")
        if (reason := getattr(score, name).reason)
    }


def _described(analysis: Analysis) -> dict[str, Any]:
    def entry(predictor: Predictor) -> dict[str, Any]:
        by = {f"psi_{gap}_by": {k: v.value for k, v in s.psi_by.items()} for gap, s in predictor.scores.items()}
        absent = {f"{name}_{gap}": None for gap in ("accuracy", "loglik") for name in ("tau", "psi")}
        return absent | flat_scores(predictor) | by | {"reasons": _reasons(predictor)}

    return {
        "models": len(analysis.models),
        "left_out": sum(analysis.left_out.values()),
        "left_out_because": analysis.left_out,
        "measures": {predictor.name: entry(predictor) for predictor in analysis.measures},
        "hyperparameters": {str(rival.hparam): {"as": rival.name} | entry(rival) for rival in analysis.rivals},
        "leaders": {gap: leader.name for gap, leader in analysis.leaders.items()},
        "target": analysis.target,
        "reference": analysis.reference and analysis.reference.name,
        "given": analysis.given and analysis.given.name,
        "noise_ceiling": analysis.ceiling.value,
        "random_regret": analysis.random_regret,
        "summary": sentences(analysis),
    }


def _closing(result: Comparison) -> list[str]:
    problems = [f"Not read: {problem}" for problem in result.problems]
    notes = [f"Note: {note}." for note in sections.cautions(result)]
    return problems + notes + sections.conclusions(result)


def _markdown(result: Comparison) -> str:
    closing = "\n".join(f"- {markup.markdown_text(line)}" for line in _closing(result))
    legend = "\n".join(f"- {markup.markdown_text(line)}" for line in (*sections.LEGEND, *sections.LEGEND_OF_DETAILS))
    tables = map(markup.markdown, sections.for_documents(result))
    return "\n\n".join([*tables, "## Summary", closing, "## Terms", legend]) + "\n"


def _latex(result: Comparison) -> str:
    closing = [rf"\noindent {markup.latex_text(line)}" + "\n" for line in _closing(result)]
    return markup.latex_document(
        [*map(markup.latex, sections.for_documents(result)), r"\subsection*{Summary}", *closing]
    )


def _csv(result: Comparison) -> str:
    rows = []
    for label, analysis in [("", result.overall), *result.groups.items()]:
        for predictor in analysis.predictors:
            kind = "hyperparameter" if predictor.hparam else "measure"
            group = {"group": label} if result.by else {}
            row = {"measure": predictor.name, "kind": kind, **group, **flat_scores(predictor)}
            for gap, score in predictor.scores.items():
                row |= {f"psi_{gap}[{hparam}]": part.value for hparam, part in score.psi_by.items()}
            rows.append(row | {"undefined": "; ".join(f"{name}: {why}" for name, why in _reasons(predictor).items())})
    header = list(dict.fromkeys(name for row in rows for name in row))
    return markup.csv_text([header, *([row.get(name) for name in header] for row in rows)])


def _json(result: Comparison) -> str:
    return json.dumps(as_dict(result), indent=1, allow_nan=False) + "\n"


WRITERS = {".md": _markdown, ".tex": _latex, ".csv": _csv, ".json": _json, ".html": page}
SUFFIXES = tuple(WRITERS)
