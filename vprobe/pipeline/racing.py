"""From models to their order. Each is judged on its best evidence, and those on stand-ins race."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vprobe.errors import InputError, blaming
from vprobe.notes import UNLABELLED_UNUSED, Note
from vprobe.pipeline.contestants import answer_stand_ins, answer_training_sample, enter, estimate_from_stand_ins
from vprobe.pipeline.opening import ModelRef
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.shifted import score_unlabelled
from vprobe.pipeline.voting import score_by_vote
from vprobe.plans.resolving import OnError
from vprobe.records.assessment import STAND_INS
from vprobe.records.fitted import fitted
from vprobe.report import cautions
from vprobe.report.explaining import about_models_data
from vprobe.report.ordering import metrics_shown, ranking_of
from vprobe.report.ranking import Ranking
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.progress import stage, track
from vprobe.stats.racing import Contestant, race
from vprobe.stats.ranking import ScoreRow, best_first, break_tie, on_one_scale, ties

# An estimate from stand-ins takes more passes than a clear loser is worth, so only so many models get one.
MOST_ESTIMATED = 10


@plain_torch()
def rank_by_racing(
    refs: list[ModelRef], metric: str | None, unlabelled: Any, options: RunOptions, on_error: OnError | None
) -> Ranking:
    """Order the models by their evidence, or with `unlabelled` inputs, by their estimated accuracy on those."""
    standings = Standings(refs, metric or "accuracy", options, on_error)
    standings.add_estimates(MOST_ESTIMATED)
    notes = standings.add_unlabelled(unlabelled) if unlabelled is not None else []
    standings.add_training_answers()
    if not standings.table:
        raise InputError("no model could be ranked. See the errors above.")
    # Evidence from the training set must not break a tie on unlabelled data, which may differ from it.
    if options.validation is not None and options.evidence is None and unlabelled is None and not options.questions:
        _break_the_leaders_tie(standings, options)
    first = standings.table[best_first(standings.table)[0]]
    ranking = ranking_of(standings.table, metrics_shown(metric, next(iter(standings.table.values())).shares), notes)
    ranking.data = about_models_data([row.model for row in standings.table], options.validation, options.unlabelled)
    ranking.stand_ins = next((each.stand_ins for each in standings.table.values() if each.stand_ins), [])
    # The classes' results are for data like the evidence, and unlabelled data may differ from that.
    if ranking[0].recommended and ranking[0].accuracy and unlabelled is None:
        ranking.classes = first.classes
    return ranking


class Standings:
    """Models after their race. `table` has a row for each, and loses that of any that fails in a later step."""

    def __init__(self, refs: list[ModelRef], metric: str, options: RunOptions, on_error: OnError | None) -> None:
        self.metric, self._options, self._on_error = metric, options, on_error
        self._refs: dict[Contestant, ModelRef] = {}
        for ref in track(refs, "models", len(refs)):
            with blaming(ref.name, on_error):
                self._refs[enter(ref, metric, options)] = ref
        # Equal scores keep this order, so names break ties, and the order of the files does not.
        by_name = sorted(self._refs, key=lambda contestant: contestant.model.name)
        self.table: dict[ScoreRow, Contestant] = {}
        for source in dict.fromkeys(contestant.evidence for contestant in by_name):
            self.table |= race([each for each in by_name if each.evidence == source], metric, self._answer)

    def ref_of(self, row: ScoreRow) -> ModelRef:
        """The model behind a row."""
        return self._refs[self.table[row]]

    def add_estimates(self, most: int) -> None:
        """Estimate the accuracy of the leading models on stand-ins. Beside other sources, all need an estimate."""
        rows = [row for row in best_first(self.table) if row.evidence == STAND_INS]
        is_mixed = 0 < len(rows) < len(self.table)
        for row in rows[: None if is_mixed else most]:
            contestant = self.table[row]
            if contestant.accuracy is None and contestant.reason is None:
                self._step(row, "estimating", estimate_from_stand_ins)
            row.accuracy, row.reason = contestant.accuracy, contestant.reason
            if is_mixed:
                on_one_scale(row)

    def add_unlabelled(self, unlabelled: Any) -> list[Note]:
        """Score each model on unlabelled inputs, and return the warnings about those."""
        refs = {row: self.ref_of(row) for row in self.table}
        if blocked := next((row.check for row in refs if row.check and row.check.obstacle), None):
            finding = fitted().on(blocked.kind)
            voters = {row: ref for row, ref in refs.items() if not row.model.is_measured_wrongly}
            is_vote = finding.fewest_voters and len(voters) > 2
            return score_by_vote(voters, unlabelled, finding, self._options) if is_vote else [UNLABELLED_UNUSED]
        notes = score_unlabelled(refs, unlabelled, self._options, self._on_error)
        self.table = {row: contestant for row, contestant in self.table.items() if row.on_unlabelled}
        return notes

    def add_training_answers(self) -> None:
        """Models of different folds are told by their training errors, however early one of them has stopped."""
        for row in best_first(self.table)[: cautions.MOST_MODELS_COMPARED]:
            if len(self.table) > 1 and row.evidence == STAND_INS and row.model.train_answers is None:
                self._step(row, "training examples", answer_training_sample)

    def _answer(self, contestant: Contestant, count: int) -> bool:
        name = contestant.model.name
        with blaming(name, self._on_error), stage(f"{count:,} stand-ins: {name}"):
            answer_stand_ins(self._refs[contestant], contestant, count, self._options)
        return count in contestant.scores

    def _step(self, row: ScoreRow, title: str, work: Callable[[ModelRef, Contestant, RunOptions], None]) -> None:
        with blaming(row.model.name, self._on_error), stage(f"{title}: {row.model.name}"):
            work(self.ref_of(row), self.table[row], self._options)
            return
        del self.table[row]


def _break_the_leaders_tie(standings: Standings, options: RunOptions) -> None:
    """Let the next best evidence order the leaders that validation cannot tell apart, if nothing casts doubt on it."""
    rows = best_first(standings.table)
    leaders = [rows[place] for place in (0, *ties(rows)[0]) if not rows[place].model.is_measured_wrongly]
    if len(leaders) < 2:
        return
    second = Standings(
        list(map(standings.ref_of, leaders)), standings.metric, replace(options, validation=None), lambda _: None
    )
    second.add_estimates(0)
    second.add_training_answers()
    others = {id(second.ref_of(row)): row for row in second.table}
    are_sound = all(row.check and row.check.passed and not row.model.is_measured_wrongly for row in second.table)
    if len(others) == len(leaders) and are_sound and not cautions.about_order(best_first(second.table)):
        break_tie(leaders, [others[id(standings.ref_of(row))] for row in leaders])
