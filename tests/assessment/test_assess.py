"""`assess` against the truth that a test set gives."""

import copy
import json
import os
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import vprobe
from tests.made import blobs, fitted, json_lines, pictures, save_folders, small_resnet

TRAIN, (X_TEST, Y_TEST) = blobs(600, 8, 4, spread=2.8), blobs(4000, 8, 4, spread=2.8, seed=1)


@cache
def model():
    torch.manual_seed(0)
    return fitted(nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 4)), *TRAIN)


def accuracy_on(x, y):
    return (model()(x).argmax(1) == y).float().mean().item()


@cache
def assessed():
    return vprobe.assess(model(), TRAIN, X_TEST)


def test_accuracy_and_recalls_are_near_the_truth():
    result, truth = assessed(), accuracy_on(X_TEST, Y_TEST)
    assert result.accuracy.low < truth < result.accuracy.high < result.accuracy.low + 0.15
    assert result.unlabelled_accuracy.value == pytest.approx(truth, abs=0.04)
    assert result.unlabelled_accuracy.differs is False
    recalls = recall_score(Y_TEST, model()(X_TEST).argmax(1), average=None)
    assert [each.recall for each in sorted(result.classes, key=lambda each: each.name)] == pytest.approx(
        recalls, abs=0.1
    )
    same = vprobe.measure(model(), TRAIN, measures="gap_score").metrics()["stand_in_accuracy"]
    assert result.stand_in_accuracy == same
    assert "Test accuracy: about" in repr(result) and "Interval(" not in repr(result) + repr(result.accuracy)


def test_only_a_model_that_is_clearly_too_sure_gets_a_temperature():
    def scaled(factor):
        changed = copy.deepcopy(model())
        for weight in changed[2].parameters():
            weight.data *= factor
        return vprobe.assess(changed, TRAIN).temperature

    temperature = scaled(6)
    sureness = (6 * model()(X_TEST) / temperature).softmax(1).amax(1).mean().item()
    assert sureness == pytest.approx(accuracy_on(X_TEST, Y_TEST), abs=0.04)
    assert scaled(6 / temperature) == 1


def test_noise_is_noticed_and_costs_accuracy():
    noisy = X_TEST * 0.4 + 2
    found = vprobe.assess(model(), TRAIN, noisy).unlabelled_accuracy
    assert found.differs and found.moved_shares is None
    assert found.value < assessed().unlabelled_accuracy.value - 0.1
    assert found.value == pytest.approx(accuracy_on(noisy, Y_TEST), abs=0.05)


def test_moved_shares_are_not_taken_for_errors():
    kept = (Y_TEST == 0) | (torch.arange(4000) < 300)
    found = vprobe.assess(model(), TRAIN, X_TEST[kept]).unlabelled_accuracy
    assert found.moved_shares[0] == pytest.approx((Y_TEST[kept] == 0).float().mean().item(), abs=0.1)
    assert found.value == pytest.approx(accuracy_on(X_TEST[kept], Y_TEST[kept]), abs=0.07)


def test_unlabelled_inputs_may_have_any_form_and_their_labels_are_ignored():
    x, wrong = X_TEST[:300], torch.zeros(300).long()
    forms = [x, x.numpy(), (x, wrong), TensorDataset(x), DataLoader(TensorDataset(x, wrong), 7, shuffle=True)]
    forms += [DataLoader(x, 32), [{"x": row} for row in x]]
    values = [vprobe.rank({"m": model()}, train=TRAIN, unlabelled=form)[0].unlabelled_accuracy for form in forms]
    assert values == pytest.approx([values[0]] * len(forms))
    with pytest.raises(vprobe.InputError, match=r"shape \(5,\), and the training data .* \(8,\)"):
        vprobe.assess(model(), TRAIN, x[:, :5])


def test_wrong_labels_are_disputed_though_the_model_memorized_them_and_they_stand_twice():
    x, y = blobs(300, 8, 4, spread=1.2)
    is_wrong = torch.arange(300) % 7 == 0
    x, y, is_wrong = x.repeat(2, 1), torch.where(is_wrong, (y + 1) % 4, y).repeat(2), is_wrong.repeat(2)
    torch.manual_seed(0)
    memorizing = fitted(nn.Sequential(nn.Linear(8, 128), nn.ReLU(), nn.Linear(128, 4)), x, y, 400)
    result = vprobe.assess(memorizing, (x, y))
    assert (memorizing(x).argmax(1) == y).all() and roc_auc_score(is_wrong, result.label_doubt) > 0.95
    assert all(is_wrong[each.row] and int(each.preferred) == (int(each.label) - 1) % 4 for each in result.disputed[:8])


def test_no_interval_is_given_on_few_examples_or_for_a_model_at_chance():
    few = vprobe.assess(model(), (TRAIN[0][:60], TRAIN[1][:60]))
    assert few.accuracy is None and "too few" in str(few) and few.temperature == 1
    assert vprobe.assess(model(), (TRAIN[0], (TRAIN[1] + 1) % 4)).accuracy is None


def test_a_bag_of_words_gets_no_estimate_and_a_mislabelled_sentence_is_disputed(shared):
    train, test = (pd.read_csv(shared / f"banking77/{split}.csv") for split in ("train", "test"))
    kept = train.category.unique()[::4]
    train, test = (part[part.category.isin(kept)] for part in (train, test))
    train = train.sample(frac=1, random_state=0).groupby("category").head(20)
    bag = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30)).fit(train.text, train.category)
    result = vprobe.assess(bag, (train.text, train.category), test.text, evidence="stand-ins")
    assert [each.recall for each in result.classes] == [None] * len(kept) and "were not used" in str(result)
    assert (result.accuracy, result.unlabelled_accuracy) == (None, None) and "work for text" in result.reason
    right, labels = train.category.iloc[7], train.category.copy()
    labels.iloc[7] = wrong = next(name for name in kept if name != right)
    first, *_ = vprobe.assess(bag, (train.text, labels), evidence="stand-ins").disputed
    assert (first.row, first.content, first.label, first.preferred) == (7, train.text.iloc[7], wrong, right)


NAMES = ["<img src=x onerror=alert(1)>", "a & <b>b</b>", "=1+1", "x" * 90]


@pytest.fixture
def table(cli):
    frame = pd.DataFrame(TRAIN[0].numpy(), columns=list("abcdefgh"))
    frame.assign(label=[sorted(NAMES)[label] for label in TRAIN[1]]).to_csv("train.csv", index=False)
    torch.save(model().state_dict(), "m.pt")
    Path("nets.py").write_text(
        "from torch.nn import *\ndef Net(): return Sequential(Linear(8, 12), ReLU(), Linear(12, 4))"
    )
    return "m.pt", "--model", "nets.py:Net", "--data", "train.csv"


def test_the_command_gives_pythons_values_on_a_table_in_any_order_of_columns(cli, table):
    new = pd.DataFrame(X_TEST.numpy(), columns=list("abcdefgh"))
    new[list("hgfedcba")].assign(id=range(4000), label="").to_csv("new.csv", index=False)
    np.savez("new.npz", x=X_TEST)
    for file in ("new.csv", "new.npz"):
        [found] = json_lines(cli("assess", *table, "--unlabelled", file, "--json", "--out", "a.json"))
        assert found == json.loads(Path("a.json").read_text()) and "label_doubt" not in found
        assert found["accuracy"] == pytest.approx(vars(assessed().accuracy), abs=1e-3)
        assert found["unlabelled_accuracy"]["value"] == pytest.approx(assessed().unlabelled_accuracy.value, abs=1e-3)
    new.drop(columns="c").to_csv("new.csv", index=False)
    refusal = " ".join(cli("assess", *table, "--unlabelled", "new.csv", status=1).stderr.split())
    assert "new.csv: it lacks a column" in refusal and "Add it, or check that the first row" in refusal
    new.assign(c=[np.nan] + [1] * 3999).to_csv("new.csv", index=False)
    assert "new.csv, row 2" in cli("assess", *table, "--unlabelled", "new.csv", status=1).stderr


def test_the_pages_in_a_browser_at_a_phones_width(cli, table, page):
    cli("assess", *table, "--out", "table.html")
    os.rename("m.pt", "<i>m.pt")
    cli("rank", "<i>m.pt", *table[1:], "--out", "ranking.html")
    folder = save_folders(Path("images"), examples=180)
    for file in sorted(folder.glob("train/ant/*"))[:2]:
        file.rename(folder / "train/bee" / f"<u>{file.name}")
    torch.save(small_resnet().state_dict(), "r.pt")
    flags = "--data", folder, "--normalize", "half", "--arch", "resnet8", "--input-size", 8
    outputs = "--out", "images.html", "--json", "--examples", "training"
    [found] = json_lines(cli("assess", "r.pt", *flags, "--unlabelled", folder, *outputs))
    assert found["unlabelled_accuracy"]["examples"] == len(pictures(30)[1])
    for name, text in (("table", NAMES[0]), ("ranking", "<i>m.pt"), ("images", "<u>000.png")):
        page.goto(Path(f"{name}.html").resolve().as_uri())
        assert text in page.inner_text("body") and page.locator("b, i, u, script, td img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator(".verdict").bounding_box()["y"] < 200
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")[:2] == [8, 8]


def test_a_category_that_a_csv_cannot_tell_from_an_empty_cell_is_refused(cli):
    table = pd.DataFrame({"region": ["NA", "EU"] * 20, "zone": list("abcd") * 10, "label": [0, 1] * 20})
    table.to_csv("d.csv", index=False)
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(table[["region", "zone"]], table.label)
    joblib.dump(model, "m.joblib")
    Path("load.py").write_text("import joblib\ndef load(path): return joblib.load(path)")
    assert (
        "'NA' in column 'region'"
        in cli("assess", "m.joblib", "--model", "load.py:load", "--data", "d.csv", status=1).stderr
    )


def test_a_model_that_is_run_wrongly_gets_no_number():
    x, y = blobs(90)
    result = vprobe.assess(fitted(nn.Linear(6, 3), x, (y + 1) % 3), (x, y), unlabelled=x)
    assert (result.accuracy, result.unlabelled_accuracy, result.temperature) == (None, None, 1)
