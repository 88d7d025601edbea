"""No input is overwritten, no secret is copied, and nothing private is opened up."""

import argparse
import json
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image

import vprobe
from tests.made import blobs, record, small_mlp
from tests.pipeline import project
from vprobe import cache
from vprobe.redaction import without_secrets

GIVEN = "--data", "d.npz", *project.MODEL
CARD = Path("ck/a.pt.vprobe.yaml")
SECRET = "made-up"
needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file modes")


@pytest.fixture
def files(cli):
    project.create()
    x, y = blobs(45, spread=3)
    pd.DataFrame(x.numpy()).add_prefix("x").assign(label=y.numpy()).to_csv("train.csv", index=False)
    Path("ck/config.json").write_text('{"lr": 0.1}')


@pytest.fixture
def results(cli):
    for number in range(6):
        record(number, number / 50, {"gap_score": number}).save(f"results/{number}.json")


@pytest.mark.parametrize(
    ("command", "victim"), [("rank", "train.csv"), ("rank", "ck/config.json"), ("assess", "ck/config.json")]
)
def test_a_file_that_only_a_card_or_a_checkpoint_leads_to_is_not_overwritten(cli, files, command, victim):
    CARD.write_text("data: ../train.csv\nmodel: ../nets.py:Net\nscaler: none")
    before = Path(victim).read_bytes()
    assert "also an input" in cli(command, CARD, "--out", victim, status=2).stderr
    assert Path(victim).read_bytes() == before


@pytest.mark.parametrize("call", [vprobe.rank, vprobe.correlate])
def test_a_record_in_the_folder_is_not_overwritten_but_an_earlier_report_is(cli, results, call):
    before = Path("results/0.json").read_bytes()
    Path("link").symlink_to("results")
    cli(call.__name__, "results", "--out", "link/0.json", status=2)
    with pytest.raises(vprobe.InputError, match="also an input"):
        call("results").save("results/0.json")
    assert Path("results/0.json").read_bytes() == before
    for _ in range(2):
        cli(call.__name__, "results", "--out", "results/report.json")


def test_a_record_replaces_a_record_and_no_other_input(files):
    [measured] = vprobe.measure_files("ck/a.pt", "d.npz", {"model": "nets.py:Net"}, measures="entropy")
    [path] = Path("results").glob("*.json")
    vprobe.Record.load(path).save(path)
    for victim in ("ck/config.json", "ck/a.pt", "nets.py"):
        with pytest.raises(vprobe.InputError, match="also an input"):
            measured.save(victim)


def test_a_picture_does_not_replace_a_training_image(cli):
    for number in range(40):
        (folder := Path("images", str(number % 2))).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 6 * number).save(folder / f"{number}.png")
    cli("stand-ins", "--data", "images", "--out", "images/0/0.png", status=2)
    assert Image.open("images/0/0.png").size == (8, 8)


@pytest.mark.parametrize(
    ("text", "line", "lost"),
    [
        ("train_size: 40  # The rest were held out.", ("ck/a.pt", "--save"), "comments"),
        ("train_size: 40", ("ck/b.pt", "--train-size", 40, "--out", CARD), "checkpoint"),
    ],
)
def test_a_card_is_not_saved_over_one_that_would_lose_something(cli, files, text, line, lost):
    CARD.write_text(text)
    assert lost in cli("plan", *line, *GIVEN, status=1).stderr
    assert CARD.read_text() == text


def test_a_card_gains_facts_and_changes_only_those_of_flags(cli, files):
    [earlier] = vprobe.resolve("ck/a.pt", "d.npz", {"model": "nets.py:Net"})
    CARD.write_text("train_size: 40\nhead: '2'")
    with pytest.raises(vprobe.InputError, match="train_size"):
        earlier.save()
    for size in (30, 35):
        cli("plan", "ck/a.pt", *GIVEN, "--train-size", size, "--save")
        [plan] = vprobe.resolve(CARD)
        assert (plan.train_size, plan.head) == (size, "2")


def test_secrets_are_told_from_settings():
    names = "hf_token", "token", "WANDB_API_KEY", "apiKey", "accessToken", "db.password", "client_secret", "auth"
    secrets = dict.fromkeys(names, SECRET) | {
        "password": 1234,
        "credentials": {"user": SECRET},
        "openai_key": "a1" * 10,
        "tracking_uri": f"postgresql://me:{SECRET}@example.invalid/runs",
        "data_url": f"https://example.invalid/train.csv?sig={SECRET}",
        "argv": ["train.py", "--hub-token", SECRET],
        "command": f"HF_TOKEN={SECRET} python train.py",
        "login": "hf_" + "a1" * 17,
    }
    settings = {
        "tokenizer": "bert-base-multilingual-cased",
        "max_tokens": 128,
        "pad_token": "[PAD]",
        "pad_token_id": 0,
        "class_token": True,
        "token_mixer": "attention",
        "label_key": "label",
        "author": "me",
        "passes": "two",
        "model": "hf_hub:timm/resnet18.a1_in1k",
        "data": "s3://bucket/train.csv",
    }
    assert without_secrets(secrets | settings) == settings
    assert without_secrets({"args": argparse.Namespace(**secrets, lr=1)}) == {"args": {"lr": 1}}


def test_a_saved_secret_reaches_the_models_code_and_nothing_else(cli, files):
    arguments = {"width": 8, "hf_token": SECRET}
    content = {"net": torch.load("ck/a.pt"), "args": arguments, "model_args": arguments, "api_key": SECRET}
    torch.save(content, "ck/a.pt")
    Path("ck/config.json").write_text(json.dumps({"logger": {"password": SECRET}}))
    code = f"def Own(width, hf_token):\n assert hf_token == {SECRET!r}\n return Net()\ndef Broken(): pass"
    Path("own.py").write_text(project.NETS + code)
    given = "ck/a.pt", "--model", "own.py:Own", "--data", "d.npz"
    said = [
        cli("inspect", *given[:3]),
        cli("measure", *given, "--measures", "entropy", "--hparam", f"token={SECRET}", "--json"),
        cli("assess", *given, "--out", "results/page.html"),
        cli("measure", *given, "--model", "own.py:Broken", status=1),
        cli("plan", *given, "--model-args", json.dumps(arguments), "--json"),
        cli("plan", *given, "--save"),
    ]
    texts = [result.output for result in said] + [file.read_text() for file in (CARD, *Path("results").iterdir())]
    assert not any(SECRET in text for text in texts) and "width: 8" in CARD.read_text()


def test_a_card_leaves_out_a_typed_secret_and_never_builds_the_model_without_it(cli, files):
    Path("own.py").write_text(project.NETS + "def Own(width, hf_token=None): return Net()")
    arguments = "--model-args", json.dumps({"width": 8, "hf_token": SECRET})
    saved = cli("plan", "ck/a.pt", "--model", "own.py:Own", "--data", "d.npz", *arguments, "--save")
    assert SECRET not in saved.output + CARD.read_text() and "width: 8" in CARD.read_text()
    assert "leaves out hf_token. Give all of --model-args" in cli("plan", CARD, status=1).stderr
    assert json.loads(cli("plan", CARD, *arguments, "--json").stdout)["model_args"].keys() == {"width", "hf_token"}


def test_secrets_are_dropped_from_older_cards_and_records_and_from_a_call(files):
    hparams = {"lr": 1, "hf_token": SECRET}
    CARD.write_text(json.dumps({"hparams": hparams}))
    [plan] = vprobe.resolve("ck/a.pt", "d.npz", {"model": "nets.py:Net"})
    measured = vprobe.measure(small_mlp(), blobs(), measures="entropy", hparams=hparams)
    Path("old.json").write_text(json.dumps(json.loads(measured.to_json()) | {"hparams": hparams}))
    assert plan.hparams == measured.hparams == vprobe.Record.load("old.json").hparams == {"lr": 1}


@needs_modes
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_that_is_written_again_keeps_its_mode(cli, results, mode):
    for file in (Path("page.html"), Path("table.csv"), Path("results/0.json")):
        file.touch()
        file.chmod(mode)
    record(0, 0.1, {"gap_score": 1}).save("results/0.json")
    cli("rank", "results", "--out", "page.html", "--out", "table.csv", "--out", "new.md")
    assert {os.stat(name).st_mode & 0o777 for name in ("page.html", "table.csv", "results/0.json")} == {mode}
    assert os.stat("new.md").st_mode == os.stat("results/1.json").st_mode


@needs_modes
@pytest.mark.parametrize(("limit", "value"), [("MOST_FILES", 3), ("MOST_BYTES", 3)])
def test_the_cache_is_private_and_drops_what_was_used_longest_ago(tmp_path, monkeypatch, limit, value):
    monkeypatch.setenv("VPROBE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, limit, value)
    (data := tmp_path / "data.json").write_text("a data set")
    numbers = cache.Cache("numbers", int)
    for number in range(3):
        numbers.put(number, number)
    for file in tmp_path.glob("*/*.json"):
        os.utime(file, (0, int(file.read_text())))
    assert numbers.get(0) == 0
    numbers.put(3, 3)
    assert [numbers.get(number) for number in range(4)] == [0, None, 2, 3] and data.exists()
    assert [folder.stat().st_mode & 0o777 for folder in tmp_path.iterdir() if folder.is_dir()] == [0o700]
