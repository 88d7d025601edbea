"""Fit the width of the interval on unlabelled inputs, and judge it on left-out data sets."""

import numpy as np
import pandas as pd

from vprobe.assessment.shift import shifted_interval
from vprobe.records.fitted import ShiftMargins

COVERAGE = 0.9


def shift_margins(shifts: pd.DataFrame) -> ShiftMargins:
    """The smallest margins with which nine intervals in ten hold.

    Nothing tells vprobe how inputs have changed. So where they differ, the margin must suffice for every change.
    """
    needed = _needed_margins(shifts)
    alike = needed[~shifts.differs].quantile(COVERAGE)
    different = needed[shifts.differs].groupby(shifts.change).quantile(COVERAGE).max()
    return ShiftMargins(round(float(alike), 3), round(float(different), 3))


def with_left_out_margins(shifts: pd.DataFrame) -> pd.DataFrame:
    """The table with `low` and `high`, from a fit that never saw the row's data set."""
    parts = []
    for name, rows in shifts.groupby("data_set", sort=False):
        margins = shift_margins(shifts[shifts.data_set != name])
        parts.append(rows.join(_intervals(rows, margins)))
    return pd.concat(parts).sort_index()


def _needed_margins(shifts: pd.DataFrame) -> pd.Series:
    """The margin with which each row's interval would just reach the truth. Its parts add up as squares."""
    without = _intervals(shifts, ShiftMargins())
    nearer_end = without.low.where(shifts.truth < shifts.estimate, without.high)
    lacking = (shifts.truth - shifts.estimate) ** 2 - (nearer_end - shifts.estimate) ** 2
    return np.sqrt(lacking.clip(lower=0))


def _intervals(rows: pd.DataFrame, margins: ShiftMargins) -> pd.DataFrame:
    found = map(shifted_interval, rows.estimate, rows.inputs, rows.margin, map(margins.where, rows.differs))
    return pd.DataFrame([(each.low, each.high) for each in found], rows.index, ["low", "high"])
