"""Checkpoints as people save them: each gives the plain file's result, or says what is wrong."""

import argparse
import collections
import copy
import os
import pathlib
import random
import zipfile

import numpy as np
import pytest
import torch
from lightning.fabric.utilities.data import AttributeDict
from safetensors.torch import save_file
from torch import nn

from tests.made import fitted, json_lines, pictures, save_npz, small_resnet
from vprobe.checkpoints.contents import read_checkpoint
from vprobe.errors import InputError
from vprobe.inputs.preprocess import NORMALIZATIONS, Preprocess
from vprobe.models.architectures import build


@pytest.fixture
def measured(cli, tmp_path):
    save_npz(tmp_path / "data.npz")

    def run(content, *options, name="model.pt", status=0):
        if content is not None:
            pathlib.Path(name).write_bytes(content) if isinstance(content, bytes) else torch.save(content, name)
        result = cli("measure", name, "--data", "data.npz", "--measures", "entropy", "--json", *options, status=status)
        if status:
            assert name in result.stderr and len(result.stderr.splitlines()) <= 5
        return result.stderr if status else json_lines(result)[0]

    return run


def weights(prefix=""):
    return {prefix + name: value.clone() for name, value in small_resnet().state_dict().items()}


def assert_right(record, tolerance=1e-3):
    images, labels = pictures(30, seed=1)
    loss = nn.functional.cross_entropy(small_resnet()(images / 127.5 - 1), labels).item()
    assert record["test"]["loss"] == pytest.approx(loss, rel=tolerance)


HALF = "--normalize", "half"


@pytest.mark.parametrize("key", ["state_dict", "model", "net", "model_state_dict", "anything"])
def test_weights_are_found_by_content_beside_optimizer_state(measured, key):
    state = {"state": {0: {"exp_avg": torch.ones(3, 3), "step": torch.tensor(1)}}, "param_groups": [{"lr": 0.1}]}
    assert_right(measured({"adam": state, "confusion": torch.ones(3, 3), key: weights()}, *HALF, name="run.backup"))


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "model.", "model._orig_mod.", "module.backbone.module."])
def test_prefixes(measured, prefix):
    assert_right(measured(weights(prefix), *HALF))


class Trap:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_namespaces_scalars_and_paths_load_and_no_code_runs(measured):
    args = argparse.Namespace(lr=np.float32(0.5), steps=np.int64(3), out=pathlib.Path("a/b"), curve=np.ones(99))
    others = {"log": collections.defaultdict(list, a=[1]), "seen": collections.deque([1]), "cfg": AttributeDict(a=args)}
    record = measured({"model": weights(), "args": args, "trap": Trap(open, ("ran", "w")), **others}, *HALF)
    assert_right(record)
    assert {key: record["hparams"][key] for key in ("lr", "steps", "out")} == {"lr": 0.5, "steps": 3, "out": "a/b"}
    assert "mkdir" in measured({"model": weights(), "trap": Trap(os.mkdir, ("ran",))}, status=1)
    assert not os.path.exists("ran")


@pytest.mark.parametrize("together", [False, True])
def test_ema_is_preferred_and_a_flag_picks_the_other(measured, together):
    raw = weights("model.") | {"model.linear.weight": -weights()["linear.weight"]}
    content = (
        {"state_dict": raw | weights("model_ema.module.")}
        if together
        else {"state_dict": raw, "state_dict_ema": weights()}
    )
    record = measured(content, *HALF)
    assert_right(record)
    assert "ema" in record["checkpoint"]["weights"]
    assert measured(None, *HALF, "--weights", "raw")["train"]["accuracy"] < 0.2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(measured, dtype):
    assert_right(measured(copy.deepcopy(small_resnet()).to(dtype).state_dict(), *HALF), 0.1)


def test_tensors_saved_from_another_gpu(measured, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(weights(), "model.pt")
    assert b"cuda:3" in pathlib.Path("model.pt").read_bytes()
    assert_right(measured(None, *HALF))


def saved_in_each_format(folder):
    torch.save(weights(), folder / "zip.pt")
    torch.save(
        {"net": weights(), "args": argparse.Namespace(lr=0.1)}, folder / "old.pt", _use_new_zipfile_serialization=False
    )
    save_file(weights(), folder / "safe.safetensors")
    return ["zip.pt", "old.pt", "safe.safetensors"]


def test_formats(measured, tmp_path):
    for name in saved_in_each_format(tmp_path):
        assert_right(measured(None, *HALF, name=name))


def test_a_hugging_face_folder(measured):
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    model = ResNetForImageClassification(
        ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=3)
    ).eval()
    model.save_pretrained("folder")
    images, labels = pictures(30, seed=1)
    record = measured(None, *HALF, "--input-size", 8, name="folder")
    assert record["test"]["loss"] == pytest.approx(model(images / 127.5 - 1, labels=labels).loss.item(), rel=1e-4)
    assert record["checkpoint"]["head"] == "classifier"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("script", [False, True])
def test_whole_models_run_only_when_asked(measured, script):
    torch.jit.trace(small_resnet(), torch.zeros(2, 3, 8, 8)).save("model.pt") if script else torch.save(
        small_resnet(), "model.pt"
    )
    message = measured(None, status=1)
    assert "--trust-code" in message and "state_dict" in message
    record = measured(None, *HALF, "--input-size", 8, "--trust-code")
    assert_right(record)
    assert record["checkpoint"]["representation_size"] == 16


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid", "Git LFS"),
        (b"\n<!DOCTYPE html><p>404", "HTML"),
        (b"", "empty"),
        (b"a,b\n1,2", "not a PyTorch"),
    ],
)
def test_impostors(measured, content, words):
    assert words in measured(content, status=1)


def test_truncated_files(measured, tmp_path):
    for name in saved_in_each_format(tmp_path):
        assert "truncated" in measured((tmp_path / name).read_bytes()[:-3000], status=1)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_cifar_stem_and_other_layer_names_are_recognized_whatever_the_file_is_called(measured, stride):
    torch.manual_seed(0)
    images, labels = pictures()
    model = fitted(build("cifar_resnet18", 3, width=2, stem_stride=stride), images / 127.5 - 1, labels, 40)
    renamed = {k.replace("shortcut", "downsample").replace("linear", "fc"): v for k, v in model.state_dict().items()}
    record = measured(renamed, *HALF, "--input-size", images.shape[-1], name="resnet50.pt")
    assert record["checkpoint"]["architecture"] == "cifar_resnet18"
    assert record["train"]["loss"] == pytest.approx(
        nn.functional.cross_entropy(model(images / 127.5 - 1), labels).item(), rel=0.01
    )


@pytest.mark.parametrize("name", ["none", "half", "bytes"])
def test_the_normalization_is_found_and_recorded(measured, name):
    torch.manual_seed(0)
    (images, labels), preprocess = pictures(), Preprocess().normalized(NORMALIZATIONS[name])
    labels = torch.randperm(60) % 3
    np.savez("data.npz", x_train=images.permute(0, 2, 3, 1), y_train=labels)
    record = measured(fitted(build("resnet8", 3, width=4), preprocess.normalize(images), labels).state_dict())
    assert record["data"]["preprocess"]["std"] == list(preprocess.std)
    assert f"normalization {name}" in record["checkpoint"]["choices"][-1]


def test_other_classes_or_keys_are_refused(measured):
    message = measured(build("resnet8", 7).state_dict(), status=1)
    assert "7 classes" in message and "has 3" in message
    lacking = {name: value for name, value in weights().items() if name != "layer2.0.bn1.bias"}
    for options in ((), ("--arch", "resnet8")):
        assert "missing keys: layer2.0.bn1.bias" in measured(lacking, *options, status=1)
        message = measured(weights() | {"extra.scale": torch.ones(3)}, *options, status=1)
        assert "extra keys: extra.scale" in message and "--model FILE.py:CALLABLE" in message


def test_a_model_near_chance_gets_a_loud_warning(measured):
    record = measured(weights() | {"linear.weight": torch.zeros(3, 16)})
    assert record["warnings"][0].startswith("NEAR CHANCE")


@pytest.mark.parametrize(
    ("key", "value", "layer"),
    [("layer1.0.conv2.weight", torch.nan, "layer1.0.conv2"), ("layer2.0.bn1.running_var", -1, "layer2.0.bn1")],
)
def test_nan_weights_and_outputs_name_the_layer(measured, key, value, layer):
    message = measured(weights() | {key: torch.full_like(weights()[key], value)}, status=1)
    assert layer in message and "NaN" in message


def test_random_damage_ends_in_a_clear_error_or_a_valid_load(tmp_path):
    chance, errors = random.Random(0), 0
    for name in saved_in_each_format(tmp_path):
        whole, path = (tmp_path / name).read_bytes(), tmp_path / "damaged.pt"
        for _ in range(60):
            at, length = chance.randrange(len(whole)), chance.randint(1, 8)
            path.write_bytes(chance.choice([whole[:at], whole[:at] + chance.randbytes(length) + whole[at + length :]]))
            try:
                found = read_checkpoint(path).weights
            except InputError as error:
                errors += 1
                assert str(path) in str(error) and "\n" not in str(error)
                continue
            assert all(isinstance(value, torch.Tensor) for value in found.values())
            if zipfile.is_zipfile(path):
                torch.testing.assert_close(found, weights())
    assert errors > 90
