"""The table of questions, as `ask` writes it and as people return it (docs/reference/formats.md)."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from vprobe.asking.page import page_of
from vprobe.cache import Cache
from vprobe.data.loading import is_table_file, known_name
from vprobe.errors import QuestionsError, UsageError
from vprobe.files import check_suffix, jsonable, read_text, write_atomically
from vprobe.inputs.base import Inputs, loose_name
from vprobe.inputs.frames import Frame
from vprobe.records.question import CODE, LABEL, OWN_COLUMNS, ROW, SOURCE, Question, decoded
from vprobe.report.markup import csv_text, guarded
from vprobe.tables.files import read_tables

# The name of each file that was saved, by the keys of its inputs.
_SAVED: Cache[str] = Cache("questions", str)


@dataclass(frozen=True, repr=False, eq=False)
class Questions:
    """The result of `ask`, with any labels that are filled in. `rank`, `assess` and `ask` take it as `validation`.

    Attributes:
        table: The text of the file, with the questions of every round.
        unlabelled: The data that they are about.
        origin: What a message calls the table.
        classes: The names that a label may have.
        inputs: The unlabelled data as it was read, for the page's pictures.
    """

    table: pd.DataFrame
    unlabelled: Any
    origin: str = "the questions"
    classes: Sequence[str] = ()
    inputs: Inputs | None = None

    @property
    def rows(self) -> np.ndarray:
        """Which of the unlabelled inputs the latest round asks about, counting from 0."""
        return np.array([self.by_line[line].row for line in self._latest_lines()])

    @property
    def all_rows(self) -> torch.Tensor:
        """The inputs that all rounds ask about, in the table's order."""
        return torch.tensor([question.row for question in self.by_line.values()])

    def answered(self, labels: Any) -> "Questions":
        """Fill in the latest round.

        Args:
            labels: A class for each of the `rows`, in their order. None skips a question, and "no-class" marks an
                input that has none of the classes.

        Returns:
            The questions with these labels.
        """
        lines, table = self._latest_lines(), self.table.copy()
        if isinstance(labels, pd.Series | pd.DataFrame):
            index = self.unlabelled.index[self.rows] if hasattr(self.unlabelled, "iloc") else self.rows
            is_counted = labels.index.equals(pd.RangeIndex(len(labels)))
            if set(labels.index) == set(index) and list(labels.index) != list(index) and not is_counted:
                raise UsageError(
                    "the labels' index is in another order than the questions. Give one label for each of "
                    "questions.rows, in that order. For a DataFrame of inputs, that is "
                    "labels.loc[inputs.index[questions.rows]]."
                )
            labels = labels.astype(object).where(labels.notna(), None).to_numpy()
        cells = np.array(jsonable(labels), object).ravel()
        if len(cells) != len(lines):
            raise UsageError(f"give a list of {len(lines):,} labels, one for each of the rows. None skips a question.")
        table.loc[lines, LABEL] = ["" if cell is None else str(cell) for cell in cells]
        return replace(self, table=table)

    def save(self, path: str | Path) -> Path | None:
        """Write the questions, and for images a page to label them on. Nothing that a file holds is overwritten.

        Args:
            path: A name that ends in .csv.

        Returns:
            The page, if there is one.
        """
        path, beside = Path(path), Path(path).with_suffix(".html")
        check_suffix(path, [".csv"])
        images = self.inputs if self.inputs and self.inputs.picture(0) is not None else None
        if path.exists() and not self._keeps_all_of(path):
            remedy = "Give --out another name, and any filled file as --validation."
            raise UsageError(f"{path}: writing it would lose labels or other text in it. {remedy}")
        if images and beside.exists() and CODE.encode() not in beside.read_bytes():
            raise UsageError(f"{beside}: the page for labelling would replace this file. Give --out another name.")
        if images:
            write_atomically(beside, page_of(self.table, self.by_line, images, self.classes, path.name))
        write_atomically(path, self._csv(), is_update=True)
        if self.inputs and len(self.inputs) > len(self.by_line):
            _SAVED.put(_key_of(self.inputs.take(self.all_rows)), path.name)
        return beside if images else None

    def _csv(self) -> str:
        text = csv_text([self.table.columns, *self.table.to_numpy()])
        return text if text.isascii() else f"\ufeff{text}"  # Excel reads UTF-8 only after a byte order mark.

    def _keeps_all_of(self, path: Path) -> bool:
        """Whether a file holds only questions, whose labels and added cells these have too."""
        old = questions_in(path, "any data")
        if old is None or _filled_lines(read_text(path)) > _filled_lines(old._csv()):
            return False
        is_all_drawn = set(old.table) <= set(self.table) and not old.table[LABEL].str.strip().any()
        return is_all_drawn or _filled_cells(old.table) <= _filled_cells(self.table)

    @cached_property
    def by_line(self) -> dict[int, Question]:
        """The question in each row of the table, by the number that a spreadsheet shows."""
        found: dict[int, Question] = {}
        for line, row, label, code in self.table[[ROW, LABEL, CODE]].map(str.strip).itertuples():
            if not (label or code):
                continue
            question = decoded(code.lower().lstrip("'"))
            if question is None or re.sub(r"[.,]0{1,2}$|\D", "", row) != str(question.row):
                raise QuestionsError(
                    f"{self.origin}, row {line}: its {CODE} is not the one that `ask` wrote for {ROW} {row!r}. "
                    "Restore the row, and sort only whole rows."
                )
            found[line] = question
        distinct = set(found.values())
        if len({(each.round, each.turn) for each in distinct}) < len(distinct):
            raise QuestionsError(
                f"{self.origin}: it joins the files of separate calls of `ask`. Give one of them, and add to it with "
                "`vprobe ask --validation FILE`."
            )
        return found

    def _latest_lines(self) -> list[int]:
        latest = max(question.round for question in self.by_line.values())
        return [line for line, question in self.by_line.items() if question.round == latest]

    def __repr__(self) -> str:
        return f"{len(self.by_line):,} questions, of which {(self.table[LABEL] != '').sum():,} have a label"


def refuse_bare_questions(inputs: Inputs, origin: str) -> None:
    """Refuse a validation file whose inputs are those of saved questions, since it has lost their weights."""
    if name := _SAVED.get(_key_of(inputs)):
        cause = (
            f"its inputs are those that `ask` wrote to {name}, which are harder than most, so a plain mean over them "
            "would be too low"
        )
        raise QuestionsError(f"{origin}: {cause}. Put the labels into that file, with all of its columns.")


def _key_of(inputs: Inputs) -> list[object]:
    return [len(inputs), int(inputs.keys.exact.sum())]


def _filled_lines(text: str) -> int:
    """The number of lines that hold a word, without the line in which Excel states the delimiter."""
    return sum(bool(re.search(r"\w", line)) for line in text.removeprefix("sep=").splitlines())


def _filled_cells(table: pd.DataFrame) -> set[tuple[str, str, str]]:
    rows = table.to_dict("records")
    return {(row[CODE], column, guarded(cell)) for row in rows for column, cell in row.items() if cell.strip()}


def questions_in(validation: Any, unlabelled: Any) -> Questions | None:
    """The questions that a `validation` argument holds, if it holds any. `unlabelled` overrides the data they name."""
    if isinstance(validation, Questions):
        return validation if unlabelled is None else replace(validation, unlabelled=unlabelled)
    frames = [Frame.of("the questions", validation)] if isinstance(validation, pd.DataFrame) else []
    if isinstance(validation, str | os.PathLike) and is_table_file(path := Path(validation).expanduser()):
        frames = [Frame.of(table.origin, table.frame, reread=table.written) for table in read_tables(path)]
    frame = next((each for each in frames if {ROW, CODE, SOURCE} & set(map(loose_name, each.cells))), None)
    if frame is None:
        return None
    if lacking := set(OWN_COLUMNS) - set(map(loose_name, frame.cells)):
        raise QuestionsError(f"{frame.origin}: it lacks a column that `ask` wrote, {min(lacking)}. Restore it.")
    own = {frame.called(name, "two columns have one name"): name for name in OWN_COLUMNS}
    table = frame.all_written().rename(columns=own)
    if table.empty:
        raise QuestionsError(f"{frame.origin}: it has a header and no questions. Give the whole file.")
    source = next(filter(None, table[SOURCE].str.strip()), "")
    # A file that comes back from someone else must not name code to run.
    is_found = ".py:" not in source and (os.path.exists(source) or known_name(source))
    if unlabelled is None and not is_found:
        raise QuestionsError(
            f"{frame.origin}: the unlabelled data that these questions came from is not found. Give its present path "
            "with --unlabelled."
        )
    return Questions(table, source if unlabelled is None else unlabelled, frame.origin)
