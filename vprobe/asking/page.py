"""The page on which a person labels images, and saves the file of questions."""

from collections.abc import Sequence

import pandas as pd

from vprobe.assessment.findings import encoded
from vprobe.inputs.base import Inputs
from vprobe.records.question import LABEL, NO_CLASS, Question
from vprobe.report.markup import guarded
from vprobe.text_table import rendered

LARGEST_PICTURE = 640


def page_of(
    table: pd.DataFrame, by_line: dict[int, Question], inputs: Inputs, classes: Sequence[str], name: str
) -> str:
    """The page's HTML. It shows the questions in the order of their rounds and turns, and saves a file of this name."""
    questions = []
    for line in sorted(by_line, key=lambda line: (by_line[line].round, by_line[line].turn)):
        picture = encoded(inputs.picture(by_line[line].row), LARGEST_PICTURE, "jpeg")
        questions.append({"line": table.index.get_loc(line) + 1, "code": by_line[line].code, "picture": picture})
    rows = [list(map(guarded, row)) for row in (table.columns, *table.to_numpy())]
    cells = [{"name": each, "cell": guarded(each)} for each in (*classes, NO_CLASS)]
    return rendered("questions.html", name=name, rows=rows, column=rows[0].index(LABEL), asked=questions, classes=cells)
