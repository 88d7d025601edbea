"""One table for a paper to \\input."""

import re
from collections.abc import Iterator

from vprobe.errors import UsageError
from vprobe.records.measure_names import readable
from vprobe.report.markup import latex_text, tabular
from vprobe.text_table import NumberCell, Table


def fragment(table: Table, caption: str | None, label: str) -> str:
    """A LaTeX table with readable names, and the best of each column in bold. `caption` is the user's own LaTeX."""
    if not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
        raise UsageError(f"{label!r} cannot be a LaTeX label. Use letters, digits and : . _ -")
    names, *columns = ([row[place] for row in table.rows] for place in range(len(table.header)))
    rows = zip((latex_text(readable(name)) for name in names), *map(_with_best_in_bold, columns), strict=True)
    header = [latex_text(heading.replace("_", " ")) for heading in table.header]
    return "\n".join(
        [
            r"% It needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}[tbp]",
            r"\centering\small",
            rf"\caption{{{caption or latex_text(table.title)}}}",
            rf"\label{{{label}}}",
            tabular(header, list(map(list, rows))),
            # Why a statistic is missing is for the author, who reads it in the terminal.
            *(rf"\par\smallskip{{\footnotesize {latex_text(note)}\par}}" for note in table.notes),
            "\\end{table}\n",
        ]
    )


def _with_best_in_bold(column: list[str]) -> Iterator[str]:
    best = max((cell.number for cell in column if isinstance(cell, NumberCell)), default=None)
    for cell in column:
        if isinstance(cell, NumberCell) and cell.number == best:
            yield rf"\textbf{{\boldmath {latex_text(cell.lead)}}}" + latex_text(cell.removeprefix(cell.lead))
        else:
            yield latex_text(cell)
