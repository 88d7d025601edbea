"""One table for a paper to \\input."""

import re
from contextlib import suppress

from vprobe.errors import UsageError
from vprobe.records.measure_names import readable
from vprobe.report.markup import latex_text, tabular
from vprobe.text_table import Table

_COUNTS = "models"


def fragment(table: Table, caption: str | None, label: str) -> str:
    """A float with readable names, and the best of each column in bold. `caption` is the user's own LaTeX."""
    if not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
        raise UsageError(f"{label!r} cannot be a LaTeX label. Use letters, digits and : . _ -")
    rows = [[latex_text(readable(name)), *map(latex_text, cells)] for name, *cells in table.rows]
    for column, heading in list(enumerate(table.header))[1:]:
        sizes = {at: _size(row[column]) for at, row in enumerate(table.rows) if _COUNTS not in (row[0], heading)}
        best = max((size for size in sizes.values() if size is not None), default=None)
        for at in (at for at, size in sizes.items() if size is not None and size == best):
            value, *interval = re.split(r"(?= \{\[\})", rows[at][column])
            rows[at][column] = rf"\textbf{{\boldmath {value}}}{''.join(interval)}"
    # Why a statistic is missing is for the author, who reads it in the terminal.
    notes = table.notes
    header = [latex_text(heading.replace("_", " ")) for heading in table.header]
    return "\n".join(
        [
            r"% It needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}[tbp]",
            r"\centering\small",
            rf"\caption{{{caption or latex_text(table.title)}}}",
            rf"\label{{{label}}}",
            tabular(header, rows),
            *(rf"\par\smallskip{{\footnotesize {latex_text(note)}\par}}" for note in notes),
            "\\end{table}\n",
        ]
    )


def _size(cell: str) -> float | None:
    """The number that a cell begins with. "over 5,000" is a little more than that, and "under 10" is never the best."""
    with suppress(ValueError):
        return float(cell.removeprefix("over ").partition(" ")[0].replace(",", "")) + cell.startswith("over ")
    return None
