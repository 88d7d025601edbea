"""From models to their order, by a race on stand-ins. No pass over the training set is made."""

from dataclasses import replace
from typing import Any

from vprobe.errors import InputError, blaming
from vprobe.notes import Note
from vprobe.pipeline.contestant import Contestant
from vprobe.pipeline.entrants import Entrant
from vprobe.pipeline.shifted import UnlabelledInputs
from vprobe.plans.resolving import OnError
from vprobe.records.estimate import ON_STAND_INS
from vprobe.report.ordering import completed, metrics_shown
from vprobe.report.ranking import Ranked, Ranking
from vprobe.runtime.progress import stage, track
from vprobe.stats.racing import Lane, Race
from vprobe.tables.model import Model

NO_MODELS = "no model could be ranked."
MOVED_SHARES = Note("moved_shares", "the unlabelled classes have other shares than in training, which is allowed for")
DIFFERS = Note("unlabelled_differs", "the unlabelled data differs from the training set, so its estimates are rough")


def rank_by_racing(entrants: list[Entrant], metric: str | None, unlabelled: Any, on_error: OnError | None) -> Ranking:
    """With `unlabelled` inputs, the order is then that of the estimated accuracy on those."""
    by = metric or "accuracy"
    contestants: dict[Lane, Contestant] = {}
    for entrant in track(entrants, "first round", len(entrants)):
        with blaming(entrant.name, on_error):
            contestant = Contestant(entrant, by)
            contestants[contestant.lane] = contestant
    race = _raced(contestants, by, on_error)
    models = {lane: contestant.model for lane, contestant in contestants.items()}
    entries = {lane: _entry(race, contestants[lane], models[lane]) for lane in race.lanes}
    doubts: list[Note] = []
    if unlabelled is not None:
        race, stood_for, doubts = _on_unlabelled(UnlabelledInputs(unlabelled), contestants, entries, on_error)
        entries = {lane: entries[stood_for[lane]] for lane in race.lanes}
        models = {lane: models[stood_for[lane]] for lane in race.lanes}
    if not entries:
        raise InputError(NO_MODELS)
    order = _best_first(entries)
    for place, lane in enumerate(order, 1):
        others = (rank for rank, other in enumerate(order, 1) if other is not lane and race.are_tied(lane, other))
        entries[lane].rank, entries[lane].tied_with = place, list(others)
    ordered_models = [models[lane] for lane in order]
    shares = next(iter(contestants.values())).sheet.shares
    return completed([entries[lane] for lane in order], ordered_models, metrics_shown(metric, shares), doubts)


def _raced(contestants: dict[Lane, Contestant], metric: str, on_error: OnError | None) -> Race:
    """A model that is being run wrongly must not stop the others, and stays at its first round."""

    def advance(lane: Lane) -> bool:
        name = contestants[lane].entrant.name
        with blaming(name, on_error), stage(f"round {len(lane.scores) + 1}: {name}"):
            contestants[lane].advance()
            return True
        return False

    wrong = [lane for lane in contestants if contestants[lane].model.is_measured_wrongly]
    race = Race([lane for lane in contestants if lane not in wrong], metric)
    race.run(advance)
    race.lanes += wrong
    return race


def _entry(race: Race, contestant: Contestant, model: Model) -> Ranked:
    lane, metric = contestant.lane, race.metric
    entry = Ranked(
        rank=0,
        checkpoint=model.name,
        stderr=lane.scores[-1].stderr(metric),
        stand_ins_seen=lane.scores[-1].count,
        metric=metric,
        self_check=contestant.sheet.checks[metric],
        notes=list(model.notes),
    )
    scores: dict[str, Any] = {ON_STAND_INS[name]: value for name, value in race.metrics_of(lane).items()}
    return replace(entry, **scores)


def _best_first(entries: dict[Lane, Ranked]) -> list[Lane]:
    """Names break ties, so that the order of the files does not."""

    def standing(lane: Lane) -> tuple[bool, float, str]:
        entry = entries[lane]
        score = entry.score if entry.unlabelled_accuracy is None else entry.unlabelled_accuracy
        return entry.is_measured_wrongly, -(score or 0), entry.checkpoint

    return sorted(entries, key=standing)


def _on_unlabelled(
    inputs: UnlabelledInputs, contestants: dict[Lane, Contestant], entries: dict[Lane, Ranked], on_error: OnError | None
) -> tuple[Race, dict[Lane, Lane], list[Note]]:
    """A race of one round; for each of its lanes, the model's lane on stand-ins; and the doubts of the best model.

    That model also judges the shift for all.
    """
    stood_for, shift, doubts = {}, None, []
    for lane in track(_best_first(entries), "unlabelled data", len(entries)):
        entrant, entry = contestants[lane].entrant, entries[lane]
        # If the first model cannot take the inputs, the fault is theirs, and is reported once.
        with blaming(entrant.name, on_error if shift else None):
            found = inputs.score(entrant, shift)
            if shift is None:
                shift, doubts = found.shift, found.notes
            entry.unlabelled_accuracy = found.score.metrics["accuracy"]
            stood_for[Lane(found.inputs, 1, [found.score])] = lane
    if shift and shift.moved_shares:
        doubts.append(MOVED_SHARES)
    elif shift and shift.differs:
        doubts.append(DIFFERS)
    return Race(list(stood_for), "accuracy"), stood_for, doubts
