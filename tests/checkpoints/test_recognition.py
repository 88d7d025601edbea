import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from torchvision import datasets, models

from tests.made import as_tensor, fitted, json_lines, save_folders
from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.recognition import candidates
from vprobe.data.loading import load_data
from vprobe.models.architectures import build

CASES = {
    "resnet110": lambda: build("resnet110", 100, width=2),
    "resnet20": lambda: build("resnet20", 10, projection=True),
    "cifar_resnet34": lambda: build("cifar_resnet34", 10, width=2),
    "cifar_resnet50": lambda: build("cifar_resnet50", 10, (1, 28, 28), width=2),
    "cifar_vgg16": lambda: build("cifar_vgg16", 10, width=4),
    "cifar_vgg11": lambda: build("cifar_vgg11", 10, width=4, batch_norm=False, hidden=(9, 9)),
    "nin": lambda: build("nin", 10, width=6, depth=4, z_dim=5),
    "mlp": lambda: build("mlp", 10, width=6, depth=5, z_dim=5, stochastic=True),
    "torchvision/shufflenet_v2_x0_5": lambda: models.shufflenet_v2_x0_5(num_classes=7),
    "timm/convnext_atto": lambda: timm.create_model("convnext_atto", num_classes=7, in_chans=1),
    "timm/test_vit": lambda: timm.create_model("test_vit", num_classes=7, img_size=48),
}


@pytest.mark.parametrize("name", CASES)
def test_architectures_are_recognized_from_sorted_keys_and_shapes(name):
    weights = dict(sorted(CASES[name]().state_dict().items()))
    found = candidates(Checkpoint(Path("x"), weights))
    assert name in [candidate.name for candidate in found]
    torch.testing.assert_close(dict(found[0].model.state_dict()), weights)


def test_inspect_needs_no_data(cli):
    torch.save({"net": build("resnet20", 10).state_dict(), "hparams": {"lr": 0.1}}, "a.pt")
    [facts] = json_lines(cli("inspect", "a.pt", "--json"))
    assert [facts[key] for key in ("architecture", "head", "representation_size", "hparams")] == [
        "resnet20",
        "linear",
        64,
        {"lr": 0.1},
    ]
    torch.save(torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)).state_dict(), "b.pt")
    assert "--model FILE.py:CALLABLE" in cli("inspect", "b.pt").stdout


@pytest.mark.parametrize(
    ("name", "options"), [("resnet18.a1_in1k", {"pretrained": True}), ("test_vit", {"img_size": 64})]
)
def test_a_fine_tuned_timm_model_needs_no_flag(cli, tmp_path, require, name, options):
    from timm.utils import CheckpointSaver

    require(os.environ.get("CI") == "true" or "pretrained" not in options, "a download, which only CI=true allows")
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **options).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config({"input_size": (3, 64, 64)}, model=model))
    x, y = next(
        iter(
            torch.utils.data.DataLoader(
                datasets.ImageFolder(save_folders(tmp_path / "images", 80, 30) / "train", transform), 30
            )
        )
    )
    model.requires_grad_(False).get_classifier().requires_grad_()
    fitted(model, x, y, 12)
    args = argparse.Namespace(model=name, img_size=64, lr=0.02, mean=model.pretrained_cfg["mean"])
    args.std = model.pretrained_cfg["std"]
    CheckpointSaver(model, torch.optim.SGD(model.parameters()), args, checkpoint_dir=".").save_checkpoint(0, 1.0)
    [record] = json_lines(
        cli("measure", "model_best.pth.tar", "--data", "images", "--measures", "path_norm,gap_score", "--json")
    )
    assert record["checkpoint"]["architecture"] == f"timm/{name}"
    assert record["train"]["accuracy"] >= (model(x).argmax(1) == y).float().mean() - 0.04 > 0.8
    assert (record["measures"]["path_norm"]["value"] is None) == ("vit" in name)
    assert record["hparams"]["lr"] == 0.02


def test_a_hub_name_is_a_checkpoint(cli, require):
    require(os.environ.get("CI") == "true", "a download, which only CI=true allows")
    [facts] = json_lines(cli("inspect", "hf-hub:timm/resnet18.a1_in1k", "--json"))
    assert [facts[key] for key in ("architecture", "head", "classes")] == ["timm/resnet18", "fc", 1000]


def test_the_public_resnet20_scores_as_published_with_no_flag(cli, shared):
    result = cli(
        "measure",
        shared / "checkpoints/resnet20-12fca82f.th",
        "--data",
        shared / "cifar10",
        "--train-size",
        3000,
        "--measures",
        "none",
        "--json",
    )
    test = json.loads(result.stdout)["test"]
    assert (test["accuracy"], round(test["loss"], 4)) == (0.9173, 0.3727)


@pytest.mark.slow
def test_cifar10_is_the_same_in_every_layout(shared, tmp_path):
    subprocess.run([sys.executable, shared / "cifar10/unpack", tmp_path, "python", "binary"], check=True)
    pickles, *others = (
        load_data("cifar10", tmp_path),
        load_data(str(tmp_path / "cifar-10-batches-bin")),
        load_data(str(shared / "cifar10")),
    )
    rows = torch.arange(0, 10_000, 37)
    for data in others:
        for split, expected in ((data.train, pickles.train), (data.test, pickles.test)):
            assert torch.equal(split.labels, expected.labels) and torch.equal(
                as_tensor(split, rows), as_tensor(expected, rows)
            )
