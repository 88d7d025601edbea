"""One HTML page that needs no network. Its script draws the plots from data in the page."""

from typing import Any

from vprobe.files import jsonable
from vprobe.report import sections
from vprobe.stats.analysis import Analysis
from vprobe.stats.comparison import Comparison, in_order
from vprobe.tables.model import TARGETS
from vprobe.text_table import rendered


def page(result: Comparison) -> str:
    """A correlation report as the text of an HTML file."""
    views = ([] if result.by == "source" else [("all models", result.overall)]) + list(result.groups.items())
    return rendered(
        "report.html",
        counted=sections.counted(result.overall),
        conclusions=sections.conclusions(result),
        cautions=result.problems + sections.cautions(result),
        legend=[*sections.LEGEND, *sections.LEGEND_OF_DETAILS],
        tables=sections.for_documents(result),
        views=jsonable([{"name": name} | _view(analysis) for name, analysis in views]),
    )


def _view(analysis: Analysis) -> dict[str, Any]:
    hparams = []
    for name, values in analysis.design.values.items():
        levels = {label: place for place, label in enumerate(in_order(values))}
        hparams.append({"name": name, "levels": list(map(str, levels)), "of": [levels[value] for value in values]})
    gaps = []
    for gap, sizes in analysis.targets.items():
        predictors = [
            {
                "name": predictor.name,
                "rival": predictor.hparam is not None,
                "tau": predictor.scores[gap].tau.value,
                "interval": predictor.scores[gap].tau.interval,
                "psi": [[part.value, part.reason] for part in predictor.scores[gap].psi_by.values()],
                "values": None if predictor.hparam else predictor.values_for(gap),
            }
            for predictor in sections.by_tau(analysis, gap)
        ]
        ceiling = analysis.ceiling.value if gap == "accuracy" else None
        gaps.append({"name": TARGETS[gap].title, "values": sizes, "predictors": predictors, "ceiling": ceiling})
    gaps.sort(key=lambda entry: entry["name"] != TARGETS[analysis.target].title)
    return {"models": [model.name for model in analysis.models], "hparams": hparams, "gaps": gaps}
