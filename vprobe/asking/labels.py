"""Answered questions as evidence: their inputs are found again in the unlabelled data, and their labels weighed."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from vprobe.asking.matching import check_cells, labels_among
from vprobe.asking.questions import Questions
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.weighing import Weighing
from vprobe.data.examples import Data
from vprobe.data.unlabelled import keys_of, shown_cells
from vprobe.errors import QuestionsError
from vprobe.files import digest
from vprobe.inputs.base import Inputs
from vprobe.models.model import Model
from vprobe.notes import Note
from vprobe.plans.fit import is_near_chance
from vprobe.records.assessment import VALIDATION
from vprobe.records.check import Check
from vprobe.records.question import NO_CLASS, Question

# For recalls and the temperature, each answer is repeated by its weight, so many times on average.
REPEATS = 20
CHANGED = Note(
    "unlabelled_changed", "the unlabelled data has changed since `ask`, so the results describe the data as it was then"
)
GUESSING = Note(
    "doubtful_labels",
    "the model is no better than chance on your labels. Check that each label is in the right row, and names the "
    "right class",
)
EMPTY_ROUND = Note("empty_round", "the last round of questions has no label yet, so it is not used")


def data_key_of(keys: list[int]) -> int:
    """A hash of all inputs, in their order."""
    return int(digest(keys, 8), 16)


def classes_of(training: Data) -> list[str]:
    """What the user calls the classes that a label may name."""
    return training.names_of_outputs(int(training.train.labels.max()) + 1)


def _rows_by_key(questions: Questions, labels: dict[Question, int], keys: list[int]) -> dict[int, int]:
    """Where each input now stands in the unlabelled data. A labelled input that is gone is refused."""
    rows = {key: row for row, key in enumerate(keys)}
    for line, question in questions.by_line.items():
        if question in labels and question.key not in rows:
            raise QuestionsError(
                f"{questions.origin}, row {line}: the unlabelled data has changed since `ask`, and no longer has "
                "this input. Give that data as it was with --unlabelled, or empty the label."
            )
    return rows


class AskedLabels:
    """The questions that have a label, with their inputs. `notes` are the warnings about them."""

    def __init__(self, questions: Questions, inputs: Inputs, training: Data) -> None:
        numbers = {name: at for names in (training.class_names, classes_of(training)) for at, name in enumerate(names)}
        labels, keys = labels_among(questions, numbers), keys_of(inputs, training)
        rows = _rows_by_key(questions, labels, keys)
        self._weighing = Weighing(list(labels), list(set(questions.by_line.values()) - set(labels)))
        is_unchanged = {question.data_key for question in labels} == {data_key_of(keys)}
        places = [question.row if is_unchanged else rows[question.key] for question in self._weighing.questions]
        self._inputs = inputs.take(torch.tensor(places))
        self._labels = torch.tensor([labels[question] for question in self._weighing.questions])
        self._unknown = float(self._weighing.weights @ (self._labels < 0).numpy())
        if is_unchanged:
            check_cells(questions, shown_cells(inputs.take(questions.all_rows), training))
        self.notes = list(self._warnings(questions, is_unchanged))

    def _warnings(self, questions: Questions, is_unchanged: bool) -> Iterator[Note]:
        if not is_unchanged:
            yield CHANGED
        if max(question.round for question in questions.by_line.values()) > self._weighing.questions[-1].round:
            yield EMPTY_ROUND
        if self._weighing.skipped:
            text = f"skipped questions stand for {self._weighing.skipped:.1%} of the inputs, which widens the interval"
            yield Note("skipped_questions", f"{text}. Label them, or write {NO_CLASS} where none fits")
        if self._unknown:
            text = f"about {self._unknown:.1%} of the inputs are of no known class. The accuracy counts them as wrong"
            yield Note("unknown_classes", text)

    def evidence_on(self, model: Model) -> Evidence:
        """The model's answers on the inputs of a known class, in the proportions of the unlabelled data."""
        repeats = torch.tensor(REPEATS * len(self._labels) * self._weighing.weights).round().clamp_min(1).long()
        places = torch.repeat_interleave(repeats * (self._labels >= 0))
        logits, check = model.logits(self._inputs), Check(True, examples=len(self._labels))
        weighed = self._weighing.weighed((logits.argmax(1) == self._labels).double().numpy())
        evidence = Evidence(VALIDATION, logits[places], self._labels[places], places, check)
        notes = (GUESSING,) if is_near_chance(evidence.tally.metrics()["balanced_accuracy"], model.classes) else ()
        return replace(evidence, weighed=weighed, unknown_share=self._unknown, notes=notes)
