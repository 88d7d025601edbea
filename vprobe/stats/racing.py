"""A race: models answer ever more stand-ins, until they are clearly behind or more would tell nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from vprobe.records.assessment import STAND_INS, Asked, ClassResult, Interval, ShownStandIn, Source
from vprobe.records.check import Check
from vprobe.stats.ranking import Score, ScoreRow, standard_errors_of_leads, told_apart
from vprobe.tables.model import ModelRow

# Of the 5% of races in which equal models may be told apart, all rounds together take this much, and the ties the rest.
STOPPING_LEVEL = 0.01
# A standard error of this share of the stand-ins' own known error adds only 12% to that.
NEGLIGIBLE = 1 / 2
# A metric that counts each class alike is first judged once the rarest class has so many stand-ins.
FEWEST_IN_A_CLASS = 10


@dataclass(eq=False)
class Contestant:
    """One model in a race, with all that it has answered. It is cached whole, and may know more than it has `seen`.

    Attributes:
        model: Its name, hyperparameters and notes, and its answers on a sample of training examples.
        inputs: A key that is equal for models that answer the same inputs in the same order.
        counts: The number of stand-ins seen by the end of each round. Real examples come in one round.
        shares: Each class's share of the stand-ins.
        checks: The stand-ins' self-check in each metric.
        error: The known error of scores on real examples, beside that of sampling.
        accuracy: Its estimated accuracy, once that is taken. `reason` says why it has none.
        predictions: Its classes for the first stand-ins.
        scores: Its score in each metric, by the count of each round that it has answered.
        enough: The number of stand-ins that its estimate takes. Only a clear loser stops before that. By default, all.
        seen: The count of the round that it has reached in this race.
        asked: What its evidence is worth, where that is the questions of `ask`.
        classes: Its results for each class, once its accuracy is estimated.
        stand_ins: A few of its stand-ins, for the page.
    """

    model: ModelRow
    inputs: str
    counts: list[int]
    shares: list[float]
    checks: dict[str, Check]
    evidence: Source = STAND_INS
    error: float = 0.0
    accuracy: Interval | None = None
    reason: str | None = None
    predictions: list[int] = field(default_factory=list)
    scores: dict[int, dict[str, Score]] = field(default_factory=dict)
    enough: int = 0
    seen: int = 0
    asked: Asked | None = None
    classes: list[ClassResult] = field(default_factory=list)
    stand_ins: list[ShownStandIn] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.enough = self.enough or self.counts[-1]

    @property
    def has_finished(self) -> bool:
        """Whether it has seen all of its stand-ins."""
        return self.seen == self.counts[-1]

    def has_seen_enough(self, metric: str, standard_error: float) -> bool:
        """Whether more stand-ins would hardly improve a comparison that has this standard error so far."""
        check = self.checks.get(metric)
        return check is not None and self.seen >= self.enough and standard_error < NEGLIGIBLE * check.known_error

    def next_count(self, metric: str) -> int:
        """The number of stand-ins that it will have seen after its next round."""
        fewest = 0 if metric == "accuracy" else FEWEST_IN_A_CLASS / min(self.shares)
        return next((count for count in self.counts if count > self.seen and count >= fewest), self.counts[-1])


# It adds a contestant's scores on so many stand-ins, or returns False to take the model out.
Answer = Callable[[Contestant, int], bool]


def race(contestants: list[Contestant], metric: str, answer: Answer) -> dict[ScoreRow, Contestant]:
    """Run rounds until each model has finished or is clearly behind the winner, and return the table of scores.

    A model that fell behind an early leader goes on again if that leader fades.
    """
    remaining, due = list(contestants), list(contestants)
    while due:
        for contestant in due:
            count = contestant.next_count(metric)
            if count in contestant.scores or answer(contestant, count):
                contestant.seen = count
            else:
                remaining.remove(contestant)
        due = _due_next(remaining, metric) if remaining else []
    if not remaining:
        return {}
    leader = _leader(remaining, metric)
    return {_row(contestant, leader, metric): contestant for contestant in remaining}


def _leader(contestants: list[Contestant], metric: str) -> Contestant:
    """The best of those that have come furthest. One that is being run wrongly must not stop the others."""

    def standing(contestant: Contestant) -> tuple[bool, float, float]:
        progress = math.inf if contestant.has_finished else contestant.seen
        return not contestant.model.is_measured_wrongly, progress, contestant.scores[contestant.seen][metric].value

    return max(contestants, key=standing)


def _due_next(contestants: list[Contestant], metric: str) -> list[Contestant]:
    """Those that have seen the fewest stand-ins, of all that may still win."""
    leader = _leader(contestants, metric)
    leader_first = sorted(contestants, key=lambda contestant: contestant is not leader)
    scores = [_score(contestant, leader, metric) for contestant in leader_first]
    [are_apart] = told_apart(scores, judged=1, level=STOPPING_LEVEL / len(leader.counts))
    running = []
    for contestant, score, is_apart, error in zip(
        leader_first, scores, are_apart, standard_errors_of_leads(scores), strict=True
    ):
        may_stop = is_apart or (contestant is not leader and contestant.has_seen_enough(metric, error))
        has_lost = may_stop and score.value <= scores[0].value
        if not (has_lost or contestant.has_finished or contestant.model.is_measured_wrongly):
            running.append(contestant)
    if running == [leader] and leader.seen >= leader.enough:
        return []
    fewest = min((contestant.seen for contestant in running), default=0)
    # Models of the same stand-ins run one after another, so that those are made once.
    return sorted((each for each in running if each.seen == fewest), key=lambda each: each.inputs)


def _score(contestant: Contestant, leader: Contestant, metric: str) -> Score:
    """A model's score so far. One that has stopped gets the leader's, less its deficit on the stand-ins that both saw.

    Its own few stand-ins may have been easy or hard, and they were so for the leader too. The independent values
    are shifted in the same way, so its paired test against the leader is that of the stand-ins that both saw.
    """
    own = contestant.scores[contestant.seen][metric]
    if contestant.inputs != leader.inputs or contestant.seen >= leader.seen:
        return own
    shared, whole = leader.scores[contestant.seen][metric], leader.scores[leader.seen][metric]
    value = float(np.clip(whole.value + own.value - shared.value, 0, 1))
    if own.samples < whole.samples:  # The first stand-ins were of fewer groups.
        return replace(own, value=value)
    return Score.of(value, value + whole.deviations() + own.deviations() - shared.deviations(), whole.inputs)


def _row(contestant: Contestant, leader: Contestant, metric: str) -> ScoreRow:
    scores = {name: _score(contestant, leader, name) for name in contestant.scores[contestant.seen]}
    metrics = {name: score.value for name, score in scores.items()}
    check = contestant.checks.get(metric)
    score = replace(scores[metric], error=max(contestant.error, check.known_error if check else 0))
    row = ScoreRow(contestant.model, score, metrics, contestant.seen, check, evidence=contestant.evidence)
    row.asked = contestant.asked
    return replace(row, accuracy=contestant.accuracy, reason=contestant.reason, baseline=max(contestant.shares))
