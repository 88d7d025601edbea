"""The tables of a correlation report, as text that every format shares."""

from statistics import mean

from vprobe.errors import listed
from vprobe.report.correlation import Correlation
from vprobe.report.markup import Table
from vprobe.report.verdict import sentences
from vprobe.stats.analysis import Analysis, Predictor, Statistic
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
    why = ", ".join(f"{count} {reason}" for reason, count in analysis.left_out.items())
    text = f"{len(analysis.models)} models kept, {sum(analysis.left_out.values())} left out" + (
        f" ({why})." if why else "."
    )
    configurations = int(analysis.design.clusters.max()) + 1
    return text + (
        f" The bootstrap resamples their {configurations} configurations."
        if configurations < len(analysis.models)
        else ""
    )


def table_two(analysis: Analysis) -> list[Table]:
    """The paper's layout: a column a measure."""
    tables = []
    for start in range(0, len(analysis.measures), COLUMNS_IN_A_TABLE):
        cell, measures = _Cells(), analysis.measures[start : start + COLUMNS_IN_A_TABLE]
        rows = [[f"τ {GAPS[gap][1]}", *(cell(m.name, m.scores[gap].tau) for m in measures)] for gap in analysis.gaps]
        rows.append(["models", *(str(measure.count) for measure in measures)])
        title = "Table 2, continued" if start else "Table 2: Kendall's τ with the generalization gap"
        tables.append(
            Table(title, ["", *(m.name for m in measures)], rows, ([] if start else [counted(analysis)]) + cell.notes())
        )
    return tables


def by_tau(analysis: Analysis, gap: str) -> list[Predictor]:
    return sorted(analysis.predictors, key=lambda p: 2 if (tau := p.scores[gap].tau.value) is None else -tau)


def scores(analysis: Analysis, gap: str, prefix: str = "") -> Table:
    cell, rows, leader = _Cells(), [], analysis.leaders.get(gap)
    for predictor in by_tau(analysis, gap):
        score, name = predictor.scores[gap], predictor.name
        behind = "leader" if predictor is leader else cell(name, score.behind, interval=True)
        real = score.behind.interval is not None and not score.behind.interval[0] <= 0 <= score.behind.interval[1]
        rows.append(
            [
                name,
                cell(name, score.tau, interval=True),
                cell(name, score.psi),
                cell(name, score.cmi, 1),
                behind + " *" * real,
            ]
        )
        if gap == "accuracy":
            lost, seconds = predictor.regret, predictor.seconds
            rows[-1] += ["" if lost is None else f"{lost:.4f}", "" if seconds is None else f"{seconds:.2f}"]
    header = [
        "",
        "τ [95%]",
        "Ψ",
        "CMI",
        "behind the leader [95%]",
        *(["accuracy lost", "seconds"] if gap == "accuracy" else []),
    ]
    notes = ["* The paired interval excludes 0."] if any(row[4].endswith("*") for row in rows) else []
    if gap == "accuracy":
        notes.append(
            f"Accuracy lost is by the first choice of vprobe rank against the best model; "
            f"a random choice loses {analysis.random_regret:.4f}."
        )
    used = [column for column in range(len(header)) if not column or any(row[column] for row in rows)]
    return Table(
        f"{prefix}The {GAPS[gap][1]}",
        [header[c] for c in used],
        [[row[c] for c in used] for row in rows],
        notes + cell.notes(),
    )


def granulated(analysis: Analysis, gap: str, prefix: str = "") -> list[Table]:
    cell, axes = _Cells(), list(analysis.design.values)
    rows = [
        [m.name, *(cell(m.name, m.scores[gap].psi_by[axis]) for axis in axes)]
        for m in by_tau(analysis, gap)
        if not m.hparam
    ]
    return (
        [Table(f"{prefix}Ψ by hyperparameter, on the {GAPS[gap][1]}", ["", *axes], rows, cell.notes())] if axes else []
    )


def grouped(result: Correlation, gap: str) -> Table:
    """The paper's Table 4: a column a group. The means are over all groups, and blank if one lacks the measure."""
    cell, rows = _Cells(), []
    names = dict.fromkeys(measure.name for group in result.groups.values() for measure in group.measures)
    for name in names:
        found = [
            next((m.scores.get(gap) for m in group.measures if m.name == name), None)
            for group in result.groups.values()
        ]
        row = [name, *("" if score is None else cell(name, score.tau, interval=True) for score in found)]
        for part in ("tau", "psi"):
            values = [score and getattr(score, part).value for score in found]
            row.append("" if None in values else f"{mean(values):.2f}")  # type: ignore[type-var]
        rows.append(row)
    rows.sort(key=lambda row: -float(row[-2] or -2))
    best = [
        max((r.scores[gap].tau.value or 0 for r in group.rivals if gap in r.scores), default=None)
        for group in result.groups.values()
    ]
    if None not in best:
        rows.append(["best hyperparameter", *(f"{tau:.2f}" for tau in best), f"{mean(best):.2f}", ""])  # type: ignore[type-var]
    rows.append(["models", *(str(len(group.models)) for group in result.groups.values()), "", ""])
    return Table(
        f"τ [95%] with the {GAPS[gap][1]}, by {result.by}", ["", *result.groups, "mean τ", "mean Ψ"], rows, cell.notes()
    )


def for_terminal(result: Correlation) -> list[Table]:
    overall = result.overall
    tables = [] if result.by == "source" else [scores(overall, gap) for gap in overall.gaps]
    tables += (
        [grouped(result, gap) for gap in overall.gaps]
        if result.groups
        else granulated(overall, next(iter(overall.gaps)))
    )
    tables[0].title += f": {counted(overall)}"
    return tables


def for_documents(result: Correlation) -> list[Table]:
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


def cautions(result: Correlation) -> list[str]:
    own = [f"{label}: {note}" for label, group in result.groups.items() for note in group.notes]
    return result.notes + (own if result.by == "source" else result.overall.notes)


def conclusions(result: Correlation) -> list[str]:
    said = [f"{result.by} = {label}: {' '.join(sentences(group))}" for label, group in result.groups.items()]
    return said if result.by == "source" else result.summary + said
