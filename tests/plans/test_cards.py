"""A plan is printed, saved as a card, edited and given back."""

from pathlib import Path

import pytest
import torch
import yaml

import vprobe
from tests.made import json_lines, save_npz, small_resnet
from tests.pipeline import project


@pytest.fixture
def checkpoint(cli):
    Path("my run").mkdir()
    torch.save(small_resnet().state_dict(), "my run/m.pt")
    save_npz("data.npz")
    return "my run/m.pt"


def test_a_plan_says_where_each_fact_came_from(cli, checkpoint):
    [plan] = vprobe.resolve(checkpoint, "data.npz", {"train_size": 60})
    sources = [plan.sources[name] for name in ("train_size", "sha256", "architecture", "preprocess.mean", "classes")]
    assert sources == ["flag", "file", "trial", "trial", "default"] and plan.preprocessing.mean == (0.5,)
    assert str(plan) in cli("plan", checkpoint, "--data", "data.npz", "--train-size", 60).stdout


@pytest.mark.parametrize("card", [None, "cards/m.vprobe.yaml"])
def test_a_saved_card_gives_the_same_record_from_any_folder(checkpoint, monkeypatch, card):
    [plan] = vprobe.resolve(checkpoint, "data.npz")
    [expected] = vprobe.measure_files(plan, measures="entropy")
    given = plan.save(card).resolve() if card else plan.save().with_name("m.pt").resolve()
    monkeypatch.chdir("my run")
    [found] = vprobe.measure_files(given, measures="entropy")
    assert (found.identity, found.train) == (expected.identity, expected.train)


def test_an_edited_card_is_obeyed_and_a_flag_goes_before_it(cli, checkpoint):
    cli("plan", checkpoint, "--data", "data.npz", "--save")
    card = Path(f"{checkpoint}.vprobe.yaml")
    facts = yaml.safe_load(card.read_text())
    facts["preprocess"]["std"] = [0.4]
    card.write_text(yaml.safe_dump(facts))
    line = "measure", checkpoint, "--measures", "none", "--json"
    [edited], [flagged] = json_lines(cli(*line)), json_lines(cli(*line, "--normalize", "half"))
    assert [record["data"]["preprocess"]["std"] for record in (edited, flagged)] == [[0.4], [0.5]]
    assert edited["identity"] != flagged["identity"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("head: a\nhead: b", "twice"),
        ("classes: [no, yes]", "quotes"),
        ("trainsize: 5", "train_size"),
        ("train_size: many", "integer"),
        ("preprocess: {mean: [0]}", "both mean and std"),
    ],
)
def test_a_mistake_in_a_card_is_named(cli, checkpoint, text, cause):
    Path(f"{checkpoint}.vprobe.yaml").write_text(text)
    message = cli("measure", checkpoint, "--data", "data.npz", status=1).stderr
    assert "m.pt.vprobe.yaml" in message and cause in message


def test_a_card_takes_the_spellings_of_the_flags_and_a_misnamed_one_is_pointed_out(checkpoint):
    card = Path("my run/m.vprobe.yaml")
    card.write_text("classes: 00,01,02\npreprocess: {size: 8x8, decoding: plain}")
    with pytest.raises(vprobe.InputError, match=r"call it m\.pt\.vprobe\.yaml"):
        vprobe.resolve(checkpoint, "data.npz")
    card.rename(f"{checkpoint}.vprobe.yaml")
    [plan] = vprobe.resolve(checkpoint, "data.npz")
    assert (plan.classes, plan.preprocessing.size) == (("0", "1", "2"), (8, 8))
    with pytest.raises(vprobe.InputError, match="a Plan already fixes"):
        vprobe.measure_files(plan, flags={"train_size": 10})


def test_a_card_that_came_with_a_checkpoint_runs_no_code(cli):
    project.create()
    cli("plan", "ck/a.pt", "--data", "d.npz", *project.MODEL, "--save")
    assert "--trust-code" in cli("measure", "ck/a.pt", status=1).stderr
    assert json_lines(cli("measure", "ck/a.pt.vprobe.yaml", "--measures", "none", "--json"))


def test_a_path_in_a_suggested_command_is_quoted(cli, checkpoint):
    assert "vprobe ask 'my run/m.pt'" in cli("assess", checkpoint, "--data", "data.npz").stdout


@pytest.mark.parametrize("command", ["measure", "rank", "assess"])
def test_an_unknown_network_is_met_with_a_flag_that_suits_every_command(cli, checkpoint, command):
    torch.save(torch.nn.Linear(3, 3).state_dict(), checkpoint)
    message = cli(command, checkpoint, "--data", "data.npz", status=1).stderr
    assert "with --model FILE.py:CALLABLE" in message and "vprobe measure" not in message
