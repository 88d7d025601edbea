"""The draw and the estimate, on cases whose answer is known."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binomtest

from vprobe.asking.drawing import drawn, strata_of
from vprobe.assessment.weighing import Weighing
from vprobe.records.question import Question, decoded


def zoo(inputs=2000, sharpness=6, seed=0):
    """Five noisy models' probabilities, and whether each is right on labels that follow the true probabilities."""
    random = np.random.default_rng(seed)
    logits = sharpness * random.normal(size=(inputs, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    probabilities = softmax(logits + random.normal(size=(5, inputs, 4)), 2)
    return probabilities, (probabilities.argmax(2) == labels).astype(float)


PROBABILITIES, HITS = zoo()


def weighed(questions, hits, blank=()):
    weighing = Weighing(questions, list(blank))
    return weighing.weighed(hits[[question.row for question in weighing.questions]])


def draws(probabilities, count, times):
    strata, random = strata_of(probabilities, count), np.random.default_rng(count)
    return [drawn(strata, random, 0, *[probabilities.shape[1]] * 2) for _ in range(times)]


def every_draw(strata, round_, inputs):
    starts = np.cumsum([0, *map(len, strata)])
    for rows in product(*strata):
        yield [
            Question(row, round_, turn, starts[turn], len(strata[turn]), starts[-1], starts[-1], inputs)
            for turn, row in enumerate(rows)
        ]


@given(st.integers(0, 10**6))
def test_the_mean_over_all_possible_draws_is_the_accuracy_in_one_round_and_in_two(seed):
    probabilities, hits = zoo(9, 1, seed)
    firsts, seconds = [], []
    for first in every_draw(strata_of(probabilities, 3), 0, 9):
        so_far = np.array([weighed(first, each).accuracy.value for each in hits])
        left = np.setdiff1d(range(9), [question.row for question in first])
        strata = [left[stratum] for stratum in strata_of(probabilities[:, left], 2, so_far)]
        firsts.append(so_far[0])
        seconds.append(np.mean([weighed(first + more, hits[0]).accuracy.value for more in every_draw(strata, 1, 9)]))
    assert [np.mean(firsts), np.mean(seconds)] == pytest.approx([hits[0].mean()] * 2)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 3))
def test_the_strata_hold_each_input_once(inputs, count, models):
    strata = strata_of(PROBABILITIES[:models, :inputs].round(1), min(count, inputs))
    assert len(strata) == min(count, inputs) and all(map(len, strata))
    assert sorted(np.concatenate(strata)) == list(range(inputs))


def test_a_hundred_asked_labels_are_worth_far_more_than_random_ones_and_say_so():
    results, truth = [weighed(each, HITS[0]) for each in draws(PROBABILITIES, 100, 600)], HITS[0].mean()
    errors = np.array([result.accuracy.value for result in results]) - truth
    worth = 1 / ((errors**2).mean() / (truth * (1 - truth)) + 1 / 2000)
    assert abs(errors.mean()) < 3 * errors.std() / 600**0.5 and worth > 170
    assert 0.7 * worth < np.mean([result.asked.worth for result in results]) < 1.1 * worth


@cache
def weighings(count):
    found = [Weighing(questions, []) for questions in draws(PROBABILITIES, count, 1500)]
    return [(each, [question.row for question in each.questions]) for each in found]


@pytest.mark.parametrize("count", [30, 100, 300])
@pytest.mark.parametrize("case", ["good guesses", "wrong guesses", "99%", "99%, wrong where all are sure", "chance"])
def test_the_intervals_cover_and_the_estimate_is_unbiased(case, count):
    sureness, random = PROBABILITIES.mean(0).max(1).argsort().argsort(), np.random.default_rng(0)
    hits = {
        "good guesses": HITS[0],
        "wrong guesses": sureness < 1600,
        "99%": random.permutation(2000) >= 20,
        "99%, wrong where all are sure": sureness < 1980,
        "chance": random.random(2000) < 0.25,
    }[case].astype(float)
    assert_unbiased_and_covering([each.weighed(hits[rows]) for each, rows in weighings(count)], hits.mean())


@pytest.mark.parametrize("right", [0, 3, 25, 45, 50])
def test_with_equal_weights_the_interval_is_near_clopper_and_pearsons(right):
    questions = [Question(at, 0, at, at * 10**4, 10**4, *[50 * 10**4] * 3) for at in range(50)]
    orders = (np.random.default_rng(seed).permutation(50) for seed in range(100))
    found = [weighed(questions, (order < right).astype(float)).accuracy for order in orders]
    ends = np.mean([(each.low, each.high) for each in found], 0)
    assert ends == pytest.approx(binomtest(right, 50).proportion_ci(0.9), abs=0.006)


def test_labels_for_every_input_give_the_accuracy_itself():
    [first] = draws(PROBABILITIES[:, :40], 15, 1)
    left = np.setdiff1d(range(40), [question.row for question in first])
    result = weighed(first + drawn(list(left[:, None]), np.random.default_rng(0), 1, 25, 40), HITS[0])
    assert [result.accuracy.low, result.accuracy.high] == pytest.approx([HITS[0, :40].mean()] * 2, abs=1e-4)
    assert result.asked.worth == 40


@pytest.mark.parametrize("are_deleted", [False, True])
def test_skipping_the_questions_that_a_model_misses_is_allowed_for(are_deleted):
    found = []
    for questions in draws(PROBABILITIES, 100, 100):
        answered = [each for each in questions if HITS[0, each.row]]
        found.append(weighed(answered, HITS[0], () if are_deleted else set(questions) - set(answered)).accuracy)
    assert min(each.value for each in found) == 1
    assert np.mean([each.low <= HITS[0].mean() for each in found]) >= 0.9


def assert_unbiased_and_covering(found, truth):
    values = np.array([each.accuracy.value for each in found])
    assert abs(values.mean() - truth) < 3 * values.std() / len(values) ** 0.5
    assert np.mean([each.accuracy.low <= truth <= each.accuracy.high for each in found]) >= 0.87


@pytest.mark.parametrize("count", [15, 30, 60])
def test_stopping_early_is_no_skipping(count):
    found = [weighed(each[:count], HITS[0], each[count:]) for each in draws(PROBABILITIES, 100, 500)]
    assert all(each.asked.skipped == 0 and each.asked.labels == count for each in found)
    assert_unbiased_and_covering(found, HITS[0].mean())


@pytest.mark.parametrize("are_deleted", [False, True])
def test_a_round_after_one_that_was_not_finished(are_deleted):
    found, random = [], np.random.default_rng(0)
    for first in draws(PROBABILITIES[:, :150], 100, 300):
        blank = [] if are_deleted else first[40:]
        left = np.setdiff1d(range(150), [question.row for question in first[:40] + blank])
        second = drawn([left[each] for each in strata_of(PROBABILITIES[:, left], 20)], random, 1, len(left), 150)
        found.append(weighed(first[:40] + second, HITS[0], blank))
    assert_unbiased_and_covering(found, HITS[0, :150].mean())


@given(st.lists(st.integers(0, 2**48), min_size=10, max_size=10), st.integers(0, 10**6))
def test_a_code_gives_its_question_back_and_a_changed_one_gives_none(numbers, place):
    code = Question(*numbers).code
    place %= len(code)
    assert decoded(code) == Question(*numbers)
    assert decoded(code[:place] + ("1" if code[place] != "1" else "2") + code[place + 1 :]) is None
