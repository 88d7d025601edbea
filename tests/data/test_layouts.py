"""However a table or an array is laid out in files, a model scores on it what it scores on the plain data."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch.nn import functional

import vprobe
from tests.made import blobs, small_mlp

ROWS = np.arange(120)
# Only the last rows hold the word that makes the column text.
TABLE = pd.DataFrame({"size": np.sin(ROWS).round(3), "rooms": np.where(ROWS % 70 > 59, "4+", (ROWS % 3).astype(str))})
TABLE["label"] = (TABLE["size"] + (TABLE.rooms == "1") + np.cos(7 * ROWS) > 0.5).astype(int)
TRAIN, TEST = TABLE[:80], TABLE[80:]
MODEL = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["rooms"]), remainder="passthrough"), LogisticRegression()
).fit(TRAIN[["size", "rooms"]], TRAIN.label)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()
    Path("own.py").write_text("from joblib import load\nfrom tests.made import small_mlp")


def estimator_record(data, model=MODEL):
    joblib.dump(model, "m.joblib")
    return vprobe.measure_files("m.joblib", data, {"model": "own.py:load"}, measures="none")[0]


def network_record(data, network):
    torch.save(network.state_dict(), "m.pt")
    return vprobe.measure_files("m.pt", data, {"model": "own.py:small_mlp", "scaler": "none"}, measures="none")[0]


def in_shards(suffix, write):
    for name, rows in {"train-1": TRAIN[:50], "train-2": TRAIN[50:], "test": TEST}.items():
        write(rows, f"set/{name}{suffix}")
    return "set"


def in_sheets():
    with pd.ExcelWriter("t.xlsx") as book:
        TEST.to_excel(book, sheet_name="Test", index=False)
        TRAIN.to_excel(book, sheet_name="Training", index=False)
    return "t.xlsx"


def in_lists():
    Path("t.json").write_text(json.dumps({"val": TEST.to_dict("records"), "train": TRAIN.to_dict("records")}))
    return "t.json"


def by_column():
    TABLE.assign(split=np.where(ROWS < 80, "Train", "test")).to_csv("t.csv", index=False)
    return "t.csv"


LAYOUTS = {
    "shards of CSV": lambda: in_shards(".csv", lambda rows, path: rows.to_csv(path, index=False)),
    "shards of categories": lambda: in_shards(
        ".parquet", lambda rows, path: rows.astype({"rooms": "category"}).to_parquet(path)
    ),
    "sheets": in_sheets,
    "lists of JSON": in_lists,
    "a column of splits": by_column,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_gives_an_estimator_its_own_loss(layout):
    record = estimator_record(LAYOUTS[layout]())
    for fit, rows in ((record.train, TRAIN), (record.test, TEST)):
        assert fit.loss == pytest.approx(log_loss(rows.label, MODEL.predict_proba(rows)), abs=1e-5)


def test_shards_with_other_columns_are_refused():
    in_shards(".csv", lambda rows, path: rows.to_csv(path, index=False))
    TRAIN[50:].drop(columns="size").to_csv("set/train-2.csv", index=False)
    with pytest.raises(vprobe.InputError, match=r"train-1\.csv.*train-2\.csv: their columns differ"):
        estimator_record("set")


def test_sheets_that_name_no_split_are_refused():
    with pd.ExcelWriter("t.xlsx") as book:
        TRAIN.to_excel(book, sheet_name="2023", index=False)
        TEST.to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(vprobe.InputError, match=r"t\.xlsx: it holds several tables \(2023, 2024\)"):
        estimator_record("t.xlsx")


def test_points_between_thousands_are_read_where_the_column_shows_them():
    table = TRAIN.assign(income=900 + 10 * ROWS[:80]).drop(columns="rooms")
    model = LogisticRegression().fit(table[["size", "income"]], table.label)
    written = table.assign(income=table.income.map("{:,}".format).str.replace(",", "."))
    written.to_csv("t.csv", index=False, decimal=",")
    expected = log_loss(table.label, model.predict_proba(table[["size", "income"]]))
    assert estimator_record("t.csv", model).train.loss == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_a_column_of_vectors_is_the_input(suffix):
    (x, y), network = blobs(), small_mlp().eval()
    table = pd.DataFrame({"embedding": x.tolist(), "label": y})
    writers = {".parquet": table.to_parquet, ".jsonl": lambda path: table.to_json(path, orient="records", lines=True)}
    writers[suffix](f"t{suffix}")
    expected = functional.cross_entropy(network(x), y).item()
    assert network_record(f"t{suffix}", network).train.loss == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("vector", "cause"), [([1.0], "is not all vectors"), ([np.inf] * 6, "row 4: .* not finite")])
def test_a_bad_vector_is_refused(vector, cause):
    x, y = blobs()
    pd.DataFrame({"embedding": [*x[:3].tolist(), vector, *x[4:].tolist()], "label": y}).to_parquet("t.parquet")
    with pytest.raises(vprobe.InputError, match=rf"t\.parquet.*{cause}"):
        network_record("t.parquet", small_mlp())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, lambda x: x.astype(">f4")], ids=["C", "F", "big-endian"])
def test_an_array_too_large_for_memory_is_read_from_the_disk(monkeypatch, save, form):
    monkeypatch.setattr("vprobe.data.arrays.MAP_ABOVE_BYTES", 2000)
    (x, y), network = blobs(), small_mlp().eval()
    save("d.npz", x=form(x.numpy()), y=y)
    expected = functional.cross_entropy(network(x), y).item()
    assert network_record("d.npz", network).train.loss == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("flags", [{"head": "fc"}, {"scaler": "standard"}, {"normalize": "half"}], ids=str)
def test_stored_embeddings_refuse_the_flags_of_a_model(flags):
    x, y = blobs()
    np.savez("z.npz", x=x, y=y)
    assert vprobe.resolve("z.npz", flags={"scaler": "none"})
    with pytest.raises(vprobe.InputError, match="stored embeddings"):
        vprobe.resolve("z.npz", flags=flags)
