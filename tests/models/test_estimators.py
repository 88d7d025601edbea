"""Tables as they are, models of scikit-learn, and scalers that were saved apart."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

import vprobe
from tests.made import blobs, fitted, json_lines
from tests.text.tiny import reviews

LOADER = (
    "import joblib\ndef load(path): return joblib.load(path)\ndef scaler(): return joblib.load('run/scaler.joblib')"
)


def people(count=120, seed=0):
    draw = np.random.default_rng(seed)
    table = pd.DataFrame({"id": np.arange(count), "town": draw.choice(["Åre", "Bray", "Cork", None], count)})
    table["visits"] = draw.poisson(3, count)
    table["dose"] = draw.choice([0.1, 0.7], count)
    table["income"] = np.where(draw.random(count) < 0.1, np.nan, draw.normal(size=count))
    is_stayer = (table.town == "Cork") + table.income.fillna(0) + draw.normal(size=count) / 2 > 0.3
    return table, pd.Series(np.where(is_stayer, "stays", "leaves"), name="label")


def pipeline(table, labels):
    columns = make_column_transformer((OneHotEncoder(), ["town", "dose"]), (SimpleImputer(), ["income", "visits"]))
    return make_pipeline(columns, LogisticRegression()).fit(table, labels)


def assert_fit(fit, model, table, labels):
    assert fit.accuracy == pytest.approx(model.score(table, labels))
    assert fit.loss == pytest.approx(log_loss(labels, model.predict_proba(table)), rel=1e-5)


def test_a_pipeline_gets_its_dataframe_and_measures_of_networks_say_what_they_need():
    train, test = people(), people(seed=1)
    model = pipeline(*train)
    record = vprobe.measure(model, train, (test[0].iloc[:, ::-1], test[1]), "all")
    assert_fit(record.train, model, *train)
    assert_fit(record.test, model, *test)
    reasons = {name: found.reason for name, found in record.measures.items() if found.value is None}
    assert record.measures.keys() - reasons.keys() == {"gap_score", "entropy", "v_information_lost"}
    assert all("needs a network" in reason for reason in reasons.values())


def test_stand_ins_keep_words_counts_and_empty_cells():
    table, labels = people()
    made = vprobe.stand_ins((table, labels), "near").made.examples
    rows = made.inputs.plain()
    assert rows.dtypes.equals(table.dtypes) and rows.income.isna().any() and rows.town.isna().any()
    assert all(rows[name].dropna().isin(table[name]).all() for name in ("town", "visits", "dose"))


@pytest.mark.parametrize("separator", [",", ", "])
@pytest.mark.parametrize("suffix", [".joblib", ".pkl"])
def test_saved_estimators_are_opened_only_by_the_users_function(cli, suffix, separator):
    table, labels = people()
    Path("t.csv").write_text(table.fillna({"town": "Ely"}).join(labels).to_csv(index=False).replace(",", separator))
    table = pd.read_csv("t.csv", na_values=[" "])
    table = table.rename(columns=str.strip)
    model = pipeline(table.drop(columns="label"), table.label)
    Path("run").mkdir()
    Path("own.py").write_text(LOADER)
    joblib.dump(model, f"run/m{suffix}")
    assert "--model FILE.py:CALLABLE" in cli("measure", "run", "--data", "t.csv", status=1).stderr
    cli("measure", "run", "--data", "t.csv", "--model", "own.py:load")
    [record] = map(vprobe.Record.load, Path("results").glob("*.json"))
    assert_fit(record.train, model, table.drop(columns="label"), table.label)
    assert record.hparams["C"] == 1 and record.measures["gap_score"].value is not None


@pytest.mark.parametrize("names", [(-1, 1), (False, True), (2.0, 7.0), (10, 9)])
def test_arrays_with_any_labels_and_empty_cells(names):
    x, y = (part.numpy() for part in blobs(classes=2, spread=4))
    x[::7, 0], y = np.nan, np.array(names)[y]
    model = HistGradientBoostingClassifier(max_iter=5).fit(x, y)
    assert_fit(vprobe.measure(model, (x, y), measures="gap_score").train, model, x, y)


def test_categories_reach_the_model_as_categories():
    table, labels = people()
    table = table.astype({"town": "category", "visits": "category"})
    model = HistGradientBoostingClassifier(max_iter=5).fit(table, labels)
    assert_fit(vprobe.measure(model, (table, labels), measures="gap_score").train, model, table, labels)


def test_none_truth_values_and_lists_reach_the_model_as_they_were(cli):
    cells = {"word": ["a", None, "b"], "flag": [True, False, None], "tags": [[], ["a"], ["a", "b"]]}
    table, labels = pd.DataFrame({name: own * 9 for name, own in cells.items()}, dtype=object), [0, 1, 1] * 9
    encoder = make_column_transformer((OneHotEncoder(), ["word", "flag"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(table, labels)
    assert_fit(vprobe.measure(model, (table, labels), measures="gap_score").train, model, table, labels)
    table.drop(columns="tags").assign(label=labels).to_csv("t.csv", index=False)
    table = pd.read_csv("t.csv").drop(columns="label")
    joblib.dump(model.fit(table, labels), "m.joblib")
    Path("own.py").write_text(LOADER)
    assert_fit(vprobe.measure_files("m.joblib", "t.csv", {"model": "own.py:load"})[0].train, model, table, labels)


def test_a_decision_threshold_is_followed():
    x, y = (part.numpy() for part in blobs(classes=2, spread=4))
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.97).fit(x, y)
    assert (
        vprobe.measure(model, (x, y), measures="none").train.accuracy
        == model.score(x, y)
        < model.estimator_.score(x, y)
    )


def test_a_pipeline_on_sentences():
    texts, labels = list(reviews().text), reviews().label
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)
    record = vprobe.measure(model, (texts, labels), measures="gap_score")
    assert_fit(record.train, model, texts, labels)
    assert record.measures["gap_score"].settings["stand_ins"] == "reframe"


class TakesFrames(nn.Module):
    def forward(self, table):
        return torch.eye(2)[torch.tensor((table.town == "Cork").to_numpy(int))]


class FillsGaps(nn.Linear):
    def forward(self, x):
        return super().forward(x.nan_to_num())


def test_a_network_gets_words_or_empty_cells_only_if_it_takes_them():
    table, labels = people()
    found = vprobe.measure(TakesFrames(), (table, labels), measures="gap_score").train.accuracy
    assert found == pytest.approx(((table.town == "Cork") == (labels == "stays")).mean())
    numbers = table[["visits", "income"]], labels
    assert vprobe.measure(FillsGaps(2, 2), numbers, measures="gap_score").measures["gap_score"].value is not None
    with pytest.raises(vprobe.InputError, match=r"row \d+: the cell in column 'income' is empty"):
        vprobe.measure(nn.Linear(2, 2), numbers)


def test_a_scaler_that_was_saved_apart_is_asked_for_and_used(cli):
    x, y = blobs(spread=2)
    table = pd.DataFrame(x.numpy() * [1, 10, 100, 1, 10, 100] + 50).add_prefix("x")
    table.assign(label=y.numpy()).to_csv("t.csv", index=False)
    scaler = StandardScaler().fit(table)
    inputs = torch.tensor(scaler.transform(table)).float()
    model = fitted(nn.Linear(6, 3), inputs, y)
    Path("run").mkdir()
    Path("own.py").write_text(f"{LOADER}\nimport torch\ndef net(): return torch.nn.Linear(6, 3)")
    torch.save(model.state_dict(), "run/m.pt")
    line = "measure", "run", "--data", "t.csv", "--model", "own.py:net", "--measures", "gap_score", "--json"
    assert "seems to take scaled features" in cli(*line, status=1).stderr
    joblib.dump(scaler, "run/scaler.joblib")
    assert "scaler.joblib lies beside it" in cli(*line, status=1).stderr
    for name in ("own.py:scaler", "standard"):
        [found] = json_lines(cli(*line, "--scaler", name))
        assert found["train"]["loss"] == pytest.approx(nn.functional.cross_entropy(model(inputs), y).item(), rel=1e-4)
        assert abs(found["measures"]["gap_score"]["value"]) < 0.1


@pytest.mark.parametrize(
    "flags",
    [
        {"tokenizer": "own.py:load"},
        {"max_tokens": 9},
        {"weights": "ema"},
        {"init": "m.joblib"},
        {"head": "fc"},
        {"normalize": "half"},
        {"drop": "town"},
        {"text": "remark"},
    ],
    ids=str,
)
def test_a_flag_that_an_estimator_would_not_use_is_refused(cli, flags):
    table, labels = people()
    table.join(labels).assign(remark="all is well").to_parquet("t.parquet")
    Path("own.py").write_text(LOADER)
    joblib.dump(pipeline(table, labels), "m.joblib")
    assert vprobe.resolve("m.joblib", "t.parquet", {"model": "own.py:load", "drop": "remark"})
    with pytest.raises(vprobe.InputError, match=rf"m\.joblib.*{next(iter(flags)).replace('_', '-')}"):
        vprobe.resolve("m.joblib", "t.parquet", {"model": "own.py:load"} | flags)


@pytest.mark.parametrize(
    "call", [vprobe.measure, vprobe.assess, lambda m, d, **more: vprobe.rank([m], train=d, **more)]
)
def test_a_tokenizer_that_no_model_would_use_is_refused(call):
    table, labels = people()
    with pytest.raises(vprobe.InputError, match="tokenizer"):
        call(pipeline(table, labels), (table, labels), tokenizer=str.split)
