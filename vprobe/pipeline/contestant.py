"""One model in a race: what it has answered so far, and how it answers more."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from vprobe.cache import Cache
from vprobe.measures.gap_score import chosen_stand_ins
from vprobe.measures.subject import Subject
from vprobe.pipeline.doubts import checked_sample, on_sample
from vprobe.pipeline.entrants import Entrant
from vprobe.pipeline.measurement import Measurement
from vprobe.records.check import Check
from vprobe.records.estimate import Answers
from vprobe.records.record import Record
from vprobe.standins.making import StandIns
from vprobe.standins.neutral import as_inputs
from vprobe.standins.scoring import Tally
from vprobe.stats.racing import Lane, Score
from vprobe.tables.model import Model

FIRST_ROUND = 250
# A metric that counts each class alike is first judged once the rarest class has so many stand-ins.
FEWEST_IN_A_CLASS = 10
# So many training examples show whether the models that finish come from different folds.
FINISHERS_SAMPLE = 2000


@dataclass
class Sheet:
    """All that is stored of a model's race. `counts` are the stand-ins seen by the end of each round."""

    record: Record
    inputs: str
    counts: list[int]
    shares: list[float]
    checks: dict[str, Check]
    predictions: list[int] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)


_SHEETS = Cache("races", Sheet)


class Contestant:
    """Making it runs the first round. What was stored earlier saves work, and changes no result."""

    def __init__(self, entrant: Entrant, metric: str) -> None:
        self.entrant = entrant
        stored = entrant.key and _SHEETS.get(entrant.key)
        if stored:
            self.sheet = stored
        else:
            with entrant.opened() as measurement:
                self.sheet = _new_sheet(measurement, entrant.recipe)
                self._answer(measurement, self._first_round(metric))
        self._next_round = self._first_round(metric)
        self.lane = Lane(self.sheet.inputs, len(self.sheet.counts) - self._next_round)
        self.advance()

    @property
    def model(self) -> Model:
        """What is known of the model, under its present name."""
        record = self.sheet.record
        checkpoint = replace(record.checkpoint, path=self.entrant.name)
        return Model.of(replace(record, checkpoint=checkpoint, hparams=self.entrant.hparams), self.entrant.name, "")

    def advance(self) -> None:
        """Add the next round's score to its lane."""
        if self._next_round >= len(self.sheet.scores):
            with self.entrant.opened() as measurement:
                self._answer(measurement, self._next_round)
        self.lane.scores.append(self.sheet.scores[self._next_round])
        self._next_round += 1

    def _first_round(self, metric: str) -> int:
        counts = self.sheet.counts
        fewest = 0 if metric == "accuracy" else FEWEST_IN_A_CLASS / min(self.sheet.shares)
        return next((place for place, count in enumerate(counts) if count >= fewest), len(counts) - 1)

    def _answer(self, measurement: Measurement, last_round: int) -> None:
        """Answer the stand-ins up to the end of this round."""
        sheet, subject = self.sheet, measurement.subject
        made = chosen_stand_ins(subject, None, self.entrant.recipe).made
        new = made.split.subset(made.spread_order()[len(sheet.predictions) : sheet.counts[last_round]])
        sheet.predictions += subject.scoring(as_inputs(new, subject.train)).predictions.tolist()
        for count in sheet.counts[len(sheet.scores) : last_round + 1]:
            sheet.scores.append(score_of(torch.tensor(sheet.predictions[:count]), made, subject.classes))
        if last_round == len(sheet.counts) - 1:
            sheet.record.train_answers = _answers(on_sample(subject, FINISHERS_SAMPLE), measurement)
        if self.entrant.key:
            _SHEETS.put(self.entrant.key, sheet)


def score_of(predictions: Tensor, made: StandIns, classes: int) -> Score:
    """From the predictions for the first stand-ins in their spread order."""
    labels = made.labels[made.spread_order()[: len(predictions)]]
    tally = Tally.of(predictions, labels, classes, copies=max(1, len(predictions) // len(made.source_rows)))
    metrics = {metric: round(value, 12) for metric, value in tally.metrics().items()}
    return Score(len(predictions), metrics, {name: values.tolist() for name, values in tally.pseudo_values().items()})


def _new_sheet(measurement: Measurement, recipe: str) -> Sheet:
    subject = measurement.subject
    chosen = chosen_stand_ins(subject, None, recipe)
    made, record = chosen.made, measurement.description()
    sample, doubts = checked_sample(subject, measurement.data.class_names)
    record.train_answers = _answers(sample, measurement)
    record.notes = [*doubts, *record.notes, *made.notes]
    shares = made.split.labels.unique(return_counts=True)[1] / len(made.split)
    return Sheet(record, made.key(subject.seed), counts_of(made), shares.tolist(), chosen.checks)


def _answers(sample: Subject, measurement: Measurement) -> Answers:
    return Answers.of(sample.outcomes.correct.cpu(), f"a sample of {measurement.identity.train}")


def counts_of(made: StandIns) -> list[int]:
    """The stand-ins seen by the end of each round. Beyond one from each source, a round takes whole copies."""
    sources = len(made.source_rows)
    doubling = (FIRST_ROUND * 2**power for power in range(16))
    whole_copies = {sources * min(copies, made.copies) for copies in (1, 2, made.copies)}
    return [*(count for count in doubling if 1.3 * count < sources), *sorted(whole_copies)]
