"""Which of a data table's columns holds the label, and which the inputs."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vprobe.data.folders import EXTENSIONS, TEST_NAMES, TRAIN_NAMES
from vprobe.errors import InputError, listed, unknown
from vprobe.notes import warn
from vprobe.tables.cells import Cells

LABELS = ("label", "labels", "fine_label", "target", "class", "category", "intent", "sentiment", "species")
TEXTS = [
    ("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2"), ("question", "sentence"),
    ("text", "text_pair"), ("text1", "text2"), ("text_a", "text_b"), ("sentence_a", "sentence_b"),
    ("text",), ("sentence",), ("review",), ("content",), ("tweet",), ("comment",),
]  # fmt: skip
TRUTHS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Named:
    """What --label and --text say."""

    label: str | None = None
    text: tuple[str, ...] = ()


@dataclass(frozen=True)
class Roles:
    """`split` is a column that says which rows are for training."""

    label: str
    kind: Literal["features", "vectors", "text", "images"]
    inputs: list[str]
    split: str | None = None


def roles_of(cells: Cells, named: Named) -> Roles:
    """Judged by the table's first rows."""
    columns = [name for name in cells.frame if not _is_index(cells, name)]
    split = next((name for name in columns if _marks_splits(cells, name)), None)
    texts = [column_called(cells, name, "--text") for name in named.text]
    columns = [name for name in columns if name != split and name not in texts]
    words = [name for name in columns if _holds_words(cells, name)]
    label = column_called(cells, named.label, "--label") if named.label else _label(cells, columns, words)
    _require_header(cells, label)
    columns, words = ([name for name in names if name != label] for names in (columns, words))
    if texts:
        return Roles(label, "text", texts, split)
    if images := [name for name in words if all(str(t).lower().endswith(EXTENSIONS) for t in cells.texts(name)[:20])]:
        return Roles(label, "images", images[:1], split)
    if texts := _texts(cells, words):
        unused = [name for name in words if name not in texts and _holds_sentences(cells, name)]
        if unused:
            warn(
                "unused_columns", f"{cells.origin}: only {listed(texts)} is read, and not {listed(unused)}. See --text"
            )
        return Roles(label, "text", texts, split)
    if not columns:
        raise InputError(f"{cells.origin}: it has no column beside the label. Add the inputs.")
    is_vector = len(columns) == 1 and isinstance(cells.frame[columns[0]].iloc[0], list | np.ndarray)
    return Roles(label, "vectors" if is_vector else "features", columns, split)


def column_called(cells: Cells, name: str, purpose: str) -> str:
    """A column by its name, in any case."""
    found = [name] if name in cells.frame else [own for own in cells.frame if own.lower() == name.lower()]
    if len(found) != 1:
        raise InputError(f"{cells.origin}: {purpose}: {unknown('column', name, cells.frame)}")
    return found[0]


def _label(cells: Cells, columns: list[str], words: list[str]) -> str:
    """By its name; or else the one column of short, repeated words; or else the number beside a text."""
    by_name = [name for wanted in LABELS for name in columns if name.lower() == wanted]
    repeated = [name for name in words if not _holds_sentences(cells, name) and _repeats(cells, name)]
    beside_text = [name for name in columns if name not in words] if _texts(cells, words) else []
    plainest = [name for name in by_name if name.lower() in LABELS[:3]][:1]
    found = plainest or by_name or repeated or [name for name in columns if name.lower() == "y"] or beside_text
    if len(found) != 1:
        doubt = f"{listed(map(repr, found))} may each be" if found else f"none of {listed(columns, 6)} is plainly"
        raise InputError(f"{cells.origin}: {doubt} the label. Name it with --label.")
    return found[0]


def _texts(cells: Cells, words: list[str]) -> list[str]:
    lower = {name.lower(): name for name in words}
    if known := next((names for names in TEXTS if set(names) <= lower.keys()), None):
        return [lower[name] for name in known]
    found = [name for name in words if _holds_sentences(cells, name)]
    if len(found) > 1:
        raise InputError(f"{cells.origin}: {listed(map(repr, found))} all hold text. Name one or two with --text.")
    return found


def _require_header(cells: Cells, label: str) -> None:
    """Without a header, the first example would be lost in its place."""
    if label in cells.texts(label):
        raise InputError(f"{cells.origin}: its first row looks like an example. Add a header that names the columns.")


def _is_index(cells: Cells, name: str) -> bool:
    """The row numbers that pandas writes."""
    if re.fullmatch(r"Unnamed: 0(\.\d+)?|__index_level_\d+__", name):
        return True
    return name in ("index", "level_0") and cells.frame[name].is_unique


def _marks_splits(cells: Cells, name: str) -> bool:
    if name.lower() not in ("split", "set", "subset", "partition", "usage"):
        return False
    values = {str(text).lower() for text in cells.texts(name)}
    if values & set(TRAIN_NAMES) and (strangers := values - {*TRAIN_NAMES, *TEST_NAMES}):
        raise InputError(f"{cells.origin}: column {name!r} has the split {min(strangers)!r}. Use train, test or val.")
    return values <= {*TRAIN_NAMES, *TEST_NAMES}


def _holds_words(cells: Cells, name: str) -> bool:
    first = cells.frame[name].iloc[:50]
    words = [cell for cell in first if isinstance(cell, str) and cell.strip() and cell.strip().lower() not in TRUTHS]
    return bool(words) and Cells(cells.origin, first.to_frame()).numeric_share(name) < 0.5


def _holds_sentences(cells: Cells, name: str) -> bool:
    texts = [text or "" for text in cells.texts(name)]
    is_long = sum(" " in text or len(text) > 24 or not text.isascii() for text in texts) > len(texts) / 2
    return is_long and not _repeats(cells, name)


def _repeats(cells: Cells, name: str) -> bool:
    return cells.frame[name].nunique() <= max(2, len(cells.frame) / 2)
