"""Intervals and ties on real examples, against SciPy and by simulation."""

import numpy as np
import pytest
import torch
from scipy.stats import binom, binomtest

from vprobe.assessment.evidence import Evidence
from vprobe.assessment.intervals import effective_count, interval_of
from vprobe.pipeline.contestants import on_real_examples
from vprobe.records.assessment import Interval
from vprobe.records.check import Check
from vprobe.stats.racing import race
from vprobe.stats.ranking import best_first, ties
from vprobe.tables.model import ModelRow


def evidence_of(hits, groups=None, source="validation", **more):
    hits = torch.as_tensor(hits).long()
    groups = torch.arange(len(hits)) if groups is None else torch.as_tensor(groups)
    return Evidence(source, torch.eye(2)[hits], torch.ones_like(hits), groups, Check(True), **more)


@pytest.mark.parametrize(("right", "count"), [(20, 20), (0, 5), (1, 1), (83, 100), (990, 1000)])
def test_the_interval_is_scipys_exact_one(right, count):
    found = interval_of(evidence_of(np.arange(count) < right))
    assert (found.low, found.high) == pytest.approx(binomtest(right, count).proportion_ci(0.9))


@pytest.mark.parametrize("count", [20, 100, 1000])
def test_the_interval_covers_nine_times_in_ten_at_any_accuracy(count):
    intervals = [interval_of(evidence_of(np.arange(count) < right)) for right in range(count + 1)]
    for truth in (0.3, 0.5, 0.7, 0.85, 0.95, 0.99):
        holds = [each.low <= truth <= each.high for each in intervals]
        assert binom.pmf(np.arange(count + 1), count, truth) @ holds >= 0.9


@pytest.mark.parametrize("groups", [5, 30])
def test_the_interval_covers_where_answers_go_together_in_groups(groups):
    random, covered, naive = np.random.default_rng(0), [], []
    for _ in range(300):
        members = np.repeat(np.arange(groups), random.integers(5, 30, groups))
        hits = random.random(len(members)) < random.beta(3, 1, groups)[members]
        for found, given in ((covered, members), (naive, None)):
            interval = interval_of(evidence_of(hits, given))
            found.append(interval.low <= 0.75 <= interval.high)
    assert np.mean(covered) >= 0.87 and np.mean(naive) < 0.75


def test_copies_of_an_answer_add_nothing():
    hits = (torch.arange(200) < 150).double()
    assert effective_count(hits.repeat(5), torch.arange(200).repeat(5)) == pytest.approx(200, rel=0.02)


def test_cross_validation_allows_for_overlap_for_smaller_training_sets_and_for_a_search():
    hits = np.arange(400) < 320
    plain, folds = (
        interval_of(evidence_of(hits)),
        interval_of(evidence_of(hits, None, "cross-validation", training_share=0.8)),
    )
    searched = interval_of(evidence_of(hits, None, "cross-validation", training_share=0.8, candidates=50))
    assert plain.value == folds.value == searched.value == 0.8
    assert folds.high - plain.high > plain.low - folds.low > 0.005
    assert searched.low < folds.low - 0.02 and searched.high == folds.high


def rows_of(answers):
    contestants = [on_real_examples(ModelRow(str(line)), evidence_of(hits)) for line, hits in enumerate(answers)]
    return best_first(race(contestants, "accuracy", answer=None))


@pytest.mark.parametrize("count", [20, 100, 1000])
@pytest.mark.parametrize("models", [2, 8])
def test_equal_models_are_told_apart_in_one_ranking_in_twenty_at_most(count, models):
    random = np.random.default_rng(0)
    rankings = [rows_of(random.random((models, count)) < 0.7) for _ in range(200)]
    assert np.mean([any(len(tied) < models - 1 for tied in ties(rows)) for rows in rankings]) <= 0.05


def test_a_real_lead_is_told_and_one_of_three_examples_is_not():
    assert ties(rows_of([np.arange(100) < 90, np.arange(100) < 70])) == [[], []]
    assert ties(rows_of([[1, 1, 1], [0, 0, 0]])) == [[1], [0]]


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.8734, 0.838, 0.9012), "87% (90% interval: 83% to 91%)"),
        ((0.8734, 0.8688, 0.878), "87.3% (90% interval: 86.8% to 87.8%)"),
        ((0.996, 0.97, 1.0), "99.6% (90% interval: 97.0% to 100.0%)"),
    ],
)
def test_an_estimate_has_no_more_digits_than_its_interval_allows(numbers, text):
    assert repr(Interval(*numbers)) == text
