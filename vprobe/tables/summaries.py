"""The cells of a table of models, without the rows of means and their like that people add to it."""

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile

import pandas as pd

from vprobe.notes import warn
from vprobe.tables.cells import Cells
from vprobe.tables.reading import SUMMARIES

_CLOSING = SUMMARIES | {"all", "overall"}
_REMARK = re.compile(r"\s*([.:]|\(.*\)|(±|\+/?-).*)$")
# These may also be a run's name, so they count only beside one of the above.
_COMPANIONS = {"min", "max", "count", "var", "25%", "50%", "75%"}
# The ways in which text is kept from being read as a formula.
_GUARD = re.compile(r"""^="(.+)"$|^'(?=[-+=@\d])""")


def model_cells(origin: str, frame: pd.DataFrame, lines: list[int] | None = None) -> Cells:
    """`lines` are the numbers that messages give the rows."""
    frame = frame.map(lambda cell: _GUARD.sub(r"\1", cell.strip()) if isinstance(cell, str) else cell)
    cells = Cells.of_frame(origin, frame, lines)
    whole_row = re.compile(rf"\n(?:[^,\n]*,(?! )){{{max(2, frame.shape[1] - 1)}}}")
    for name, column in cells.frame.items():
        swallows_rows = column.map(lambda cell: isinstance(cell, str) and bool(whole_row.search(cell)))
        cells.refuse(str(name), swallows_rows.astype(bool), "runs over several rows, as after a stray quote")
    summaries = _closing_rows(frame) | _subtotals(frame)
    if summaries:
        names = ", ".join(summaries.values())
        warn("summary_rows", f"{origin}: some rows are taken for summaries, and left out: {names}")
    return replace(cells, frame=cells.frame.drop(cells.frame.index[list(summaries)]))


def _closing_rows(frame: pd.DataFrame) -> dict[int, str]:
    """The places and names of the last rows, where the index or the first column calls them summaries."""
    for labels in (frame.index, frame.iloc[:, :1].to_numpy().ravel()):
        names = [_REMARK.sub("", str(label).strip().lower()) for label in labels]
        known = {name for name, count in Counter(names).items() if count == 1} & (_CLOSING | _COMPANIONS)
        last = list(takewhile(known.__contains__, reversed(names)))[::-1]
        if _CLOSING.intersection(last) and len(last) < len(names):
            return dict(enumerate(last, len(names) - len(last)))
    return {}


def _subtotals(frame: pd.DataFrame) -> dict[int, str]:
    """Likewise for rows anywhere that begin with a summary's name and have blank cells."""
    rows = ([cell for cell in row if not isinstance(cell, str) or cell] for row in frame.to_numpy())
    names = {place: str(row[0]).lower().rstrip(":") for place, row in enumerate(rows) if 0 < len(row) < frame.shape[1]}
    return {place: name for place, name in names.items() if name in SUMMARIES}
