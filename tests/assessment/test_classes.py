"""Each class's recall and precision, against scikit-learn and SciPy, and their intervals by simulation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import vprobe
from reports.standins import class_fitting, tables
from vprobe.assessment.classes import class_results
from vprobe.assessment.evidence import Evidence
from vprobe.records.check import Check

NAMES = ["0", "1", "2", "3"]


def answers(count, seed=0):
    """Labels of unequal classes, and predictions that are right three times in four or by luck."""
    random = np.random.default_rng(seed)
    labels = random.choice(4, count, p=[0.5, 0.3, 0.15, 0.05])
    return labels, np.where(random.random(count) < 0.75, labels, random.integers(4, size=count))


def evidence_of(labels, predictions, groups=None, source="validation"):
    groups = np.arange(len(labels)) if groups is None else groups
    check = Check(True, pilots=14, kind="tables") if source == "stand-ins" else Check(True)
    return Evidence(source, torch.eye(4)[predictions], torch.tensor(labels), torch.tensor(groups), check)


def results_of(evidence, accuracy):
    return sorted(class_results(evidence, torch.arange(4), NAMES, accuracy), key=lambda result: result.name)


@pytest.mark.parametrize("seed", range(3))
def test_the_rates_are_scikit_learns_and_their_intervals_scipys(seed):
    labels, predictions = answers(300, seed)
    evidence = evidence_of(labels, predictions)
    precisions, recalls, *_ = precision_recall_fscore_support(labels, predictions)
    counts = confusion_matrix(labels, predictions)
    for label, result in enumerate(results_of(evidence, evidence.accuracy)):
        right, actual, predicted = counts[label, label], counts[label].sum(), counts[:, label].sum()
        assert (result.recall, result.precision) == pytest.approx((recalls[label], precisions[label]))
        assert result.recall_interval == pytest.approx(binomtest(right, actual).proportion_ci(0.9))
        assert result.precision_interval == pytest.approx(binomtest(right, predicted).proportion_ci(0.9))
        assert result.confusions == pytest.approx(
            {name: counts[label, int(name)] / actual for name in result.confusions}
        )
        assert list(result.confusions.values()) == sorted(result.confusions.values(), reverse=True)
        assert len(result.confusions) == (counts[label] >= 0.02 * actual).sum() - 1


def test_a_class_that_is_never_predicted_has_no_precision_and_one_that_never_occurs_no_recall():
    labels, predictions = np.array([0, 0, 1, 1, 2]), np.array([0, 0, 1, 3, 1])
    *_, never_predicted, absent = results_of(evidence_of(labels, predictions), 0.6)
    assert (never_predicted.recall, never_predicted.precision, never_predicted.precision_interval) == (0, None, None)
    assert (absent.recall, absent.recall_interval, absent.precision) == (None, None, 0)


def test_copies_in_one_group_do_not_narrow_an_interval():
    labels, predictions = answers(300)
    once = results_of(evidence_of(labels, predictions), 0.8)[0]
    copied = evidence_of(np.tile(labels, 5), np.tile(predictions, 5), np.tile(np.arange(300), 5))
    assert results_of(copied, 0.8)[0].recall_interval == pytest.approx(once.recall_interval, abs=0.002)


@pytest.mark.parametrize("accuracy", [0.7, 0.9])
def test_on_stand_ins_the_rates_agree_with_the_estimate_and_have_wider_intervals(accuracy):
    labels, predictions = answers(3000)
    evidence = evidence_of(labels, predictions, source="stand-ins")
    results, shares = results_of(evidence, accuracy), np.bincount(labels) / len(labels)
    right = shares * [result.recall for result in results]
    assert right.sum() == pytest.approx(accuracy)
    assert (right / [result.precision for result in results]).sum() == pytest.approx(1)
    on_real = results_of(evidence_of(labels, predictions), evidence.accuracy)[0]
    assert np.ptp(results[0].recall_interval) > 2 * np.ptp(on_real.recall_interval)
    assert {result.recall_interval for result in results_of(evidence, None)} == {None}


def test_with_two_classes_the_misses_of_one_are_the_false_alarms_of_the_other():
    labels = np.repeat([0, 1], [2940, 60])
    large, small, *_ = results_of(evidence_of(labels, labels, source="stand-ins"), 0.96)
    assert (large.recall, small.recall) == pytest.approx((0.96, 0.96))
    assert small.precision == pytest.approx(0.96 * 60 / (0.96 * 60 + 0.04 * 2940))


def test_a_class_that_a_teacher_never_puts_first_has_a_recall():
    evidence = evidence_of(np.zeros(100, int), np.arange(100) // 90, source="stand-ins")
    soft = replace(evidence, labels=torch.tensor([[0.8, 0.2]] * 100))
    weakest, *_ = class_results(soft, torch.arange(4), NAMES, soft.accuracy)
    assert (weakest.name, weakest.recall) == ("1", pytest.approx(0.1))


def asked_about():
    random = np.random.default_rng(0)
    x = random.normal(size=(1200, 3))
    y = (2 * x + random.gumbel(size=x.shape)).argmax(1)
    return {"m": lambda rows: 2 * rows}, (x[:200], y[:200]), x[200:], y[200:]


def test_the_intervals_allow_for_skipped_questions_that_the_model_gets_wrong():
    models, train, unlabelled, truth = asked_about()
    is_right = unlabelled.argmax(1) == truth
    precisions, recalls, *_ = precision_recall_fscore_support(truth, unlabelled.argmax(1))
    questions = vprobe.ask(models, unlabelled, count=100, train=train)
    answered = questions.answered([truth[row] if is_right[row] else None for row in questions.rows])
    classes = vprobe.rank(models, train=train, validation=answered).classes
    assert [result.recall for result in classes] == [1, 1, 1]
    for result in classes:
        assert result.recall_interval[0] < recalls[int(result.name)]
        assert result.precision_interval[0] < precisions[int(result.name)]


def test_inputs_of_no_class_leave_no_precision():
    evidence = replace(evidence_of(*answers(100)), unknown_share=0.2)
    assert all(result.recall and result.precision is None for result in results_of(evidence, 0.6))


def test_the_intervals_of_asked_labels_hold_nine_times_in_ten():
    models, train, unlabelled, truth = asked_about()
    precisions, recalls, *_ = precision_recall_fscore_support(truth, unlabelled.argmax(1))
    held = []
    for seed in range(12):
        questions = vprobe.ask(models, unlabelled, count=60, train=train, seed=seed)
        answered = questions.answered(truth[questions.rows])
        for result in vprobe.rank(models, train=train, validation=answered).classes:
            for (low, high), rates in (result.recall_interval, recalls), (result.precision_interval, precisions):
                held.append(low <= rates[int(result.name)] <= high)
    assert len(held) == 72 and np.mean(held) >= 0.9


def test_a_left_out_interval_does_not_depend_on_its_own_data_sets_truth():
    classes = tables.read_classes().query("data_set in ('census', 'heart', 'credit')")
    changed = classes.assign(truth=classes.truth - 0.3 * (classes.data_set == "census"))
    before, after = (class_fitting.with_left_out_intervals(each).set_index("data_set") for each in (classes, changed))
    assert before.low["census"].tolist() == after.low["census"].tolist()
    assert (before.low["heart"] > after.low["heart"]).any()
