"""An answer claims no more than its evidence shows."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import vprobe
from tests.made import blobs, fitted
from tests.released.test_stand_ins import LABELS, sentences
from vprobe.records.assessment import Interval
from vprobe.stats.ranking import Score, ScoreRow, ties
from vprobe.tables.model import ModelRow

X, Y = blobs(600, 8, 4, spread=2.8)


def codes_of(result):
    return [note.code for note in result.notes]


@pytest.mark.parametrize(("name", "step"), [("n", 1), ("order_id", 37)])
def test_a_running_number_that_gives_the_label_away_is_named(name, step):
    order = Y.argsort(stable=True)
    table, y = pd.DataFrame(X[order].numpy()).add_prefix("x").assign(**{name: step * np.arange(600)}), Y[order].numpy()
    models = {
        "leaky": ExtraTreesClassifier(20).fit(table, y),
        "honest": LogisticRegression().fit(table.iloc[:, :-1], y),
    }
    result, ranking = vprobe.assess(models["leaky"], (table, y)), vprobe.rank(models, train=(table, y))
    assert result.accuracy is None and f"column {name!r} seems to be a running number" in str(result)
    assert [(entry.checkpoint, entry.recommended) for entry in ranking] == [("honest", True), ("leaky", False)]
    table[name] = np.random.default_rng(0).permutation(table[name])
    assert "leaked_column" not in codes_of(vprobe.assess(ExtraTreesClassifier(20).fit(table, y), (table, y)))


@pytest.mark.parametrize("evidence", ["cross-validation", "stand-ins"])
def test_whole_numbers_under_a_one_hot_encoder_are_codes(evidence):
    random = np.random.default_rng(0)
    codes, effects = random.choice(90_000, 50, replace=False), random.choice([-2.5, 2.5], 50)
    places, z = random.integers(50, size=4700), random.normal(size=4700)
    table, y = pd.DataFrame({"zip": codes[places], "z": z}), effects[places] + z + random.logistic(size=4700) / 2 > 0
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["zip"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression(C=10)).fit(table[:700], y[:700])
    assert set(vprobe.stand_ins((table[:700], y[:700])).made.examples.inputs.plain()["zip"]) <= set(codes)
    found = vprobe.assess(model, (table[:700], y[:700]), evidence=evidence).accuracy
    assert found.low < model.score(table[700:], y[700:]) < found.high


@pytest.mark.parametrize("others", [{}, {"price": np.arange(180) % 7}], ids=["alone", "beside numbers"])
def test_a_column_of_text_is_cross_validated_and_has_no_stand_ins(others):
    table = pd.DataFrame({"review": sentences(), **others})
    columns = make_column_transformer((TfidfVectorizer(), "review"), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(table, LABELS)
    assert 0.5 < vprobe.assess(model, (table, LABELS)).accuracy.value < model.score(table, LABELS) - 0.03
    assert "text in column 'review'" in vprobe.assess(model, (table, LABELS), evidence="stand-ins").reason


def test_a_faultless_model_still_has_a_standard_error():
    x, y = blobs(20, spread=0.1)
    found = vprobe.measure(fitted(nn.Linear(6, 3), x, y), (x, y), measures="gap_score").measures["gap_score"]
    assert (found.value, found.stderr) == (0, 1 / 20)


def test_a_failed_check_gives_no_interval_no_temperature_and_no_recommendation():
    model, as_they_are = fitted(nn.Linear(8, 4), X, Y), lambda x, y: x + 1e-3
    result = vprobe.assess(model, (X, Y), stand_ins=as_they_are)
    assert (result.check.passed, result.accuracy, result.temperature) == (False, None, 1)
    [entry] = vprobe.rank({"a": model}, train=(X, Y), stand_ins=as_they_are)
    assert (entry.accuracy, entry.reason, entry.recommended) == (None, result.reason, False)


def test_no_model_is_recommended_after_a_doubt_about_the_order():
    models = {f"fold{fold}": fitted(nn.Linear(8, 4), X, Y, steps) for fold, steps in enumerate((4, 100))}
    ranking = vprobe.rank(models, train=(X, Y))
    assert ranking.check.passed and not ranking[0].recommended and "different folds" in ranking.verdict()
    assert "clearly" not in str(ranking)
    assert vprobe.rank(models, train=(X, Y), validation=blobs(200, 8, 4, spread=2.8, seed=1))[0].recommended


def test_rank_shows_the_estimate_of_assess_and_not_the_score_on_stand_ins():
    models = {steps: fitted(nn.Linear(8, 4), *blobs(1200, 8, 4, spread=2.8), steps) for steps in (4, 100)}
    ranking = vprobe.rank(models, train=blobs(1200, 8, 4, spread=2.8))
    assert ranking[1].stand_ins_seen == 250
    for entry in ranking:
        assert entry.accuracy == vprobe.assess(models[int(entry.checkpoint)], blobs(1200, 8, 4, spread=2.8)).accuracy
    assert str(ranking[0].accuracy) in ranking.verdict() and "largest class gets 25%" in str(ranking)
    assert f"{ranking[0].stand_in_accuracy:.1%}" not in str(ranking)


def test_a_lead_within_the_known_error_or_against_the_estimates_is_a_tie():
    def tied(lead, estimates):
        scores = [Score(0.9, 0.001, 1000, error=0.03), Score(0.9 - lead, 0.001, 1000, error=0.03)]
        rows = [ScoreRow(ModelRow(""), score, evidence="stand-ins") for score in scores]
        for row, estimate in zip(rows, estimates, strict=True):
            row.accuracy = Interval(estimate, 0, 1)
        return ties(rows) == [[1], [0]]

    assert tied(0.025, (0.9, 0.8)) and tied(0.2, (0.7, 0.75)) and not tied(0.04, (0.9, 0.86))


@pytest.mark.parametrize("evidence", ["cross-validation", "stand-ins"])
def test_class_weights_are_undone_by_an_offset_for_each_class(evidence):
    random = np.random.default_rng(0)
    y = (random.random(7500) < 0.05).astype(int)
    x = random.normal(size=(7500, 8)) + 0.45 * y[:, None]
    plain, weighted = (LogisticRegression(class_weight=how).fit(x[:1500], y[:1500]) for how in (None, "balanced"))
    result = vprobe.assess(weighted, (x[:1500], y[:1500]), evidence=evidence)
    logits = weighted.predict_log_proba(x[1500:]) / result.temperature + list(result.offsets.values())
    assert softmax(logits, 1)[:, 1].mean() == pytest.approx(y[1500:].mean(), abs=0.015) and "offset" in str(result)
    assert vprobe.assess(plain, (x[:1500], y[:1500]), evidence=evidence).offsets is None


def test_unlabelled_inputs_of_no_known_class_count_as_wrong():
    (x, y), (new_x, new_y) = blobs(900, 8, 6, spread=1), blobs(1500, 8, 6, spread=1, seed=1)
    model = ExtraTreesClassifier(20).fit(x[y < 4], y[y < 4])
    for rows, notes in ((new_y < 6, ["unknown_classes"]), (new_y < 4, [])):
        result = vprobe.assess(model, (x[y < 4], y[y < 4]), new_x[rows])
        assert result.unlabelled_accuracy.value == pytest.approx(model.score(new_x[rows], new_y[rows]), abs=0.07)
        assert codes_of(result) == notes
    noisy = new_x[new_y < 4] + 0.4 * torch.randn(1000, 8)
    assert "unknown_classes" not in codes_of(vprobe.assess(model, (x[y < 4], y[y < 4]), noisy))
