"""Which measures order a sweep's models as their generalization gaps do."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vprobe.errors import InputError, unknown
from vprobe.records import jsonable
from vprobe.report.verdict import sentences
from vprobe.stats.analysis import Analysis, Predictor
from vprobe.tables.columns import Layout
from vprobe.tables.model import GAPS, Model
from vprobe.tables.sources import load_models

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Correlation:
    """`overall` covers all the models kept, and `groups` those of each value of `by`."""

    overall: Analysis
    groups: dict[str, Analysis]
    by: str | None
    notes: list[str]
    problems: list[str]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each measure. An undefined statistic is missing here; `to_dict` gives its reason."""
        import pandas as pd

        rows = {predictor.name: flat_scores(predictor) for predictor in self.overall.measures}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("measure")

    @property
    def summary(self) -> list[str]:
        return sentences(self.overall)

    def to_dict(self) -> dict[str, Any]:
        content = _described(self.overall) | {"notes": self.notes + self.overall.notes, "problems": self.problems}
        if self.by is not None:
            content |= {"by": self.by, "groups": {name: _described(group) for name, group in self.groups.items()}}
        return dict(jsonable(content))

    def save(self, path: str | Path) -> None:
        """Write .md, .tex, .csv, .json or .html, as the suffix says."""
        from vprobe.report.output import save_report

        save_report(self, Path(path))


def correlate(
    source: Any,
    *,
    max_train_loss: float | None = None,
    hparams: Sequence[str] | None = None,
    measures: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    by: str | None = None,
    test_size: int | None = None,
    seed: int = 0,
) -> Correlation:
    """Correlate measures with gaps. `source` is a path, a Record, a DataFrame, or a list of these.

    Zoo runs that missed their stopping loss are left out; `max_train_loss` replaces that rule.
    """
    hparams, measures = (names.split(",") if isinstance(names, str) else names for names in (hparams, measures))
    models = load_models(source, Layout(hparams, measures, columns or {}, by))
    sources = ", ".join(dict.fromkeys(model.source for model in models if model.source)) or "the input"
    labels = {name for model in models for name in (*model.hparams, *model.other)} - {"key", "joins"}
    measured = {name for model in models for name in model.measures}
    for kind, wanted, known in (
        ("hyperparameter", hparams, labels),
        ("measure", measures, measured),
        ("column", by and [by], {*labels, "source"}),
    ):
        for name in wanted or ():
            if name not in known:
                cause = unknown(kind, name, known) if known else f"no {kind} is called {name!r}. Check the name."
                raise InputError(f"{sources}: {cause}")
    if not measured:
        raise InputError(f"{sources}: no measure has been taken. Run `vprobe measure`, or add a numeric column.")

    def analysed(group: Sequence[Model]) -> Analysis | None:
        reasons = [_why_left_out(model, max_train_loss) for model in group]
        kept = [model for model, reason in zip(group, reasons, strict=True) if reason is None]
        left_out = dict(Counter(reason for reason in reasons if reason))
        return Analysis(kept, left_out, hparams, measures, test_size, seed) if kept else None

    overall = analysed(models)
    if overall is None:
        causes = Counter(_why_left_out(model, max_train_loss) for model in models)
        raise InputError(
            f"{sources}: no model is left ({'; '.join(f'{count} {cause}' for cause, count in causes.items())}). "
            "A gap needs training and test results; --max-train-loss sets how well a model must fit."
        )
    groups = {}
    if by is not None:
        found = in_order([model.label(by) for model in models], by != "source")
        for label, title in zip(found, _short_paths(found) if by == "source" else map(str, found), strict=True):
            if (group := analysed([model for model in models if model.label(by) == label])) is not None:
                groups[title] = group
            else:
                models.notes.append(f"no model is left with {by} = {label}")
    return Correlation(overall, groups, by, models.notes, models.problems)


def in_order(labels: Sequence[Any], sort: bool = True) -> list[Any]:
    """The distinct labels: by size if they are numbers, else as they first appear."""
    distinct = list(dict.fromkeys(labels))
    return sorted(distinct) if sort and all(isinstance(label, int | float) for label in distinct) else distinct


def _short_paths(paths: list[str]) -> list[str]:
    """The paths without the folders that all of them have."""
    parts = [Path(path).parts for path in paths]
    short = ["/".join(part for part in own if not all(part in other for other in parts)) for own in parts]
    return short if all(short) and len(set(short)) == len(short) else paths


def flat_scores(predictor: Predictor) -> dict[str, Any]:
    row: dict[str, Any] = {"n": predictor.count}
    for gap, score in predictor.scores.items():
        for name, statistic in ((f"tau_{gap}", score.tau), (f"behind_{gap}", score.behind)):
            low, high = statistic.interval or (None, None)
            row |= {name: statistic.value, f"{name}_low": low, f"{name}_high": high}
        row |= {f"psi_{gap}": score.psi.value, f"cmi_{gap}": score.cmi.value}
    return row | {"seconds": predictor.seconds, "regret": predictor.regret}


def reasons_of(predictor: Predictor) -> dict[str, str]:
    statistics = {
        f"{name}_{gap}": getattr(s, name)
        for gap, s in predictor.scores.items()
        for name in ("tau", "psi", "cmi", "behind")
    }
    return {name: statistic.reason for name, statistic in statistics.items() if statistic.reason}


def _described(analysis: Analysis) -> dict[str, Any]:
    def entry(predictor: Predictor) -> dict[str, Any]:
        by = {f"psi_{gap}_by": {k: v.value for k, v in s.psi_by.items()} for gap, s in predictor.scores.items()}
        absent = {f"{name}_{gap}": None for gap in ("accuracy", "loglik") for name in ("tau", "psi")}
        return absent | flat_scores(predictor) | by | {"reasons": reasons_of(predictor)}

    return {
        "models": len(analysis.models),
        "left_out": sum(analysis.left_out.values()),
        "left_out_because": analysis.left_out,
        "measures": {predictor.name: entry(predictor) for predictor in analysis.measures},
        "hyperparameters": {str(rival.hparam): {"as": rival.name} | entry(rival) for rival in analysis.rivals},
        "leaders": {gap: leader.name for gap, leader in analysis.leaders.items()},
        "noise_ceiling": analysis.ceiling.value,
        "random_regret": analysis.random_regret,
        "summary": sentences(analysis),
    }


def _why_left_out(model: Model, max_train_loss: float | None) -> str | None:
    if all(math.isnan(model.number(column)) for column, _ in GAPS.values()):
        return "without a training or a test result"
    if max_train_loss is None:
        return "that missed their stopping loss" if model.converged is False else None
    return None if model.number("train_loss") < max_train_loss else f"without a training loss below {max_train_loss:g}"
