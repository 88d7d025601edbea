"""The interval of the accuracy on unlabelled inputs, and the temperature that it rests on."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

import vprobe
from reports.standins import shift_fitting, tables
from tests.made import blobs, fitted
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.shift import shifted_interval
from vprobe.records.check import Check

TRAIN, (X_NEW, Y_NEW) = blobs(400, 8, 4, spread=2.2), blobs(1000, 8, 4, spread=2.2, seed=1)
NOISY = X_NEW + 2 * torch.randn(X_NEW.shape, generator=torch.Generator().manual_seed(0))


def estimator(strength=1.0):
    return LogisticRegression(C=strength).fit(*TRAIN)


def test_without_other_errors_it_is_the_binomial_interval():
    found, exact = shifted_interval(0.9, 50, 0, 0), binomtest(45, 50).proportion_ci(0.9)
    assert (found.low, found.high) == pytest.approx(exact)


def test_it_holds_the_truth_and_is_wider_where_the_inputs_differ():
    model = estimator()
    same, noisy = (vprobe.assess(model, TRAIN, inputs).unlabelled_accuracy for inputs in (X_NEW, NOISY))
    assert (same.differs, noisy.differs) == (False, True)
    assert same.low < model.score(X_NEW, Y_NEW) < same.high
    assert noisy.low < model.score(NOISY, Y_NEW) < noisy.high
    assert noisy.value - noisy.low > same.value - same.low


def test_rank_gives_the_same_interval_and_ties_models_within_it(tmp_path):
    models = {"usual": estimator(), "damped": estimator(0.003)}
    ranking = vprobe.rank(models, train=TRAIN, unlabelled=NOISY)
    alone = vprobe.assess(models[ranking[0].checkpoint], TRAIN, NOISY).unlabelled_accuracy
    assert ranking[0].tied_with == [2]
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


def test_stand_ins_that_could_not_be_checked_give_no_estimate():
    few = TRAIN[0][:80], TRAIN[1][:80]
    model = fitted(torch.nn.Linear(8, 4), *few)
    result = vprobe.assess(model, few, X_NEW)
    assert result.unlabelled_accuracy is None and "unlabelled_unused" in [note.code for note in result.notes]
    ranking = vprobe.rank(
        {"fitted": model, "fresh": fitted(torch.nn.Linear(8, 4), *few, steps=10)}, train=few, unlabelled=X_NEW
    )
    assert [entry.unlabelled_accuracy for entry in ranking] == [None, None]
    assert "confidence on the unlabelled data" in " ".join(str(ranking).split())


def test_the_temperature_allows_for_evidence_that_flatters():
    logits = 3 * torch.randn(4000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    evidence = Evidence("stand-ins", logits, labels, torch.arange(4000), Check(True, examples=4000))
    temperature, _ = replace(evidence, flattery=0.1).calibration()
    assert evidence.calibration() == (1, None)
    assert (logits / temperature).softmax(1).amax(1).mean() == pytest.approx(evidence.accuracy - 0.1, abs=0.002)


def test_harsh_evidence_never_makes_a_model_certain():
    logits = 30 * torch.randn(4000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    evidence = Evidence("stand-ins", logits, labels, torch.arange(4000), Check(True, examples=4000), flattery=-0.1)
    doubt = 1 - (logits / evidence.fitted_temperature).softmax(1).amax(1).mean()
    assert doubt == pytest.approx((1 - evidence.accuracy) / 2, abs=0.001)


def test_the_fitted_margin_suffices_for_the_hardest_change():
    errors = np.linspace(-1, 1, 201)
    spreads = {("none", False): 0.05, ("mild", True): 0.1, ("harsh", True): 0.3}
    parts = [
        pd.DataFrame({"change": change, "differs": differs, "truth": 0.5 + spread * errors})
        for (change, differs), spread in spreads.items()
    ]
    shifts = pd.concat(parts, ignore_index=True).assign(estimate=0.5, inputs=10**9, margin=0.0)
    margins = shift_fitting.shift_margins(shifts)
    assert (margins.alike, margins.different) == pytest.approx((0.9 * 0.05, 0.9 * 0.3), abs=0.002)


def test_nine_intervals_in_ten_hold_on_left_out_data_sets():
    judged = shift_fitting.with_left_out_margins(tables.read_shifts())
    assert judged.truth.between(judged.low, judged.high).mean() >= 0.9
