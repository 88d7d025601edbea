"""Doubts about a result. Code branches on a note's code, and people read its text."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# The codes that say that a model's numbers are probably not its real ones.
NEAR_CHANCE, CLASS_ORDER = "near_chance", "class_order"
MEASURED_WRONGLY = (NEAR_CHANCE, CLASS_ORDER)
# The code of a doubt whose kind is not known.
OTHER = "other"


@dataclass(frozen=True)
class Note:
    """A doubt about a result.

    Args:
        code: Its kind, for programs. It stays the same between releases.
        text: What people read. It may be reworded.
    """

    code: str
    text: str

    def __str__(self) -> str:
        return self.text


class Caution(UserWarning):
    """A note on its way through Python's `warnings`."""

    def __init__(self, text: str, code: str = OTHER) -> None:
        super().__init__(text)
        self.note = Note(code, text)


def warn(code: str, text: str) -> None:
    """Issue a note. The nearest `collected_notes` keeps it; without one, Python shows it as a warning."""
    warnings.warn(Caution(text, code), stacklevel=2)


@contextmanager
def ignored_notes(code: str) -> Iterator[None]:
    """Notes of this kind are not shown meanwhile."""
    show_as_usual = warnings.showwarning

    def show(warning: Warning | str, *details: object) -> None:
        if not isinstance(warning, Caution) or warning.note.code != code:
            show_as_usual(warning, *details)  # type: ignore[arg-type]

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def collected_notes() -> Iterator[list[Note]]:
    """A list that gains each note issued meanwhile, once. Other warnings are shown as usual."""
    notes: list[Note] = []
    show_as_usual = warnings.showwarning

    def keep(warning: Warning | str, *details: object) -> None:
        if not isinstance(warning, Caution):
            show_as_usual(warning, *details)  # type: ignore[arg-type]
        elif warning.note not in notes:
            notes.append(warning.note)

    with warnings.catch_warnings(action="always", category=Caution):
        warnings.showwarning = keep  # type: ignore[assignment]
        yield notes
