"""Writing questions to a CSV file, and to a page on which images are labelled."""

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from vprobe.assessment.findings import encoded
from vprobe.errors import UsageError
from vprobe.files import check_suffix, read_text, write_atomically
from vprobe.records.question import CODE, LABEL, NO_CLASS
from vprobe.report.markup import csv_text, guarded
from vprobe.text_table import rendered

if TYPE_CHECKING:
    from vprobe.asking.questions import Questions

LARGEST_PICTURE = 640


def save_questions(questions: "Questions", path: Path) -> Path | None:
    """Write the file, and for images the page beside it, whose path is returned."""
    check_suffix(path, [".csv"])
    rows = [list(questions.table), *questions.table.to_numpy().tolist()]
    text, page, beside = csv_text(rows), _page(questions, rows, path.name), path.with_suffix(".html")
    if path.exists() and _words_in(read_text(path)) - _words_in(text):
        raise UsageError(f"{path}: writing it would lose some of what it holds. Give --out another name.")
    if page and beside.exists() and CODE.encode() not in beside.read_bytes():
        raise UsageError(f"{beside}: it is no page of questions, and would be replaced. Give --out another name.")
    # Excel reads UTF-8 only after a byte order mark.
    write_atomically(path, text if text.isascii() else f"\ufeff{text}", is_update=True)
    if page:
        write_atomically(beside, page)
    return beside if page else None


def _words_in(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.casefold()))


def _page(questions: "Questions", rows: list[list[str]], name: str) -> str | None:
    inputs = questions.inputs
    if inputs is None or inputs.picture(0) is None:
        return None
    asked = [
        {
            "line": questions.table.index.get_loc(line) + 1,
            "code": question.code,
            "picture": encoded(inputs.picture(question.row), LARGEST_PICTURE, "jpeg"),
        }
        for line, question in sorted(questions.by_line.items(), key=lambda item: (item[1].round, item[1].turn))
    ]
    classes = [{"name": each, "cell": guarded(each)} for each in (*questions.classes, NO_CLASS)]
    cells = [list(map(guarded, row)) for row in rows]
    return rendered("questions.html", name=name, rows=cells, column=rows[0].index(LABEL), asked=asked, classes=classes)
