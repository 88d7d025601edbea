from pathlib import Path

import pytest

from tests.made import json_lines
from vprobe import Record
from zoo.grid import load_grid, shipped_grids
from zoo.spec import RunSpec


@pytest.mark.parametrize("name", shipped_grids())
def test_shipped_grids_load(name):
    runs = load_grid(name).runs
    assert len({run.id for run in runs}) == {"jiang": 729, "one-axis": 560, "jiang-mini": 64}.get(name, len(runs)) > 0


def test_jiang_is_listed_without_data(cli):
    runs = json_lines(cli("zoo", "train", "--grid", "jiang", "--dry-run", "--json", "--data-dir", "nowhere"))
    axes = {"lr": {1e-3, 3e-4, 1e-4}, "batch_size": {32, 64, 128}, "dropout": {0, 0.25, 0.5}, "width": {192, 384, 768}}
    axes |= {
        "depth": {2, 4, 8},
        "z_dim": {32, 128, 512},
        "stop_on": {"running"},
        "stop_loss": {0.01},
        "lr_decay": {100},
    }
    assert {name: {run["hparams"][name] for run in runs} for name in axes} == axes
    assert len(runs) == 729 and all(run["estimate"]["seconds"] > 0 for run in runs) and not list(Path().iterdir())


def test_an_id_ignores_spelling_and_stated_defaults(tmp_path):
    (tmp_path / "g.toml").write_text('data = "CIFAR-10"\nseed = 0\n[sweep]\nlr = [1, 1.0]\n')
    assert [run.id for run in load_grid(str(tmp_path / "g.toml")).runs] == [RunSpec(lr=1.0).id]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("drop_out = 0.1", "Did you mean 'dropout'"),
        ('lr = "fast"', "valid number"),
        ("width = true", "valid integer"),
        ("lr = nan", "out of range"),
        ("dropout = 25", "out of range"),
        ("lr = [1, 2]", "under [sweep]"),
        ("lr = 1\n[sweep]\nlr = [2]", "both"),
        ('architecture = "resnet2O"', "resnet20"),
        ('architecture = "resnet20"\ndepth = 3', "does not apply"),
        ('measures = ["entropie"]', "'entropy'"),
        (
            "[sweep]\n" + "".join(f"{key} = {list(range(1, 101))}\n" for key in ("seed", "width", "z_dim")),
            "1,000,000 runs",
        ),
        ("dib_revision = 2", "unknown key 'dib_revision'"),
        ("lr = 1", "names no data"),
        ('data = ""', "unknown data set"),
        ("lr = ", "not valid TOML"),
    ],
)
def test_mistakes_are_refused_before_training(cli, text, words):
    Path("g.toml").write_text(text)
    message = cli("zoo", "train", "--grid", "g.toml", status=1).stderr
    assert "g.toml" in message and words in message and not Path("results").exists()


@pytest.mark.parametrize("name", ["table1", "table3", "beta-mini", "sufficiency-mini"])
def test_the_reports_dib_runs_are_those_of_the_shipped_grids(name):
    stored = Path(__file__).parents[2] / "reports" / f"dib-{name.partition('-')[0]}" / "runs"
    for run in load_grid(f"dib-{name}").runs:
        assert Record.load(stored / run.id / "record.json").hparams.items() <= run.hparams().items()
