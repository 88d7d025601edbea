"""From models to their order, by a race on stand-ins. No pass over the training set is made."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vprobe.errors import InputError, blaming
from vprobe.files import jsonable
from vprobe.notes import Note
from vprobe.pipeline.opening import AnswerCache, ModelRef
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.shifted import score_unlabelled
from vprobe.pipeline.signs import answered_sample, signs_on_sample
from vprobe.plans.loading import Loaded
from vprobe.plans.resolving import OnError
from vprobe.records.estimate import Answers
from vprobe.report.cautions import MOST_MODELS_COMPARED
from vprobe.report.ordering import metrics_shown, ranking_of
from vprobe.report.ranking import Ranking
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.progress import stage, track
from vprobe.standins.making import StandIns
from vprobe.standins.scoring import Tally
from vprobe.stats.racing import Contestant, race
from vprobe.stats.ranking import Score, best_first
from vprobe.tables.model import ModelRow

FIRST_ROUND = 250
# So many training examples show whether models come from different folds.
FOLD_SAMPLE = 2000

_CONTESTANTS: AnswerCache[Contestant] = AnswerCache("races", Contestant)


@plain_torch()
def rank_by_racing(
    refs: list[ModelRef], metric: str | None, unlabelled: Any, options: RunOptions, on_error: OnError | None
) -> Ranking:
    """Race the models on stand-ins. With `unlabelled` inputs, then order them by their estimated accuracy on those."""
    by = metric or "accuracy"
    entered: dict[Contestant, ModelRef] = {}
    for ref in track(refs, "first round", len(refs)):
        with blaming(ref.name, on_error):
            entered[enter(ref, by, options)] = ref

    def answer(contestant: Contestant, count: int) -> bool:
        name = contestant.model.name
        with blaming(name, on_error), stage(f"{count:,} stand-ins: {name}"):
            answer_stand_ins(entered[contestant].load_for_answering(), contestant, count, options)
        return count in contestant.scores

    # Equal scores keep this order, so names break ties, and the order of the files does not.
    table = race(sorted(entered, key=lambda contestant: contestant.model.name), by, answer)
    notes: list[Note] = []
    if unlabelled is not None:
        notes = score_unlabelled({row: entered[table[row]] for row in table}, unlabelled, options, on_error)
        table = {row: table[row] for row in table if row.on_unlabelled}
    # Models of different folds are told by their training errors, however early one of them has stopped.
    for row in best_first(table)[:MOST_MODELS_COMPARED]:
        if len(table) > 1 and row.model.train_answers is None:
            with blaming(row.model.name, on_error), stage(f"training examples: {row.model.name}"):
                answer_training_sample(entered[table[row]].load_for_answering(), table[row], options)
            if row.model.train_answers is None:
                del table[row]
    if not table:
        raise InputError("no model could be ranked.")
    return ranking_of(table, metrics_shown(metric, next(iter(entered)).shares), notes)


def enter(ref: ModelRef, metric: str, options: RunOptions) -> Contestant:
    """Take a model's answers from the cache if they still hold, and else answer the first round."""
    loaded = ref.load_for_answering()
    contestant = _CONTESTANTS.get(loaded, options)
    if contestant is None:
        stand_ins = options.stand_ins_for(loaded)
        about = ModelRow.of(replace(loaded.record, identity=loaded.identity), ref.name, "")
        about.notes = [*signs_on_sample(loaded), *about.notes, *stand_ins.notes]
        shares = stand_ins.examples.labels.unique(return_counts=True)[1] / len(stand_ins)
        contestant = Contestant(about, stand_ins.key, counts_of(stand_ins), shares.tolist(), stand_ins.checks)
        answer_stand_ins(loaded, contestant, contestant.next_count(metric), options)
    contestant.model.name = contestant.model.keys["checkpoint"] = ref.name
    contestant.model.hparams = jsonable(ref.hparams)
    return contestant


def answer_stand_ins(loaded: Loaded, contestant: Contestant, count: int, options: RunOptions) -> None:
    """Add a model's scores on the first `count` stand-ins."""
    assert loaded.model is not None
    stand_ins = options.stand_ins_for(loaded)
    new = stand_ins.examples.inputs.take(stand_ins.spread_order()[len(contestant.predictions) : count])
    contestant.predictions += loaded.model.predictions(new).tolist()
    for end in contestant.counts:
        if end <= count and end not in contestant.scores:
            contestant.scores[end] = scores_of(
                torch.tensor(contestant.predictions[:end]), stand_ins, loaded.model.classes
            )
    _CONTESTANTS.put(replace(contestant, seen=0), loaded, options)


def answer_training_sample(loaded: Loaded, contestant: Contestant, options: RunOptions) -> None:
    """Note which of a fixed sample of training examples a model gets right."""
    predictions, labels = answered_sample(loaded, FOLD_SAMPLE)
    contestant.model.train_answers = Answers.of(predictions == labels, f"a sample of {contestant.model.training_set}")
    _CONTESTANTS.put(replace(contestant, seen=0), loaded, options)


def scores_of(predictions: Tensor, stand_ins: StandIns, classes: int) -> dict[str, Score]:
    """The score in each metric, from the predictions for the first stand-ins in their spread order."""
    labels = stand_ins.labels[stand_ins.spread_order()[: len(predictions)]]
    tally = Tally.of(predictions, labels, classes, copies=max(1, len(predictions) // len(stand_ins.source_rows)))
    jackknife, inputs = tally.pseudo_values(), f"{len(predictions)} of {stand_ins.key}"
    return {name: Score.of(round(value, 12), jackknife[name], inputs) for name, value in tally.metrics().items()}


def counts_of(stand_ins: StandIns) -> list[int]:
    """The number of stand-ins seen by the end of each round. Beyond one from each source, rounds take whole copies."""
    sources = len(stand_ins.source_rows)
    doubling = (FIRST_ROUND * 2**power for power in range(16))
    whole_copies = {sources * min(copies, stand_ins.copies) for copies in (1, 2, stand_ins.copies)}
    return [*(count for count in doubling if 1.3 * count < sources), *sorted(whole_copies)]
