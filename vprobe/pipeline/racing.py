"""From models to their order, by a race on stand-ins. No pass over the training set is made."""

from typing import Any

from vprobe.errors import InputError, blaming
from vprobe.notes import Note
from vprobe.pipeline.contestant import answer_stand_ins, answer_training_sample, enter
from vprobe.pipeline.entrants import Entrant
from vprobe.pipeline.shifted import UnlabelledInputs
from vprobe.plans.resolving import OnError
from vprobe.report.cautions import MOST_MODELS_COMPARED
from vprobe.report.ordering import metrics_shown, ranking_of
from vprobe.report.ranking import Ranking
from vprobe.runtime.progress import stage, track
from vprobe.stats.racing import Contestant, race
from vprobe.stats.ranking import ScoreRow, best_first

MOVED_SHARES = Note("moved_shares", "the unlabelled classes have other shares than in training, which is allowed for")
DIFFERS = Note("unlabelled_differs", "the unlabelled data differs from the training set, so its estimates are rough")


def rank_by_racing(entrants: list[Entrant], metric: str | None, unlabelled: Any, on_error: OnError | None) -> Ranking:
    """Race the models on stand-ins. With `unlabelled` inputs, then order them by their estimated accuracy on those."""
    by = metric or "accuracy"
    entered: dict[Contestant, Entrant] = {}
    for entrant in track(entrants, "first round", len(entrants)):
        with blaming(entrant.name, on_error):
            entered[enter(entrant, by)] = entrant

    def answer(contestant: Contestant, count: int) -> bool:
        name = contestant.model.name
        with blaming(name, on_error), stage(f"{count:,} stand-ins: {name}"):
            answer_stand_ins(entered[contestant], contestant, count)
        return count in contestant.scores

    # Equal scores keep this order, so names break ties, and the order of the files does not.
    table = race(sorted(entered, key=lambda contestant: contestant.model.name), by, answer)
    doubts: list[Note] = []
    if unlabelled is not None:
        doubts = _score_unlabelled({row: entered[table[row]] for row in table}, unlabelled, on_error)
        table = {row: table[row] for row in table if row.on_unlabelled}
    # Models of different folds are told by their training errors, however early one of them has stopped.
    for row in best_first(table)[:MOST_MODELS_COMPARED]:
        if len(table) > 1 and row.model.train_answers is None:
            with blaming(row.model.name, on_error), stage(f"training examples: {row.model.name}"):
                answer_training_sample(entered[table[row]], table[row])
            if row.model.train_answers is None:
                del table[row]
    if not table:
        raise InputError("no model could be ranked.")
    return ranking_of(table, metrics_shown(metric, next(iter(entered)).shares), doubts)


def _score_unlabelled(entrants: dict[ScoreRow, Entrant], unlabelled: Any, on_error: OnError | None) -> list[Note]:
    """Add each row's score on unlabelled inputs, and return the doubts of the best, which judges the shift for all."""
    inputs, shift, doubts = UnlabelledInputs(unlabelled), None, []
    for row in track(best_first(entrants), "unlabelled data", len(entrants)):
        # If the first model cannot take the inputs, the fault is theirs, and is reported once.
        with blaming(row.model.name, on_error if shift else None):
            found = inputs.score(entrants[row], shift)
            row.on_unlabelled = found.score
            if shift is None:
                shift, doubts = found.shift, found.notes
    if shift and shift.moved_shares:
        doubts.append(MOVED_SHARES)
    elif shift and shift.differs:
        doubts.append(DIFFERS)
    return doubts
