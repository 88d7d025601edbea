"""Which of a data table's columns holds the label, and which the inputs."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from vprobe.data.examples import NamedColumns
from vprobe.data.folders import EXTENSIONS, TEST_NAMES, TRAIN_NAMES
from vprobe.errors import InputError, UsageError, listed
from vprobe.inputs.base import loose_name
from vprobe.inputs.frames import Frame
from vprobe.notes import warn

LABELS = ("label", "labels", "fine_label", "target", "class", "category", "intent", "sentiment", "species")
TEXTS = [
    ("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2"), ("question", "sentence"),
    ("text", "text_pair"), ("text1", "text2"), ("text_a", "text_b"), ("sentence_a", "sentence_b"),
    ("text",), ("sentence",), ("review",), ("content",), ("tweet",), ("comment",),
]  # fmt: skip
CELLS_JUDGED = 100_000
_ID_NAME = re.compile(r"(.*[^a-z])?(id|uid|uuid|idx)|id[^a-z].*|row|row.?(id|no|num|number)")
# A cell that is a number in some spelling, a truth value, or a sign for an empty cell.
_NO_WORD = re.compile(r"[-+−]?([\d\s.,'’]+(e[-+]?\d+)?\s?%?|inf)|true|false|nan|n/?a|none|null|[-—]*", re.IGNORECASE)
Content = Literal["features", "vectors", "text", "images", "image files"]


@dataclass(frozen=True)
class Roles:
    """The part that each column of a table plays.

    Attributes:
        label: The column of labels, unless those come apart from the table.
        content: What the columns `inputs` hold.
        split: A column that says which rows are for training.
        flaw: Why the features would not suit a network.
    """

    label: str | None
    content: Content
    inputs: tuple[str, ...]
    split: str | None = None
    flaw: str | None = None

    def __str__(self) -> str:
        label = f"label {self.label!r}; " if self.label else ""
        count = f"{len(self.inputs)} " if self.content == "features" else ""
        return f"{label}{count}{self.content} from {listed(map(repr, self.inputs), 6)}"


def roles_of(frame: Frame, named: NamedColumns, has_label: bool = True) -> Roles:
    """The roles that the user names, and else those that the table's first rows show."""
    frame = frame.part(slice(max(100, CELLS_JUDGED // max(1, frame.cells.shape[1]))))
    dropped = _columns_called(frame, named.drop, "--drop")
    texts = _columns_called(frame, named.text, "--text")
    if len(texts) > 2:
        raise UsageError(f"--text {named.text}: give one column, or two for pairs.")
    features = [frame.needed(name) for name in named.features or ()]
    if features and (set(dropped) & set(features) or set(texts) - set(features)):
        raise InputError(f"the model names its own columns ({listed(features)}). Leave out --text and --drop.")
    groups = [name for name in frame.cells if named.groups and loose_name(name) == loose_name(named.groups)]
    taken = {*dropped, *texts, *features, *groups}
    columns = [name for name in frame.cells if name not in taken and not _is_index(frame, name)]
    split = next((name for name in columns if _marks_splits(frame, name)), None)
    columns = [name for name in columns if name != split]
    label = _label(frame, named.label, columns) if has_label else None
    others = [name for name in columns if name != label]
    content: Content
    if features:
        content, inputs = "features", [name for name in frame.cells if name in features]
    else:
        content, inputs = ("text", texts) if texts else _inputs(frame, others)
    if content == "features" and not features and _holds_serial_numbers(frame, inputs[0]):
        doubt = f"{inputs[0]!r} may be an ID or an index. If the model does not take it, give --drop {inputs[0]!r}"
        warn("id_column", f"{frame.origin}: the feature {doubt}")
    return Roles(label, content, tuple(inputs), split, _flaw_of(frame, inputs) if content == "features" else None)


def _columns_called(frame: Frame, names: str | None, flag: str) -> list[str]:
    if names in frame.cells:
        return [str(names)]
    return [frame.called(name.strip(), flag) for name in names.split(",")] if names else []


def _label(frame: Frame, named: str | None, columns: list[str]) -> str:
    """The column of labels. Without a header, the first example would be lost in its place, so that is refused."""
    label = frame.called(named, "--label") if named else _likely_label(frame, columns)
    # A class may have its column's name, where other names show that there is a header.
    if label.lower() not in LABELS and label in _texts_in(frame, label):
        names_a_text = any((name.lower(),) in TEXTS for name in frame.cells)
        if not names_a_text and not any(name[:1].isalpha() and frame.holds_numbers(name) for name in frame.cells):
            raise InputError(f"{frame.origin}: its first row looks like an example. Add a header that names columns.")
    return label


def _likely_label(frame: Frame, columns: list[str]) -> str:
    """The column with a label's name; or else the one of short, repeated words; or else the number beside a text."""
    if not columns:
        raise InputError(f"{frame.origin}: every column is an input or is dropped. Name the label with --label.")
    if len(columns) == 1:
        return columns[0]
    lower = {name.lower(): name for name in columns}
    by_name = [lower[name] for name in LABELS if name in lower]
    if by_name and by_name[0].lower() in LABELS[:3]:
        return by_name[0]
    worded = [name for name in columns if _holds_words(frame, name)]
    found = by_name or [name for name in worded if _repeats(frame, name)]
    if "y" in lower and (not found or ("x" not in lower and _repeats(frame, lower["y"]))):
        found = list(dict.fromkeys([*found, lower["y"]]))
    elif found and not by_name:
        # The words may be a feature, such as a person's sex, beside a label that is a number at either end.
        rivals = [name for name in (columns[0], columns[-1]) if _holds_class_numbers(frame, name)]
        if found != columns[-1:]:
            found += rivals
        elif rivals:
            warn(
                "label_column",
                f"{frame.origin}: {found[0]!r} is taken as the label, and not {rivals[0]!r}. To choose, give --label",
            )
    if not found and _text_columns(frame, worded):
        found = [name for name in columns if name not in worded and not _is_id(frame, name)]
    if len(found) != 1:
        doubt = f"{listed(map(repr, found))} may each be" if found else f"none of {listed(columns, 6)} is plainly"
        raise InputError(f"{frame.origin}: {doubt} the label. Name it with --label.")
    return found[0]


def _inputs(frame: Frame, columns: list[str]) -> tuple[Content, list[str]]:
    """What the inputs are, and which of these columns hold them."""
    if not columns:
        raise InputError(f"{frame.origin}: it has no column beside the label. Add the inputs.")
    first_row = frame.cells[columns].iloc[0]
    images = [name for name, cell in first_row.items() if isinstance(cell, bytes | memoryview)]
    arrays = images or [name for name, cell in first_row.items() if _is_vector(cell)]
    # In Hugging Face's layout, the other columns of a file only describe the input.
    if arrays and (frame.reread or len(columns) == 1):
        if len(arrays) > 1:
            raise InputError(
                f"{frame.origin}: {listed(map(repr, arrays))} may each be the input. Leave out all but one with --drop."
            )
        return "images" if images else "vectors", arrays
    worded = [name for name in columns if _holds_words(frame, name)]
    if paths := [name for name in worded if all(t.lower().endswith(EXTENSIONS) for t in _texts_in(frame, name)[:20])]:
        return "image files", paths[:1]
    if texts := _text_columns(frame, worded):
        if unused := [name for name in worded if name not in texts and _holds_sentences(frame, name)]:
            warn(
                "unused_columns",
                f"{frame.origin}: only {listed(texts)} is read, not {listed(unused)}. To choose other columns, give "
                "--text",
            )
        return "text", texts
    return "features", columns


def _flaw_of(frame: Frame, columns: list[str]) -> str | None:
    is_date = {name: frame.cells[name].dtype.kind in "Mm" for name in columns}
    wrong = [name for name in columns if is_date[name] or _holds_words(frame, name) or _is_id(frame, name)]
    if not wrong:
        return None
    return (
        f"{frame.where(0)}: {_texts_in(frame, wrong[0])[0]!r} in column {wrong[0]!r} is an ID, a date or a word, "
        f"and this model needs numbers. Leave such columns out with --drop {','.join(wrong)!r}, "
        "or give the encoding of training with --scaler."
    )


def _text_columns(frame: Frame, worded: list[str]) -> list[str]:
    lower = {name.lower(): name for name in worded}
    if known := next((names for names in TEXTS if set(names) <= lower.keys()), None):
        return [lower[name] for name in known]
    found = [name for name in worded if _holds_sentences(frame, name) and not _is_id(frame, name)]
    if len(found) > 1:
        raise InputError(
            f"{frame.origin}: {listed(map(repr, found))} all hold text. Name one or two with --text, or --drop them."
        )
    return found


def _texts_in(frame: Frame, name: str) -> list[str]:
    return ["" if cell is None or cell is np.nan else str(cell).strip() for cell in frame.cells[name].tolist()]


def _is_index(frame: Frame, name: str) -> bool:
    """Whether a column holds the row numbers that pandas writes."""
    if re.fullmatch(r"Unnamed: 0(\.\d+)?|__index_level_\d+__", name):
        return True
    return name in ("index", "level_0") and frame.cells[name].is_unique


def _is_id(frame: Frame, name: str) -> bool:
    """Whether a column is named as an ID and does not repeat. One that does, such as a shop's, may be a category."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    return bool(_ID_NAME.fullmatch(words)) and not _repeats(frame, name)


def _marks_splits(frame: Frame, name: str) -> bool:
    if name.lower() not in ("split", "set", "subset", "partition", "usage"):
        return False
    values = {text.lower() for text in _texts_in(frame, name)}
    if values & set(TRAIN_NAMES) and (strangers := values - {*TRAIN_NAMES, *TEST_NAMES}):
        raise InputError(f"{frame.origin}: column {name!r} has the split {min(strangers)!r}. Use train, test or val.")
    return values <= {*TRAIN_NAMES, *TEST_NAMES}


def _is_vector(cell: object) -> bool:
    return isinstance(cell, list | np.ndarray) and len(cell) > 0 and not isinstance(cell[0], str | dict)


def _holds_words(frame: Frame, name: str) -> bool:
    """Whether most of a column's first cells are text that is no number, such as words or dates."""
    texts = [cell.strip() for cell in frame.cells[name].dropna()[:50] if isinstance(cell, str) and cell.strip()]
    return 2 * sum(not _NO_WORD.fullmatch(text) for text in texts) > len(texts)


def _holds_sentences(frame: Frame, name: str) -> bool:
    texts = _texts_in(frame, name)
    sentences = [text for text in texts if " " in text or len(text) > 24 or not text.isascii()]
    dates = [text for text in sentences if re.fullmatch(r"[-+\d/.: TZAPM]+", text)]
    return len(sentences) - len(dates) > len(texts) / 2 and not _repeats(frame, name)


def _holds_class_numbers(frame: Frame, name: str) -> bool:
    return _repeats(frame, name) and 2 <= _distinct_whole_numbers(frame, name) <= 10


def _holds_serial_numbers(frame: Frame, name: str) -> bool:
    return _distinct_whole_numbers(frame, name) == len(frame) >= 10


def _distinct_whole_numbers(frame: Frame, name: str) -> int:
    """The number of a column's values if all are whole numbers, and else 0."""
    numbers = frame.numbers(name) if frame.holds_numbers(name) else pd.Series([np.nan])
    return numbers.nunique() if (numbers % 1 == 0).all() else 0


def _repeats(frame: Frame, name: str) -> bool:
    return len(set(_texts_in(frame, name))) <= max(2, len(frame) / 2)
