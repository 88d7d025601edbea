import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel
from torch import nn

import vprobe
from tests.made import blobs, fitted, json_lines, record
from tests.pipeline import project
from vprobe.notes import Caution, collected_notes
from vprobe.records.estimate import Answers, Estimate


def answering(name, correct, fit=1.0, hparams=None, inputs="same", copies=1):
    answers = Answers.of(correct, inputs, copies)
    fields = {"answers": answers, "accuracy_drop": True, "details": {"stand_in_accuracy": float(np.mean(correct))}}
    return record(name, 0.1, {"gap_score": Estimate.mean_of(fit - answers.by_example(), **fields)}, hparams, fit)


def right(share):
    return np.arange(100) < 100 * share


@pytest.mark.filterwarnings("ignore")
def test_notes_stand_beside_their_rows_and_a_model_that_was_measured_wrongly_goes_last(cli):
    wrong = replace(answering("wrong", right(0.9)), notes=[vprobe.Note("class_order", "give --classes")])
    for place, each in enumerate([wrong, answering("plain", right(0.7))]):
        each.save(f"results/{place}.json")
    assert [entry["notes"] for entry in json_lines(cli("rank", "results", "--json"))] == [[], [vars(wrong.notes[0])]]
    assert re.search(r"wrong.pt .*\[1\] not recommended\s+\[1\] give --classes", cli("rank", "results").stdout)
    assert "no checkpoint is recommended" in cli("rank", "results/0.json").stderr
    assert "on 1 of 2 models: give --classes" in vprobe.correlate("results").to_dict()["notes"]


def test_a_seed_that_all_models_have_is_used(cli):
    project.create()
    flags = {"model": "nets.py:Net"}
    vprobe.measure_files("ck", "d.npz", flags, measures="gap_score")
    before = vprobe.rank("results")
    again = vprobe.measure_files(["ck/a.pt", "ck/b.pt"], "d.npz", flags, measures="gap_score", seed=1)
    assert vprobe.rank("results") == before
    with pytest.warns(Caution, match="no seed is common"):
        vprobe.rank([*again, *vprobe.measure_files("ck/c.pt", "d.npz", flags, measures="gap_score")])


@pytest.mark.parametrize(("has_folds", "name"), [(True, "fold"), (True, "model"), (False, "model")])
def test_models_of_different_folds_are_noticed(has_folds, name):
    x, y = blobs(300, 20, spread=12)
    records = []
    for number in range(3):
        torch.manual_seed(number)
        seen = torch.arange(300) // 100 != (number if has_folds else 0)
        model = fitted(nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 3)), x[seen], y[seen], 150)
        records.append(vprobe.measure(model, (x, y), measures="entropy", hparams={name: number}))
    with collected_notes() as notes:
        vprobe.rank(records, "entropy")
    assert ("different_folds" in [note.code for note in notes]) == has_folds


def test_the_best_of_eight_equal_models_is_rarely_told_apart_from_any():
    draws = np.random.default_rng(0).random((100, 8, 1000)) < 0.8
    winners = [vprobe.rank([answering(name, row) for name, row in enumerate(draw)])[0] for draw in draws]
    assert sum(len(winner.tied_with) < 7 for winner in winners) <= 8


def test_a_low_training_fit_is_no_cliff():
    ranking = vprobe.rank([answering("late", right(0.7)), answering("early", right(0.9), fit=0.6)])
    assert [(entry.checkpoint, entry.stand_in_accuracy) for entry in ranking] == [
        ("runs/early.pt", 0.9),
        ("runs/late.pt", 0.7),
    ]


@given(st.integers(0, 10**6))
def test_ties_are_those_of_a_paired_t_test(seed):
    generator = np.random.default_rng(seed)
    difficulty = generator.random(2 * 150)
    correct = {f"runs/{n}.pt": difficulty + generator.normal(0, 0.1, 300) < 0.6 + 0.02 * n for n in range(5)}
    ranking = vprobe.rank([answering(name[5], own, copies=2) for name, own in correct.items()])
    shares = {entry.rank: correct[entry.checkpoint].reshape(2, -1).mean(0) for entry in ranking}
    for entry in ranking:
        others = (other for other in shares if other != entry.rank)
        assert entry.tied_with == [
            o for o in others if ttest_rel(shares[entry.rank], shares[o]).pvalue >= 0.04 / math.comb(len(shares), 2)
        ]


def test_answers_to_other_inputs_are_not_paired():
    for inputs, tied in (("same", []), ("other", [2])):
        ranking = vprobe.rank([answering("a", right(0.66)), answering("b", right(0.6), inputs=inputs)])
        assert ranking[0].tied_with == tied


@pytest.mark.parametrize(
    ("name", "hparams"),
    [
        ("{run}/{epoch}", lambda run, epoch: {"epoch": epoch, "lr": 0.1 / epoch}),
        ("{run}_epoch{epoch}", lambda run, epoch: {}),
        ("{run}/checkpoint-{epoch}", lambda run, epoch: {}),
        ("{epoch}{run}", lambda run, epoch: {"epoch": epoch, "optimizer": run}),
    ],
)
def test_runs_are_shown_along_their_epochs(cli, name, hparams):
    for number, (run, epoch) in enumerate((run, epoch) for run in ("adam", "sgd") for epoch in (10, 2, 30)):
        share = {2: 0.5, 10: 0.9, 30: 0.7}[epoch] - 0.3 * (run == "sgd")
        made = answering(name.format(run=run, epoch=epoch), right(share), hparams=hparams(run, epoch))
        made.save(f"results/{number}.json")
    runs = vprobe.rank("results").runs()
    assert [[entry.progress for entry in run] for run in runs.values()] == [[2, 10, 30]] * 2
    assert all("adam" in entry.checkpoint for entry in next(iter(runs.values())))
    assert cli("rank", "results", "--plot", "runs.png").stdout.count("Along the training run") == 2
    assert Path("runs.png").stat().st_size > 5000


def test_a_notebook_shows_tables_and_a_name_stays_text():
    records = [answering(f"<i>{n}", right(n / 10), hparams={"n": n}, fit=1 - n / 100) for n in range(6)]
    for shown in (records[0], vprobe.rank(records), vprobe.correlate(records)):
        html = shown._repr_html_()
        assert "<table>" in html and "gap_score" in html and "<i>" not in html
    assert isinstance(vprobe.rank(records).table, pd.DataFrame)


def test_metrics_are_flat_numbers():
    made = record("a", 0.25, {"entropy": 0.5, "path_norm": Estimate(reason="none")})
    expected = {"train_loss": 0.01, "train_accuracy": 1, "test_loss": 0.76, "test_accuracy": 0.75, "entropy": 0.5}
    assert made.metrics() == pytest.approx(expected)


def test_cut_answers_are_damage(tmp_path):
    stored = answering("a", right(0.5)).to_json()
    (tmp_path / "a.json").write_text(stored.replace('"count": 100', '"count": 200'))
    with pytest.raises(vprobe.InputError, match="damaged"):
        vprobe.Record.load(tmp_path / "a.json")


def test_among_thousands_only_ties_with_the_leaders_are_listed():
    ranked = vprobe.rank([record(i, 0.1, {"m": Estimate(i / 1e6, 1.0)}) for i in range(1001)], "m")
    assert ranked[0].tied_with == list(range(2, 1002)) and ranked[-1].tied_with == list(range(1, 101))


def test_the_best_checkpoints_of_several_runs_are_not_one_run():
    settings = [{"epoch": epoch, "width": width} for epoch, width in ((30, 8), (52, 16), (9, 32))]
    assert not vprobe.rank([answering(n, right(0.5), hparams=own) for n, own in enumerate(settings)]).runs()


def test_the_two_formulas_stay_apart_in_tables(cli):
    for kind in ("swap", "alterations"):
        for n in range(4):
            made = record(f"{kind}{n}", n / 50, {"gap_score": Estimate(n, settings={"stand_ins": kind})})
            made.save(f"{kind}/{n}.json")
        cli("correlate", kind, "--models", f"{kind}.csv")
    assert vprobe.correlate(["swap.csv", "alterations.csv"]).table.n.tolist() == [4, 4]
