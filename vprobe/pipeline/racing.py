"""From models to their order, by a race on stand-ins. No pass over the training set is made."""

from typing import Any

from vprobe.errors import InputError, blaming
from vprobe.notes import Note
from vprobe.pipeline.contestant import answer_stand_ins, answer_training_sample, enter
from vprobe.pipeline.opening import ModelRef
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.shifted import score_unlabelled
from vprobe.plans.resolving import OnError
from vprobe.report.cautions import MOST_MODELS_COMPARED
from vprobe.report.ordering import metrics_shown, ranking_of
from vprobe.report.ranking import Ranking
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.progress import stage, track
from vprobe.stats.racing import Contestant, race
from vprobe.stats.ranking import best_first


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
            answer_stand_ins(entered[contestant].open(), contestant, count, options)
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
                answer_training_sample(entered[table[row]].open(), table[row], options)
            if row.model.train_answers is None:
                del table[row]
    if not table:
        raise InputError("no model could be ranked.")
    return ranking_of(table, metrics_shown(metric, next(iter(entered)).shares), notes)
