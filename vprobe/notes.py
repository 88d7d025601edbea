"""Notes, which are warnings about a result. Code branches on a note's code, and people read its text."""

import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# The codes that say that a model's numbers are probably not its real ones.
NEAR_CHANCE, CLASS_ORDER, LEAKED_COLUMN = "near_chance", "class_order", "leaked_column"
MEASURED_WRONGLY = (NEAR_CHANCE, CLASS_ORDER, LEAKED_COLUMN)
# The code of the note that says which groups the examples form.
GROUPS = "groups"
# The code of a note whose kind is not known.
OTHER = "other"


@dataclass(frozen=True)
class Note:
    """A warning about a result.

    Args:
        code: Its kind, such as "near_chance". It stays the same between releases, and the manual's page on files lists
            the main ones.
        text: What people read. It may be reworded.
    """

    code: str
    text: str

    def __str__(self) -> str:
        return self.text


MAYBE_GUESSING = Note(
    "maybe_guessing",
    "even the first model may be no better than always guessing the largest class on the unlabelled data. Label some "
    "of the inputs with `vprobe ask`",
)
# The codes of the warnings about unlabelled inputs that rule out a recommendation.
UNFIT_UNLABELLED = "unlabelled_copies", MAYBE_GUESSING.code
UNLABELLED_UNUSED = Note(
    "unlabelled_unused",
    "the unlabelled inputs were not used, because vprobe has no estimate of test accuracy to start from. Give "
    "--validation, or label some of them with `vprobe ask`. For text, you can also rank three or more models, which "
    "then vote",
)
MISSED_COPIES = Note(
    "missed_copies",
    "the training set may hold more near-copies than vprobe found, which would make an estimate too high",
)


def why_measured_wrongly(notes: Iterable[Note], is_refitted: bool = False) -> str | None:
    """Why a model's numbers may not be its real ones. One that a refit has reproduced is run rightly, however weak."""
    codes = {note.code for note in notes}
    if LEAKED_COLUMN in codes:
        return "a column gives the label away"
    if codes & {*MEASURED_WRONGLY} and not is_refitted:
        return "the model has learned nothing, or gets other preprocessing or another order of classes than in training"
    return None


class Caution(UserWarning):
    """A note on its way through Python's `warnings`."""

    def __init__(self, text: str, code: str = OTHER) -> None:
        super().__init__(text)
        self.note = Note(code, text)


def warn(code: str, text: str) -> None:
    """Issue a note. The nearest `collected_notes` keeps it; without one, Python shows it as a warning."""
    warnings.warn(Caution(text, code), stacklevel=2)


@contextmanager
def handled_notes(handle: Callable[[Note], None], codes: Container[str] | None = None) -> Iterator[None]:
    """Meanwhile, pass each note with one of these codes, or every note, to `handle` in place of showing it."""
    show_as_usual = warnings.showwarning

    def show(warning: Warning | str, *details: Any) -> None:
        if isinstance(warning, Caution) and (codes is None or warning.note.code in codes):
            handle(warning.note)
        else:
            show_as_usual(warning, *details)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def collected_notes() -> Iterator[list[Note]]:
    """A list that gains each note issued meanwhile, once. Other warnings are shown as usual."""
    notes: list[Note] = []
    with handled_notes(lambda note: None if note in notes else notes.append(note)):
        warnings.simplefilter("always", Caution)
        yield notes
