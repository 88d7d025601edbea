"""The race, on simulated answers whose true accuracies are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vprobe.stats.racing import Lane, Race, Score

COUNTS = 250, 500, 1000, 2000, 4000


def raced(correct):
    def advance(lane):
        hits = correct[lanes.index(lane), : COUNTS[len(lane.scores)]]
        blocks = hits.reshape(-1, 50).mean(0).tolist()
        lane.scores.append(Score(len(hits), {"accuracy": hits.mean()}, {"accuracy": blocks}))
        return True

    lanes = [Lane("same", len(COUNTS)) for _ in correct]
    for lane in lanes:
        advance(lane)
    race = Race(lanes, "accuracy")
    race.run(advance)
    return race, lanes


def answers(accuracies, seed):
    generator = np.random.default_rng(seed)
    difficulty = generator.random(COUNTS[-1])
    return np.stack([difficulty + generator.normal(0, 0.1, COUNTS[-1]) < level for level in accuracies])


@given(st.integers(0, 10**6))
def test_the_winner_is_that_of_all_the_answers_for_under_half_the_work(seed):
    correct = answers(np.linspace(0.5, 0.8, 16), seed)
    race, lanes = raced(correct)
    assert lanes.index(race.leader()) == correct.mean(1).argmax()
    assert sum(lane.scores[-1].count for lane in lanes) < correct.size / 2
    assert not any(race.are_tied(lane, race.leader()) for lane in lanes if len(lane.scores) < len(COUNTS))


def test_a_model_that_stopped_is_scored_by_its_deficit_and_not_by_its_easy_inputs():
    correct = answers([0.8, 0.5], 0)
    correct[:, :100] = True
    race, [_, loser] = raced(correct)
    deficit = (correct[0, :250].sum() - correct[1, :250].sum()) / 250
    assert race.metrics_of(loser)["accuracy"] == pytest.approx(correct[0].mean() - deficit)


def test_a_model_goes_on_if_the_leader_that_stopped_it_fades():
    correct = np.zeros((3, 4000), bool)
    draws = np.random.default_rng(0).random((3, 4000))
    correct[0] = draws[0] < np.where(np.arange(4000) < 250, 0.85, 0.4)
    correct[1] = draws[1] < np.where(np.arange(4000) < 250, 0.8, 0.6)
    correct[2] = draws[2] < np.where(np.arange(4000) < 250, 0.7, 0.9)
    race, lanes = raced(correct)
    assert race.leader() is lanes[2]


def test_equal_models_are_rarely_told_apart():
    races = [raced(answers([0.7] * 8, seed)) for seed in range(40)]
    assert sum(not all(race.are_tied(lane, race.leader()) for lane in lanes) for race, lanes in races) <= 6
