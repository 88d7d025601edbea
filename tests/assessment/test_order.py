"""One set of rows gets one answer, in whatever order its rows and columns come."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import vprobe
from tests.made import blobs, fitted
from tests.released.test_stand_ins import LABELS, sentences


def table_of(count, seed):
    """Amounts, counts, words, a one-hot group, repeated IDs, and a few rows that stand twice."""
    random = np.random.default_rng(seed)
    x, y = (part.numpy() for part in blobs(count, 4, 3, spread=2.5, seed=seed))
    table = pd.DataFrame(
        {"a": x[:, 0], "b": x[:, 1], "count": x[:, 2].round(), "word": np.where(x[:, 3] > 0, "up", "down")}
    )
    table = table.join(pd.get_dummies(random.integers(3, size=count), prefix="is", dtype=int))
    table = table.assign(site=random.integers(170, size=count), label=y)
    return pd.concat([table, table[:4]], ignore_index=True)


TRAIN, NEW = table_of(400, 0), table_of(220, 1)
ENCODER = make_column_transformer((OneHotEncoder(), ["word"]), remainder="passthrough")
MODEL = make_pipeline(ENCODER, ExtraTreesClassifier(8, random_state=0)).fit(TRAIN.iloc[:, :-2], TRAIN.label)


EXPECTED = {}


def permuted(table, seed):
    return table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)


def answer(result):
    content = result.to_dict()
    content["disputed"] = sorted(round(each["doubt"], 3) for each in content["disputed"])
    content["classes"] = [each["recall"] and round(each["recall"], 6) for each in content["classes"]]
    return content


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": "site"}, {"evidence": "stand-ins"}, {"evidence": "validation", "validation": NEW}],
    ids=list,
)
@settings(max_examples=3)
@given(st.integers(1, 10**6))
def test_a_table_in_any_order_of_rows_and_columns(options, seed):
    if str(options) not in EXPECTED:
        EXPECTED[str(options)] = vprobe.assess(MODEL, TRAIN, NEW, **options)
    expected = EXPECTED[str(options)]
    options = {name: permuted(NEW, seed) if name == "validation" else value for name, value in options.items()}
    train = permuted(TRAIN, seed)
    found = vprobe.assess(MODEL, train.reset_index(drop=True), permuted(NEW, seed), **options)
    assert answer(found) == answer(expected) and expected.unlabelled_accuracy is not None
    assert np.sort(found.label_doubt) == pytest.approx(np.sort(expected.label_doubt), abs=1e-4)


def on_columns(model, columns):
    """The network for inputs whose columns stand in this order."""
    unsorting = nn.Linear(len(columns), len(columns), bias=False)
    unsorting.weight.data = torch.eye(len(columns))[columns.argsort()]
    return nn.Sequential(unsorting, model)


@settings(max_examples=3)
@given(st.integers(1, 10**6))
def test_networks_on_an_array_in_any_order_of_rows_and_columns(seed):
    x, y = blobs(200, 6, 3, spread=2.5)
    torch.manual_seed(0)
    models = {steps: fitted(nn.Linear(6, 3), x, y, steps) for steps in (5, 50)}
    rows, columns = (torch.randperm(count, generator=torch.Generator().manual_seed(seed)) for count in x.shape)
    moved = {steps: on_columns(model, columns) for steps, model in models.items()}
    assert (
        vprobe.rank(moved, train=(x[rows][:, columns], y[rows])).to_dicts()
        == vprobe.rank(models, train=(x, y)).to_dicts()
    )


@pytest.mark.parametrize("evidence", ["cross-validation", "stand-ins"])
def test_sentences_in_any_order_and_the_seed_reaches_every_draw(evidence):
    texts, rows = sentences(), np.random.default_rng(0).permutation(len(LABELS))
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, LABELS)
    first, other_seed = (vprobe.assess(model, (texts, LABELS), seed=seed, evidence=evidence) for seed in (0, 1))
    assert answer(vprobe.assess(model, ([texts[row] for row in rows], LABELS[rows]), evidence=evidence)) == answer(
        first
    )
    assert other_seed.overconfidence != first.overconfidence


def test_the_seed_reaches_the_self_check():
    first, second = (vprobe.stand_ins(blobs(160), "swap", seed).check for seed in (0, 1))
    assert first.accuracy_error != second.accuracy_error
