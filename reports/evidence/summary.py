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

INTRODUCTION = """# Cross-validation and groups

`python -m reports.evidence.run` wrote this page. [Its method](../README.md#cross-validation-and-groups) is described \
with the other reports. All figures are points of test accuracy, as means over five splits of each data set.

- *Error* is the mean absolute error of the estimates. Without a prefix, a column is vprobe's.
- *Lost* is the best model's test accuracy minus that of the model that was put first.
- *Withheld* counts the models for which vprobe gave no estimate, and *width* is that of its 90% intervals.
- *Covered* counts the intervals that hold the test accuracy. The test accuracy has a sampling error of its own, and \
*with noise* counts the intervals again after they are widened by that error."""
BASELINES = (
    "The columns of folds are scikit-learn's cross_val_score with five folds. "
    "The hold-out has a tenth as many examples as the training set."
)
TIME = (
    "The seconds are those of cross_val_score on all of the models. "
    "The last two columns give the time of rank, and of assess on every model, as multiples of that."
)
FOLDS = (
    "The test examples come from new groups. The grouped folds are scikit-learn's StratifiedGroupKFold, and the plain "
    "folds are shuffled and ignore the groups. The column way says whether vprobe was told the groups with --groups."
)
SPEAKERS = "With few test groups, such as two speakers, the test accuracy is itself only a rough guide to new groups."


def results(folder: Path) -> str:
    """The tables in Markdown, for the parts whose CSV is in this folder."""
    makers = {"estimators": _estimators, "groups": _groups, "ungrouped": _ungrouped}
    tables = []
    for part, make in makers.items():
        file = folder / f"{part}.csv"
        if file.exists():
            tables += make(pd.read_csv(file))
    return "\n\n".join([INTRODUCTION, *map(markdown, tables)]) + "\n"


def _estimators(rows: pd.DataFrame) -> list[Table]:
    rows = rows.assign(way="default")
    return [_table("Estimators", rows, ["data"], _beside_folds, [BASELINES, TIME])]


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
        "error": _off(rows, "estimate"),
        "folds error": _off(rows, "folds"),
        "hold-out error": _points(rows.hold_out_off.mean()),
        "lost": _lost(rows, -rows.place),
        "folds lost": _lost(rows, rows.folds),
        "hold-out lost": _points(each_call.hold_out_lost.mean()),
        **_intervals(rows),
        "folds' seconds": f"{folds_seconds:.1f}",
        "rank's time": f"{seconds / folds_seconds:.2f}",
        "assess's time": f"{each_call.assess_seconds.mean() / folds_seconds:.2f}",
    }


def _beside_grouped_folds(rows: pd.DataFrame) -> Cells:
    return {
        **_sizes(rows),
        "error": _off(rows, "estimate"),
        "grouped error": _off(rows, "grouped_folds"),
        "plain error": _off(rows, "folds"),
        "lost": _lost(rows, -rows.place),
        "grouped lost": _lost(rows, rows.grouped_folds),
        "plain lost": _lost(rows, rows.folds),
        **_intervals(rows),
    }


def _covered_or_withheld(rows: pd.DataFrame) -> Cells:
    recommended = rows.groupby(CALL).recommended.any()
    return {
        "test accuracy": f"{100 * rows.test.min():.0f} to {100 * rows.test.max():.0f}",
        "error": _off(rows, "estimate"),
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
