"""The interval and the ties of an accuracy that is estimated on unlabelled inputs."""

import csv

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import vprobe
from reports.standins import shift_fitting, tables
from tests.made import blobs, fitted
from vprobe.assessment.shift_intervals import UnlabelledEstimate, shifted_interval
from vprobe.pipeline import shifted
from vprobe.records.assessment import Interval
from vprobe.records.fitted import ShiftMargins

TRAIN, (X_NEW, Y_NEW) = blobs(400, 8, 4, spread=2.2), blobs(1000, 8, 4, spread=2.2, seed=1)
X_UNSEEN, _ = blobs(1000, 8, 4, spread=2.2, seed=2)
NOISY = X_NEW + 2 * torch.randn(X_NEW.shape, generator=torch.Generator().manual_seed(0))


def estimator(strength=1.0):
    return LogisticRegression(C=strength).fit(*TRAIN)


def test_without_other_errors_it_is_the_binomial_interval():
    found = shifted_interval(UnlabelledEstimate(0.9, 50, differs=True), Interval(0.5, 0.5, 0.5), ShiftMargins())
    assert (found.low, found.high) == pytest.approx(binomtest(45, 50).proportion_ci(0.9))


@pytest.mark.parametrize("differs", [False, None])
def test_it_holds_the_test_accuracy_unless_the_inputs_are_known_to_differ(differs):
    found = shifted_interval(UnlabelledEstimate(0.6, 5000, differs), Interval(0.72, 0.69, 0.75), ShiftMargins())
    assert found.low < 0.6 and found.high == 0.75


def test_it_holds_the_second_estimate():
    estimate = UnlabelledEstimate(0.5, 5000, differs=True, if_shares_moved=0.98)
    assert shifted_interval(estimate, Interval(0.8, 0.78, 0.82), ShiftMargins(0, 0.1)).high == 0.98


def test_it_holds_the_truth_and_is_wider_where_the_inputs_differ():
    model = estimator()
    same, noisy = (vprobe.assess(model, TRAIN, inputs).unlabelled_accuracy for inputs in (X_NEW, NOISY))
    assert (same.differs, noisy.differs) == (False, True)
    assert same.low < model.score(X_NEW, Y_NEW) < same.high
    assert noisy.low < model.score(NOISY, Y_NEW) < noisy.high
    assert noisy.value - noisy.low > same.value - same.low


def test_the_answer_begins_with_the_accuracy_on_the_unlabelled_inputs():
    result = vprobe.assess(estimator(), TRAIN, NOISY)
    first, _, test_accuracy, *_ = result.summary().answer
    assert first == f"Accuracy on the unlabelled data: about {result.unlabelled_accuracy.text()}."
    assert test_accuracy == f"Test accuracy: about {result.accuracy}."


def test_rank_gives_the_same_interval_and_ties_models_within_it(tmp_path):
    models = {"usual": estimator(), "damped": estimator(0.003)}
    ranking = vprobe.rank(models, train=TRAIN, unlabelled=NOISY)
    alone = vprobe.assess(models[ranking[0].checkpoint], TRAIN, NOISY).unlabelled_accuracy
    assert ranking[0].tied_with == [2]
    assert "differs from the training set" in ranking.to_dicts()[0]["cautions"][-1]
    assert "about {} (90% interval: {})".format(*alone.cells()) in ranking.verdict()
    ranking.save(tmp_path / "ranking.csv")
    first = next(csv.DictReader((tmp_path / "ranking.csv").read_text(encoding="utf-8-sig").splitlines()))
    ends = [float(first[f"unlabelled_accuracy_{end}"]) for end in ("low", "high")]
    assert ends == pytest.approx([alone.low, alone.high])


def test_a_model_without_an_estimate_keeps_its_row():
    mistaken = LogisticRegression().fit(TRAIN[0], (TRAIN[1] + 1) % 4)
    ranking = vprobe.rank({"usual": estimator(), "mistaken": mistaken}, train=TRAIN, unlabelled=NOISY)
    assert ranking[0].unlabelled_interval and ranking[1].cells()["unlabelled accuracy"] == "n/a"
    assert "mistaken" in str(ranking)


def rank_beside_a_weaker_model(features, unlabelled=X_UNSEEN):
    weaker = make_pipeline(FunctionTransformer(lambda x: x[:, :features]), LogisticRegression()).fit(*TRAIN)
    models = {"usual": estimator(), "weaker": weaker}
    return vprobe.rank(models, train=TRAIN, validation=(X_NEW, Y_NEW), unlabelled=unlabelled)


@pytest.fixture
def first_estimate_withheld(monkeypatch):
    answers, usual = iter([(None, "it is withheld")]), shifted.accuracy_from
    monkeypatch.setattr(shifted, "accuracy_from", lambda *given: next(answers, None) or usual(*given))


def test_a_lead_of_under_14_points_is_a_tie():
    first, second = rank_beside_a_weaker_model(features=3)
    assert 2 * first.accuracy.margin < second.behind < 0.14
    assert first.tied_with == [2]


def test_a_far_larger_lead_is_no_tie():
    ranking = rank_beside_a_weaker_model(features=2)
    assert ranking[1].behind > 0.17 and ranking[0].tied_with == []
    assert "by more than such estimates usually err" in ranking.verdict()


def test_the_lead_of_a_model_without_an_estimate_is_not_called_reliable(first_estimate_withheld):
    ranking = rank_beside_a_weaker_model(features=2)
    assert (ranking[0].checkpoint, ranking[0].unlabelled_interval) == ("usual", None)
    assert "cannot tell how reliable that lead is" in ranking.verdict()


def test_a_warning_gives_the_figure_of_a_model_whose_estimate_is_shown(first_estimate_withheld):
    ranking = rank_beside_a_weaker_model(features=2, unlabelled=torch.cat([X_UNSEEN[:700], X_UNSEEN[700:] + 30]))
    [warning] = [caution for caution in ranking.cautions if "no known class" in caution]
    assert "the accuracy of weaker" in warning


def test_a_warning_never_gives_the_figure_of_a_model_that_is_run_wrongly():
    # The mistaken model scores best on a validation set that has its mistake, and still gets no estimate.
    models = {"usual": estimator(), "mistaken": LogisticRegression().fit(TRAIN[0], (TRAIN[1] + 1) % 4)}
    inputs = torch.cat([X_NEW[:700], X_NEW[700:] + 30])
    ranking = vprobe.rank(models, train=TRAIN, validation=(X_NEW, (Y_NEW + 1) % 4), unlabelled=inputs)
    [warning] = [caution for caution in ranking.cautions if "no known class" in caution]
    assert "the accuracy of usual" in warning


def test_no_model_is_recommended_that_may_be_guessing_on_the_inputs():
    train, (x_new, y_new) = blobs(400, 8, 2, spread=4), blobs(1000, 8, 2, spread=4, seed=1)
    models = {"usual": LogisticRegression().fit(*train), "damped": LogisticRegression(C=0.003).fit(*train)}
    assert vprobe.rank(models, train=train, unlabelled=x_new)[0].recommended
    # All inputs are moved to one side of the boundary.
    moved = x_new + 60 * torch.tensor(models["usual"].coef_).float()
    assert models["usual"].score(moved, y_new) == pytest.approx(0.5, abs=0.02)
    ranking = vprobe.rank(models, train=train, unlabelled=moved)
    assert not ranking[0].recommended and "no better than always guessing" in ranking.verdict()
    assert ranking.summary().page().count("no better than always guessing") == 1


def test_the_answer_gives_both_figures_where_the_shares_may_have_changed():
    is_kept = Y_NEW < 2
    model, inputs = estimator(), X_NEW[is_kept] + 0.8 * torch.tensor([1.0, -1] * 4)
    result = vprobe.assess(model, TRAIN, inputs)
    found = result.unlabelled_accuracy
    assert found.value < 0.7 and found.if_shares_moved == pytest.approx(model.score(inputs, Y_NEW[is_kept]), abs=0.08)
    assert f"about {found.if_shares_moved:.0%} if their shares have changed" in result.summary().answer[0]


def test_stand_ins_that_could_not_be_checked_give_no_estimate():
    few = TRAIN[0][:80], TRAIN[1][:80]
    model = fitted(torch.nn.Linear(8, 4), *few)
    result = vprobe.assess(model, few, X_NEW)
    assert result.unlabelled_accuracy is None and "unlabelled_unused" in [note.code for note in result.notes]
    ranking = vprobe.rank(
        {"fitted": model, "fresh": fitted(torch.nn.Linear(8, 4), *few, steps=10)}, train=few, unlabelled=X_NEW
    )
    assert [entry.unlabelled_accuracy for entry in ranking] == [None, None]
    assert "score on the unlabelled data" in " ".join(str(ranking).split())


def test_the_fitted_margin_suffices_for_the_hardest_change():
    errors = np.linspace(-1, 1, 201)
    spreads = {("none", False): 0.01, ("unnoticed", False): 0.05, ("mild", True): 0.1, ("harsh", True): 0.3}
    parts = [
        pd.DataFrame({"change": change, "differs": differs, "truth": 0.5 + spread * errors})
        for (change, differs), spread in spreads.items()
    ]
    shifts = pd.concat(parts, ignore_index=True).assign(
        estimate=0.5, inputs=10**9, accuracy=0.5, margin=0.0, if_shares_moved=np.nan
    )
    margins = shift_fitting.shift_margins(shifts)
    assert (margins.alike, margins.different) == pytest.approx((0.9 * 0.05, 0.9 * 0.3), abs=0.002)


def test_an_error_that_all_models_share_does_not_widen_ties():
    shifts = pd.DataFrame({"estimate": [0.9, 0.8, 0.9, 0.8], "truth": [0.6, 0.5, 0.6, 0.7]})
    shifts = shifts.assign(zoo="one", evidence="validation", change=list("aabb"), differs=[False, False, True, True])
    assert shift_fitting.lead_margins(shifts) == ShiftMargins(0, 0.2)


def test_nine_intervals_in_ten_hold_on_left_out_data_sets():
    judged = shift_fitting.with_left_out_margins(tables.read_shifts())
    assert judged.truth.between(judged.low, judged.high).mean() >= 0.9
