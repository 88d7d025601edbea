"""The tables of results.md, computed from the parts' CSV files."""

from collections.abc import Callable
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

from vprobe.report.markup import markdown
from vprobe.text_table import Table

Cells = dict[str, str]
Z_90 = NormalDist().inv_cdf(0.95)
# The rows that agree in these columns come from one call of `rank`.
CALL = ["data", "split", "way"]

TERMS = (
    "Figures are points of test accuracy, as means over the splits. Off is the mean absolute error of the estimates "
    "that were given. Lost is the best model's accuracy less that of the model that was put first."
)
COVERAGE = (
    "Covered counts the 90% intervals that hold the test accuracy, which has a sampling error of its own. "
    "With noise counts them once each side is widened by that error, in quadrature."
)
TIME = (
    "Seconds are the wall time of cross_val_score on all models. "
    "One call of rank, and one of assess for each model, take the given multiple of that."
)
FOLDS = "Test examples are of new groups. Grouped is StratifiedGroupKFold, and plain is five shuffled folds."
SPEAKERS = "With few test groups, as of speakers, the test accuracy is itself only a rough guide to new groups."


def results(folder: Path) -> str:
    """The tables in Markdown, for the parts whose CSV is in this folder."""
    makers = {"estimators": _estimators, "groups": _groups, "ungrouped": _ungrouped}
    tables = []
    for part, make in makers.items():
        file = folder / f"{part}.csv"
        if file.exists():
            tables += make(pd.read_csv(file))
    return "\n\n".join(map(markdown, tables)) + "\n"


def _estimators(rows: pd.DataFrame) -> list[Table]:
    rows = rows.assign(way="default")
    return [_table("Estimators", rows, ["data"], _beside_folds, [TERMS, COVERAGE, TIME])]


def _groups(rows: pd.DataFrame) -> list[Table]:
    estimators = rows[rows.family == "estimators"]
    networks = rows[rows.family == "networks"]
    by = ["data", "way"]
    return [
        _table("Estimators on groups", estimators, by, _beside_grouped_folds, [FOLDS, SPEAKERS]),
        _table("Networks on groups", networks, by, _covered_or_withheld, []),
    ]


def _ungrouped(rows: pd.DataFrame) -> list[Table]:
    cells = [[row.data, f"{row.examples:,}", row.evidence, "yes" if row.found else "no"] for row in rows.itertuples()]
    notes = [f"Groups were found in {_count(rows.found)} sets."]
    notes += [f"{row.data}: {row.note}" for row in rows[rows.found].itertuples()]
    return [Table("Sets without groups", ["data", "examples", "evidence", "groups found"], cells, notes)]


def _table(
    title: str, rows: pd.DataFrame, by: list[str], describe: Callable[[pd.DataFrame], Cells], notes: list[str]
) -> Table:
    """A row for each value of the columns `by`, and one for all."""
    lines = [[*key, *describe(part).values()] for key, part in rows.groupby(by, sort=False)]
    overall = describe(rows)
    lines.append(["all", *[""] * (len(by) - 1), *overall.values()])
    return Table(title, [*by, *overall], lines, notes)


def _beside_folds(rows: pd.DataFrame) -> Cells:
    each_call = rows.drop_duplicates(CALL)
    seconds = each_call.rank_seconds.mean()
    folds_seconds = each_call.folds_seconds.mean()
    return {
        **_sizes(rows),
        "off": _off(rows, "estimate"),
        "folds off": _off(rows, "folds"),
        "lost": _lost(rows, -rows.place),
        "folds lost": _lost(rows, rows.folds),
        **_intervals(rows),
        "folds' seconds": f"{folds_seconds:.1f}",
        "rank's time": f"{seconds / folds_seconds:.2f}",
        "assess's time": f"{each_call.assess_seconds.mean() / folds_seconds:.2f}",
    }


def _beside_grouped_folds(rows: pd.DataFrame) -> Cells:
    return {
        **_sizes(rows),
        "off": _off(rows, "estimate"),
        "grouped off": _off(rows, "grouped_folds"),
        "plain off": _off(rows, "folds"),
        "lost": _lost(rows, -rows.place),
        "grouped lost": _lost(rows, rows.grouped_folds),
        "plain lost": _lost(rows, rows.folds),
        **_intervals(rows),
    }


def _covered_or_withheld(rows: pd.DataFrame) -> Cells:
    recommended = rows.groupby(CALL).recommended.any()
    return {
        "test accuracy": f"{100 * rows.test.min():.0f} to {100 * rows.test.max():.0f}",
        "off": _off(rows, "estimate"),
        **_intervals(rows),
        "covered or withheld": _count(_covers(rows) | rows.estimate.isna()),
        "calls that recommend": _count(recommended),
        "lost": _lost(rows, -rows.place),
    }


def _sizes(rows: pd.DataFrame) -> Cells:
    return {"train": f"{rows.train_size.mean():,.0f}", "test": f"{rows.test_size.mean():,.0f}"}


def _intervals(rows: pd.DataFrame) -> Cells:
    given = rows.dropna(subset="estimate")
    return {
        "withheld": _count(rows.estimate.isna()),
        "width": _points((given.high - given.low).mean()),
        "covered": _count(_covers(given)),
        "with noise": _count(_covers_with_noise(given)),
    }


def _covers(rows: pd.DataFrame) -> pd.Series:
    return rows.test.between(rows.low, rows.high)


def _covers_with_noise(rows: pd.DataFrame) -> pd.Series:
    noise = Z_90 * rows.test_stderr
    low = rows.estimate - np.hypot(rows.estimate - rows.low, noise)
    high = rows.estimate + np.hypot(rows.high - rows.estimate, noise)
    return rows.test.between(low, high)


def _off(rows: pd.DataFrame, column: str) -> str:
    return _points((rows[column] - rows.test).abs().mean())


def _lost(rows: pd.DataFrame, merit: pd.Series) -> str:
    """The mean loss from choosing each call's model of most merit."""
    by_call = rows.assign(merit=merit).groupby(CALL)
    chosen = rows.test[by_call.merit.idxmax()]
    return _points(by_call.test.max().mean() - chosen.mean())


def _points(share: float) -> str:
    return "" if np.isnan(share) else f"{100 * share:z.2f}"


def _count(holds: pd.Series) -> str:
    return f"{holds.sum()} of {len(holds)}" if len(holds) else ""
