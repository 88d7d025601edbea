"""The race, on simulated answers whose true accuracies are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from vprobe.notes import Note
from vprobe.records.check import Check
from vprobe.stats.racing import Contestant, race
from vprobe.stats.ranking import Score, best_first, ties
from vprobe.tables.model import ModelRow

COUNTS = [250, 500, 1000, 2000, 4000]


def raced(correct, failing=(), notes=(), enough=0, known_error=None):
    """The rows, the best first. A model's name is its line in `correct`, and the notes are the first one's."""

    def answer(contestant, count):
        hits = correct[contestant.model.name, :count]
        contestant.scores[count] = {"accuracy": Score.of(hits.mean(), hits.reshape(-1, 50).mean(0), str(count))}
        return (contestant.model.name, count) not in failing

    checks = {"accuracy": Check(True, accuracy_error=known_error)} if known_error else {}
    lines = range(len(correct))
    contestants = [Contestant(ModelRow(line), "same", COUNTS, [1.0], checks, enough=enough) for line in lines]
    contestants[0].model.notes += notes
    return best_first(race(contestants, "accuracy", answer))


def answers(accuracies, seed):
    generator = np.random.default_rng(seed)
    difficulty = generator.random(COUNTS[-1])
    return np.stack([difficulty + generator.normal(0, 0.1, COUNTS[-1]) < level for level in accuracies])


@given(st.integers(0, 10**6))
def test_the_winner_is_that_of_all_the_answers_for_under_half_the_work(seed):
    correct = answers(np.linspace(0.5, 0.8, 16), seed)
    rows = raced(correct)
    assert rows[0].model.name == correct.mean(1).argmax()
    assert sum(row.stand_ins_seen for row in rows) < correct.size / 2
    assert all(rows[tied].stand_ins_seen == COUNTS[-1] for tied in ties(rows)[0])


@pytest.mark.parametrize(
    ("accuracies", "known_error", "seen"),
    [([0.8, 0.5], None, [1000, 250]), ([0.8, 0.8], 0.05, [1000, 1000]), ([0.8, 0.8], 0.001, [4000, 4000])],
)
def test_a_race_ends_once_more_stand_ins_would_tell_nothing(accuracies, known_error, seen):
    rows = raced(answers(accuracies, 0), enough=1000, known_error=known_error)
    assert [row.stand_ins_seen for row in rows] == seen


def test_a_model_that_stopped_is_scored_by_its_deficit_and_not_by_its_easy_inputs():
    correct = answers([0.8, 0.5], 0)
    correct[:, :100] = True
    _, loser = raced(correct)
    deficit = (correct[0, :250].sum() - correct[1, :250].sum()) / 250
    assert loser.metrics["accuracy"] == pytest.approx(correct[0].mean() - deficit)


def test_a_model_goes_on_if_the_leader_that_stopped_it_fades():
    correct = np.zeros((3, 4000), bool)
    draws = np.random.default_rng(0).random((3, 4000))
    correct[0] = draws[0] < np.where(np.arange(4000) < 250, 0.85, 0.4)
    correct[1] = draws[1] < np.where(np.arange(4000) < 250, 0.8, 0.6)
    correct[2] = draws[2] < np.where(np.arange(4000) < 250, 0.7, 0.9)
    assert raced(correct)[0].model.name == 2


def test_some_pair_of_equal_models_is_told_apart_in_one_race_in_twenty_at_most():
    races = [raced(answers([0.7] * 8, seed)) for seed in range(400)]
    assert np.mean([any(len(tied) < 7 for tied in ties(rows)) for rows in races]) <= 0.05


@pytest.mark.parametrize("seed", range(10))
def test_models_that_stopped_together_are_tied_by_a_paired_t_test_on_what_they_saw(seed):
    correct = answers([0.9, 0.55, 0.5], seed)
    rows = raced(correct)
    assert [row.stand_ins_seen for row in rows] == [4000, 250, 250]
    blocks = correct[1:, :250].reshape(2, -1, 50).mean(1)
    assert ties(rows)[1] == ([2] if ttest_rel(*blocks).pvalue >= 0.04 / 3 else [])


def test_a_leader_that_fails_or_is_run_wrongly_stops_no_other():
    correct = answers([0.9, 0.5], 0)
    assert [(row.model.name, row.stand_ins_seen) for row in raced(correct, failing=[(0, 1000)])] == [(1, 4000)]
    rows = raced(correct, notes=[Note("class_order", "")])
    assert [(row.model.name, row.stand_ins_seen) for row in rows] == [(1, 4000), (0, 250)]
    assert raced(correct, failing=[(0, 250), (1, 500)]) == []
    assert not race([], "accuracy", answer=None)
