"""A race: models answer ever more stand-ins, and those that are clearly behind stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from vprobe.records.check import Check
from vprobe.stats.ranking import Score, ScoreRow, told_apart
from vprobe.tables.model import ModelRow

LEAST_STANDARD_ERRORS = 3
# A metric that counts each class alike is first judged once the rarest class has so many stand-ins.
FEWEST_IN_A_CLASS = 10


@dataclass(eq=False)
class Contestant:
    """One model in a race, with all that it has answered. It is cached whole, and may know more than it has `seen`.

    Attributes:
        model: Its name, hyperparameters and notes, and its answers on a sample of training examples.
        stand_ins: A key that is equal for models that answer the same stand-ins in the same order.
        counts: The number of stand-ins seen by the end of each round.
        shares: Each class's share of the stand-ins.
        checks: The stand-ins' self-check in each metric.
        predictions: Its classes for the first stand-ins.
        scores: Its score in each metric, by the count of each round that it has answered.
        seen: The count of the round that it has reached in this race.
    """

    model: ModelRow
    stand_ins: str
    counts: list[int]
    shares: list[float]
    checks: dict[str, Check]
    predictions: list[int] = field(default_factory=list)
    scores: dict[int, dict[str, Score]] = field(default_factory=dict)
    seen: int = 0

    @property
    def has_finished(self) -> bool:
        """Whether it has seen all of its stand-ins."""
        return self.seen == self.counts[-1]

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
    [are_apart] = told_apart(scores, judged=1, least_stderrs=LEAST_STANDARD_ERRORS)
    running = []
    for contestant, score, is_apart in zip(leader_first, scores, are_apart, strict=True):
        has_lost = is_apart and score.value < scores[0].value
        if not (has_lost or contestant.has_finished or contestant.model.is_measured_wrongly):
            running.append(contestant)
    fewest = min((contestant.seen for contestant in running), default=0)
    # Models of the same stand-ins run one after another, so that those are made once.
    return sorted((each for each in running if each.seen == fewest), key=lambda each: each.stand_ins)


def _score(contestant: Contestant, leader: Contestant, metric: str) -> Score:
    """A model's score so far. One that has stopped gets the leader's, less its deficit on the stand-ins that both saw.

    Its own few stand-ins may have been easy or hard, and they were so for the leader too. The independent values
    are shifted in the same way, so its paired test against the leader is that of the stand-ins that both saw.
    """
    own = contestant.scores[contestant.seen][metric]
    if contestant.stand_ins != leader.stand_ins or contestant.seen >= leader.seen:
        return own
    shared, whole = leader.scores[contestant.seen][metric], leader.scores[leader.seen][metric]
    value = float(np.clip(whole.value + own.value - shared.value, 0, 1))
    return Score.of(value, value + whole.deviations() + own.deviations() - shared.deviations(), whole.inputs)


def _row(contestant: Contestant, leader: Contestant, metric: str) -> ScoreRow:
    scores = {name: _score(contestant, leader, name) for name in contestant.scores[contestant.seen]}
    metrics = {name: score.value for name, score in scores.items()}
    return ScoreRow(contestant.model, scores[metric], metrics, contestant.seen, contestant.checks.get(metric))
