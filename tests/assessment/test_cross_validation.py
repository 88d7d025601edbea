"""Estimators, and any model with a refit, are judged on folds of their own training set."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC
from torch import nn

import vprobe
from tests.made import blobs, fitted, json_lines
from vprobe.assessment import cross_validation

X, Y = (part.numpy() for part in blobs(600, 8, 4, spread=2.8))
TEST = tuple(part.numpy() for part in blobs(8000, 8, 4, spread=2.8, seed=1))
FITS = []


class Recording(LogisticRegression):
    def fit(self, x, y, sample_weight=None):
        FITS.append((x, y))
        return super().fit(x, y, sample_weight)


@pytest.fixture(autouse=True)
def no_fits():
    FITS.clear()


def codes_of(result):
    return [note.code for note in result.notes]


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), KNeighborsClassifier(1), ExtraTreesClassifier(20), make_pipeline(StandardScaler(), SVC())],
)
def test_the_estimate_is_that_of_scikit_learn_and_holds_the_truth(model):
    result = vprobe.assess(model.fit(X, Y), (X, Y))
    theirs = cross_val_score(model, X, Y, cv=StratifiedKFold(5, shuffle=True, random_state=0)).mean()
    assert (result.evidence, result.examples, result.baseline) == ("cross-validation", 600, 0.25)
    assert result.accuracy.value == pytest.approx(theirs, abs=0.03)
    assert result.accuracy.low < model.score(*TEST) < result.accuracy.high
    assert "Evidence: cross-validation on 600 examples" in str(result)


def test_each_fold_is_fitted_on_the_users_own_rows_and_its_answers_are_on_the_others():
    table, names = pd.DataFrame(X).add_prefix("x"), np.array(list("abcd"))[Y]
    model = Recording().fit(table, names)
    weights = model.coef_.copy()
    result = vprobe.assess(model, (table, names))
    _, *folds = FITS
    hits = []
    for cells, labels in folds:
        pd.testing.assert_frame_equal(cells, table.loc[cells.index])
        assert (labels == names[cells.index]).all() and pd.Series(labels).value_counts().tolist() == [120] * 4
        others = table.drop(cells.index)
        hits += (LogisticRegression().fit(cells, labels).predict(others) == names[others.index]).tolist()
    assert len(hits) == 600 and result.accuracy.value == pytest.approx(np.mean(hits))
    assert (model.coef_ == weights).all()


def test_rank_shows_the_estimates_of_assess_from_objects_and_from_files(cli):
    models = {"linear": LogisticRegression().fit(X, Y), "nearest": KNeighborsClassifier(1).fit(X, Y)}
    ranking = vprobe.rank(models, train=(X, Y))
    assert [(entry.checkpoint, entry.recommended) for entry in ranking] == [("linear", True), ("nearest", False)]
    assert [entry.accuracy for entry in ranking] == [vprobe.assess(model, (X, Y)).accuracy for model in models.values()]
    np.savez("d.npz", x=X, y=Y)
    Path("load.py").write_text("import joblib\ndef load(path): return joblib.load(path)")
    files = [joblib.dump(model, f"{name}.joblib")[0] for name, model in models.items()]
    line = "rank", *files, "--data", "d.npz", "--model", "load.py:load"
    for _ in ("computed", "stored"):
        assert [row["accuracy"] for row in json_lines(cli(*line, "--json"))] == [
            vars(each.accuracy) for each in ranking
        ]
    printed = cli(*line, "--out", "r.csv").stdout
    assert f"about {ranking[0].accuracy}." in printed and "Evidence: cross-validation" in printed
    assert pd.read_csv("r.csv").accuracy_low.tolist() == pytest.approx([entry.accuracy.low for entry in ranking])
    assert json_lines(cli(*line, "--evidence", "stand-ins", "--json"))[0]["evidence"] == "stand-ins"


def weighted():
    return LogisticRegression().fit(X, Y, sample_weight=1 + 9 * (Y == 0))


def weighted_and_memorizing():
    return HistGradientBoostingClassifier(max_iter=12).fit(X, Y, sample_weight=1 + 3 * (Y == 0))


def on_other_data():
    return ExtraTreesClassifier(20).fit(X[:400], Y[:400])


def frozen():
    return make_pipeline(StandardScaler(), FrozenEstimator(KNeighborsClassifier(1).fit(X, Y))).fit(X, Y)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (weighted, "a different model"),
        (weighted_and_memorizing, "a different model"),
        (on_other_data, "a different model"),
        (frozen, "trained already"),
    ],
)
def test_a_model_that_a_refit_does_not_give_is_left_to_stand_ins(make, cause):
    result = vprobe.assess(make(), (X, Y))
    assert result.evidence == "stand-ins" and cause in result.notes[codes_of(result).index("no_cross_validation")].text
    with pytest.raises(vprobe.InputError, match=f"cannot be cross-validated: .*{cause}"):
        vprobe.assess(make(), (X, Y), evidence="cross-validation")


def test_a_refit_gives_a_weighted_model_its_folds():
    def refit(x, y):
        return LogisticRegression().fit(x, y, sample_weight=1 + 9 * (y == 0))

    result = vprobe.assess(weighted(), (X, Y), refit=refit)
    assert (
        result.evidence == "cross-validation" and result.accuracy.low < weighted().score(*TEST) < result.accuracy.high
    )


@pytest.mark.parametrize("in_a_pipeline", [False, True])
def test_of_a_search_only_the_chosen_settings_are_fitted(in_a_pipeline):
    search = GridSearchCV(Recording(), {"C": [0.01, 0.1, 1, 10]}, cv=3)
    model = (make_pipeline(StandardScaler(), search) if in_a_pipeline else search).fit(X, Y)
    FITS.clear()
    found = vprobe.assess(model, (X, Y)).accuracy
    assert len(FITS) == 5 and found.value - found.low > found.high - found.value


def network_on(x, y):
    return fitted(nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 4)), x, y)


def test_a_network_with_a_refit_is_cross_validated_beside_one_on_stand_ins():
    train, test = (tuple(map(torch.tensor, each)) for each in ((X, Y), TEST))
    models = {
        "folds": network_on(*train),
        "plain": fitted(nn.Linear(8, 4), *train, 3),
        "trees": ExtraTreesClassifier(1).fit(X, Y),
    }
    ranking = vprobe.rank(models, train=train, refit={"folds": network_on})
    sources = {entry.checkpoint: entry.evidence for entry in ranking}
    assert sources == {"folds": "cross-validation", "plain": "stand-ins", "trees": "cross-validation"}
    assert [entry.accuracy.value for entry in ranking] == sorted(
        (entry.accuracy.value for entry in ranking), reverse=True
    )
    truth = (models["folds"](test[0]).argmax(1) == test[1]).double().mean()
    assert ranking[0].checkpoint == "folds" and ranking[0].accuracy.low < truth < ranking[0].accuracy.high


def test_a_refit_that_cannot_work_is_refused():
    train = torch.tensor(X), torch.tensor(Y)
    model = network_on(*train)
    for refit, message in [
        (lambda x, y: model, "the model itself"),
        (lambda x, y: None, "None"),
        (lambda x: x, "refit failed"),
    ]:
        with pytest.raises(vprobe.InputError, match=message):
            vprobe.assess(model, train, refit=refit)
    with pytest.raises(vprobe.InputError, match="only an estimator can be fitted again"):
        vprobe.assess(model, train, evidence="cross-validation")
    for refit, message in [(network_on, "a dict of one for each"), ({"c": network_on}, "'c'")]:
        with pytest.raises(vprobe.InputError, match=message):
            vprobe.rank({"a": model, "b": model}, train=train, refit=refit)


def test_short_of_time_it_takes_fewer_rows_and_folds_and_says_so():
    model = Recording().fit(*TEST)
    whole = vprobe.assess(model, TEST)
    assert [len(y) for _, y in FITS[2:]] == [6400] * 5 and not whole.notes
    FITS.clear()
    short = vprobe.assess(model, TEST, time_limit=1e-6)
    assert len(FITS) == 2 and len(FITS[0][1]) < 1700 and "2 of 5 folds" in short.notes[0].text
    assert short.accuracy.low < whole.accuracy.value < short.accuracy.high
    assert short.accuracy.high - short.accuracy.value > whole.accuracy.high - whole.accuracy.value + 0.02


def test_folds_in_other_processes_give_the_same_answer(monkeypatch):
    model = ExtraTreesClassifier(5).fit(X, Y)
    here = vprobe.assess(model, (X, Y)).accuracy
    monkeypatch.setattr(cross_validation, "SLOW_SECONDS", 0)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    assert vprobe.assess(model, (X, Y)).accuracy == here


def test_a_class_of_one_example_counts_as_wrong_and_small_classes_are_not_disputed():
    x, y = (part.numpy() for part in blobs(200, 8, 4, spread=0.3))
    lone = 20 * np.eye(8, dtype=np.float32)[[0, 1, 2, 2]]
    x, y = np.concatenate([x, lone]), np.concatenate([y, [4, 5, 6, 6]])
    model = KNeighborsClassifier(1).fit(x, y)
    assert vprobe.assess(model, (x, y)).accuracy.value == pytest.approx(202 / 204)
    for evidence in ("cross-validation", "stand-ins"):
        assert all(each.row < 200 for each in vprobe.assess(model, (x, y), evidence=evidence).disputed)


def test_wrong_labels_are_disputed_by_the_folds_that_never_saw_them():
    x, y = (part.numpy() for part in blobs(400, 8, 4, spread=1.2))
    is_wrong = np.arange(400) % 9 == 0
    y = np.where(is_wrong, (y + 1) % 4, y)
    assert roc_auc_score(is_wrong, vprobe.assess(ExtraTreesClassifier(1).fit(x, y), (x, y)).label_doubt) > 0.95


def test_a_category_that_only_one_fold_has_fails_no_strict_encoder():
    table = pd.DataFrame({"kind": ["rare", *np.array(list("abcd"))[Y[1:]]]})
    for encoder in (OneHotEncoder(), OrdinalEncoder()):
        result = vprobe.assess(make_pipeline(encoder, ExtraTreesClassifier(3)).fit(table, Y), (table, Y))
        assert result.evidence == "cross-validation" and result.accuracy.value > 0.998


class Saving(LogisticRegression):
    def __init__(self, path=None):
        super().__init__()
        self.path = path

    def fit(self, x, y):
        joblib.dump(super().fit(x, y).coef_, self.path)
        return self


def test_a_file_that_fitting_writes_is_not_overwritten(tmp_path):
    model = Saving(tmp_path / "weights").fit(X, Y)
    assert vprobe.assess(model, (X, Y)).evidence == "stand-ins"
    assert (joblib.load(model.path) == model.coef_).all()


def test_a_quick_assessment_and_one_without_a_limit_of_time():
    model = LogisticRegression().fit(*TEST)
    quick = vprobe.assess(model, TEST, quick=True, time_limit=float("inf"))
    assert "5 of 5 folds, each fitted on 50%" in quick.notes[0].text and np.isfinite(quick.label_doubt).all()


def test_a_model_that_only_guesses_gets_the_baseline_as_its_estimate():
    result = vprobe.assess(DummyClassifier().fit(X, Y == 0), (X, Y == 0))
    assert result.accuracy.value == result.baseline == 0.75 and "near_chance" in codes_of(result)
