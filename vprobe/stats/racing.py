"""A race: models answer ever more stand-ins, and those that are clearly behind stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

LEAST_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Score:
    """A model's metrics on `count` inputs. `jackknife` has, for each, independent values whose mean is about that."""

    count: int
    metrics: dict[str, float]
    jackknife: dict[str, list[float]]

    def stderr(self, metric: str) -> float:
        """The metric's sampling error."""
        return _stderr(np.array(self.jackknife[metric]))


@dataclass(eq=False)
class Lane:
    """One model's score after each round so far. Lanes with equal `inputs` answer the same ones in each round."""

    inputs: str
    rounds: int
    scores: list[Score] = field(default_factory=list)

    @property
    def depth(self) -> float:
        """The rounds that it has run, or infinity once it has run all."""
        return math.inf if len(self.scores) == self.rounds else len(self.scores)


class Race:
    """The lanes have run their first round."""

    def __init__(self, lanes: Sequence[Lane], metric: str) -> None:
        self.lanes = list(lanes)
        self.metric = metric

    def run(self, advance: Callable[[Lane], bool]) -> None:
        """`advance` adds a lane's next score, or returns False to take it out.

        In the end each lane has run all rounds or is clearly behind the winner. So one that fell behind an early
        leader goes on again if that leader fades.
        """
        while self.lanes:
            leader = self.leader()
            due = [lane for lane in self.lanes if lane.depth < math.inf and not self._has_lost(lane, leader)]
            if not due:
                return
            depth = min(lane.depth for lane in due)
            for lane in sorted(due, key=lambda lane: lane.inputs):
                if lane.depth == depth and not advance(lane):
                    self.lanes.remove(lane)

    def leader(self) -> Lane:
        """The best of those that have come furthest."""
        return max(self.lanes, key=lambda lane: (lane.depth, lane.scores[-1].metrics[self.metric]))

    def metrics_of(self, lane: Lane) -> dict[str, float]:
        """One that stopped gets the leader's metrics, less its own deficit on the inputs that both answered.

        Its own few inputs may have been easy or hard, and they were so for the leader too.
        """
        leader, own = self.leader(), lane.scores[-1].metrics
        if lane.inputs != leader.inputs or lane.depth >= leader.depth:
            return own
        shared, whole = leader.scores[len(lane.scores) - 1].metrics, leader.scores[-1].metrics
        return {name: float(np.clip(whole[name] + own[name] - shared[name], 0, 1)) for name in own}

    def are_tied(self, one: Lane, other: Lane) -> bool:
        """Whether a t-test cannot tell them apart, at a level of 5% for all pairs at once."""
        lead, stderr, freedom = self._lead(one, other)
        return abs(lead) <= self._quantile(freedom) * stderr

    def _has_lost(self, lane: Lane, leader: Lane) -> bool:
        lead, stderr, freedom = self._lead(leader, lane)
        return lead > max(LEAST_STANDARD_ERRORS, self._quantile(freedom)) * stderr

    def _quantile(self, freedom: int) -> float:
        pairs = max(1, math.comb(len(self.lanes), 2))
        return float(stdtrit(max(1, freedom), 1 - 0.025 / pairs))

    def _lead(self, one: Lane, other: Lane) -> tuple[float, float, int]:
        """How far the first is ahead, the standard error of that, and its degrees of freedom."""
        is_paired = one.inputs == other.inputs
        last = min(len(one.scores), len(other.scores)) - 1 if is_paired else -1
        first, second = one.scores[last], other.scores[last]
        values, others = (np.array(score.jackknife[self.metric]) for score in (first, second))
        stderr = _stderr(values - others) if is_paired else math.hypot(_stderr(values), _stderr(others))
        lead = first.metrics[self.metric] - second.metrics[self.metric]
        return lead, stderr, min(len(values), len(others)) - 1


def _stderr(values: np.ndarray) -> float:
    return math.sqrt(values.var() / max(1, len(values) - 1))
