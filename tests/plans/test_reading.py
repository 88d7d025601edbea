"""What a checkpoint's files say of their model."""

import argparse
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils import prune

import vprobe
from tests.made import blobs, fitted, json_lines, record, small_mlp
from tests.plans.project import HALF, IMAGES, LABELS, loss_of, weights
from vprobe.models.architectures import build


def test_weights_under_a_key_that_sounds_like_an_optimizers(measure):
    assert measure({"optimized_model": weights(), "epoch": 3}, *HALF)["train"]["loss"] == loss_of()


def test_a_network_nested_beside_other_parts_is_named(measure):
    others = {"decoder.weight": torch.ones(4, 4), "decoder.bias": torch.ones(4)}
    assert "--weights system" in measure(weights("system.net.") | others, status=1)
    assert measure(None, *HALF, "--weights", "system.net")["train"]["loss"] == loss_of()


def test_a_head_that_kept_its_1000_outputs(measure):
    torch.manual_seed(0)
    model = fitted(build("resnet8", 1000, width=4), IMAGES / 127.5 - 1, LABELS)
    assert measure(model.state_dict(), *HALF)["train"]["loss"] == loss_of(model)


def test_a_quantized_state_dict_gets_the_measures_of_outputs(measure):
    Path("net.py").write_text(
        "import torch\ndef net():\n    layers = torch.nn.Sequential(torch.nn.Linear(6, 3))\n"
        "    return torch.ao.quantization.quantize_dynamic(layers)"
    )
    x, y = blobs()
    np.savez("rows.npz", x_train=x, y_train=y)
    model = torch.ao.quantization.quantize_dynamic(fitted(nn.Sequential(nn.Linear(6, 3)), x, y))
    assert "quantized" in measure(model.state_dict(), data="rows.npz", status=1)
    found = measure(
        None, "--model", "net.py:net", "--measures", "entropy,sharpness", "--device", "cpu", data="rows.npz"
    )
    assert found["train"]["accuracy"] > 0.9 and "quantized" in found["measures"]["sharpness"]["reason"]


def test_a_stated_size_pooling_and_normalization_are_obeyed(measure):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3, global_pool="max").eval()
    args = argparse.Namespace(
        model="test_resnet",
        gp="max",
        img_size=256,
        crop_pct=1.0,
        interpolation="bilinear",
        mean=[0.4] * 3,
        std=[0.3] * 3,
    )
    x = (nn.functional.interpolate(IMAGES, (256, 256), mode="bilinear", antialias=True) / 255 - 0.4) / 0.3
    found = measure({"state_dict": model.state_dict(), "args": args})
    assert found["data"]["preprocess"]["size"] == 256 and found["train"]["loss"] == loss_of(model, x)


def test_averaged_and_raw_weights_of_lightning_and_mmcv(measure):
    raw = weights() | {"linear.weight": 0.5 * weights()["linear.weight"]}
    flat = {f"ema_{name.replace('.', '_')}": value for name, value in raw.items() if "running" not in name}
    for content in ({"state_dict": weights(), "current_model_state": raw}, {"state_dict": weights() | flat}):
        assert measure(content, *HALF)["train"]["loss"] == loss_of()
        assert measure(None, *HALF, "--weights", "raw")["train"]["loss"] != loss_of()


def test_bookkeeping_and_pruning_masks_are_taken_out_and_named(measure):
    found = measure({"state_dict": weights("model.") | {"criterion.weight": torch.ones(3)}}, *HALF)
    assert found["train"]["loss"] == loss_of() and "criterion.weight" in found["checkpoint"]["choices"][0]
    model = build("resnet8", 3, width=4).eval()
    model.load_state_dict(weights())
    prune.l1_unstructured(model.layer1[0].conv1, "weight", 0.3)
    assert measure(model.state_dict(), *HALF)["train"]["loss"] == loss_of(model)


def test_several_networks_are_refused_with_a_flag_that_works(measure):
    message = measure({"state_dict": weights("student.") | weights("teacher.")}, status=1)
    assert "--weights state_dict.student or --weights state_dict.teacher" in message
    assert measure(None, *HALF, "--weights", "state_dict.teacher")["train"]["loss"] == loss_of()


@pytest.mark.parametrize("aux", [False, True])
def test_auxiliary_heads_dropped_or_stale(cli, aux):
    model = torchvision.models.googlenet(aux_logits=aux, init_weights=False)
    model.fc = nn.Linear(1024, 10)
    torch.save(model.state_dict(), "m.pt")
    [facts] = json_lines(cli("inspect", "m.pt", "--json"))
    assert (facts["architecture"], facts["classes"]) == ("torchvision/googlenet", 10)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [1, 3, 4, None])
def test_valid_pickles_are_read_or_name_the_flag_that_reads_them(cli, measure, protocol, zipped):
    if protocol:
        torch.save(
            {"net": weights(), "note": b"x"}, "m.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped
        )
    else:
        Path("m.pt").write_bytes(pickle.dumps(weights()))
    assert "--trust-code" in measure(None, status=1)
    assert measure(None, *HALF, "--trust-code")["train"]["loss"] == loss_of()


def test_torchs_first_format_is_named(measure):
    with tarfile.open("m.pt", "w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    assert "torch's first format" in (message := measure(None, status=1)) and "--trust-code" in message


@pytest.mark.parametrize(
    "saved",
    [
        {"hparams": argparse.Namespace(width=4)},
        {"hyper_parameters": {"width": 4}},
        {"hyper_parameters": {"hparams": argparse.Namespace(width=4)}},
    ],
)
def test_a_model_that_is_built_from_a_namespace(measure, saved):
    Path("own.py").write_text(
        "from vprobe.models.architectures import build\nnet = lambda hparams: build('resnet8', 3, width=hparams.width)"
    )
    assert measure({"state_dict": weights(), **saved}, *HALF, "--model", "own.py:net")["train"]["loss"] == loss_of()


def test_a_saved_hyperparameter_replaces_an_arguments_default(measure):
    Path("own.py").write_text(
        "from vprobe.models.architectures import build\nnet = lambda width=9: build('resnet8', 3, width=width)"
    )
    content = {"state_dict": weights(), "hparams": {"width": 4}}
    assert measure(content, *HALF, "--model", "own.py:net")["train"]["loss"] == loss_of()


def test_settings_beside_the_weights_are_hyperparameters_and_results_are_not(measure):
    settings = {"epoch": 7, "step": np.int64(70), "lr": 0.1 * 0.1, "optimizer_name": "sgd", "loss_name": "focal"}
    settings |= {"dropout": 0.28374615, "val_split": 0.1, "num_updates": 3}
    results = {"best_acc": 0.9, "best_prec1": 91.0, "val_loss": 0.3, "loss": 0.1, "bestAcc": 1, "mAP": 0.5}
    content = {"state_dict": weights(), **settings, **results, "pytorch-lightning_version": "2.1"}
    found = measure(content, "--hparam", "wd=1e-4", "--hparam", "aug=crop, flip", "--hparam", "epoch=8")
    expected = settings | {"wd": 1e-4, "aug": "crop, flip", "epoch": 8}
    assert found["hparams"] == measure(None)["hparams"] == expected


def test_the_epoch_at_which_each_run_stopped_does_not_break_up_a_grid():
    grid = [record(i, i / 50, {"m": i}, {"a": i % 2, "b": i // 2, "epoch": 10 + i}) for i in range(6)]
    run = [record(i, i / 50, {"m": i}, {"epoch": i, "step": 9 * i}) for i in range(6)]
    assert [list(vprobe.correlate(each).overall.design.values) for each in (grid, run)] == [["a", "b"], ["epoch"]]


def test_arguments_that_would_do_nothing_are_refused(cli):
    torch.save(small_mlp(), "whole.pt")
    x, y = blobs()
    np.savez("d.npz", x=x, y=y)
    calls = {
        "--model-args": lambda: vprobe.resolve("whole.pt", "d.npz", {"trust_code": True, "model_args": {"width": 2}}),
        "--tokenizer": lambda: vprobe.resolve("whole.pt", "d.npz", {"trust_code": True, "tokenizer": "words"}),
        "--crop": lambda: vprobe.resolve("whole.pt", "d.npz", {"input_size": "8x8", "crop": 0.5}),
        "unknown flag 'data'": lambda: vprobe.resolve("whole.pt", "d.npz", {"data": "d.npz"}),
        "flags": lambda: vprobe.stand_ins((x, y), flags={"train_size": 50}),
        "init": lambda: vprobe.measure(lambda inputs: inputs[:, :3], (x, y), init=small_mlp()),
    }
    for named, call in calls.items():
        with pytest.raises(vprobe.InputError, match=named):
            call()
