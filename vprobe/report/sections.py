"""The tables of a correlation report, as text that every format shares."""

from statistics import mean
from typing import Any

from vprobe.errors import listed
from vprobe.report.verdict import sentences
from vprobe.runtime.table import Table
from vprobe.stats.analysis import Analysis, Predictor, Statistic
from vprobe.stats.comparison import Comparison
from vprobe.tables.model import GAPS

UNDEFINED = "n/a"
COLUMNS_IN_A_TABLE = 8


class _Cells:
    """Formats statistics, and gathers why some are undefined."""

    def __init__(self) -> None:
        self.reasons: dict[str, list[str]] = {}

    def __call__(self, name: str, statistic: Statistic, digits: int = 2, interval: bool = False) -> str:
        if statistic.reason and (statistic.value is None or interval):
            self.reasons.setdefault(statistic.reason, []).append(name)
        if statistic.value is None:
            return UNDEFINED if statistic.reason else ""
        bounds = " [{:.2f}, {:.2f}]".format(*statistic.interval) if interval and statistic.interval else ""
        return f"{statistic.value:.{digits}f}{bounds}"

    def notes(self) -> list[str]:
        return [f"Undefined for {listed(dict.fromkeys(names))}: {reason}." for reason, names in self.reasons.items()]


def counted(analysis: Analysis) -> str:
    """How many models were kept, and why others were not."""
    why = ", ".join(f"{count} {reason}" for reason, count in analysis.left_out.items())
    text = f"{len(analysis.models)} models kept, {sum(analysis.left_out.values())} left out{why and f' ({why})'}."
    if (configurations := int(analysis.design.clusters.max()) + 1) < len(analysis.models):
        text += f" The bootstrap resamples their {configurations} configurations."
    return text


def table_two(analysis: Analysis) -> list[Table]:
    """The paper's layout: a column a measure."""
    tables = []
    for start in range(0, len(analysis.measures), COLUMNS_IN_A_TABLE):
        cell, measures = _Cells(), analysis.measures[start : start + COLUMNS_IN_A_TABLE]
        rows = [[f"τ {GAPS[gap].title}", *(cell(m.name, m.scores[gap].tau) for m in measures)] for gap in analysis.gaps]
        rows.append(["models", *(str(measure.count) for measure in measures)])
        title = "Table 2, continued" if start else "Table 2: Kendall's τ with the generalization gap"
        tables.append(
            Table(title, ["", *(m.name for m in measures)], rows, ([] if start else [counted(analysis)]) + cell.notes())
        )
    return tables


def by_tau(analysis: Analysis, gap: str) -> list[Predictor]:
    """The predictors, the best first and the undefined last."""
    return sorted(analysis.predictors, key=lambda p: 2 if (tau := p.scores[gap].tau.value) is None else -tau)


def scores(analysis: Analysis, gap: str, prefix: str = "") -> Table:
    """A row for each predictor. A column that would be empty is left out."""
    cell, rows, notes = _Cells(), [], []
    for predictor in by_tau(analysis, gap):
        score, name = predictor.scores[gap], predictor.name
        behind = "leader" if predictor is analysis.leaders.get(gap) else cell(name, score.behind, interval=True)
        low, high = score.behind.interval or (0, 0)
        if not low <= 0 <= high:
            behind, notes = f"{behind} *", ["* The paired interval excludes 0."]
        row = {"": name, "τ [95%]": cell(name, score.tau, interval=True), "Ψ": cell(name, score.psi)}
        row |= {"CMI": cell(name, score.cmi, 1), "behind the leader [95%]": behind}
        if gap == "accuracy":
            row["accuracy lost"] = "" if predictor.regret is None else f"{predictor.regret:.4f}"
            row["seconds"] = "" if predictor.seconds is None else f"{predictor.seconds:.2f}"
        rows.append(row)
    if gap == "accuracy":
        notes.append(
            f"Accuracy lost is by the first choice of vprobe rank against the best model; "
            f"a random choice loses {analysis.random_regret:.4f}."
        )
    header = [title for title in rows[0] if any(row[title] for row in rows)] if rows else [""]
    return Table(
        f"{prefix}The {GAPS[gap].title}", header, [[row[t] for t in header] for row in rows], notes + cell.notes()
    )


def granulated(analysis: Analysis, gap: str) -> list[Table]:
    """Ψ along each hyperparameter, if any varies."""
    cell, axes = _Cells(), list(analysis.design.values)
    measures = [predictor for predictor in by_tau(analysis, gap) if not predictor.hparam]
    rows = [[m.name, *(cell(m.name, m.scores[gap].psi_by[axis]) for axis in axes)] for m in measures]
    return [Table(f"Ψ by hyperparameter, on the {GAPS[gap].title}", ["", *axes], rows, cell.notes())] if axes else []


def grouped(result: Comparison, gap: str) -> Table:
    """The paper's Table 4: a column a group. The means are over all groups, and blank if one lacks the measure."""
    cell, rows, groups = _Cells(), [], result.groups.values()
    by_name = [{measure.name: measure.scores.get(gap) for measure in group.measures} for group in groups]
    for name in dict.fromkeys(name for group in by_name for name in group):
        found = [group.get(name) for group in by_name]
        taus, psis = [s and s.tau.value for s in found], [s and s.psi.value for s in found]
        rows.append([name, *(cell(name, s.tau, interval=True) if s else "" for s in found), _mean(taus), _mean(psis)])
    rows.sort(key=lambda row: -float(row[-2] or -2))
    best = [
        max((r.scores[gap].tau.value or 0 for r in group.rivals if gap in r.scores), default=None) for group in groups
    ]
    if None not in best:
        rows.append(["best hyperparameter", *(f"{tau:.2f}" for tau in best), _mean(best), ""])
    rows.append(["models", *(str(len(group.models)) for group in groups), "", ""])
    title = f"τ [95%] with the {GAPS[gap].title}, by {result.by}"
    return Table(title, ["", *result.groups, "mean τ", "mean Ψ"], rows, cell.notes())


def _mean(values: list[Any]) -> str:
    return "" if None in values else f"{mean(values):.2f}"


def for_terminal(result: Comparison) -> list[Table]:
    """The tables that the command prints."""
    overall = result.overall
    tables = [] if result.by == "source" else [scores(overall, gap) for gap in overall.gaps]
    tables += [grouped(result, gap) for gap in overall.gaps if result.groups] or granulated(
        overall, next(iter(overall.gaps))
    )
    tables[0].title += f": {counted(overall)}"
    return tables


def for_documents(result: Comparison) -> list[Table]:
    """With `--by source`, pooling the sources would mean nothing, so only the groups are shown."""
    overall, tables = result.overall, []
    if result.by != "source":
        tables += table_two(overall)
    tables += [grouped(result, gap) for gap in overall.gaps if result.groups]
    for gap in overall.gaps if result.by != "source" else ():
        tables += [scores(overall, gap), *granulated(overall, gap)]
    for label, group in result.groups.items():
        tables.append(scores(group, next(iter(group.gaps)), f"{result.by} = {label}. "))
        tables[-1].notes.insert(0, counted(group))
    return tables


def cautions(result: Comparison) -> list[str]:
    """The notes of the loading and of the analyses shown."""
    own = [f"{label}: {note}" for label, group in result.groups.items() for note in group.notes]
    return result.notes + (own if result.by == "source" else result.overall.notes)


def conclusions(result: Comparison) -> list[str]:
    """The verdict on all models, and on each group."""
    said = [f"{result.by} = {label}: {' '.join(sentences(group))}" for label, group in result.groups.items()]
    return said if result.by == "source" else sentences(result.overall) + said
