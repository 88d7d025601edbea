"""A grid or its data changes between two commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vprobe
from tests.made import SAMPLES, blobs, is_within, json_lines
from zoo.sweep import Sweep

BASE = 'data = "d.npz"\narchitecture = "mlp"\nwidth = 8\nz_dim = 4\nhead_width = 4\nmax_epochs = 2\nstop_loss = 0\n'


def save_data(seed):
    (x, y), (x_test, y_test) = blobs(60, seed=seed), blobs(30, seed=9)
    np.savez("d.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)


@pytest.fixture
def train(cli):
    save_data(0)

    def run(more, *options, status=0, measures="entropy"):
        Path("g.toml").write_text(f'{BASE}measures = "{measures}"\n{more}')
        return cli("zoo", "train", "--grid", "g.toml", *options, status=status)

    return run


def records():
    return [vprobe.Record.load(path) for path in sorted(Path("results").glob("*/*.json"))]


def test_replaced_data_is_refused_by_name_until_it_is_restored(cli, train):
    train("")
    save_data(1)
    for more in ("", "[sweep]\nseed = [0, 1]"):
        assert "d.npz has changed" in train(more, status=1).stderr
    assert "d.npz has changed" in cli("measure", "results", "--out", "again", status=1).stderr
    save_data(0)
    assert "2 done" in train("[sweep]\nseed = [0, 1]", measures="gap_score").stdout


@pytest.mark.parametrize("order", [("false", "true"), ("true", "false")])
def test_quick_and_full_values_are_both_taken_and_kept_apart(train, order):
    for quick in order:
        train(f"quick = {quick}")
    assert sorted(record.measures["entropy"].settings.get("quick", False) for record in records()) == [False, True]
    assert not vprobe.Record.load(next(Path("results").glob("*/record.json"))).quick
    assert list(vprobe.correlate("results").table.index.sort_values()) == ["entropy", "entropy [quick=True]"]
    assert "0 to do" in train("quick = false").stderr


def test_a_changed_head_or_setting_is_taken_anew_and_the_old_value_stays(train):
    for gamma, examples in ((0.0, 10), (0.5, 20)):
        train(
            f"[heads.h]\ngamma = {gamma}\nwidth = 8\n[settings.gap_score]\nexamples = {examples}", measures="gap_score"
        )
    newest = vprobe.Record.load(next(Path("results").glob("*/record.json")))
    assert newest.heads["h"].settings["gamma"] == 0.5
    assert len({record.heads["h"].test.loss for record in records()}) == 2
    assert {record.measures["gap_score"].settings["examples"] for record in records()} == {10, 20}
    assert vprobe.rank("results")[0].measure == "gap_score [examples=20]"


def test_a_head_is_fitted_again_when_its_labels_change_and_a_run_when_its_weights_do(train):
    arrays, head = dict(np.load("d.npz")), '[heads.h]\nwidth = 4\ndata = "h.npz"\n[sweep]\nseed = [0, 1]'
    for shift in (0, 1):
        np.savez("h.npz", **arrays | {"y_train": np.roll(arrays["y_train"], shift)})
        assert "2 to do" in train(head).stderr
    shutil.copy(*Path("results").glob("*/checkpoint.pt"))
    assert "1 to do" in train(head).stderr


def test_a_measure_added_after_the_weights_were_dropped_is_named(train):
    train("", "--drop-weights")
    result = train("", measures="entropy,gap_score", status=1)
    assert "gap_score cannot be taken" in result.stderr and "1 incomplete" in result.stdout
    assert "1 done" in train("").stdout


@pytest.mark.parametrize(
    ("axes", "runs"),
    [
        ("momentum = [0.0, 0.5]", 1),
        ("beta = [0.0, 1.0]", 1),
        ('normalize = ["none", "half"]', 1),
        ("input_size = [8, 16]", 1),
        ("dib_steps = [1, 2]", 1),
        ('momentum = [0.0, 0.5]\noptimizer = ["adam", "sgd"]', 3),
    ],
)
def test_settings_without_effect_make_one_run(train, axes, runs):
    assert "has no effect" in train(f"[sweep]\n{axes}").stderr
    assert len({record.train.loss for record in records()}) == len(records()) == runs


def test_a_run_of_the_older_gap_score_stays_done_without_its_weights(train):
    train("", "--drop-weights", measures="gap_score")
    [path] = Path("results").glob("*/record.json")
    stored = json.loads(path.read_text())
    stored["measures"]["gap_score"] = {"value": 0.1, "stderr": 0.01, "settings": {"examples": 5000}, "seconds": 1}
    path.write_text(json.dumps(stored))
    result = train("", measures="gap_score")
    assert "1 done" in result.stdout and "use an earlier formula" in result.stderr


def test_saved_epochs_are_those_of_shorter_runs_and_gain_measures_too(cli, train):
    train("save_epochs = [1, 2, 9]\nlr_decay = 1")
    assert "1 to do" in train("save_epochs = [1, 2, 9]\nlr_decay = 1", measures="gap_score").stderr
    Path("g.toml").write_text(BASE.replace("max_epochs = 2", "max_epochs = 1") + "lr_decay = 1\nmeasures = []")
    cli("zoo", "train", "--grid", "g.toml", "--out", "short")
    [early], [short] = Path("results").glob("*/epoch-*/record.json"), Path("short").glob("*/record.json")
    assert vprobe.Record.load(early).test == vprobe.Record.load(short).test
    [run] = vprobe.rank("results").runs().values()
    assert [(entry.unit, entry.progress) for entry in run] == [("epoch", 1), ("epoch", 2)]


def test_a_released_run_gains_a_measure_and_is_not_trained_again(cli):
    shutil.copytree(SAMPLES / "zoo-1", "results")
    [checkpoint] = Path("results").glob("*/checkpoint.pt")
    weights, before = checkpoint.read_bytes(), json.loads(checkpoint.with_name("record.json").read_text())
    grid = Path("results/grid.toml").read_text().replace('"entropy"', '"gap_score"').replace("1e18, 0.01, 0.02", "0.01")
    # A grid that asks for V-minimality would take it again, since the stored value is of an earlier version.
    Path("g.toml").write_text(grid.replace('"v_minimality_minus", ', ""))
    result = cli("zoo", "train", "--grid", "g.toml", "--json")
    after = json.loads(checkpoint.with_name("record.json").read_text())
    assert json_lines(result)[0]["state"] == "done"
    assert checkpoint.read_bytes() == weights and is_within(before["heads"], after["heads"])
    assert after["measures"].pop("gap_score")["value"] is not None and is_within(before["measures"], after["measures"])


def test_a_value_of_a_lower_version_is_taken_again_or_stays_if_the_weights_are_gone(train, own_registry):
    for version, options in ((1, ()), (2, ("--drop-weights",)), (3, ())):
        vprobe.register_measure("mine", version=version)(lambda subject: 1)
        result = train("", *options, measures="mine")
        assert ("values of mine use an earlier formula" in result.stderr) == (version == 3)
    assert {record.measures["mine"].settings["version"] for record in records()} == {1, 2}


def test_one_python_call_trains_a_grid(cli):
    save_data(0)
    Path("g.toml").write_text(BASE + 'measures = ["entropy"]\n[sweep]\nlr = [1e18, 0.01]')
    states = Sweep("g.toml", "runs").train()
    assert list(states.values()) == ["failed", "done"] and Sweep("g.toml", "runs").states == states
    [status] = json_lines(cli("zoo", "status", "runs", "--json"))
    assert (status["failed"], status["done"], status["total"]) == (1, 1, 2)


TALKATIVE_DATA = """
import torch
print("importing the data")
def load():
    print("reading the data")
    print("read", file=open("reads", "a"))
    return torch.randn(30, 4, generator=torch.Generator().manual_seed(0)), torch.arange(30) % 3
"""
TALKATIVE_PLUGIN = """
import vprobe
print("importing the plugin")
@vprobe.register_measure
def talks(subject):
    print("measuring")
    return 1
"""


def test_data_is_read_once_and_what_a_users_code_prints_stays_out_of_the_json(cli, own_registry):
    Path("talkative_data.py").write_text(TALKATIVE_DATA)
    Path("talkative_plugin.py").write_text(TALKATIVE_PLUGIN)
    Path("g.toml").write_text(BASE.replace("d.npz", "talkative_data.py:load") + 'measures = "talks"')
    trained = cli("zoo", "train", "--grid", "g.toml", "--plugin", "talkative_plugin.py", "--json")
    assert Path("reads").read_text().split() == ["read"]
    measured = cli("measure", "results", "--data", "talkative_data.py:load", "--measures", "none", "--json")
    assert len(json_lines(measured)) == len(json_lines(trained)) == 1
