"""Matching what people typed or sorted in a file of questions with the classes and the inputs."""

import os
import re
import unicodedata

from vprobe.asking.questions import Questions
from vprobe.data.numbering import loosely
from vprobe.errors import QuestionsError, listed
from vprobe.records.question import CODE, LABEL, NO_CLASS, Question


def labels_among(questions: Questions, classes: dict[str, int]) -> dict[Question, int]:
    """The class number of each question that has a label, or -1 for no class."""
    known, labels = {NO_CLASS: -1} | classes, dict[Question, int]()
    for line, question in questions.by_line.items():
        if not (text := questions.table.at[line, LABEL].strip()):
            continue
        meant = {known[text]} if text in known else {at for name, at in known.items() if _bare(name) == _bare(text)}
        if len(meant) != 1:
            cause = f"the label {text!r} is not one of the classes ({listed(classes, 12)})"
            remedy = f"Correct it, write {NO_CLASS} if none fits, or leave it empty"
            raise QuestionsError(f"{questions.origin}, row {line}: {cause}. {remedy}.")
        if labels.setdefault(question, min(meant)) not in meant:
            raise QuestionsError(
                f"{questions.origin}, row {line}: an earlier row gives this input another label. Correct or delete "
                "one of the two rows."
            )
    rounds = {question.round for question in labels}
    if lacking := set(range(max(rounds, default=0) + 1)) - rounds:
        raise QuestionsError(f"{questions.origin}: round {min(lacking) + 1} has no label. Fill in its column {LABEL}.")
    if set(labels.values()) == {-1}:
        raise QuestionsError(
            f"{questions.origin}: every label is {NO_CLASS}. Run `vprobe ask` again, with --unlabelled inputs of the "
            "model's classes."
        )
    return labels


def check_cells(questions: Questions, written: dict[str, list[str]]) -> None:
    """Refuse a table whose inputs were sorted without their codes. `written` has them for each of `by_line`."""
    for name in written.keys() & set(questions.table) - {LABEL}:
        cells = questions.table.loc[list(questions.by_line), name]
        found, expected = ([_bare(os.path.basename(cell)) for cell in some] for some in (cells, written[name]))
        if found != expected and sorted(found) == sorted(expected):
            cause = f"column {name!r} was sorted without the column {CODE}"
            raise QuestionsError(f"{questions.origin}: {cause}. Undo that, and sort only whole rows.")


def _bare(label: str) -> str:
    """A label without what a spreadsheet or a typist may change: its case, spaces, apostrophe and decimal mark."""
    text = unicodedata.normalize("NFKC", label).removeprefix("'")
    text = {"false": "0", "true": "1"}.get(text.lower(), text)
    is_number = re.fullmatch(r"[-+]?\d+([.,]\d*)?", text)
    return repr(float(text.replace(",", "."))) if is_number else loosely(text)
