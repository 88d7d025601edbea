"""`rank` from models and from checkpoints."""

import csv
import gc
import json
import weakref
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import vprobe
from tests.made import blobs, fitted, json_lines, record
from vprobe.models.torch_model import TorchModel
from vprobe.plans.loading import FIXED_INPUTS

TRAIN = blobs(1200, 8, 4, spread=2.2)
NETS = "from torch.nn import *\ndef Net(): return Sequential(Linear(8, 12), ReLU(), Linear(12, 4))"
FLAGS = "--model", "nets.py:Net", "--data", "d.npz"


@cache
def after(steps):
    torch.manual_seed(0)
    return fitted(nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 4)), *TRAIN, steps, 0.01)


def models():
    return {f"steps-{steps}": after(steps) for steps in (6, 9, 80, 100)}


@pytest.fixture
def folder(cli):
    Path("nets.py").write_text(NETS)
    np.savez("d.npz", x=TRAIN[0], y=TRAIN[1])
    Path("ck").mkdir()
    for name, model in models().items():
        torch.save(model.state_dict(), f"ck/{name}.pt")
    return "ck"


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_those_that_finish_have_the_values_of_measure_and_losers_stop(metric):
    ranking = vprobe.rank(models(), train=TRAIN, metric=metric)
    records = {name: vprobe.measure(model, TRAIN, measures="gap_score") for name, model in models().items()}
    unraced = vprobe.rank(records, metric=metric)
    assert [entry.checkpoint for entry in ranking] == [entry.checkpoint for entry in unraced]
    assert (ranking[0].score, ranking[0].stand_ins_seen) == (unraced[0].score, 4800)
    assert ranking[-1].stand_ins_seen == 250 and ranking[-1].score == pytest.approx(unraced[-1].score, abs=0.06)
    assert ranking.check.passed and ranking[0].tied_with == [2]
    assert f"is tied with {ranking[1].checkpoint}" in repr(ranking) and "Ranked(" not in repr(list(ranking))


def test_no_pass_over_the_training_set_one_model_in_memory_and_nothing_computed_twice(cli, folder, monkeypatch):
    passes, alive, most_alive = [], weakref.WeakSet(), []
    outputs, begin = TorchModel.outputs, TorchModel.__init__

    def counted(model, inputs):
        passes.append((inputs.stored_count == len(TRAIN[1]), len(inputs)))
        return outputs(model, inputs)

    def begun(model, *arguments):
        gc.collect()
        most_alive.append(len(alive))
        alive.add(model)
        begin(model, *arguments)

    monkeypatch.setenv("VPROBE_CACHE_DIR", "cache")
    monkeypatch.setattr("vprobe.pipeline.contestants.FOLD_SAMPLE", 600)
    monkeypatch.setattr(TorchModel, "outputs", counted)
    monkeypatch.setattr(TorchModel, "__init__", begun)
    flags = *FLAGS, "--scaler", "none", "--json"  # No trial is then left to run.
    first = json_lines(cli("rank", folder, *flags))
    assert {size for is_training, size in passes if is_training} == {FIXED_INPUTS, 150, 250, 600}
    assert max(most_alive) == 0
    answered = [max(3000, row["stand_ins_seen"]) for row in first]
    on_stand_ins = sum(size for is_training, size in passes if not is_training)
    assert on_stand_ins == sum(answered)
    passes.clear()
    assert json_lines(cli("rank", *sorted(Path(folder).iterdir(), reverse=True), *flags)) == first
    assert passes == [(True, FIXED_INPUTS)] * len(first)
    assert first[0]["stand_in_accuracy"] == vprobe.rank(models(), train=TRAIN)[0].stand_in_accuracy


@pytest.mark.parametrize("trees", [30, 1])
def test_models_of_different_folds_are_noticed_without_their_names_even_if_one_stops_early(trees):
    x, y = blobs(1000, 8, 4, spread=3.2)
    folds = torch.arange(1000) // 200
    forests = {
        name: ExtraTreesClassifier(size, random_state=fold).fit(x[folds != fold], y[folds != fold])
        for fold, (name, size) in enumerate([("a", 30), ("b", trees)])
    }
    ranking = vprobe.rank(forests, train=(x.numpy(), y.numpy()))
    assert "different folds" in " ".join(ranking.cautions)
    assert trees > 1 or ranking[1].stand_ins_seen < ranking[0].stand_ins_seen


def test_changed_weights_and_changed_code_are_raced_again(cli, folder):
    best = json_lines(cli("rank", folder, *FLAGS, "--json"))[0]
    torch.save(after(6).state_dict(), best["checkpoint"])
    second = json_lines(cli("rank", folder, *FLAGS, "--json"))[0]
    assert second["checkpoint"] != best["checkpoint"]
    Path("nets.py").write_text(NETS.replace("ReLU", "GELU"))
    assert json_lines(cli("rank", folder, *FLAGS, "--json"))[0]["stand_in_accuracy"] != second["stand_in_accuracy"]


def test_a_broken_file_stops_no_other_and_each_format_keeps_names_as_text(cli, folder):
    Path("ck/broken.pt").write_bytes(b"")
    Path("ck/steps-6.pt").rename("=a|<b>.pt")
    outs = [part for suffix in ("md", "csv", "json") for part in ("--out", f"r.{suffix}")]
    result = cli("rank", folder, "=a|<b>.pt", *FLAGS, *outs, status=1)
    assert "broken.pt" in result.stderr and "device: " in result.stderr
    *_, verdict, md, table, entries = result.stdout.splitlines()
    assert verdict.startswith("Recommended: ck/steps-")
    assert (md, table, entries) == ("Wrote r.md.", "Wrote r.csv.", "Wrote r.json.")
    assert json.loads(Path("r.json").read_text())[-1]["checkpoint"] == "=a|<b>.pt"
    assert list(csv.DictReader(Path("r.csv").read_text().splitlines()))[-1]["checkpoint"] == "'=a|<b>.pt"
    assert r"a\|&lt;b&gt;.pt" in Path("r.md").read_text()
    assert "Left out" in Path("r.md").read_text()
    assert "also an input" in cli("rank", folder, *FLAGS[:3], "r.csv", "--out", "./r.csv", status=2).stderr
    assert "End the name in" in cli("rank", folder, *FLAGS, "--out", "r.pdf", status=2).stderr


def test_a_model_with_its_classes_mixed_up_is_noted_and_goes_last():
    mixed = nn.Sequential(after(100), nn.Linear(4, 4, bias=False))
    mixed[1].weight.data = torch.eye(4)[[1, 0, 2, 3]]
    ranking = vprobe.rank({"mixed": mixed, "weak": after(6)}, train=TRAIN)
    assert ranking[1].checkpoint == "mixed" and "class_order" in [note.code for note in ranking[1].notes]


def test_unlabelled_data_puts_the_model_first_that_survives_its_shift():
    def reading(columns):
        torch.manual_seed(0)
        mask = nn.Linear(8, 8, bias=False).requires_grad_(False)
        mask.weight.data = torch.diag((torch.arange(8) < columns).float())
        return fitted(nn.Sequential(mask, nn.Linear(8, 4)), *TRAIN, 150)

    both, (x, y) = {"all": reading(8), "most": reading(6)}, blobs(2000, 8, 4, spread=2.2, seed=1)
    x[:, 6:] = 15
    ranking = vprobe.rank(both, train=TRAIN, unlabelled=x)
    assert [entry.checkpoint for entry in ranking] == ["most", "all"]
    assert ranking[0].stand_in_accuracy < ranking[1].stand_in_accuracy
    assert ranking[0].unlabelled_accuracy == pytest.approx(
        (both["most"](x).argmax(1) == y).float().mean().item(), abs=0.05
    )
    assert ranking[0].unlabelled_accuracy == pytest.approx(
        vprobe.assess(both["most"], TRAIN, x).unlabelled_accuracy.value
    )


def test_only_the_models_that_fail_on_unlabelled_rows_are_left_out(cli):
    table = pd.DataFrame(TRAIN[0].numpy()).add_prefix("x").assign(site=["north", "south"] * (len(TRAIN[0]) // 2))
    table.assign(label=TRAIN[1]).to_csv("train.csv", index=False)
    table.assign(site="east", x0=table.x0 + 0.1).to_csv("new.csv", index=False)
    table.drop(columns="x0").to_csv("narrow.csv", index=False)
    for name, unknown, columns in ("strict", "error", list(table)[:-1]), ("lenient", "ignore", ["x0", "x1"]):
        coder = make_column_transformer((OneHotEncoder(handle_unknown=unknown), ["site"]), ("passthrough", columns))
        joblib.dump(make_pipeline(coder, LogisticRegression()).fit(table, TRAIN[1]), f"{name}.joblib")
    Path("own.py").write_text("import joblib\ndef load(path): return joblib.load(path)")
    flags = "--data", "train.csv", "--model", "own.py:load", "--groups", "none", "--json"
    command = "rank", "strict.joblib", "lenient.joblib", *flags
    assert json.loads(cli(*command).stdout.splitlines()[0])["checkpoint"] == "strict.joblib"
    result = cli(*command, "--unlabelled", "new.csv", status=1)
    assert [json.loads(line)["checkpoint"] for line in result.stdout.splitlines()] == ["lenient.joblib"]
    assert "'east' in column 'site'" in result.stderr
    assert cli(*command, "--unlabelled", "narrow.csv", status=1).stderr.count("error:") == 1


def test_records_in_memory_go_by_their_settings():
    records = [vprobe.measure(after(n), TRAIN, measures="gap_score", hparams={"steps": n, "lr": 1}) for n in (6, 80)]
    assert [entry.checkpoint for entry in vprobe.rank(records)] == ["steps=80", "steps=6"]
    with pytest.raises(vprobe.InputError, match="stored records, which are ranked as they are"):
        vprobe.rank(records, train=TRAIN)


@pytest.mark.parametrize(
    ("option", "value"), [("seed", 1), ("quick", True), ("tokenizer", str.split), ("device", "cpu"), ("batch_size", 8)]
)
def test_an_option_of_a_race_is_refused_for_records(cli, option, value):
    record("a", 0.1, {"gap_score": 0.1}).save("results/a.json")
    name = option.replace("_", " ")
    for source in ("results", vprobe.Record.load("results/a.json")):
        with pytest.raises(vprobe.InputError, match=f"would do nothing: {name}"):
            vprobe.rank(source, **{option: value})
    flag = [f"--{option.replace('_', '-')}", *([] if value is True else [value])]
    if option == "tokenizer":
        assert "no checkpoints in this folder" in cli("rank", "results", "--tokenizer", "words", status=1).stderr
        assert "ranked as they are" in cli("rank", "results/a.json", "--tokenizer", "words", status=2).stderr
    else:
        assert f"would do nothing: {name}" in cli("rank", "results", *flag, status=2).stderr


def test_options_for_the_other_form_of_model_are_refused(folder):
    with pytest.raises(vprobe.InputError, match="take a tokenizer by name"):
        vprobe.rank(folder, train="d.npz", tokenizer=str.split)
    with pytest.raises(vprobe.InputError, match="models are in memory"):
        vprobe.rank(models(), train=TRAIN, flags={"normalize": "none"})


@pytest.mark.parametrize("source", [torch.relu, [torch.relu], {"a": torch.relu}])
def test_a_function_counts_as_a_model_and_not_as_a_record(source):
    with pytest.raises(vprobe.InputError, match="checkpoints are ordered by their accuracy"):
        vprobe.rank(source, "entropy", train=TRAIN)
