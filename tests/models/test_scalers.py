"""An estimator whose scaler was saved apart gets the columns that it was fitted on, in their order."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import vprobe

NOISE = np.random.default_rng(0).normal(size=(200, 3))
TABLE = pd.DataFrame(NOISE * [100, 1, 5] + [500, 0, 20], columns=list("abc"))
LABELS = (NOISE[:, 0] + NOISE[:, 1] / 2 > 0).astype(int)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(label=LABELS).to_csv("rows.csv", index=False)
    Path("own.py").write_text("from joblib import load\ndef scaler(): return load('fitted.bin')")


def measured(model, scaler=None, data="rows.csv", file="m.joblib"):
    joblib.dump(model, file)
    if not isinstance(scaler, str | None):
        joblib.dump(scaler, "fitted.bin")
        scaler = "own.py:scaler"
    return vprobe.measure_files(file, data, {"model": "own.py:load", "scaler": scaler}, measures="none")[0]


def last_two_first():
    return make_column_transformer((StandardScaler(), ["b", "c"]), remainder=StandardScaler())


# A scaler, the rows that it is fitted on, and the names that the user gives its results.
SCALERS = {
    "named, in the file's order": (StandardScaler, TABLE, "abc"),
    "named, in its own order": (StandardScaler, TABLE[list("bca")], "bca"),
    "nameless, in the file's order": (StandardScaler, TABLE.to_numpy(), "abc"),
    "nameless, in the model's order": (StandardScaler, TABLE[list("cab")].to_numpy(), "cab"),
    "giving a DataFrame": (lambda: StandardScaler().set_output(transform="pandas"), TABLE[list("bca")], "bca"),
}


@pytest.mark.parametrize("kind", SCALERS)
@pytest.mark.parametrize("header", [str.lower, str.upper])
def test_the_columns_are_lined_up_with_the_estimators(kind, header):
    make, rows, names = SCALERS[kind]
    scaler = make().fit(rows)
    scaled = pd.DataFrame(np.asarray(scaler.transform(rows)), columns=list(names))[list("cab")]
    model = LogisticRegression().fit(scaled, LABELS)
    TABLE.assign(label=LABELS).rename(columns=header).to_csv("rows.csv", index=False)
    for given in (scaler, "standard"):
        assert measured(model, given).train.loss == pytest.approx(
            log_loss(LABELS, model.predict_proba(scaled)), abs=1e-5
        )


@pytest.mark.parametrize("names", ["bca", "abc"], ids=["by their content", "by the input's names"])
def test_a_scaler_may_reorder_the_columns_itself(names):
    scaler = make_pipeline(last_two_first(), FunctionTransformer(np.nan_to_num)).fit(TABLE)
    scaled = pd.DataFrame(scaler.transform(TABLE), columns=list(names))
    model = LogisticRegression().fit(scaled, LABELS)
    assert measured(model, scaler).train.loss == pytest.approx(log_loss(LABELS, model.predict_proba(scaled)), abs=1e-5)


def as_words(rows):
    return rows.astype(str).fillna("nan")


def test_a_scaler_that_turns_numbers_into_text_gets_them_whole_beside_an_empty_cell():
    table = pd.DataFrame({"code": 7 * LABELS, "other": np.arange(200) % 2})
    scaler = make_pipeline(FunctionTransformer(as_words), OneHotEncoder(handle_unknown="ignore")).fit(table)
    model = LogisticRegression().fit(scaler.transform(table), LABELS)
    test = table.astype(object).mask(np.eye(200, 2, dtype=bool))
    Path("set").mkdir()
    for name, rows in (("train", table), ("test", test)):
        rows.assign(label=LABELS).to_csv(f"set/{name}.csv", index=False)
    assert measured(model, scaler, "set").test.accuracy == pytest.approx(model.score(scaler.transform(test), LABELS))


@pytest.mark.parametrize("data", ["rows.csv", "rows.npz"])
def test_an_estimator_that_was_fitted_on_scaled_features_is_asked_for_its_scaler(data):
    np.savez("rows.npz", x=TABLE, y=LABELS)
    assert (
        measured(RandomForestClassifier(9).fit(TABLE, LABELS), data=data, file="no_scaler.joblib").train.accuracy > 0.9
    )
    forest = RandomForestClassifier(9).fit(StandardScaler().fit_transform(TABLE), LABELS)
    with pytest.raises(vprobe.InputError, match=r"no_scaler\.joblib lies beside it"):
        measured(forest, data=data)
    Path("no_scaler.joblib").unlink()
    with pytest.raises(vprobe.InputError, match="seems to take scaled features"):
        measured(forest, data=data)


def test_categories_under_a_standard_scaler_are_met_with_the_way_to_encode_them():
    TABLE.assign(c=np.where(LABELS, "up", "down"), label=LABELS).to_csv("words.csv", index=False)
    with pytest.raises(vprobe.InputError, match=r"column 'c' is not a number.*--scaler FILE.py:CALLABLE"):
        measured(LogisticRegression().fit(TABLE, LABELS), "standard", "words.csv")
