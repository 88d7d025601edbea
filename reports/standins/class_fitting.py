"""Fit the width of the intervals of a class's recall and precision on stand-ins, and judge it on left-out data sets."""

import pandas as pd

from vprobe.assessment.classes import Rate, interval_on_stand_ins

COVERAGE = 0.9
WORTHS = range(200, 0, -5)


def class_worths(classes: pd.DataFrame) -> dict[str, int]:
    """For each kind of data, the largest `class_worth` with which nine intervals in ten hold."""
    return _largest_worths(classes, _covered_by_worth(classes))


def with_left_out_intervals(classes: pd.DataFrame) -> pd.DataFrame:
    """The table with `low` and `high`, from a fit that never saw the row's data set."""
    covered, parts = _covered_by_worth(classes), []
    for name, rows in classes.groupby("data_set", sort=False):
        are_others = classes.data_set != name
        worths = _largest_worths(classes[are_others], covered[are_others])
        parts.append(rows.join(_intervals(rows, rows.kind.map(worths))))
    return pd.concat(parts).sort_index()


def _largest_worths(classes: pd.DataFrame, covered: pd.DataFrame) -> dict[str, int]:
    # Each data set counts alike, however many classes it has.
    by_data_set = covered.groupby([classes.kind, classes.data_set]).mean()
    of_all = _largest_worth(by_data_set)
    # A kind has too few data sets to earn a narrower interval than all have together, but it may need a wider one.
    return {kind: min(of_all, _largest_worth(rows)) for kind, rows in by_data_set.groupby("kind")}


def _largest_worth(covered: pd.DataFrame) -> int:
    return next((worth for worth in WORTHS if covered[worth].mean() >= COVERAGE), WORTHS[-1])


def _covered_by_worth(classes: pd.DataFrame) -> pd.DataFrame:
    """Whether each row's interval holds the truth, in a column for each worth."""
    columns = {}
    for worth in WORTHS:
        intervals = _intervals(classes, pd.Series(worth, classes.index))
        columns[worth] = classes.truth.between(intervals.low, intervals.high)
    return pd.DataFrame(columns)


def _intervals(rows: pd.DataFrame, worths: pd.Series) -> pd.DataFrame:
    rates = map(Rate, rows.value, rows.answers)
    return pd.DataFrame(map(interval_on_stand_ins, rates, worths), rows.index, ["low", "high"])
