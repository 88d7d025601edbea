"""The errors that a user's input can cause, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file or value cannot be used. The message names it, the cause and the remedy."""


class UsageError(InputError):
    """An option or argument is wrong, whatever the files hold."""


class NotApplicable(Exception):
    """A measure has no meaning for this model or data. The message is recorded as the reason."""


class Caution(UserWarning):
    """A result was computed but may not mean what it seems to."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among `known`, with the nearest ones."""
    names = sorted(known)
    close = get_close_matches(name.lower(), names, n=3, cutoff=0.6)
    if close:
        return f"unknown {kind} {name!r}. Did you mean {' or '.join(map(repr, close))}?"
    return f"unknown {kind} {name!r}. Choose from {listed(names, 30)}."


def listed(items: Iterable[object], most: int = 4) -> str:
    """The first few items and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def brief(error: BaseException) -> str:
    """One line about an exception from someone else's code."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__
