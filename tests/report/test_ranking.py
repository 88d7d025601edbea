from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

import vprobe
from tests.made import record
from vprobe.records.estimate import Answers, Estimate


def answering(name, correct, fit=1.0, hparams=None, inputs="same", copies=1):
    answers = Answers.of(correct, inputs, copies)
    fields = {"answers": answers, "accuracy_drop": True, "details": {"stand_in_accuracy": float(np.mean(correct))}}
    return record(name, 0.1, {"gap_score": Estimate.mean_of(fit - answers.by_example(), **fields)}, hparams, fit)


def right(share):
    return np.arange(100) < 100 * share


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
        assert entry.tied_with == [o for o in others if ttest_rel(shares[entry.rank], shares[o]).pvalue >= 0.05]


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
    assert cli("rank", "results", "--plot", "runs.png").stdout.count("Along the run") == 2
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
