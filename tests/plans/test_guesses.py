"""What a file states is obeyed, a guess can lose, and an ordinary file is read or refused with the remedy."""

import argparse
import csv
import io
import json
import pickle
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn.utils import prune

import vprobe
from tests.made import blobs, fitted, json_lines, pictures, record, save_npz, small_resnet
from vprobe.checkpoints.contents import read_checkpoint
from vprobe.checkpoints.stated import stated_preprocess
from vprobe.data.loading import load_data
from vprobe.models.architectures import build
from vprobe.models.runner import Runner

IMAGES, LABELS = pictures()
HALF = "--normalize", "half"


@pytest.fixture
def measure(cli):
    save_npz("data.npz")

    def run(content, *options, data="data.npz", status=0):
        if content is not None:
            torch.save(content, "m.pt")
        result = cli("measure", "m.pt", "--data", data, "--measures", "none", "--json", *options, status=status)
        return result.stderr if status else json_lines(result)[0]

    return run


def weights(prefix=""):
    return {prefix + name: value for name, value in small_resnet().state_dict().items()}


def loss_of(model=None, x=IMAGES / 127.5 - 1, y=LABELS):
    return pytest.approx(nn.functional.cross_entropy((model or small_resnet())(x), y).item(), rel=2e-3)


def save_images(root, names, images=IMAGES, labels=LABELS, **how):
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := Path(root, "train", names[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{row}.png", **how)
    return root


@pytest.mark.parametrize("bias", [True, False])
def test_larger_inputs_do_not_win_by_making_a_model_surer(measure, bias):
    layers = f"nn.Flatten(), nn.Linear(64, 64, {bias}), nn.ReLU(), nn.Linear(64, 10, {bias})"
    code = f"from torch import nn\nnet = lambda: nn.Sequential({layers})"
    Path("net.py").write_text(code)
    exec(code, own := {})
    torch.manual_seed(0)
    digits = load_data("digits").train
    x, y = digits.inputs(torch.arange(200)), digits.labels[:200]
    model = fitted(own["net"](), x, y, 150)
    assert nn.functional.cross_entropy(model(255 * x), y) < nn.functional.cross_entropy(model(x), y)
    found = measure(model.state_dict(), "--model", "net.py:net", "--train-size", 200, data="digits")
    assert found["train"]["loss"] == loss_of(model, x, y)


@pytest.mark.slow
def test_the_public_zoo_is_refused_without_a_flag_or_right_with_its_code(cli, shared):
    with (shared / "public-zoo/models.csv").open() as stream:
        rows = {row["file"]: row for row in csv.DictReader(stream)}
    x, y = (data := load_data(str(shared / "cifar10")).train).inputs(torch.arange(500)), data.labels[:500]
    np.savez("part.npz", x_train=(255 * x).round().byte(), y_train=y)
    for file in (
        "a-martyn/resnet20.pt",
        "a-martyn/plainnet20.pt",
        "atreides-k/resnet20.pth",
        "atreides-k/base_cnn_v9_initial.pth",
    ):
        row, line = rows[file], ("measure", shared / "public-zoo" / file, "--data", "part.npz", "--measures", "none")
        message = cli(*line, "--out", "refused", status=1).stderr
        assert "--model" in message and "test_vit" not in message and not Path("refused").exists()
        args = {"depth": int(row["depth"]), "residual": row["residual"] == "true"} if row["depth"] else {}
        line += "--model", f"{shared}/public-zoo/nets.py:{row['network']}", "--model-args", json.dumps(args), "--json"
        [found], [told] = (json_lines(cli(*line, *more)) for more in ((), ("--normalize", row["normalize"])))
        assert found["train"] == pytest.approx(told["train"], rel=1e-3) and told["train"]["accuracy"] > 0.97


def test_another_network_of_the_same_shapes_is_refused(measure):
    torch.manual_seed(0)
    model, labels = build("resnet14", 3, width=4), torch.randperm(60) % 3
    for name, shortcut in model.named_modules():
        if name.endswith("shortcut"):
            shortcut.register_forward_hook(lambda module, inputs, output: 0 * output)
    np.savez("data.npz", x_train=IMAGES, y_train=labels)
    message = measure(fitted(model, IMAGES / 127.5 - 1, labels, 100).state_dict(), status=1)
    assert "--model FILE.py:CALLABLE" in message and not Path("results").exists()
    assert measure(None, "--arch", "resnet14")["train"]["accuracy"] < 0.9


@pytest.mark.parametrize(
    ("names", "saved", "options"),
    [
        (["z", "a", "m"], {"class_to_idx": {"z": 0, "a": 1, "m": 2}}, ()),
        (["z", "a", "m"], {"classes": ["z", "a", "m"]}, ()),
        (["z", "a", "m"], {"meta": {"CLASSES": ("z", "a", "m")}}, ()),
        (["z", "a", "m"], {"config": {"id2label": {"0": "z", "1": "a", "2": "m"}}}, ()),
        (["z", "a", "m"], {"classes": ["a", "m", "z"]}, ("--classes", "z,a,m")),
        (["z", "a", "m"], {}, ("--classes", "order.txt")),
        (["Ant", "bee", "Cat"], {}, ()),
        (["class2", "class9", "class10"], {}, ()),
    ],
)
def test_the_order_of_classes(measure, names, saved, options):
    Path("order.txt").write_text("z\r\na\r\nm\r\n")
    found = measure({"state_dict": weights(), **saved}, *HALF, *options, data=save_images("images", names))
    assert found["train"]["loss"] == loss_of() and found["warnings"] == []


def test_classes_in_an_unknown_order_are_pointed_out(measure):
    found = measure(weights(), *HALF, data=save_images("images", ["a", "z", "m"]))
    assert any("'m' as 'z', 'z' as 'm'" in text and "--classes" in text for text in found["warnings"])
    assert "--classes lacks 'm'" in measure(None, "--classes", "a,z,q", data="images", status=1)


@pytest.mark.parametrize("size", [(8, 24), (11, 11)])
def test_an_unusual_size_is_found_or_refused(cli, size):
    torch.manual_seed(0)
    images, labels = pictures(200, 16)[0], torch.randperm(200) % 3
    np.savez("data.npz", x_train=images, y_train=labels)
    x = nn.functional.interpolate(images, size, mode="bilinear", antialias=True) / 127.5 - 1
    model = fitted(build("resnet8", 3, width=4), x, labels, 120)
    torch.save(model.state_dict(), "m.pt")
    with pytest.raises(vprobe.InputError, match=r"--input-size|--model"):
        vprobe.resolve("m.pt", "data.npz", {"normalize": "half"})
    [found] = vprobe.measure_files("m.pt", "data.npz", {"input_size": "{}x{}".format(*size)}, measures="gap_score")
    assert found.train.loss == loss_of(model, x, labels) and found.measures["gap_score"].value > 0.3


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


def test_blue_first(measure):
    found = measure(weights() | {"conv1.weight": weights()["conv1.weight"].flip(1)})
    assert found["train"]["loss"] == loss_of() and "bgr" in " ".join(found["checkpoint"]["choices"])
    assert measure(None, "--decode", "plain", "--arch", "resnet8", *HALF)["train"]["accuracy"] < 0.9


@cache
def memorizer(channels=3):
    """It has fitted random labels, so it knows its inputs from any others."""
    torch.manual_seed(0)
    labels = torch.randperm(60) % 3
    return fitted(build("resnet8", 3, (channels, 8, 8), width=4), IMAGES[:, :channels] / 127.5 - 1, labels), labels


@pytest.mark.parametrize("saw_them_turned", [True, False])
def test_exif_tags_are_followed_if_the_model_saw_them_so(measure, saw_them_turned):
    (model, labels), tag = memorizer(), Image.Exif()
    tag[274] = 6
    save_images("images", "abc", IMAGES.rot90(int(saw_them_turned), (2, 3)), labels, exif=tag)
    assert measure(model.state_dict(), *HALF, data="images")["train"]["loss"] == loss_of(model, y=labels)


@pytest.mark.parametrize("factor", [1, 256])
def test_16_bit_images_are_scaled_or_clipped_as_the_model_saw_them(measure, factor):
    model, labels = memorizer(1)
    for row, (image, label) in enumerate(zip(IMAGES, labels, strict=True)):
        (folder := Path("images", str(int(label)))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy().astype(np.uint16) * factor).save(folder / f"{row}.png")
    found = measure(model.state_dict(), *HALF, data="images")
    assert found["train"]["loss"] == loss_of(model, IMAGES[:, :1] / 127.5 - 1, labels)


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


def test_an_image_processors_settings_are_read(tmp_path):
    from transformers import ResNetConfig, ResNetForImageClassification

    ResNetForImageClassification(ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])).save_pretrained(tmp_path)
    told = {
        "do_resize": True,
        "size": {"shortest_edge": 288},
        "crop_size": {"height": 256, "width": 256},
        "resample": 3,
    }
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(told | {"do_flip_channel_order": True}))
    stated = stated_preprocess(read_checkpoint(tmp_path))
    assert [stated[step] for step in ("size", "decoding", "crop", "interpolation")] == [
        256,
        ("bgr",),
        256 / 288,
        "bicubic",
    ]


def test_averaged_and_raw_weights_of_lightning_and_mmcv(measure):
    raw = weights() | {"linear.weight": 0.5 * weights()["linear.weight"]}
    flat = {f"ema_{name.replace('.', '_')}": value for name, value in raw.items() if "running" not in name}
    for content in ({"state_dict": weights(), "current_model_state": raw}, {"state_dict": weights() | flat}):
        assert measure(content, *HALF)["train"]["loss"] == loss_of()
        assert measure(None, *HALF, "--weights", "raw")["train"]["loss"] != loss_of()


def test_unlabelled_examples_are_left_out_and_a_labelled_validation_split_is_used(measure):
    def save(name, labels):
        images = []
        for image in IMAGES:
            Image.fromarray(image.permute(1, 2, 0).numpy()).save(buffer := io.BytesIO(), "PNG")
            images.append({"bytes": buffer.getvalue()})
        pd.DataFrame({"image": images, "label": labels.numpy()}).to_parquet(f"set/{name}.parquet")

    Path("set").mkdir()
    for name, labels in (
        ("train", LABELS.where(torch.arange(60) < 45, -1)),
        ("test", LABELS * 0 - 1),
        ("validation", LABELS),
    ):
        save(name, labels)
    found = measure(weights(), *HALF, data="set")
    assert (found["data"]["train_size"], found["data"]["classes"], found["test"]["loss"]) == (45, 3, loss_of())


def test_running_out_of_memory_drops_no_option(measure, monkeypatch):
    logits = Runner.logits

    def failing(self, x, model=None):
        if model is None and x.values.min() < 0 and x.values.abs().max() <= 1:
            raise torch.OutOfMemoryError("injected")
        return logits(self, x, model)

    monkeypatch.setattr(Runner, "logits", failing)
    assert "out of memory" in measure(weights(), status=1) and not Path("results").exists()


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


def test_a_test_split_in_another_layout_is_read_or_passed_over(measure):
    save_images("set", [f"{name}/images" for name in "abc"])
    Path("set/val/images").mkdir(parents=True)
    for file in Path("set/train").rglob("*.png"):
        Path("set/val/images", file.name).write_bytes(file.read_bytes())
    assert measure(weights(), *HALF, data="set")["test"] is None
    Path("set/val/val_annotations.txt").write_text(
        "".join(f"{i}.png\t{'abc'[y]}\t0\t0\n" for i, y in enumerate(LABELS))
    )
    assert measure(None, *HALF, data="set")["test"]["loss"] == loss_of()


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
