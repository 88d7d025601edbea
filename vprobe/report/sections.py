"""The tables of a correlation report, as text that every format shares."""

import math
from statistics import mean
from typing import Any

from vprobe.errors import listed
from vprobe.report.verdict import sentences
from vprobe.stats.analysis import Analysis, Predictor
from vprobe.stats.comparison import Comparison
from vprobe.stats.intervals import Statistic
from vprobe.stats.labels import Worth
from vprobe.stats.pairs import SignError
from vprobe.tables.model import GAPS, TARGETS
from vprobe.text_table import NumberCell, Table

UNDEFINED = "n/a"
COLUMNS_IN_A_TABLE = 8
LEGEND = (
    "The accuracy gap is training minus test accuracy, and the log-likelihood gap is test minus training loss.",
    "τ is Kendall's rank correlation with the gap: 1 is a perfect order, and 0 is chance. Brackets hold 95% intervals.",
    "Ψ is τ among models that differ in only one hyperparameter, averaged over the hyperparameters.",
    "CMI is the percentage of uncertainty about the order that a measure removes once two hyperparameters are known.",
    "The worth in labels is the size of a validation set that would order the models as well.",
    "A row that ends in 'alone' uses a hyperparameter's value as if it were a measure, negated if it says 'minus'.",
)
LEGEND_OF_DETAILS = (
    "'Adds to' is a measure's partial rank correlation with the gap, once the things that it names are known.",
    "The sign error is the share of pairs of models, one hyperparameter apart, that a measure orders wrongly.",
)


def _number(value: float, digits: int = 2, rest: str = "") -> NumberCell:
    return NumberCell.of(round(value, digits), f"{value:z.{digits}f}", rest)


class _Formatter:
    """Formats statistics, and gathers the notes that they need."""

    def __init__(self) -> None:
        self.reasons: dict[tuple[str, str], list[str]] = {}
        self.has_stars = False

    def __call__(self, name: str, statistic: Statistic, digits: int = 2, interval: bool = True, mark: str = "") -> str:
        if statistic.reason and (statistic.value is None or interval):
            lack = "Undefined" if statistic.value is None else "No interval"
            self.reasons.setdefault((lack, statistic.reason), []).append(name)
        if statistic.value is None:
            return UNDEFINED if statistic.reason else ""
        bounds = ", ".join(_number(bound, digits) for bound in statistic.interval or ())
        return _number(statistic.value, digits, f" [{bounds}]{mark}" if interval and bounds else "")

    def difference(self, name: str, statistic: Statistic) -> str:
        self.has_stars |= statistic.excludes_zero
        return self(name, statistic, mark=" *" if statistic.excludes_zero else "")

    def worth(self, name: str, worth: Worth) -> str:
        count, (fewest, most) = worth.value, worth.limits
        if count is None:
            return self(name, worth)
        if count <= fewest:
            return worth.words(count)  # It is never the best.
        return NumberCell.of(math.inf if count >= most else worth.rounded(count), worth.words(count))

    def sign_error(self, name: str, error: SignError) -> str:
        return self(name, error) if error.value is None else f"{error.value:.2f}, {error.p90:.2f}, {error.max:.2f}"

    def why_empty(self) -> list[str]:
        return [f"{lack} for {listed(dict.fromkeys(names))}: {why}." for (lack, why), names in self.reasons.items()]

    def table(self, title: str, rows: list[dict[str, str]], notes: list[str]) -> Table:
        """A table of these rows, less its columns without a single value. The notes still say why."""
        header = [key for key in rows[0] if any(row[key] not in ("", UNDEFINED) for row in rows)] if rows else [""]
        if self.has_stars:
            notes = [*notes, "* The paired interval excludes 0."]
        return Table(title, header, [[row[key] for key in header] for row in rows], notes, self.why_empty())


def counted(analysis: Analysis) -> str:
    """How many models were kept, and why others were not."""
    why = ", ".join(f"{count} {reason}" for reason, count in analysis.left_out.items())
    text = f"{len(analysis.models)} models kept, {sum(analysis.left_out.values())} left out{why and f' ({why})'}."
    configurations = int(analysis.design.clusters.max()) + 1
    if configurations < len(analysis.models):
        text += f" The bootstrap resamples their {configurations} configurations."
    return text


def table_two(analysis: Analysis) -> list[Table]:
    """The paper's Table 2: τ with each gap, and a column a measure."""
    tables = []
    for start in range(0, len(analysis.measures), COLUMNS_IN_A_TABLE):
        cell, measures = _Formatter(), analysis.measures[start : start + COLUMNS_IN_A_TABLE]
        rows = [
            [f"τ {TARGETS[gap].title}", *(cell(m.name, m.scores[gap].tau, interval=False) for m in measures)]
            for gap in analysis.targets
            if gap in GAPS
        ]
        rows.append(["models", *(str(measure.count) for measure in measures)])
        title = "Table 2, continued" if start else "Table 2: Kendall's τ with the generalization gap"
        notes = [] if start else [counted(analysis)]
        tables.append(Table(title, ["", *(m.name for m in measures)], rows, notes, cell.why_empty()))
    return tables


def by_tau(analysis: Analysis, target: str) -> list[Predictor]:
    """The predictors, the best first and the undefined last."""

    def place(predictor: Predictor) -> float:
        tau = predictor.scores[target].tau.value
        return math.inf if tau is None else -tau

    return sorted(analysis.predictors, key=place)


def scores(analysis: Analysis, target: str, prefix: str = "") -> Table:
    """The main table: a row for each predictor."""
    cell, rows, notes = _Formatter(), [], []
    is_ragged = len({p.count for p in analysis.predictors} - {0}) > 1
    for predictor in by_tau(analysis, target):
        score, name = predictor.scores[target], predictor.name
        row = {"": name, "τ [95%]": cell(name, score.tau), "Ψ [95%]": cell(name, score.psi)}
        row |= {"CMI [95%]": cell(name, score.cmi, 1), "worth in labels": cell.worth(name, score.labels_worth)}
        if analysis.reference:
            row[f"ahead of {analysis.reference.name}"] = cell.difference(name, score.ahead)
        if analysis.given:
            row[f"adds to {analysis.given.name} [95%]"] = cell(name, score.adds)
        rows.append(row | {"models": str(predictor.count) if is_ragged else ""})
    if analysis.reference:
        notes.append(f"The differences from {analysis.reference.name} have 95% intervals that hold for all at once.")
    return cell.table(f"{prefix}The {TARGETS[target].title}", rows, notes)


def details(analysis: Analysis, target: str) -> Table:
    """A table of the statistics that the main table has no room for."""
    cell, rows, notes = _Formatter(), [], []
    for predictor in by_tau(analysis, target):
        score, name = predictor.scores[target], predictor.name
        behind = "leader" if predictor is analysis.leaders.get(target) else cell.difference(name, score.behind)
        row = {"": name, "behind the leader [95%]": behind}
        row["adds to loss and hyperparameters [95%]"] = "" if analysis.given else cell(name, score.adds)
        row["sign error: mean, 90%, most"] = cell.sign_error(name, score.sign_error)
        if target == "accuracy":
            row["accuracy lost"] = "" if predictor.regret is None else f"{predictor.regret:.4f}"
            row["seconds"] = "" if predictor.seconds is None else f"{predictor.seconds:.2f}"
        rows.append(row)
    if target == "accuracy":
        notes.append(
            "Accuracy lost is the best model's test accuracy minus that of the measure's first choice. A random "
            f"choice loses {analysis.random_regret:.4f}."
        )
    return cell.table(f"More on the {TARGETS[target].title}", rows, notes)


def granulated(analysis: Analysis, target: str) -> list[Table]:
    """Ψ along each hyperparameter, if any has a value."""
    cell, measures = _Formatter(), [predictor for predictor in by_tau(analysis, target) if not predictor.hparam]
    rows = [
        {"": m.name} | {axis: cell(m.name, part, interval=False) for axis, part in m.scores[target].psi_by.items()}
        for m in measures
    ]
    table = cell.table(f"Ψ by hyperparameter, on the {TARGETS[target].title}", rows, [])
    return [table] if len(table.header) > 1 else []


def grouped(result: Comparison, target: str) -> Table:
    """The paper's Table 4: a column a group. The means are over all groups, and blank if one lacks the measure."""
    cell, rows, groups = _Formatter(), [], result.groups.values()
    by_name = [{measure.name: measure.scores.get(target) for measure in group.measures} for group in groups]
    for name in dict.fromkeys(name for group in by_name for name in group):
        found = [group.get(name) for group in by_name]
        taus, psis = [s and s.tau.value for s in found], [s and s.psi.value for s in found]
        rows.append([name, *(cell(name, s.tau) if s else "" for s in found), _mean(taus), _mean(psis)])
    rows.sort(key=lambda row: row[-2].number if isinstance(row[-2], NumberCell) else -math.inf, reverse=True)
    rivals = [[r.scores[target].tau.value or 0 for r in group.rivals if target in r.scores] for group in groups]
    if all(rivals):
        best = list(map(max, rivals))
        rows.append(["best hyperparameter", *map(_number, best), _mean(best), ""])
    rows.append(["models", *(str(len(group.models)) for group in groups), "", ""])
    header = ["", *(f"{result.by} = {label}" if label[:1].isdigit() else label for label in result.groups)]
    header += ["mean τ", "mean Ψ"]
    if not any(row[-1] for row in rows):
        header, rows = header[:-1], [row[:-1] for row in rows]
    return Table(f"τ [95%] with the {TARGETS[target].title}, by {result.by}", header, rows, reasons=cell.why_empty())


def _mean(values: list[Any]) -> str:
    return "" if None in values else _number(mean(values))


def main_table(result: Comparison) -> Table:
    """The one table of the terminal, of a notebook and of a LaTeX fragment. Groups have no room for more than τ."""
    overall = result.overall
    is_grouped = result.groups and (result.by == "source" or not (overall.reference or overall.given))
    table = grouped(result, overall.target) if is_grouped else scores(overall, overall.target)
    table.title += f": {counted(overall)}"
    return table


def for_documents(result: Comparison) -> list[Table]:
    """All the tables of a report. With `--by source` they are the groups' alone, since a pool would mean nothing."""
    overall, is_pooled = result.overall, result.by != "source"
    tables = table_two(overall) if is_pooled else []
    tables += [grouped(result, target) for target in overall.targets if result.groups]
    for target in overall.targets if is_pooled else ():
        tables += [scores(overall, target), details(overall, target), *granulated(overall, target)]
    for label, group in result.groups.items():
        tables += [scores(group, group.target, f"{result.by} = {label}. "), details(group, group.target)]
        tables[-2].notes.insert(0, counted(group))
    return tables


def cautions(result: Comparison) -> list[str]:
    """The notes of the loading and of the analyses shown."""
    own = [f"{label}: {note}" for label, group in result.groups.items() for note in group.notes]
    return result.notes + (own if result.by == "source" else result.overall.notes)


def conclusions(result: Comparison, most_for_a_group: int | None = None) -> list[str]:
    """The verdict on all models, and on each group in at most so many sentences."""
    said = [
        f"{result.by} = {label}: {' '.join(sentences(group)[:most_for_a_group])}"
        for label, group in result.groups.items()
    ]
    return said if result.by == "source" else sentences(result.overall) + said
