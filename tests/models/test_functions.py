"""A plain function is a model, and torch's defaults change no model's value."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from torch import nn

import vprobe
from tests.made import blobs, json_lines, small_mlp
from tests.text.tiny import reviews


def values(model, data):
    return vprobe.measure(model, data, measures="gap_score,entropy", stand_ins="swap").metrics()


@pytest.mark.parametrize("ending", [lambda z: z, lambda z: z.softmax(1), lambda z: z.log_softmax(1).numpy()])
def test_a_function_has_the_values_of_the_network_behind_it(ending):
    model, data = small_mlp(), blobs(spread=2)
    assert values(lambda x: ending(model(x)), data) == pytest.approx(values(model, data), rel=1e-4)


@pytest.mark.parametrize("hold", [np.asarray, lambda x: pd.DataFrame(x.numpy()).add_prefix("x")])
@pytest.mark.parametrize("output", ["predict_proba", "decision_function", "second probability"])
def test_a_function_gets_the_users_own_type_and_may_give_one_score(hold, output):
    x, y = blobs(classes=2, spread=4)
    x = hold(x)
    fitted = LogisticRegression().fit(x, y)

    def function(inputs):
        assert type(inputs) is type(x)
        return getattr(fitted, output)(inputs) if hasattr(fitted, output) else fitted.predict_proba(inputs)[:, 1]

    found = values(function, (x, y))
    assert found["train_loss"] == pytest.approx(log_loss(y, fitted.predict_proba(x)), rel=1e-4)
    assert found == pytest.approx(values(fitted, (x, y)), rel=1e-4)


def test_functions_of_sentences_are_ranked_and_assessed():
    texts, labels = list(reviews().text), list(reviews().label)
    bag = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)
    ranking = vprobe.rank({"bag": bag, "function": bag.predict_proba}, train=(texts, labels), evidence="stand-ins")
    whole = vprobe.measure(bag, (texts, labels), measures="gap_score").metrics()["stand_in_accuracy"]
    made = vprobe.stand_ins((texts, labels)).made
    seen = made.examples.take(made.spread_order()[: ranking[0].stand_ins_seen])
    on_seen = (bag.predict_proba(seen.inputs.plain()).argmax(1) == seen.labels.numpy()).mean()
    assert ranking[0].score == ranking[1].score == round(on_seen, 12)
    assert vprobe.assess(bag.predict_proba, (texts, labels)).stand_in_accuracy == whole


def test_a_function_gets_several_tensors_as_its_arguments():
    model, (x, y) = small_mlp(), blobs()
    expected = nn.functional.cross_entropy(model(x), y).item()
    for inputs in ({"left": x[:, :2], "right": x[:, 2:]}, (x[:, :2], x[:, 2:])):
        found = values(lambda left, right: model(torch.cat([left, right], 1)), (inputs, y))
        assert found["train_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.argmax(1), "returns no class scores"),
        (lambda x: x[:1, :3], "returns no class scores"),
        (lambda x: x[:, :3] * torch.nan, "returns NaN"),
        (lambda x: x.columns, "fails on the data"),
        ({"weight": 1}, "Give a module, a fitted estimator or a function"),
    ],
)
def test_what_gives_no_scores_is_refused(function, message):
    with pytest.raises(vprobe.InputError, match=message):
        vprobe.measure(function, blobs())


def test_torchs_default_type_and_device_change_no_value():
    model, (x, y) = small_mlp(), blobs()

    def results():
        assessed = vprobe.assess(model, (x, y), stand_ins="swap", device="cpu")
        return values(model, (x, y)), assessed.label_doubt.tolist(), vprobe.v_minimality(x, y, repeats=1, width=4).value

    usual = results()
    with torch.device("meta"):
        assert results() == usual and torch.empty(0).is_meta
    torch.set_default_dtype(torch.float64)
    try:
        assert results() == usual and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_untrained_network_is_never_refused_for_a_scaler_that_leaves_it_at_chance(cli):
    Path("net.py").write_text("import torch\ndef net(): return torch.nn.Linear(6, 3)")
    draw = np.random.default_rng(0)
    pd.DataFrame(draw.normal(50, 10, (60, 6))).add_prefix("x").assign(label=np.arange(60) % 3).to_csv("t.csv")
    for seed in range(20):
        torch.manual_seed(seed)
        torch.save(nn.Linear(6, 3).state_dict(), f"{seed}.pt")
    line = "measure", *Path().glob("*.pt"), "--data", "t.csv", "--model", "net.py:net", "--measures", "none", "--json"
    assert [record["notes"][0]["code"] for record in json_lines(cli(*line))] == ["near_chance"] * 20


def test_an_option_that_would_do_nothing_is_refused(tmp_path):
    with pytest.raises(vprobe.InputError, match="flags describe checkpoint files"):
        vprobe.assess(small_mlp(), blobs(), flags={"train_size": 30})
    with pytest.raises(vprobe.InputError, match="take a tokenizer by name"):
        vprobe.assess(tmp_path / "m.pt", "digits", tokenizer=str.split)


def test_a_function_gets_every_column_but_the_label():
    table = reviews().assign(stars=lambda rows: np.arange(len(rows)) % 5)

    def function(rows):
        assert list(rows) == ["text", "stars"]
        return np.stack([rows.stars, -rows.stars, rows.text.str.len()], 1).astype(float)

    assert vprobe.measure(function, table[["text", "stars", "label"]], measures=[]).data.train_size == len(table)


def test_stored_embeddings_are_neither_ranked_nor_assessed():
    with pytest.raises(vprobe.InputError, match="stored embeddings"):
        vprobe.assess(None, blobs())


def test_a_generator_of_stand_ins_loses_no_digit_of_a_cell_that_it_leaves_alone():
    table = pd.DataFrame({"seconds": 1.7e9 + np.arange(90), "x": np.arange(90) % 3.0})
    seen = set()

    def function(rows):
        seen.update(rows.seconds)
        return np.eye(3)[rows.x.round().astype(int)]

    def shifted(x, labels):
        return x + torch.tensor([0, 0.1])

    vprobe.measure(function, (table, table.x.astype(int)), measures="gap_score", stand_ins=shifted)
    assert seen == set(table.seconds)


def test_a_scaler_gets_stand_ins_in_the_spelling_of_the_file(cli):
    Path("net.py").write_text(
        "import numpy as np, torch\n"
        "def net(): return torch.nn.Linear(2, 2)\n"
        "def scale(rows): return np.stack([rows.iloc[:, 1] == word for word in (' aaa', ' bbb')], 1)\n"
    )
    lines = [f"{row / 7:.3f}, {('aaa', 'bbb')[row % 2]}, {row % 2}" for row in range(80)]
    Path("t.csv").write_text("\n".join(["x, word, label", *lines]))
    torch.save({"weight": 9 * torch.eye(2), "bias": torch.zeros(2)}, "m.pt")
    flags = {"model": "net.py:net", "scaler": "net.py:scale"}
    assert vprobe.assess("m.pt", "t.csv", flags=flags, stand_ins="swap").stand_in_accuracy == 1


def test_probabilities_may_be_rounded_and_reversed():
    x, y = (part.numpy() for part in blobs(spread=1))
    fitted = LogisticRegression().fit(x, 2 - y)
    rounded = fitted.predict_proba(x).round(1)[:, ::-1]
    expected = -np.log(np.maximum(rounded[np.arange(len(y)), y], 1e-15) / rounded.sum(1)).mean()
    record = vprobe.measure(lambda rows: fitted.predict_proba(rows).round(1)[:, ::-1], (x, y), measures=[])
    assert record.train.loss == pytest.approx(expected, rel=1e-4)
