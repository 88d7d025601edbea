"""The three things that a race asks of a real model: to enter, to answer stand-ins, and to answer training examples."""

from dataclasses import replace

import torch
from torch import Tensor

from vprobe.cache import Cache
from vprobe.files import jsonable
from vprobe.measures.gap_score import chosen_stand_ins
from vprobe.measures.subject import Subject
from vprobe.pipeline.doubts import checked_sample, on_sample
from vprobe.pipeline.entrants import Entrant
from vprobe.records.estimate import Answers
from vprobe.standins.making import StandIns
from vprobe.standins.neutral import as_inputs
from vprobe.standins.scoring import Tally
from vprobe.stats.racing import Contestant
from vprobe.stats.ranking import Score
from vprobe.tables.model import ModelRow

FIRST_ROUND = 250
# So many training examples show whether models come from different folds.
FOLD_SAMPLE = 2000

_CONTESTANTS = Cache("races", Contestant)


def enter(entrant: Entrant, metric: str) -> Contestant:
    """Take a model's answers from the cache, or else load it and answer the first round."""
    contestant = entrant.key and _CONTESTANTS.get(entrant.key)
    if not contestant:
        with entrant.opened() as measurement:
            subject = measurement.subject
            chosen = chosen_stand_ins(subject, None, entrant.recipe)
            made, model = chosen.made, ModelRow.of(measurement.description(), entrant.name, "")
            _, doubts = checked_sample(subject, measurement.data.class_names)
            model.notes = [*doubts, *model.notes, *made.notes]
            shares = made.split.labels.unique(return_counts=True)[1] / len(made.split)
            contestant = Contestant(model, made.key(subject.seed), counts_of(made), shares.tolist(), chosen.checks)
            _add_answers(contestant, subject, made, contestant.next_count(metric))
        _store(entrant, contestant)
    contestant.model.name = contestant.model.keys["checkpoint"] = entrant.name
    contestant.model.hparams = jsonable(entrant.hparams)
    return contestant


def answer_stand_ins(entrant: Entrant, contestant: Contestant, count: int) -> None:
    """Load the model, and add its scores on the first `count` stand-ins."""
    with entrant.opened() as measurement:
        made = chosen_stand_ins(measurement.subject, None, entrant.recipe).made
        _add_answers(contestant, measurement.subject, made, count)
    _store(entrant, contestant)


def answer_training_sample(entrant: Entrant, contestant: Contestant) -> None:
    """Load the model, and note which of a fixed sample of training examples it gets right."""
    with entrant.opened() as measurement:
        correct = on_sample(measurement.subject, FOLD_SAMPLE).outcomes.correct.cpu()
    contestant.model.train_answers = Answers.of(correct, f"a sample of {contestant.model.training_set}")
    _store(entrant, contestant)


def _store(entrant: Entrant, contestant: Contestant) -> None:
    if entrant.key:
        _CONTESTANTS.put(entrant.key, replace(contestant, seen=0))


def _add_answers(contestant: Contestant, subject: Subject, made: StandIns, count: int) -> None:
    new = made.split.subset(made.spread_order()[len(contestant.predictions) : count])
    contestant.predictions += subject.scoring(as_inputs(new, subject.train)).predictions.tolist()
    for end in contestant.counts:
        if end <= count and end not in contestant.scores:
            predictions = torch.tensor(contestant.predictions[:end])
            contestant.scores[end] = scores_of(predictions, made, subject.classes, contestant.stand_ins)


def scores_of(predictions: Tensor, made: StandIns, classes: int, key: str) -> dict[str, Score]:
    """The score in each metric, from the predictions for the first stand-ins in their spread order."""
    labels = made.labels[made.spread_order()[: len(predictions)]]
    tally = Tally.of(predictions, labels, classes, copies=max(1, len(predictions) // len(made.source_rows)))
    jackknife, inputs = tally.pseudo_values(), f"{len(predictions)} of {key}"
    return {name: Score.of(round(value, 12), jackknife[name], inputs) for name, value in tally.metrics().items()}


def counts_of(made: StandIns) -> list[int]:
    """The number of stand-ins seen by the end of each round. Beyond one from each source, rounds take whole copies."""
    sources = len(made.source_rows)
    doubling = (FIRST_ROUND * 2**power for power in range(16))
    whole_copies = {sources * min(copies, made.copies) for copies in (1, 2, made.copies)}
    return [*(count for count in doubling if 1.3 * count < sources), *sorted(whole_copies)]
