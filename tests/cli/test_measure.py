import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.made import blobs, json_lines, save_folders, save_npz, small_resnet

DATA = "--data", "data.npz", "--normalize", "half"


@pytest.fixture(autouse=True)
def checkpoints(cli):
    save_npz("data.npz")
    for name, scale in (("a", 1), ("b", 2)):
        Path("runs", name).mkdir(parents=True)
        weights = small_resnet().state_dict()
        torch.save(weights | {"linear.bias": scale * weights["linear.bias"]}, f"runs/{name}/best.pt")


def test_many_checkpoints_one_bad_and_a_second_call(cli):
    Path("runs/bad.pt").write_text("")
    Path("runs/a/hparams.yaml").write_text("lr: 1e-3\nsize: !!python/tuple [1, 2]\nopt: {name: sgd}\n")
    Path("runs/b/config.json").write_text('{"lr": 0.5}')
    result = cli("measure", "runs", *DATA, "--measures", "entropy", "--json", status=1)
    first = json_lines(result)
    assert "bad.pt" in result.stderr and len(list(Path("results").glob("best-*.json"))) == 2
    assert [record["hparams"] for record in first] == [{"lr": 0.001, "size": [1, 2], "opt.name": "sgd"}, {"lr": 0.5}]
    second = json_lines(cli("measure", "runs/a", "runs/b", *DATA, "--measures", "entropy,gap_score", "--json"))
    assert [record["measures"]["entropy"] for record in second] == [record["measures"]["entropy"] for record in first]
    assert len(list(Path("results").iterdir())) == 2
    assert len(json_lines(cli("rank", "results", "--json"))) == 2


def test_other_weights_data_or_settings_are_measured_anew_and_nothing_is_overwritten(cli):
    def seconds(*options):
        [record] = json_lines(cli("measure", "runs/a/best.pt", *DATA, "--measures", "gap_score", "--json", *options))
        return record["measures"]["gap_score"]["seconds"]

    Path("part.txt").write_text("\n".join(map(str, range(5, 50))))
    changes = [
        (),
        ("--quick",),
        ("--seed", 1),
        ("--train-size", 30),
        ("--train-indices", "part.txt"),
        ("--set", "gap_score.examples=9"),
    ]
    first = [seconds(*change) for change in changes]
    assert [seconds(*change) for change in changes] == first and len(set(first)) == 6
    shutil.copy("runs/b/best.pt", "runs/a/best.pt")
    assert seconds() not in first and len(list(Path("results").iterdir())) == 7


def test_a_few_images_of_another_size_are_brought_to_the_usual_one(cli):
    root = save_folders(Path("images"))
    Image.open(root / "val/ant/000.png").resize((31, 20)).save(root / "val/ant/000.png")
    [record] = json_lines(cli("measure", "runs/a", "--data", root, "--measures", "none", "--json"))
    assert record["data"]["preprocess"]["size"] == 8 and record["test"]["accuracy"] > 0.9


def test_lightning_hyperparameters_build_the_model_and_a_prefix_picks_its_weights(cli):
    weights = {f"net.{name}": value for name, value in small_resnet().state_dict().items()} | {
        "other.weight": torch.ones(3)
    }
    torch.save({"state_dict": weights, "hyper_parameters": {"width": 4, "lr": 0.1}}, "l.ckpt")
    Path("own.py").write_text(
        "from vprobe.models.architectures import build\nnet = lambda width: build('resnet8', 3, width=width)"
    )
    options = "l.ckpt", *DATA, "--model", "own.py:net", "--measures", "none", "--json"
    assert "extra keys: other.weight" in cli("measure", *options, status=1).stderr
    assert json_lines(cli("measure", *options, "--weights", "state_dict.net"))[0]["train"]["accuracy"] > 0.9


def test_stored_embeddings_need_no_model(cli):
    np.savez("z.npz", features=blobs()[0], labels=blobs()[1])
    [record] = json_lines(cli("measure", "z.npz", "--probe-width", 4, "--json"))
    assert (
        record["measures"]["v_minimality"]["value"] > 0
        and "needs the model" in record["measures"]["sharpness"]["reason"]
    )


def test_a_users_measure_and_model(cli, own_registry):
    Path("mine.py").write_text(
        "import vprobe\nfrom vprobe.models.architectures import build\nprint('noise')\n"
        "def net(width): return build('resnet8', 3, width=width)\n"
        "@vprobe.register_measure\ndef size(subject, *, times=2): return times * subject.features.shape[1]\n"
        "@vprobe.register_measure\ndef broken(subject): return 1 / 0\n"
    )
    options = (
        "--model",
        "mine.py:net",
        "--plugin",
        "mine.py",
        "--measures",
        "broken,size",
        "--set",
        "size.times=3",
        "--json",
    )
    [record] = json_lines(cli("measure", "runs/a", *DATA, *options, "--model-args", '{"width": 4}', status=1))
    assert record["measures"]["size"]["value"] == 48 and "ZeroDivisionError" in record["measures"]["broken"]["reason"]
    assert "other shapes" in cli("measure", "runs/a", *DATA, *options, "--model-args", '{"width": 6}', status=1).stderr


def test_scores_worst_case_and_families(cli):
    result = cli(
        "measure", "runs/a", *DATA, "--measures", "v_minimality", "--probe-width", 4, "--scores", "--worst-case"
    )
    assert "new head worst_case" in result.stdout and len(list(Path("results/scores").glob("*.png"))) == 1
    with next(Path("results/scores").glob("*.csv")).open() as stream:
        rows = list(csv.DictReader(stream))
    assert sorted(int(row["index"]) for row in rows) == list(range(60))
    assert all(int(row["index"]) % 3 == int(row["class"]) for row in rows)
    cli("families", "runs/a/best.pt", *DATA, "--widths", "2,8", "--depths", 1)
    assert Path("families.png").read_bytes().startswith(b"\x89PNG")


def test_scores_are_those_of_v_in_any_order_of_measures(cli):
    for out, measures in enumerate(["v_minimality", "v_minimality_minus,v_minimality", "v_minimality_minus"]):
        cli("measure", "runs/a", *DATA, "--measures", measures, "--scores", "--out", out)
    assert len({path.read_text() for path in Path().glob("[012]/scores/*.csv")}) == 1


def test_workers_give_the_same_records(cli):
    runs = [
        json_lines(cli("measure", "runs", *DATA, "--measures", "entropy", "--json", "--out", n, "--workers", n))
        for n in (1, 2)
    ]
    assert (
        len({frozenset((r["checkpoint"]["path"], r["measures"]["entropy"]["value"]) for r in run) for run in runs}) == 1
    )


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (("--data", "cifar1O"), 2, "Did you mean 'cifar10'"),
        ((*DATA, "--arch", "resnet2O"), 2, "resnet20"),
        ((*DATA, "--normalize", "1,2"), 2, "M,M,M/S,S,S"),
        ((*DATA, "--train-size", 99), 1, "60 training examples"),
        ((), 2, "--data"),
    ],
)
def test_mistakes(cli, options, status, words):
    assert words in cli("measure", "runs/a/best.pt", *options, status=status).stderr
