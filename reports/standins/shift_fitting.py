"""Fit the margins of the estimate on unlabelled inputs, and judge its interval on left-out data sets."""

import math

import pandas as pd

from reports.standins.changes import UNCHANGED
from vprobe.assessment.shift_intervals import UnlabelledEstimate, range_of_errors, shifted_interval
from vprobe.records.assessment import Interval
from vprobe.records.fitted import ShiftMargins

COVERAGE = 0.9
# The rows that share these are the models of one call of `rank`.
ONE_RANKING = ["zoo", "change", "evidence"]


def shift_margins(shifts: pd.DataFrame) -> ShiftMargins:
    """The smallest margins with which nine intervals in ten hold."""
    return _sufficient(_needed_margins(shifts), shifts)


def lead_margins(shifts: pd.DataFrame) -> ShiftMargins:
    """What the leading model's lead over another is off by at most, nine times in ten."""
    shifts = shifts.assign(error=shifts.estimate - shifts.truth).sort_values("estimate", ascending=False, kind="stable")
    rankings = shifts.groupby(ONE_RANKING)
    errors_of_leads = (rankings.error.transform("first") - shifts.error).abs()
    is_behind = rankings.cumcount() > 0
    return _sufficient(errors_of_leads[is_behind], shifts[is_behind])


def with_left_out_margins(shifts: pd.DataFrame) -> pd.DataFrame:
    """The table with `low` and `high`, from a fit that never saw the row's data set."""
    needed = _needed_margins(shifts)
    others = {name: shifts.data_set != name for name in shifts.data_set.unique()}
    margins = {name: _sufficient(needed[rows], shifts[rows]) for name, rows in others.items()}
    found = [shifted_interval(*_facts_of(row), margins[row.data_set]) for row in shifts.itertuples()]
    return shifts.assign(low=[each.low for each in found], high=[each.high for each in found])


def _sufficient(needed: pd.Series, shifts: pd.DataFrame) -> ShiftMargins:
    """The two margins that reach the `needed` ones nine times in ten.

    Nothing tells vprobe how inputs have changed. So where they differ, the margin must suffice for every change.
    Where they seem alike, it must suffice for the changes that went unnoticed.
    """
    alike = needed[~shifts.differs & (shifts.change != UNCHANGED)].quantile(COVERAGE)
    different = needed[shifts.differs].groupby(shifts.change).quantile(COVERAGE).max()
    return ShiftMargins(round(float(alike), 3), round(float(different), 3))


def _needed_margins(shifts: pd.DataFrame) -> pd.Series:
    return pd.Series([_needed_margin(row) for row in shifts.itertuples()], shifts.index)


def _needed_margin(row: tuple) -> float:
    """The margin with which a row's interval would just reach the truth. Margins add up as squares."""
    without = shifted_interval(*_facts_of(row), ShiftMargins())
    if without.low <= row.truth <= without.high:
        return 0.0
    low, high = range_of_errors(*_facts_of(row), ShiftMargins())
    nearer_end = low if row.truth < row.estimate else high
    return math.sqrt((row.truth - row.estimate) ** 2 - (nearer_end - row.estimate) ** 2)


def _facts_of(row: tuple) -> tuple[UnlabelledEstimate, Interval]:
    """What vprobe knows of a row: the estimate on the inputs, and the test accuracy."""
    second = None if math.isnan(row.if_shares_moved) else row.if_shares_moved
    accuracy = Interval(row.accuracy, row.accuracy - row.margin, row.accuracy + row.margin)
    return UnlabelledEstimate(row.estimate, row.inputs, row.differs, second), accuracy
