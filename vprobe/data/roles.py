"""Which of a data table's columns holds the label, and which the inputs."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from vprobe.data.folders import EXTENSIONS, TEST_NAMES, TRAIN_NAMES
from vprobe.errors import InputError, listed, unknown
from vprobe.notes import warn
from vprobe.tables.cells import Cells, words

LABELS = ("label", "labels", "fine_label", "target", "class", "category", "intent", "sentiment", "species")
TEXTS = [
    ("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2"), ("question", "sentence"),
    ("text", "text_pair"), ("text1", "text2"), ("text_a", "text_b"), ("sentence_a", "sentence_b"),
    ("text",), ("sentence",), ("review",), ("content",), ("tweet",), ("comment",),
]  # fmt: skip
TRUTHS = {"true": 1.0, "false": 0.0}
_ID_NAME = re.compile(r"(.*_)?(id|uid|uuid|idx)|id_.*|row|row_?(id|no|num|number)")
Kind = Literal["features", "vectors", "text", "images", "image files"]


@dataclass(frozen=True)
class NamedColumns:
    """What --label, --text and --drop say. `is_parquet` allows Hugging Face's layout, of one input among others.

    `features` are the columns that the model itself says it takes.
    """

    label: str | None = None
    text: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    is_parquet: bool = False


@dataclass(frozen=True)
class Roles:
    """`split` is a column that says which rows are for training. `reading` says all this to the user.

    `flaw` says why the features would not suit a network.
    """

    label: str
    kind: Kind
    inputs: list[str]
    split: str | None
    reading: str
    flaw: str | None = None


def roles_of(cells: Cells, named: NamedColumns) -> Roles:
    """Judged by the table's first rows."""
    dropped = [column_called(cells, name, "--drop") for name in named.drop]
    texts = [column_called(cells, name, "--text") for name in named.text]
    features = [column_called(cells, name.strip(), "it lacks a column of the model's") for name in named.features]
    columns = [name for name in cells.frame if name not in (*dropped, *texts, *features) and not _is_index(cells, name)]
    split = next((name for name in columns if _marks_splits(cells, name)), None)
    columns = [name for name in columns if name != split]
    label = column_called(cells, named.label, "--label") if named.label else _label(cells, columns)
    _require_header(cells, label)
    others = [name for name in columns if name != label]
    kind: Kind
    if features:
        kind, inputs = "features", features
    else:
        kind, inputs = ("text", texts) if texts else _inputs(cells, others, named.is_parquet)
    count = f"{len(inputs)} " if kind == "features" else ""
    reading = f"label {label!r}; {count}{kind} from {listed(map(repr, inputs), 6)}"
    if kind == "features" and not features and _holds_serial_numbers(cells, inputs[0]):
        doubt = f"{inputs[0]!r} may be an ID or an index. If the model does not take it, give --drop {inputs[0]!r}"
        warn("id_column", f"{cells.origin}: the feature {doubt}")
        reading += f"; {doubt}"
    return Roles(label, kind, inputs, split, reading, _flaw_of(cells, inputs) if kind == "features" else None)


def roles_of_inputs(cells: Cells, is_parquet: bool) -> Roles:
    """For a table whose labels do not matter, and may be missing."""
    columns = [name for name in cells.frame if name.lower() not in (*LABELS, "y") and not _is_index(cells, name)]
    kind, inputs = _inputs(cells, columns, is_parquet)
    return Roles("", kind, inputs, None, "", _flaw_of(cells, inputs) if kind == "features" else None)


def column_called(cells: Cells, name: str, purpose: str) -> str:
    """A column by its name, in any case."""
    found = [name] if name in cells.frame else [own for own in cells.frame if _loosely(own) == _loosely(name)]
    if len(found) != 1:
        raise InputError(f"{cells.origin}: {purpose}: {unknown('column', name, cells.frame)}")
    return found[0]


def _loosely(name: str) -> str:
    """LightGBM writes a space as an underscore."""
    return name.lower().replace(" ", "_")


def _label(cells: Cells, columns: list[str]) -> str:
    """By its name; or else the one column of short, repeated words; or else the number beside a text."""
    if len(columns) == 1:
        return columns[0]
    lower = {name.lower(): name for name in columns}
    by_name = [lower[name] for name in LABELS if name in lower]
    if by_name and by_name[0].lower() in LABELS[:3]:
        return by_name[0]
    worded = [name for name in columns if _holds_words(cells, name)]
    found = by_name or [name for name in worded if _repeats(cells, name)]
    if "y" in lower and (not found or ("x" not in lower and _repeats(cells, lower["y"]))):
        found = list(dict.fromkeys([*found, lower["y"]]))
    elif found and not by_name:
        # The words may be a feature, such as a person's sex, beside a label that is a number at either end.
        rivals = [name for name in (columns[0], columns[-1]) if _holds_class_numbers(cells, name)]
        if found != columns[-1:]:
            found += rivals
        elif rivals:
            warn("label_column", f"{cells.origin}: {found[0]!r} is the label, and not {rivals[0]!r}. See --label")
    if not found and _texts(cells, worded):
        found = [name for name in columns if name not in worded and not _is_id(cells, name)]
    if len(found) != 1:
        doubt = f"{listed(map(repr, found))} may each be" if found else f"none of {listed(columns, 6)} is plainly"
        raise InputError(f"{cells.origin}: {doubt} the label. Name it with --label.")
    return found[0]


def _inputs(cells: Cells, columns: list[str], is_parquet: bool) -> tuple[Kind, list[str]]:
    if not columns:
        raise InputError(f"{cells.origin}: it has no column beside the label. Add the inputs.")
    first_row = cells.frame[columns].iloc[0]
    images = [name for name, cell in first_row.items() if isinstance(cell, bytes)]
    arrays = images or [name for name, cell in first_row.items() if _is_vector(cell)]
    if arrays and (is_parquet or len(columns) == 1):
        if len(arrays) > 1:
            raise InputError(f"{cells.origin}: {listed(map(repr, arrays))} may each be the input. --drop all but one.")
        return "images" if images else "vectors", arrays
    worded = [name for name in columns if _holds_words(cells, name)]
    if paths := [name for name in worded if all(str(t).lower().endswith(EXTENSIONS) for t in cells.texts(name)[:20])]:
        return "image files", paths[:1]
    if texts := _texts(cells, worded):
        if unused := [name for name in worded if name not in texts and _holds_sentences(cells, name)]:
            warn("unused_columns", f"{cells.origin}: only {listed(texts)} is read, not {listed(unused)}. See --text")
        return "text", texts
    return "features", columns


def _flaw_of(cells: Cells, columns: list[str]) -> str | None:
    is_date = {name: cells.frame[name].dtype.kind in "Mm" for name in columns}
    wrong = [name for name in columns if is_date[name] or _holds_words(cells, name) or _is_id(cells, name)]
    if not wrong:
        return None
    return (
        f"{cells.origin}, row {cells.frame.index[0]}: {cells.texts(wrong[0])[0]!r} in column {wrong[0]!r} is an "
        f"ID, a date or a word, and this model needs numbers. Leave such columns out with --drop {','.join(wrong)!r}, "
        "or give the encoding of training with --scaler."
    )


def _texts(cells: Cells, worded: list[str]) -> list[str]:
    lower = {name.lower(): name for name in worded}
    if known := next((names for names in TEXTS if set(names) <= lower.keys()), None):
        return [lower[name] for name in known]
    found = [name for name in worded if _holds_sentences(cells, name) and not _is_id(cells, name)]
    if len(found) > 1:
        raise InputError(
            f"{cells.origin}: {listed(map(repr, found))} all hold text. Name one or two with --text, or --drop them."
        )
    return found


def _require_header(cells: Cells, label: str) -> None:
    """Without a header, the first example would be lost in its place. But a class may have its column's name."""
    if label not in cells.texts(label) or label.lower() in LABELS:
        return
    names_a_text = any((name.lower(),) in TEXTS for name in cells.frame)
    names_numbers = any(name[0].isalpha() and cells.numeric_share(name) == 1 for name in cells.frame)
    if not names_a_text and not names_numbers:
        raise InputError(f"{cells.origin}: its first row looks like an example. Add a header that names the columns.")


def _is_index(cells: Cells, name: str) -> bool:
    """The row numbers that pandas writes."""
    if re.fullmatch(r"Unnamed: 0(\.\d+)?|__index_level_\d+__", name):
        return True
    return name in ("index", "level_0") and cells.frame[name].is_unique


def _is_id(cells: Cells, name: str) -> bool:
    """An ID that repeats, such as a shop's, may be a category that the model takes."""
    return bool(_ID_NAME.fullmatch(words(name))) and not _repeats(cells, name)


def _marks_splits(cells: Cells, name: str) -> bool:
    if name.lower() not in ("split", "set", "subset", "partition", "usage"):
        return False
    values = {str(text).lower() for text in cells.texts(name)}
    if values & set(TRAIN_NAMES) and (strangers := values - {*TRAIN_NAMES, *TEST_NAMES}):
        raise InputError(f"{cells.origin}: column {name!r} has the split {min(strangers)!r}. Use train, test or val.")
    return values <= {*TRAIN_NAMES, *TEST_NAMES}


def _is_vector(cell: object) -> bool:
    return isinstance(cell, list | np.ndarray) and len(cell) > 0 and not isinstance(cell[0], str | dict)


def _holds_words(cells: Cells, name: str) -> bool:
    """Letters, or dates and other text that is mostly no number."""
    first = cells.frame[name].iloc[:50]
    texts = [cell for cell in first if isinstance(cell, str) and cell.strip() and cell.strip().lower() not in TRUTHS]
    return bool(texts) and Cells(cells.origin, first.to_frame()).numeric_share(name) < 0.5


def _holds_sentences(cells: Cells, name: str) -> bool:
    texts = [text or "" for text in cells.texts(name)]
    sentences = [text for text in texts if " " in text or len(text) > 24 or not text.isascii()]
    dates = [text for text in sentences if re.fullmatch(r"[-+\d/.: TZAPM]+", text)]
    return len(sentences) - len(dates) > len(texts) / 2 and not _repeats(cells, name)


def _holds_class_numbers(cells: Cells, name: str) -> bool:
    return _repeats(cells, name) and 2 <= _distinct_whole_numbers(cells, name) <= 10


def _holds_serial_numbers(cells: Cells, name: str) -> bool:
    return _distinct_whole_numbers(cells, name) == len(cells.frame) >= 10


def _distinct_whole_numbers(cells: Cells, name: str) -> int:
    """None count unless every cell is a whole number."""
    numbers = pd.to_numeric(cells.frame[name], errors="coerce").astype(float)
    return numbers.nunique() if (numbers % 1 == 0).all() else 0


def _repeats(cells: Cells, name: str) -> bool:
    return cells.frame[name].astype(str).nunique() <= max(2, len(cells.frame) / 2)
