"""One question of `ask`, and the code that carries it through a spreadsheet (docs/reference/formats.md)."""

from typing import NamedTuple

from vprobe.files import digest

# The columns that `ask` adds to those of the inputs, and the label of an input that has none of the classes.
OWN_COLUMNS = ROW, LABEL, CODE, SOURCE = "asked_row", "label", "vprobe_code", "vprobe_source"
NO_CLASS = "no-class"


class Question(NamedTuple):
    """An input that was drawn from a stratum, which is a set of inputs that the models treat alike.

    Attributes:
        row: Its place among the unlabelled inputs, from 0.
        round: The call of `ask` that drew it, from 0.
        turn: Its place in that round's order of asking, from 0.
        start: Where its stratum begins, when the round's strata stand in a line.
        size: The number of inputs in its stratum.
        candidates: The number of inputs in all of the round's strata.
        left: The number of inputs that earlier rounds had not asked about. The candidates are a sample of those.
        inputs: The number of all unlabelled inputs.
        key: A hash of the input.
        data_key: A hash of all inputs.
    """

    row: int
    round: int
    turn: int
    start: int
    size: int
    candidates: int
    left: int
    inputs: int
    key: int = 0
    data_key: int = 0

    @property
    def code(self) -> str:
        """All of its numbers and their checksum, in a word that no spreadsheet takes for a number or a date."""
        return "-".join(["q1", *(f"{number:x}" for number in self), digest(self, 6)])


def decoded(code: str) -> Question | None:
    """The question that has this code, or None if the code is damaged."""
    try:
        question = Question(*(int(part, 16) for part in code.split("-")[1:-1]))
    except (TypeError, ValueError):
        return None
    return question if question.code == code else None
