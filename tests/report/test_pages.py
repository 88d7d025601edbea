"""What the pages and the JSON of `rank` and `assess` show to a reader who lacks the data and the manual."""

import base64
import io
import json
import re
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import vprobe
from tests.made import blobs, fitted, json_lines, pictures

X, Y = blobs(240, spread=1.2)
IS_WRONG = torch.arange(240) % 20 == 0
LABELS = torch.where(IS_WRONG, (Y + 1) % 3, Y)
FLAGS = "--model", "nets.py:Net", "--data", "train.csv", "--scaler", "none"


@cache
def network():
    torch.manual_seed(0)
    return fitted(nn.Linear(6, 3), X, LABELS)


@pytest.fixture
def files(cli):
    pd.DataFrame(X.numpy(), columns=list("abcdef")).assign(label=LABELS).to_csv("train.csv", index=False)
    torch.save(network().state_dict(), "m.pt")
    Path("nets.py").write_text("import torch\ndef Net(): return torch.nn.Linear(6, 3)")


def training_rows_in(text):
    """The rows of which a text has the first three cells."""
    starts = ["a={:.6g}, b={:.6g}, c={:.6g}".format(*row) for row in pd.read_csv("train.csv").to_numpy()]
    return [row for row, start in enumerate(starts) if start in text]


@pytest.mark.parametrize("command", ["rank", "assess"])
def test_a_page_stands_alone(cli, files, page, command):
    assert "Wrote page.html." in cli(command, "m.pt", *FLAGS, "--out", "page.html").stdout
    page.goto(Path("page.html").resolve().as_uri())
    top, text = page.inner_text(".verdict"), page.inner_text("body")
    assert re.search(r"about \d+% \(90% interval: \d+% to \d+%\)", top) and "nine times in ten" in top
    assert top.index("Evidence: no real test data") < top.index("stand-ins. These are artificial examples")
    assert f"train.csv, 240 examples. Written by vprobe {vprobe.__version__} on {date.today()}" in text
    assert len(re.findall(r"\d% \([\d.]+% to [\d.]+%\)\t[\d.]+% \([\d.]+% to [\d.]+%\)", text)) == 3
    assert page.locator("h2:text('Some of the stand-ins') + div tbody tr").count() == 6
    assert training_rows_in(text) == []
    assert page.locator("a, [href]").count() == 0 and not re.search(r"docs/|\.md\b|pilot|teacher|\brace\b", text)
    cli(command, "m.pt", *FLAGS, "--out", "page.html", "--examples", "none")
    assert "Some of the stand-ins" in text and "Some of the stand-ins" not in Path("page.html").read_text()


def test_training_examples_are_written_only_on_request(cli, files):
    outs = "--out", "a.html", "--out", "a.json", "--json"
    [plain] = json_lines(cli("assess", "m.pt", *FLAGS, *outs))
    assert plain == json.loads(Path("a.json").read_text())
    assert {each["content"] for each in plain["disputed"]} == {None} and "a=" not in json.dumps(plain)
    [asked_for] = json_lines(cli("assess", "m.pt", *FLAGS, *outs, "--examples", "training"))
    rows = [each["row"] for each in asked_for["disputed"]]
    assert rows == [each["row"] for each in plain["disputed"]]
    assert training_rows_in(Path("a.json").read_text()) == sorted(rows)
    assert training_rows_in(Path("a.html").read_text()) == sorted(rows[:6])


def test_a_notebook_shows_no_training_example_and_an_unknown_choice_is_refused(files):
    result = vprobe.assess(network(), pd.read_csv("train.csv"))
    assert training_rows_in(result._repr_html_()) == [] != training_rows_in(result.summary("training")._repr_html_())
    assert training_rows_in(repr(result)) == [] != training_rows_in(str(result))
    assert "Training data: given in Python, 240 examples." in result._repr_html_()
    with pytest.raises(vprobe.InputError, match="examples = 'all'"):
        result.save("a.html", examples="all")


def test_a_stronger_doubt_is_more_often_right():
    disputed = vprobe.assess(network(), (X, LABELS)).disputed
    probabilities = [each.label_probability for each in disputed]
    assert probabilities == sorted(probabilities)
    assert [each.strength for each in disputed] == list(
        pd.cut(probabilities, [0, 0.01, 0.1, 1], labels=["strong", "moderate", "weak"])
    )
    firm, weak = ([IS_WRONG[e.row] for e in disputed if (e.strength == "weak") == side] for side in (False, True))
    assert len(firm) >= 8 and np.mean(firm) > 0.8 and sum(weak) <= len(weak) / 2


def test_rank_gives_the_classes_that_assess_does():
    held_out = blobs(90, spread=1.2, seed=1)
    for validation in None, held_out:
        ranking = vprobe.rank({"m": network()}, train=(X, LABELS), validation=validation)
        result = vprobe.assess(network(), (X, LABELS), validation=validation)
        assert ranking.classes == result.classes and ranking.stand_ins == result.stand_ins
        assert len(result.stand_ins) == (0 if validation else 6)


def test_a_users_own_stand_ins_are_not_shown():
    own = vprobe.assess(network(), (X, LABELS), stand_ins=lambda inputs, _: inputs + 0.3 * torch.randn_like(inputs))
    assert own.stand_ins == []


def test_a_tables_stand_ins_give_away_no_rare_value_and_no_rare_combination():
    random = np.random.default_rng(0)
    table = pd.DataFrame({name: random.choice(list("pq"), 240) for name in "ijklmno"})
    table = table.assign(email=[f"person{row}@example.org" for row in range(240)], kind=[*"xyz"] * 80)
    labels = table.kind.factorize()[0]

    def model(rows):
        return 5.0 * (rows.kind.to_numpy(str)[:, None] == np.array(list("xyz")))

    result = vprobe.assess(model, (table, labels), groups="none")
    assert len(result.stand_ins) == 6 and "@example" not in result.summary().page()
    real = table.drop(columns="email").to_dict("records")
    for each in result.stand_ins:
        assert each.cells.pop("email") == "hidden" and each.cells not in real


def test_a_stand_in_for_an_image_is_blurred_unless_asked_for():
    images, labels = pictures(150, 8)
    pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    result = vprobe.assess(fitted(pooled, images / 255, labels), (images / 255, labels), stand_ins="halves")
    for examples, side in ("stand-ins", 4), ("training", 8):
        pngs = re.findall(r'base64,(.*?)"', result.summary(examples).page())
        assert [Image.open(io.BytesIO(base64.b64decode(png))).size for png in pngs[:6]] == [(side, side)] * 6
