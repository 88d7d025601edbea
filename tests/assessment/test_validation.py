"""`--validation`: real labelled examples, less those that the training set gives away."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import vprobe
from tests.made import blobs, fitted, json_lines, pictures, save_folders, small_resnet
from tests.text import tiny

TRAIN, (X, Y) = blobs(600, 8, 4, spread=2.8), blobs(100, 8, 4, spread=2.8, seed=1)
NAMES = np.array(["ant", "bee", "cat", "dog"])


@cache
def after(steps):
    torch.manual_seed(0)
    return fitted(nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 4)), *TRAIN, steps, 0.01)


def right_in(rows=slice(None)):
    return int((after(100)(X[rows]).argmax(1) == Y[rows]).sum())


def test_the_estimate_is_the_accuracy_on_them_in_any_form():
    forms = [(X, Y), (X.numpy(), Y.tolist()), DataLoader(TensorDataset(X, Y), 7, shuffle=True)]
    for result in (vprobe.assess(after(100), TRAIN, validation=form) for form in forms):
        assert (result.evidence, result.accuracy.value, result.notes) == ("validation", right_in() / 100, [])
        assert (result.accuracy.low, result.accuracy.high) == pytest.approx(
            binomtest(right_in(), 100).proportion_ci(0.9)
        )
    assert vprobe.rank({"a": after(100)}, train=TRAIN, validation=(X, Y))[0].accuracy == result.accuracy


def table_of(x, y):
    return pd.DataFrame(x.numpy(), columns=list("abcdefgh")).assign(kind=NAMES[y])


@pytest.fixture
def assessed(cli):
    table_of(*TRAIN).assign(id=range(600)).to_csv("train.csv", index=False)
    torch.save(after(100).state_dict(), "m.pt")
    Path("nets.py").write_text(
        "from torch.nn import *\ndef Net(): return Sequential(Linear(8, 12), ReLU(), Linear(12, 4))"
    )

    def assessed(table, status=0):
        table.to_csv("new.csv", index=False)
        flags = "--model", "nets.py:Net", "--data", "train.csv", "--drop", "id", "--validation", "new.csv", "--json"
        result = cli("assess", "m.pt", *flags, status=status)
        return result.stderr if status else json_lines(result)[0]["accuracy"]["value"]

    return assessed


def test_a_table_is_read_by_the_training_tables_columns_and_classes(assessed):
    table = table_of(X, Y)
    assert assessed(table[list("hgfedcba")].assign(comment="x y", kind=table.kind.str.upper())) == right_in() / 100
    assert assessed(table[table.kind == "cat"]) == right_in(Y == 2) / 25
    assert assessed(table[:1]) == right_in(slice(1))
    assert "classes that the training data lacks: cow" in assessed(table.replace("cat", "cow"), status=1)
    assert "new.csv" in assessed(table.drop(columns="c"), status=1)


def test_a_folder_of_images_and_the_test_split_of_one(cli):
    folder = save_folders(Path("images"))
    torch.save(small_resnet().state_dict(), "r.pt")
    flags = "--data", folder, "--normalize", "half", "--arch", "resnet8", "--input-size", 8, "--json"
    [record] = json_lines(cli("measure", "r.pt", *flags, "--measures", "entropy"))
    for given in (folder, next(path for path in folder.iterdir() if path.name != "train")):
        [found] = json_lines(cli("rank", "r.pt", *flags, "--validation", given, "--groups", "none"))
        assert found["stand_in_accuracy"] == pytest.approx(record["test"]["accuracy"])
        assert found["stand_ins_seen"] == len(pictures(30)[1])


def test_copies_of_training_examples_are_left_out():
    model = KNeighborsClassifier(1).fit(*TRAIN)
    mixed = torch.cat([X, TRAIN[0][:60], TRAIN[0][60:90] + 1e-3]), torch.cat([Y, TRAIN[1][:90]])
    result = vprobe.assess(model, TRAIN, validation=mixed)
    assert (result.examples, result.accuracy.value) == (100, model.score(X, Y))
    assert [note.text[:13] for note in result.notes] == ["60 of the 190", "30 of the 190"]
    with pytest.raises(vprobe.InputError, match="no validation example is left"):
        vprobe.assess(model, TRAIN, validation=TRAIN)


def test_rows_that_are_equal_by_nature_stay():
    random = np.random.default_rng(0)
    x = random.integers(5, size=(1300, 3)).astype(float)
    y = (x[:, 0] + random.normal(size=1300) > 2).astype(int)
    model = LogisticRegression().fit(x[:1000], y[:1000])
    result = vprobe.assess(model, (x[:1000], y[:1000]), validation=(x[1000:], y[1000:]))
    assert (result.examples, result.accuracy.value) == (300, pytest.approx(model.score(x[1000:], y[1000:])))
    assert result.accuracy.margin < 0.042


def test_stand_ins_choose_among_leaders_that_validation_cannot_tell_apart():
    models = {"early": after(9), "late": after(100)}
    hits = torch.stack([model(X).argmax(1) == Y for model in models.values()])
    rows = torch.cat([(hits[0] == hits[1]).nonzero()[:20, 0], (hits[0] & ~hits[1]).nonzero()[:1, 0]])
    alone = vprobe.rank(models, train=TRAIN, validation=(X[rows], Y[rows]), evidence="validation")
    helped = vprobe.rank(models, train=TRAIN, validation=(X[rows], Y[rows]))
    assert (alone[0].checkpoint, helped[0].checkpoint) == ("early", "late")
    assert (helped[0].evidence, helped[0].tied_with, helped[0].accuracy) == ("validation", [2], alone[1].accuracy)
    assert "stand-ins helped to choose" in helped.verdict()
    failing = vprobe.rank(models, train=TRAIN, validation=(X[rows], Y[rows]), stand_ins=lambda x, y: x + 1e-3)
    assert failing[0].checkpoint == "early"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evidence": "validation"}, "Give them with --validation"),
        ({"evidence": "folds"}, "evidence = 'folds'"),
        ({"evidence": "cross-validation", "stand_ins": "swap"}, "uses no stand-ins"),
        ({"time_limit": 0}, "time_limit"),
    ],
)
def test_options_that_contradict_are_refused(options, message):
    with pytest.raises(vprobe.InputError, match=message):
        vprobe.assess(after(100), TRAIN, **options)


def test_a_label_of_minus_one_is_not_dropped_and_classes_that_are_lacking_are_named():
    model = LogisticRegression().fit(TRAIN[0], TRAIN[1] % 2)
    with pytest.raises(vprobe.InputError, match="the training data lacks: -1"):
        vprobe.assess(model, (TRAIN[0], TRAIN[1] % 2), validation=(X, 2 * (Y % 2) - 1))
    result = vprobe.assess(model, (TRAIN[0], TRAIN[1] % 2), validation=(X[Y % 2 == 0], Y[Y % 2 == 0] % 2))
    assert "lacks classes that are 50% of the training set" in str(result)


def test_copies_are_seen_where_a_column_of_words_has_only_numbers_among_them():
    table = pd.DataFrame(
        {"rooms": ["1", "2", "3+"] * 60, "size": np.arange(180.0) ** 1.5, "label": np.arange(180) // 7 % 2}
    )
    encoder = make_column_transformer((OneHotEncoder(), ["rooms"]), remainder="passthrough")
    model = make_pipeline(encoder, KNeighborsClassifier(1)).fit(table[["rooms", "size"]], table.label)
    with pytest.raises(vprobe.InputError, match="120 of the 120 validation examples are copies"):
        vprobe.assess(model, table, validation=table[table.rooms != "3+"])


def test_tokens_and_sentences_are_one_validation_set():
    model, tokenizer, table = tiny.trained(), tiny.tokenizer(), tiny.reviews().drop_duplicates("text")
    texts, labels = list(table.text), torch.tensor(list(map(tiny.CLASSES.index, table.label)))

    def assessed(form):
        train, validation = (form(texts[:60]), labels[:60]), (form(texts[60:]), labels[60:])
        return vprobe.assess(model, train, validation=validation, tokenizer=tokenizer).accuracy

    assert assessed(lambda some: tokenizer(some, padding=True, return_tensors="pt")) == assessed(list)
