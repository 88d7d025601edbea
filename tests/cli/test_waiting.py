"""What is not done, so that a user does not wait for it. The benchmark `waiting` has the times."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn
from vprobe.checkpoints.race import Race

from tests.made import fitted, json_lines, pictures, save_folders, save_npz, small_resnet
from vprobe.checkpoints.catalogue import check_architecture
from vprobe.data.images import EncodedImages
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess
from vprobe.models.architectures import build
from vprobe.runtime import progress

SLOW = {"timm", "torchvision", "torch._dynamo", "scipy", "pandas", "sklearn", "matplotlib", "sympy"}
MEASURE = "measure", "m.pt", "--data"


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (("inspect", "m.pt"), 0),
        ((*MEASURE, "data.npz", "--quick"), 0),
        ((*MEASURE, "cifar10", "--arch", "resnet18", "--measures", "sharpnes"), 2),
        ((*MEASURE, "cifar11", "--arch", "resnet18"), 2),
    ],
)
def test_slow_libraries_are_not_imported_without_need(cli, line, status):
    torch.save(small_resnet().state_dict(), "m.pt")
    save_npz("data.npz")
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "vprobe", *line], capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-500:]
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "torch.nn" in imported and not imported & SLOW


def test_what_a_plugin_wrote_to_an_open_file_is_there_after_a_library_was_imported(cli):
    torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), "m.pt")
    Path("plugin.py").write_text("log = open('log', 'w')\ndef note(): log.write('noted')\nnote()\n")
    line = (
        *MEASURE,
        save_npz("data.npz"),
        "--arch",
        "timm/test_resnet",
        "--measures",
        "entropy",
        "--plugin",
        "plugin.py",
    )
    subprocess.run([sys.executable, "-m", "vprobe", *line, "--input-size", "16"], capture_output=True, check=True)
    assert Path("log").read_text() == "noted"


@pytest.mark.parametrize("name", ["resnet8", "torchvision/vgg11", "timm/resnet18.a1_in1k", "tv_resnet50"])
def test_known_architectures_pass_the_quick_check(name):
    assert check_architecture(name) is None


def test_a_log_gets_a_line_during_one_long_step(capsys, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0.01)
    with progress.showing():
        for item in progress.track("ab", "files", 2):
            with progress.stage("thinking"):
                while item == "a" and "working: files 0/2; thinking" not in capsys.readouterr().err:
                    time.sleep(0.01)
    assert not capsys.readouterr().out


def test_each_value_is_printed_before_the_next_is_begun(cli):
    torch.save(small_resnet().state_dict(), "m.pt")
    Path("stop.py").write_text("import vprobe\n@vprobe.register_measure\ndef stop(subject): raise KeyboardInterrupt")
    line = *MEASURE, save_npz("data.npz"), "--plugin", "stop.py", "--measures", "entropy,stop"
    assert "entropy = 0.0" in cli(*line, status=130).stderr


@pytest.fixture(autouse=True)
def _registry(own_registry):
    """The plugin above must not outlive its test."""


def trained_at(size, normalization, seed):
    """A library's network, fitted to the images of `save_folders`."""
    torch.manual_seed(seed)
    images, labels = pictures(60, 32)
    preprocess = Preprocess(size=size).normalized(NORMALIZATIONS[normalization])
    model = timm.create_model("test_resnet", num_classes=3)
    nn.init.normal_(model.fc.weight, std=0.1)
    return fitted(model, preprocess.normalize(preprocess.reshape(images)), labels, 45, 0.01).state_dict()


def test_later_checkpoints_follow_the_first_unless_they_differ(cli, monkeypatch):
    recipes = [(32, "imagenet"), (32, "imagenet"), (32, "cifar10-per-image"), (32, "none")]
    for seed, recipe in enumerate(recipes):
        torch.save(trained_at(*recipe, seed=seed), f"{seed}.pt")
    sizes, decoded, logits, decode = set(), [], Race.logits, EncodedImages.decode
    monkeypatch.setattr(Race, "logits", lambda *given: sizes.add(given[1].preprocess.size) or logits(*given))
    monkeypatch.setattr(EncodedImages, "decode", lambda *given: decoded.append(given[1:]) or decode(*given))
    line = "--data", save_folders(Path("images"), 32), "--measures", "gap_score", "--json"
    records = json_lines(cli("measure", "0.pt", "1.pt", "2.pt", "3.pt", *line))
    chosen = [record["data"]["preprocess"] for record in records]
    assert [(each["size"], tuple(each["std"])) for each in chosen] == [(s, NORMALIZATIONS[n][1]) for s, n in recipes]
    assert ["earlier checkpoint" in str(record["checkpoint"]["choices"]) for record in records] == [0, 1, 0, 0]
    assert ["one guess is wrong" in str(record["warnings"]) for record in records] == [0, 0, 1, 1]
    assert "different preprocessing" in " ".join(cli("rank", "results").stderr.split())
    assert "preprocessing" not in cli("rank", *Path("results").glob("[01]-*.json")).stderr
    assert max(sizes) < 128
    # The training and the test split number their images alike.
    assert max(map(decoded.count, decoded)) <= 2


def test_preprocessing_that_was_given_may_differ_without_a_warning(cli):
    data = save_npz("data.npz")
    for seed, normalization in enumerate(("half", "imagenet")):
        torch.manual_seed(seed)
        torch.save(build("resnet8", 3, width=4).state_dict(), f"{seed}.pt")
        given = "--arch", "resnet8", "--normalize", normalization, "--input-size", 16
        cli("measure", f"{seed}.pt", "--data", data, *given, "--measures", "entropy")
    ranked = cli("rank", "results", "--by", "entropy")
    assert "1.pt" in ranked.stdout and "preprocessing" not in ranked.stderr


def test_a_later_checkpoint_does_not_inherit_another_crop(cli):
    images, labels = pictures(60, 16)
    framed = nn.functional.pad(images, (1, 1, 1, 1), value=255)
    np.savez("data.npz", x_train=framed.permute(0, 2, 3, 1), y_train=labels)
    for name, crop in (("a", 1.0), ("b", 0.875)):
        torch.manual_seed(0)
        preprocess = Preprocess(size=24, crop=crop).normalized(NORMALIZATIONS["half"])
        model = fitted(build("resnet8", 3, width=4), preprocess.normalize(preprocess.reshape(framed)), labels, 100)
        torch.save(model.state_dict(), f"{name}.pt")
    result = cli("measure", "a.pt", "b.pt", "--data", "data.npz", "--input-size", 24, "--measures", "none", "--json")
    assert [record["data"]["preprocess"]["crop"] for record in json_lines(result)] == [1.0, 0.875]
