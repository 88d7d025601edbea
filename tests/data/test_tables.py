"""Tables of examples, as people save them."""

import gzip
import io
import json
import lzma
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import vprobe
from tests.made import as_tensor, blobs, fitted, json_lines, save_folders
from vprobe.data.examples import NamedColumns
from vprobe.data.loading import load_data
from vprobe.errors import InputError


def workbook(table):
    buffer = io.BytesIO()
    table.to_excel(buffer, startrow=1)
    return buffer.getvalue()


X, Y = blobs(12, 3)
X = (X * 4).round() / 4
TABLE = pd.DataFrame(X.numpy(), columns=["a", "b", "c"]).assign(kind=np.array(["x", "NA", "z"])[Y])
CLEAN = TABLE.to_csv(index=False)
SAVINGS = {
    "index.csv": TABLE.to_csv(),
    "index twice.csv": TABLE.reset_index().rename(columns={"index": "Unnamed: 0"}).to_csv(),
    "european.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "title.csv": "Export of runs,,,\n\n" + CLEAN.replace("\n", "\r\n,,,\r\n"),
    "spaces.csv": CLEAN.replace(",", ", "),
    "wide.tsv": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "rows.jsonl": TABLE.to_json(orient="records", lines=True),
    "shuffled index.parquet": TABLE.set_axis(range(30, 6, -2)).rename_axis("row").to_parquet(),
    "rows.json": TABLE.to_json(orient="records", indent=1),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.jsonl.xz": lzma.compress(TABLE.to_json(orient="records", lines=True).encode()),
    "windows.csv": ("Résumé\nBy,me\n" + CLEAN).encode("cp1252"),
    "book.xlsx": workbook(TABLE),
    "label first.csv": TABLE[["kind", "a", "b", "c"]].to_csv(index=False),
}


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


@pytest.mark.parametrize("name", SAVINGS)
def test_every_way_of_saving_gives_the_clean_result(tmp_path, name):
    data = load_data(written(tmp_path, name, SAVINGS[name]))
    assert torch.equal(as_tensor(data.train, torch.arange(12)), X)
    assert [data.class_names[label] for label in data.train.labels] == list(TABLE.kind)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(b=TABLE.b.mask(TABLE.index == 3)), "row 5: the cell in column 'b' is empty"),
        (TABLE.assign(b=TABLE.b.astype(object).mask(TABLE.index == 3, "high")), "row 5: 'high' in column 'b'"),
        (TABLE.assign(b=TABLE.b.mask(TABLE.index == 3, np.inf)), "row 5: 'inf' in column 'b'"),
        (TABLE.assign(colour="red").rename(columns={"kind": "label"}), "row 2: 'red' in column 'colour'"),
        (TABLE.assign(colour=["red", "blue"] * 6), "'kind', 'colour' may each be the label. Name it with --label"),
        (TABLE.assign(kind=TABLE.kind.mask(TABLE.index == 0)), "row 2: the cell in column 'kind' is empty"),
        (TABLE.assign(kind=Y.numpy()), "Name it with --label"),
        (CLEAN.partition("\n")[2], "Add a header"),
        (CLEAN + "1,2,3,Total\n", "row 14: this row looks like a total"),
        (CLEAN[:-8], "row 13: it has"),
        (TABLE.assign(y=[0, 1] * 6), "'kind', 'y' may each be the label"),
        (TABLE.assign(survived=[0, 1] * 6), "'kind', 'survived' may each be the label"),
    ],
)
def test_what_cannot_be_read_is_named_by_row_and_column(tmp_path, table, message):
    content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        as_tensor(load_data(written(tmp_path, "t.csv", content)).train)


@pytest.mark.parametrize(
    "content",
    ["a;n;b;label\n0,5;930;0.25;x\n1,5;1.335;0.5;y\n", 'a,n,label\n"0,5",930,x\n"1,5",1.335,y\n'],
    ids=["both marks", "between commas"],
)
def test_a_point_beside_decimal_commas_is_not_guessed_at(tmp_path, content):
    with pytest.raises(InputError, match=r"row 3: '1\.335' in column 'n' may be thousands or a fraction"):
        load_data(written(tmp_path, "t.csv", content))
    for cell, number in (("1335", 1335), ("1.25", 1.25), ("1.020", 1020)):
        data = load_data(written(tmp_path, "t.csv", content.replace("1.335", cell)))
        assert as_tensor(data.train, torch.arange(2))[:, :2].tolist() == [[0.5, 930], [1.5, number]]


def test_text_is_kept_as_written_with_or_without_quoting(tmp_path):
    texts = [
        '"Great" is the word',
        "'90s film, =1+1",
        '"an open quote',
        "total sum of it",
        'closed here"',
        "N/A at all",
    ]
    table = pd.DataFrame({"review": texts, "stars": [1, 2] * 3})
    bare = "review\tstars\n" + "".join(f"{text}\t{stars}\n" for text, stars in table.values)
    for name, content in (("bare.tsv", bare), ("quoted.tsv", table.to_csv(sep="\t")), ("t.csv", table.to_csv())):
        assert load_data(written(tmp_path, name, content)).train.inputs.lists == [texts]


def test_splits_by_file_or_by_column_and_test_columns_by_name(tmp_path):
    (tmp_path / "set").mkdir()
    TABLE[:9].to_csv(tmp_path / "set/train.csv")
    TABLE[9:].assign(kind=-1).to_csv(tmp_path / "set/test.csv")
    TABLE[9:][["c", "kind", "b", "a"]].to_csv(tmp_path / "set/validation.csv")
    TABLE.assign(split=["train"] * 9 + ["test"] * 3).to_csv(tmp_path / "one.csv")
    for data in map(load_data, (str(tmp_path / "set"), str(tmp_path / "one.csv"))):
        assert len(data.train) == 9 and torch.equal(as_tensor(data.test, torch.arange(3)), X[9:])


@pytest.mark.parametrize(
    "extra",
    [
        {"PassengerId": range(900, 912)},
        {"code": [f"A{row}" for row in range(12)]},
        {"day": pd.date_range("2024-01-01", periods=12)},
        {"seen": pd.date_range("2024-01-01 10:30", periods=12)},
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_id_or_a_date_is_named_and_can_be_dropped(tmp_path, extra, suffix):
    [name], file = extra, str(tmp_path / f"t.{suffix}")
    getattr(TABLE.assign(**extra), f"to_{suffix}")(file)
    with pytest.raises(InputError, match=f"--drop '{name}'"):
        as_tensor(load_data(file).train)
    assert torch.equal(as_tensor(load_data(file, columns=NamedColumns(drop=name)).train, torch.arange(12)), X)


def test_a_named_index_is_pointed_out(tmp_path):
    file = written(tmp_path, "t.csv", TABLE.set_axis(range(30, 6, -2)).rename_axis("sample").to_csv())
    [note] = load_data(file).notes
    assert note.code == "id_column" and "--drop 'sample'" in note.text
    assert load_data(file, columns=NamedColumns(drop="sample")).notes == ()


@pytest.mark.parametrize("name", ["target", "spam"])
def test_a_class_may_have_its_columns_name(tmp_path, name):
    table = TABLE.drop(columns="kind").assign(**{name: [name, "other"] * 6})
    assert load_data(written(tmp_path, "t.csv", table.to_csv(index=False))).train.labels.tolist() == [1, 0] * 6


def test_y_beside_x_is_a_coordinate(tmp_path):
    table = pd.DataFrame({"x": range(12), "y": [0, 1] * 6, "kind": TABLE.kind})
    assert load_data(written(tmp_path, "t.csv", table.to_csv(index=False))).train.inputs.columns == ("x", "y")


def test_kaggles_layout_with_a_very_long_cell(tmp_path):
    table = pd.DataFrame({"id": range(4), "text": ["so " * 50_000, "a b", "c d", "é f"], "target": [0, 1, 0, 1]})
    table.to_csv(tmp_path / "train.csv.gz", index=False)
    table.drop(columns="target").to_csv(tmp_path / "test.csv", index=False)
    table.drop(columns="text").to_csv(tmp_path / "sample_submission.csv", index=False)
    data = load_data(str(tmp_path))
    assert data.train.inputs.lists == [list(table.text)]
    assert data.test is None and [note.code for note in data.notes] == ["unused_split"]


def test_one_file_that_holds_its_splits_by_name(tmp_path):
    splits = {"test": TABLE[9:], "train": TABLE[:9]}
    written(tmp_path, "t.json", json.dumps({"version": 1} | {k: t.to_dict("records") for k, t in splits.items()}))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name, table in splits.items():
            table.to_excel(book, sheet_name=name.title())
    for data in (load_data(str(tmp_path / name)) for name in ("t.json", "t.xlsx")):
        assert len(data.train) == 9 and torch.equal(as_tensor(data.test, torch.arange(3)), X[9:])


def test_lists_of_labels_are_refused(tmp_path):
    table = TABLE.assign(labels=[[0], [0, 1]] * 6).drop(columns="kind")
    with pytest.raises(InputError, match="Multi-label"):
        load_data(written(tmp_path, "t.json", table.to_json(orient="records")))


def test_a_table_of_image_paths_holds_what_the_folders_do(tmp_path):
    files = sorted((save_folders(tmp_path) / "train").glob("*/*.png"))
    rows = [{"file": str(file.relative_to(tmp_path)), "label": file.parent.name} for file in files]
    pd.DataFrame(rows).to_csv(tmp_path / "list.csv")
    table, folders = (load_data(str(path)).train for path in (tmp_path / "list.csv", tmp_path))
    assert torch.equal(table.labels, folders.labels) and torch.equal(
        as_tensor(table, table.rows), as_tensor(folders, table.rows)
    )


@pytest.mark.slow
def test_memory_grows_only_by_the_features_held(tmp_path):
    peaks = []
    for rows in (4000, 4000, 40_000):
        pd.DataFrame(np.random.default_rng(0).random((rows, 50))).assign(label=np.arange(rows) % 2).to_csv(
            tmp_path / "t.csv"
        )
        tracemalloc.start()
        load_data(str(tmp_path / "t.csv"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2.2 * 36_000 * 50 * 8


@pytest.mark.slow
def test_letters_from_the_file_and_from_a_dataframe(cli, shared):
    table = pd.read_csv(shared / "letters/letters.csv")[:3000]
    features, names = table.drop(columns="Letter"), table.Letter
    x, y = torch.tensor(features.values).float(), torch.tensor(names.astype("category").cat.codes.values).long()
    torch.manual_seed(0)
    code = "from torch import nn\ndef net(): return nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 26))"
    Path("net.py").write_text(code)
    torch.save(
        (model := fitted(nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 26)), x, y, 200)).state_dict(),
        "m.pt",
    )
    line = "measure", "m.pt", "--model", "net.py:net", "--data", shared / "letters/letters.csv", "--train-size", 3000
    [stored] = json_lines(cli(*line, "--probe-width", 8, "--json"))
    assert stored["train"]["loss"] == pytest.approx(nn.functional.cross_entropy(model(x), y).item(), rel=1e-4)
    for labels in (names, pd.Series(y)):
        record = vprobe.measure(model, (features, labels), settings={"v_minimality": {"width": 8}})
        assert {name: e.value for name, e in record.measures.items()} == {
            k: e["value"] for k, e in stored["measures"].items()
        }


def test_a_dataframes_numbers_and_one_hot_rows_are_the_models_own_classes():
    torch.manual_seed(0)
    model, wrong = fitted(nn.Linear(3, 3), X, Y), (Y + 1) % 3
    for labels, accuracy in ((pd.get_dummies(pd.Series(Y)), 1), (pd.Series(wrong), 0)):
        assert vprobe.measure(model, (TABLE.drop(columns="kind"), labels), measures=[]).train.accuracy == accuracy


def test_a_listing_beside_class_folders_is_not_the_data(tmp_path):
    (save_folders(tmp_path) / "train/train.txt").write_text("ant/000.png 0")
    assert len(load_data(str(tmp_path / "train")).train) == 60


def test_a_dataframes_mistakes_are_named():
    features, model = TABLE.drop(columns="kind"), nn.Linear(3, 3)
    with pytest.raises(InputError, match=r"row 4: the cell in column 'b' is empty"):
        vprobe.measure(model, (features.assign(b=features.b.mask(TABLE.index == 3)), TABLE.kind))
    with pytest.raises(InputError, match="another order"):
        vprobe.measure(model, (features, TABLE.kind[::-1]))
    with pytest.raises(InputError, match="'id' is an ID"):
        vprobe.measure(model, (features.assign(id=range(12)), TABLE.kind))
