"""Rows of means and their like, which people append to a table of models."""

import re
from collections import Counter
from itertools import takewhile

import pandas as pd

from vprobe.notes import warn
from vprobe.tables.cells import Cells

SUMMARIES = {"total", "totals", "grand total", "sum", "average", "avg", "mean", "median", "std", "stdev", "sd", "sem"}
_CLOSING = SUMMARIES | {"all", "overall"}
_REMARK = re.compile(r"\s*([.:]|\(.*\)|(±|\+/?-).*)$")
# These may also be a run's name, so they count only beside one of the above.
_COMPANIONS = {"min", "max", "count", "var", "25%", "50%", "75%"}


def model_cells(origin: str, frame: pd.DataFrame, lines: list[int] | None = None) -> Cells:
    """Without the last rows, where the index or the first column calls them summaries."""
    for labels in (frame.index, *([frame.iloc[:, 0]] if frame.size else [])):
        names = [_REMARK.sub("", str(label).strip().lower()) for label in labels]
        known = {name for name, count in Counter(names).items() if count == 1} & (_CLOSING | _COMPANIONS)
        last = list(takewhile(known.__contains__, reversed(names)))[::-1]
        if _CLOSING.intersection(last) and len(last) < len(names):
            warn("summary_rows", f"{origin}: its last rows are taken for summaries, and left out: {', '.join(last)}")
            return Cells.of_frame(origin, frame.iloc[: -len(last)], lines and lines[: -len(last)])
    return Cells.of_frame(origin, frame, lines)
