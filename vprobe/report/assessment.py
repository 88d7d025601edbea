"""What `assess` found, in words, as a page and as JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vprobe.errors import listed
from vprobe.files import check_suffix, jsonable, write_atomically
from vprobe.notes import Note
from vprobe.records.assessment import (
    CROSS_VALIDATION,
    VALIDATION,
    Asked,
    ClassResult,
    DisputedExample,
    Interval,
    OnUnlabelled,
    Source,
    evidence_in_words,
)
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
        evidence: What it was judged on: "validation", "cross-validation" or "stand-ins".
        examples: The number of examples or stand-ins in that evidence.
        accuracy: Its estimated test accuracy, or None where no useful interval can be given.
        reason: Why `accuracy` is None.
        baseline: The accuracy of always guessing the largest class.
        stand_in_accuracy: Its accuracy on the evidence, as `rank` orders by it.
        temperature: The number to divide the logits by, for calibrated probabilities.
        offsets: By class, in the order of the outputs, what to add to the logits after that. It is None unless the
            probabilities favour a small class, as after training with class weights.
        overconfidence: Its mean confidence less its accuracy on the evidence, before the temperature.
        classes: Each class's estimated recall and usual confusions, the weakest first.
        label_doubt: A number for each training example, in their order. Larger is more disputed.
        disputed: The most disputed examples.
        unlabelled_accuracy: Its estimated accuracy on the unlabelled inputs, if any were given.
        check: The self-check of the stand-ins. Real examples need none, and pass.
        notes: Doubts about the assessment.
        asked: Where the validation set is the questions of `ask`, what they are worth. The `accuracy` is then that
            on all of the unlabelled inputs.
    """

    checkpoint: str
    evidence: Source
    examples: int
    accuracy: Interval | None
    reason: str | None
    baseline: float
    stand_in_accuracy: float
    temperature: float
    offsets: dict[str, float] | None
    overconfidence: float
    classes: list[ClassResult]
    label_doubt: np.ndarray
    disputed: list[DisputedExample]
    unlabelled_accuracy: OnUnlabelled | None
    check: Check
    notes: list[Note]
    asked: Asked | None = None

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
        tables = [] if self.check.obstacle else [self._classes_table(most_rows)]
        if self.disputed and not has_pictures:
            tables.append(self._disputed_table(most_rows))
        pictures = self.disputed if has_pictures else []
        baseline = f"Always guessing the largest class gets {self.baseline:.0%}."
        verdict = [self._about_accuracy(), baseline, *self._about_unlabelled(), self._about_temperature()]
        cautions = [f"{note}." for note in self.notes]
        title = f"How good is {self.checkpoint}?"
        return Summary(title, verdict, cautions, tables, self._about_method(), pictures)

    def _about_accuracy(self) -> str:
        if self.accuracy is None:
            return f"Test accuracy: no estimate, since {self.reason}."
        what = f"Accuracy on the {self.asked.inputs:,} unlabelled inputs" if self.asked else "Test accuracy"
        return f"{what}: about {self.accuracy}, from {self.asked or evidence_in_words(self.evidence, self.examples)}."

    def _about_unlabelled(self) -> list[str]:
        found = self.unlabelled_accuracy
        if found is None or self.asked:
            return []
        told = f"a probe tells the two apart {found.distinguishability:.0%} of the time, where guessing gives 50%"
        difference = {
            True: f"It differs from the training set: {told}",
            False: "No difference from the training set was found",
            None: "It is too small to compare with the training set",
        }[found.differs]
        if found.moved_shares is not None:
            difference = "Its classes have other shares than in training, and the estimate allows for that"
        return [f"Accuracy on the unlabelled data: about {found.value:.0%}. {difference}."]

    def _about_temperature(self) -> str:
        off = f"{abs(100 * self.overconfidence):.1f} points too {'sure' if self.overconfidence > 0 else 'unsure'}"
        divide = f"Divide the logits by a temperature of {self.temperature:.2f}"
        if self.offsets is not None:
            offsets = listed(f"{offset:+.2f} for {name}" for name, offset in self.offsets.items())
            return f"Probabilities: they favour a small class. {divide}, and add an offset: {offsets}."
        if self.temperature == 1 and self.accuracy is None:
            return "Probabilities: no temperature is given, for lack of evidence that can be trusted."
        if self.temperature == 1:
            return f"Probabilities: leave them. They seem {off}, which is within the error of the evidence."
        return f"Probabilities: {off}. {divide}."

    def _about_method(self) -> list[str]:
        if self.evidence == VALIDATION:
            return [f"The estimates are for data like the {'unlabelled inputs' if self.asked else 'validation set'}."]
        scope = "The estimates are for new data that is like the training set, in its wrong labels too."
        if self.evidence == CROSS_VALIDATION:
            return [f"The model was fitted again on parts of the training set, and tested on the rest. {scope}"]
        return [
            "Stand-ins are inputs made from the training set.",
            *([scope] if self.accuracy else []),
            str(self.check),
        ]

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
        if self.evidence == VALIDATION:
            table.notes.append(
                f"The examples are those in training. The recalls rest on {self.examples:,} others in all."
            )
        elif self.accuracy is None:
            table.notes.append("These recalls are no estimates. Their order says more than their size.")
        return table

    def _disputed_table(self, most_rows: int | None) -> Table:
        rows = [[str(each.row), each.label, each.preferred, each.content] for each in self.disputed[:most_rows]]
        header = ["example", "labelled", "looks like", ""]
        return Table("The most disputed training labels", header, rows, ["Examples count from 0."])

    def __repr__(self) -> str:
        return self.summary(LINES_IN_A_TERMINAL).text()

    def _repr_html_(self) -> str:
        return self.summary().fragment()
