"""What `assess` found, in words, as a page and as JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vprobe.errors import listed
from vprobe.files import check_suffix, jsonable, write_atomically
from vprobe.notes import Note
from vprobe.records.assessment import ClassResult, DisputedExample, Interval, OnUnlabelled
from vprobe.records.check import Check
from vprobe.report.summary import Summary
from vprobe.text_table import Table

SUFFIXES = (".html", ".json")
LINES_IN_A_TERMINAL = 8


@dataclass(frozen=True, repr=False, eq=False)
class Assessment:
    """The result of `assess`. It prints as a summary, and a notebook shows it as a page.

    Attributes:
        checkpoint: The model's file, or else its kind.
        accuracy: Its estimated test accuracy, or None where no useful interval can be given.
        reason: Why `accuracy` is None.
        stand_in_accuracy: Its accuracy on stand-ins, as `rank` orders by it.
        temperature: The number to divide the logits by, for calibrated probabilities.
        overconfidence: Its mean confidence on stand-ins less its accuracy on them, before the temperature.
        classes: Each class's estimated recall and usual confusions, the weakest first.
        label_doubt: A number for each training example, in their order. Larger is more disputed.
        disputed: The most disputed examples.
        unlabelled_accuracy: Its estimated accuracy on the unlabelled inputs, if any were given.
        check: The self-check of the stand-ins.
        notes: Doubts about the assessment.
    """

    checkpoint: str
    accuracy: Interval | None
    reason: str | None
    stand_in_accuracy: float
    temperature: float
    overconfidence: float
    classes: list[ClassResult]
    label_doubt: np.ndarray
    disputed: list[DisputedExample]
    unlabelled_accuracy: OnUnlabelled | None
    check: Check
    notes: list[Note]

    def to_dict(self) -> dict[str, Any]:
        """The attributes as `--json` prints them: all but `label_doubt` and the pictures."""
        content = asdict(self)
        del content["label_doubt"]
        for example in content["disputed"]:
            del example["picture"]
        return dict(jsonable(content))

    def save(self, path: str | Path) -> None:
        """Write a page that needs no other file, or JSON.

        Args:
            path: A name that ends in .html or .json.
        """
        is_page = check_suffix(Path(path), SUFFIXES) == ".html"
        write_atomically(Path(path), self.summary().page() if is_page else json.dumps(self.to_dict(), indent=1) + "\n")

    def summary(self, most_rows: int | None = None) -> Summary:
        """The verdict above the tables. With `most_rows` it is for a terminal, and has no pictures."""
        has_pictures = most_rows is None and any(example.picture for example in self.disputed)
        tables = [self._classes_table(most_rows)]
        if self.disputed and not has_pictures:
            tables.append(self._disputed_table(most_rows))
        pictures = self.disputed if has_pictures else []
        verdict = [self._about_accuracy(), *self._about_unlabelled(), self._about_temperature()]
        cautions = [f"{note}." for note in self.notes]
        title = f"How good is {self.checkpoint}?"
        return Summary(title, verdict, cautions, tables, [self._about_method(), str(self.check)], pictures)

    def _about_accuracy(self) -> str:
        if self.accuracy is None:
            return f"Test accuracy: no estimate, since {self.reason}."
        return f"Test accuracy: about {self.accuracy}."

    def _about_unlabelled(self) -> list[str]:
        found = self.unlabelled_accuracy
        if found is None:
            return []
        told = f"a probe tells the two apart {found.distinguishability:.0%} of the time, where guessing gives 50%"
        difference = {
            True: f"It differs from the training set: {told}",
            False: "No difference from the training set was found",
            None: "It is too small to compare with the training set",
        }[found.differs]
        if found.moved_shares is not None:
            difference = "Its classes have other shares than in training, and the estimate allows for that"
        return [f"Accuracy on the unlabelled data: about {found.value:.1%}. {difference}."]

    def _about_temperature(self) -> str:
        off = f"{abs(100 * self.overconfidence):.1f} points too {'sure' if self.overconfidence > 0 else 'unsure'}"
        if self.temperature == 1 and self.accuracy is None:
            return f"Probabilities: {off} on stand-ins, which may say little of real data. No temperature is given."
        if self.temperature == 1:
            return f"Probabilities: leave them. They are {off} on stand-ins, which is within the error of stand-ins."
        return f"Probabilities: {off}. Divide the logits by a temperature of {self.temperature:.2f}."

    def _about_method(self) -> str:
        if self.check.is_of_real_examples:
            return "The interval counts sampling error alone."
        return (
            f"The model gets {self.stand_in_accuracy:.1%} of the stand-ins right, which are inputs made from the "
            "training set. The estimates are for new data that is like the training set, in its wrong labels too."
        )

    def _classes_table(self, most_rows: int | None) -> Table:
        rows = [
            [
                result.name,
                f"{result.examples:,}",
                "n/a" if result.recall is None else f"{result.recall:.0%}",
                listed(f"{name} ({share:.0%})" for name, share in result.confusions.items()),
            ]
            for result in self.classes
        ]
        table = Table("Classes, the weakest first", ["class", "examples", "recall", "taken for"], rows[:most_rows])
        if len(table.rows) < len(rows):
            table.notes.append(f"{len(rows) - len(table.rows)} more are on the page that --out FILE.html writes.")
        if self.accuracy is None:
            table.notes.append("These are recalls on stand-ins. Their order says more than their size.")
        return table

    def _disputed_table(self, most_rows: int | None) -> Table:
        rows = [[str(each.row), each.label, each.preferred, each.content] for each in self.disputed[:most_rows]]
        header = ["example", "labelled", "looks like", ""]
        return Table("The most disputed training labels", header, rows, ["Examples count from 0."])

    def __repr__(self) -> str:
        return self.summary(LINES_IN_A_TERMINAL).text()

    def _repr_html_(self) -> str:
        return self.summary().fragment()
