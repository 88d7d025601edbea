import re
from pathlib import Path

import pytest

from tests.made import json_lines
from zoo.cost import training_flops
from zoo.forecast import shard_of
from zoo.grid import load_grid

GRID = """data = "digits"
train_size = 100
architecture = "mlp"
width = 32
z_dim = 8
lr = 0.01
max_epochs = 1000
measures = ["v_minimality"]
[sweep]
seed = [0, 1]
"""
TRAIN = "zoo", "train", "--grid", "g.toml"


def flops_in(result):
    return float(re.search(r"\((\S+) FLOP", result.output)[1])


def test_shards_of_the_papers_sweep_have_equal_work():
    runs = load_grid("jiang").runs
    shards = [shard_of(runs, index, 81, None) for index in range(81)]
    work = [sum(training_flops(run, None) for run in shard) for shard in shards]
    assert sorted(run.id for shard in shards for run in shard) == sorted(run.id for run in runs)
    assert max(work) < 1.05 * min(work)


def test_the_estimate_learns_from_finished_runs_and_counts_measuring(cli):
    Path("g.toml").write_text(GRID)
    # Two FLOPs a weight, in three passes, for 100 examples and 1,000 epochs.
    one_run = 2 * (64 * 32 + 2 * 32 * 32 + 32 * 8 + 8 * 128 + 128 * 128 + 128 * 10) * 3 * 100 * 1000
    assert flops_in(cli(*TRAIN, "--dry-run", "--no-measure")) == pytest.approx(2 * one_run, rel=0.05)
    assert flops_in(cli(*TRAIN, "--dry-run")) > 2.2 * one_run
    [done] = json_lines(cli(*TRAIN, "--shard", "0/2", "--no-measure", "--json"))
    epochs = int(re.search(r'"epochs": (\d+)', Path("results", done["id"], "record.json").read_text())[1])
    assert epochs < 500
    assert flops_in(cli(*TRAIN, "--dry-run", "--no-measure")) == pytest.approx(one_run * epochs / 1000, rel=0.05)
    hours = re.search(
        r"([\d.,]+) GPU-hours at 1e-06", cli(*TRAIN, "--dry-run", "--shard", "1/2", "--tflops", 1e-6).output
    )
    assert float(hours[1]) == pytest.approx(flops_in(cli(*TRAIN, "--dry-run", "--shard", "1/2")) / 1e6 / 3600, rel=0.1)


def test_days_of_work_are_asked_about_at_a_terminal_only(cli, monkeypatch):
    Path("g.toml").write_text(GRID.replace("1000", str(10**9)).replace("v_minimality", "entropy"))
    with monkeypatch.context() as terminal:
        terminal.setattr("click.testing._NamedTextIOWrapper.isatty", lambda stream: stream.name == "<stdin>")
        assert "Start?" in cli(*TRAIN, status=1).output and not Path("results").exists()
        assert "1 done" in cli(*TRAIN, "--shard", "0/2", "--yes").output
    assert "2 done" in cli(*TRAIN, "--out", "other").output


@pytest.mark.parametrize("rate", ["nan", "inf", "0", "-1"])
def test_an_impossible_rate_is_refused(cli, rate):
    assert "--tflops" in cli(*TRAIN, "--dry-run", "--tflops", rate, status=2).stderr
