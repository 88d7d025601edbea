"""Unlabelled inputs reach a model as they are, in whichever form they come."""

from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from tests.made import blobs, save_folders
from vprobe.data.loading import load_data
from vprobe.data.objects import as_data
from vprobe.data.unlabelled import read_unlabelled
from vprobe.errors import InputError

X, Y = blobs(30)
NEW = X[:10] + 1
TOKENS = {"input_ids": torch.randint(1, 9, (30, 5)), "attention_mask": torch.ones(30, 5, dtype=torch.long)}
NEW_TOKENS = {name: values[:10].flip(0) for name, values in TOKENS.items()}
TOKEN_ROWS = [{name: values[row] for name, values in NEW_TOKENS.items()} for row in range(10)]
TABLE = pd.DataFrame({"age": X[:, 0].double(), "town": pd.Categorical(["Ely", "York", "Bath"] * 10)})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "given",
    [NEW, NEW.numpy(), (NEW, Y[:10]), TensorDataset(NEW), DataLoader(TensorDataset(NEW, Y[:10]), 4), list(NEW)],
    ids=["tensor", "array", "pair", "data set", "loader", "list"],
)
def test_vectors(given):
    assert torch.equal(read_unlabelled(given, as_data((X, Y))).plain(), NEW)


@pytest.mark.parametrize(
    "given",
    [NEW_TOKENS, NEW_TOKENS | {"labels": Y[:10]}, TOKEN_ROWS, DataLoader(TOKEN_ROWS, 4)],
    ids=["mapping", "with labels", "list", "loader"],
)
def test_tokens(given):
    found = read_unlabelled(given, as_data((TOKENS, Y))).plain()
    assert found.keys() == NEW_TOKENS.keys() and all(map(torch.equal, found.values(), NEW_TOKENS.values()))


def test_several_tensors_in_order():
    found = read_unlabelled((NEW, NEW[:, :2]), as_data(((X, X[:, :2]), Y))).plain()
    assert list(map(torch.equal, found.values(), (NEW, NEW[:, :2]))) == [True, True]


@pytest.mark.parametrize(
    "form",
    [pd.DataFrame, datasets.Dataset.from_dict, lambda rows: pd.DataFrame(rows).to_dict("records")],
    ids=["DataFrame", "Hugging Face", "dicts"],
)
def test_rows_take_the_training_tables_categories_and_add_their_own(form):
    new = {"town": ["York", "Wells", None], "age": [1, 2, 3], "remark": ["a", "b", "c"]}
    found = read_unlabelled(form(new), as_data((TABLE, Y))).plain()
    towns = pd.Categorical(new["town"], ["Bath", "Ely", "York", "Wells"])
    pd.testing.assert_frame_equal(found, pd.DataFrame({"age": [1.0, 2.0, 3.0], "town": towns}))


def test_code_and_a_named_set_give_their_test_split():
    Path("own.py").write_text("from tests.made import blobs\ndef data(): return blobs(30), blobs(7, seed=1)")
    assert torch.equal(read_unlabelled("own.py:data", load_data("own.py:data")).plain(), blobs(7, seed=1)[0])
    digits = load_data("digits")
    assert np.array_equal(read_unlabelled("digits", digits).plain(), digits.test.inputs.plain())


def test_a_folder_gives_its_test_split_and_never_its_training_images():
    save_folders(Path("set"))
    inputs = read_unlabelled("set", load_data("set"))
    files = sorted(map(str, Path("set/val").rglob("*.png")))
    assert [inputs.line(position).removeprefix("./") for position in range(len(inputs))] == files != []


def test_a_folder_without_inputs_is_refused():
    Path("new").mkdir()
    Path("new/notes.md").write_text("to do")
    with pytest.raises(InputError, match="new: no inputs like the training data's"):
        read_unlabelled("new", as_data((X, Y)))
