"""What `assess` found, in words, as a page and as JSON."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vprobe.errors import listed, validated
from vprobe.files import check_suffix, jsonable, write_atomically
from vprobe.notes import Note
from vprobe.records.assessment import (
    STAND_INS,
    VALIDATION,
    Asked,
    ClassResult,
    DisputedExample,
    Interval,
    OnUnlabelled,
    ShownStandIn,
    Source,
)
from vprobe.records.check import Check
from vprobe.report import explaining, findings
from vprobe.report.summary import Gallery, ShownExamples, Summary
from vprobe.text_table import Table

SUFFIXES = (".html", ".json")
CLASSES_IN_A_TERMINAL = 8
OFFSETS_FROM_STAND_INS = " These are fitted on stand-ins, which can hide overconfidence, so prefer --validation."


@dataclass(frozen=True, repr=False, eq=False)
class Assessment:
    """The result of `assess`. It prints as a summary, and a notebook shows it as a page.

    Attributes:
        checkpoint: The model's file, or the name of its class if it was given as an object.
        evidence: What the model was judged on: "validation", "cross-validation" or "stand-ins".
        examples: The number of examples or stand-ins in that evidence.
        accuracy: The estimated test accuracy with its 90% interval, or None where vprobe cannot give one.
        reason: Why `accuracy` is None.
        baseline: The accuracy of always guessing the largest class.
        stand_in_accuracy: The plain accuracy on the evidence, whatever its source. `rank` orders models by it.
        temperature: The number to divide the logits by, to get calibrated probabilities.
        offsets: For each class's name, in the order of the logits, what to add to its logit after that division.
            It is None unless the probabilities favour a small class, as they do after training with class weights.
        overconfidence: An estimate of the model's mean confidence minus its accuracy, before the temperature.
        classes: Each class's recall, precision and usual confusions, the lowest recall first.
        label_doubt: A number for each training example, in their order. A larger one means a more doubtful label.
        disputed: Up to 24 training examples with the most doubtful labels.
        unlabelled_accuracy: The estimated accuracy on the unlabelled inputs with its 90% interval, if any were given.
        check: The self-check of the stand-ins. Real examples need none, and pass.
        notes: Warnings about the assessment.
        data: A sentence that names the data.
        stand_ins: The few stand-ins that the page shows, if stand-ins were the evidence.
        asked: If the validation set is a filled file of `ask`, the number of its labels and what they are worth.
            `accuracy` is then the accuracy on all of the unlabelled inputs.
        logits_formula: For an estimator, the code that gives the logits to which `temperature` applies.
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
    data: str
    stand_ins: list[ShownStandIn]
    asked: Asked | None = None
    logits_formula: str | None = None

    def to_dict(self, examples: ShownExamples = "stand-ins") -> dict[str, Any]:
        """The attributes as `--json` prints them: all but `label_doubt`, `stand_ins` and the pictures.

        Args:
            examples: Only with "training" does a disputed example keep its `content`. Otherwise that is None.
        """
        validated("examples", examples, ShownExamples)
        content = asdict(self)
        del content["label_doubt"], content["stand_ins"]
        for example in content["disputed"]:
            del example["picture"]
            if examples != "training":
                example["content"] = None
        return dict(jsonable(content))

    def save(self, path: str | Path, examples: ShownExamples = "stand-ins") -> None:
        """Write a page that needs no other file, or JSON.

        Args:
            path: A name that ends in .html or .json.
            examples: What the file may hold: "none"; a few "stand-ins", with images blurred; or also the disputed
                "training" examples, and the stand-ins sharp.
        """
        if check_suffix(Path(path), SUFFIXES) == ".html":
            write_atomically(Path(path), self.summary(examples).page())
        else:
            write_atomically(Path(path), json.dumps(self.to_dict(examples), indent=1) + "\n")

    def summary(self, examples: ShownExamples = "stand-ins") -> Summary:
        """The content of the page, which a notebook shows too. `examples` is as for `save`."""
        validated("examples", examples, ShownExamples)
        parts: list[Table | Gallery] = [*self._classes_tables()]
        if self.stand_ins and examples != "none":
            parts.append(findings.stand_ins_part(self.stand_ins, is_sharp=examples == "training"))
        if self.disputed:
            parts.append(findings.disputed_part(self.disputed, examples == "training", with_pictures=True))
        cautions = [f"{note}." for note in self.notes]
        return Summary(f"How good is {self.checkpoint}?", self._answer(), cautions, parts, self._closing(), self.data)

    def _answer(self) -> list[str]:
        """The paragraphs on top. Whoever gave unlabelled inputs asked about those, so they come first."""
        baseline = explaining.about_baseline(self.baseline)
        if self.accuracy is None:
            accuracy = [f"Test accuracy: no estimate, since {self.reason}.", baseline]
        else:
            what = f"Accuracy on the {self.asked.inputs:,} unlabelled inputs" if self.asked else "Test accuracy"
            accuracy = [f"{what}: about {self.accuracy}.", f"{explaining.about_interval(self.evidence)} {baseline}"]
        evidence = explaining.about_evidence(self.evidence, self.examples, self.check, self.asked)
        return [*self._about_unlabelled(), *accuracy, evidence]

    def _about_unlabelled(self) -> list[str]:
        found = self.unlabelled_accuracy
        if found is None or self.asked:
            return []
        told = f"vprobe can tell the two apart {found.distinguishability:.0%} of the time, where guessing gives 50%"
        difference = {
            True: f"The data differs from the training set: {told}",
            False: "No difference from the training set was found",
            None: "There are too few inputs to compare them with the training set",
        }[found.differs]
        if found.moved_shares is not None:
            difference = "The classes have other shares than in training, and the estimate allows for that"
        estimate = found.text()
        if found.if_shares_moved is not None:
            value, interval = found.cells()
            estimate = (
                f"{value} if the classes have the same shares as in training, and about {found.if_shares_moved:.0%} "
                f"if their shares have changed (90% interval: {interval})"
            )
        return [f"Accuracy on the unlabelled data: about {estimate}.", f"{difference}. {explaining.UNDER_CHANGE}"]

    def _closing(self) -> list[str]:
        lines = [str(self.check)] if self.evidence == STAND_INS else []
        if self.evidence == VALIDATION or self.accuracy:
            lines.append(self._about_scope())
        return [*lines, self._about_temperature()]

    def _about_scope(self) -> str:
        """A sentence that says for which data the estimates hold."""
        if self.asked:
            return "The estimates are for data like the unlabelled inputs."
        start = "Apart from the one on the unlabelled data, the" if self.unlabelled_accuracy else "The"
        if self.evidence == VALIDATION:
            return f"{start} estimates are for data like the validation set."
        return f"{start} estimates are for new data that is like the training set, with the same share of wrong labels."

    def _about_temperature(self) -> str:
        side = "above" if self.overconfidence > 0 else "below"
        off = f"the model's confidence is an estimated {abs(100 * self.overconfidence):.1f} points {side} its accuracy"
        logits = self.logits_formula or "the values before any softmax or sigmoid"
        divide = f"To calibrate them, divide the logits, which are {logits}, by a temperature of {self.temperature:.2f}"
        if self.offsets is not None:
            return f"Probabilities: they favour a small class. {divide}, and {self._about_offsets(self.offsets)}"
        if self.temperature == 1 and self.accuracy is None:
            return "Probabilities: vprobe cannot calibrate them without an estimate of accuracy."
        if self.temperature == 1:
            return f"Probabilities: {off}. That is within the error of the evidence, so vprobe suggests no temperature."
        return f"Probabilities: {off}. {divide}."

    def _about_offsets(self, offsets: dict[str, float]) -> str:
        text = f"add an offset: {listed(f'{offset:+.2f} for {name}' for name, offset in offsets.items())}."
        if len(offsets) == 2 and self.logits_formula is None:
            first, second = offsets.values()
            text += f" If the model has only one logit, its offset is {second - first:+.2f}."
        return text + (OFFSETS_FROM_STAND_INS if self.evidence == STAND_INS else "")

    def _classes_tables(self, most_rows: int | None = None) -> list[Table]:
        if self.check.obstacle:
            return []
        return [findings.classes_table("Classes, the weakest first", self.classes, self.evidence, most_rows)]

    def _text(self, with_contents: bool) -> str:
        parts: list[Table | Gallery] = [*self._classes_tables(CLASSES_IN_A_TERMINAL)]
        if self.disputed:
            parts.append(findings.disputed_part(self.disputed, with_contents, with_pictures=False))
        return replace(self.summary(), parts=parts).text()

    def __str__(self) -> str:
        return self._text(with_contents=True)

    def __repr__(self) -> str:
        # A notebook stores this text beside the page, so it holds no training example either.
        return self._text(with_contents=False)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
