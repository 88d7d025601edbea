"""What trials and the data show of how a model is to be run."""

import csv
import io
import json
import re
import subprocess
import sys
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import vprobe
from benchmarks.guesses import outcomes_of
from benchmarks.guessing.runs import Run
from tests.made import as_tensor, fitted, json_lines, pictures
from tests.plans.project import HALF, IMAGES, LABELS, loss_of, save_images, weights
from vprobe.data.loading import load_data
from vprobe.models.architectures import build
from vprobe.models.runner import Runner


def flags_asked_for(message):
    return re.findall(r"--[a-z-]+", message.splitlines()[-1])


@pytest.mark.parametrize(
    ("layers", "flags"),
    [
        ("nn.Flatten(), nn.Linear(192, 3)", {"--normalize": "half"}),
        ("nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 3)", {"--normalize": "half", "--input-size": 8}),
    ],
)
def test_without_batch_norm_the_refusal_names_the_flags_that_decide(measure, layers, flags):
    code = f"from torch import nn\nnet = lambda: nn.Sequential({layers})"
    Path("net.py").write_text(code)
    exec(code, own := {})
    torch.manual_seed(0)
    model = fitted(own["net"](), IMAGES / 127.5 - 1, LABELS)
    assert flags_asked_for(measure(model.state_dict(), "--model", "net.py:net", status=1)) == list(flags)
    assert measure(None, "--model", "net.py:net", *chain(*flags.items()))["train"]["loss"] == loss_of(model)


@pytest.mark.parametrize(("mean", "std"), [(0.3, 0.7), (0.5, 0.42)])
def test_a_normalization_on_no_list_is_refused(measure, mean, std):
    torch.manual_seed(0)
    x = (IMAGES / 255 - mean) / std
    model = fitted(build("resnet8", 3, width=4), x, LABELS, 100)
    assert "--normalize" in flags_asked_for(measure(model.state_dict(), "--arch", "resnet8", status=1))
    assert measure(None, "--normalize", f"{mean}/{std}")["train"]["loss"] == loss_of(model, x)


def test_a_common_size_is_found(measure):
    torch.manual_seed(0)
    x = nn.functional.interpolate(IMAGES, (32, 32), mode="bilinear", antialias=True) / 127.5 - 1
    model = fitted(build("resnet8", 3, width=4), x, LABELS, 80)
    found = measure(model.state_dict())
    assert found["data"]["preprocess"]["size"] == 32 and found["train"]["loss"] == loss_of(model, x)


@pytest.mark.slow
def test_a_wrong_size_that_leads_narrowly_is_not_taken(shared, tmp_path, monkeypatch):
    subprocess.run([sys.executable, shared / "cifar10/unpack", tmp_path / "data"], check=True)
    monkeypatch.setenv("VPROBE_DATA_DIR", str(tmp_path / "data"))
    assert set(outcomes_of(Run.drawn(550), tmp_path).values()) == {"refused"}


@pytest.mark.parametrize("squashed", [True, False])
def test_a_side_crops_oblong_images_unless_the_model_saw_them_squashed(measure, squashed):
    torch.manual_seed(0)
    images, labels = pictures(60, 32)[0][:, :, :16], torch.randperm(60) % 3
    np.savez("data.npz", x_train=images, y_train=labels)
    halved = nn.functional.interpolate(images, (8, 8 if squashed else 16), mode="bilinear", antialias=True)
    x = (halved if squashed else halved[..., 4:12]) / 127.5 - 1
    model = fitted(build("resnet8", 3, width=4), x, labels, 100)
    assert "--input-size" in measure(model.state_dict(), *HALF, status=1)
    if squashed:
        assert "--input-size 8x8" in measure(None, *HALF, "--input-size", 8, status=1)
    found = measure(None, *HALF, "--input-size", "8x8" if squashed else 8)
    assert found["train"]["loss"] == loss_of(model, x, labels)


@pytest.mark.slow
def test_the_public_zoo_is_refused_without_a_flag_or_right_with_its_code(cli, shared):
    with (shared / "public-zoo/models.csv").open() as stream:
        rows = {row["file"]: row for row in csv.DictReader(stream)}
    x, y = as_tensor(data := load_data(str(shared / "cifar10")).train, torch.arange(500)), data.labels[:500]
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
    assert measure(None, "--arch", "resnet14", "--input-size", 8, *HALF)["train"]["accuracy"] < 0.9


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
def test_a_size_on_no_list_is_refused(cli, size):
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


def test_blue_first_is_refused_without_its_flag(measure):
    blue_first = weights() | {"conv1.weight": weights()["conv1.weight"].flip(1)}
    for options in ((), (*HALF, "--input-size", 8, "--arch", "resnet8")):
        assert "--decode bgr" in measure(blue_first, *options, status=1)
    found = measure(None, "--decode", "bgr")
    assert found["train"]["loss"] == loss_of() and "bgr" in " ".join(found["checkpoint"]["choices"])
    assert measure(None, "--decode", "plain", "--arch", "resnet8", "--input-size", 8, *HALF)["train"]["accuracy"] < 0.9


@cache
def memorizer(channels=3):
    """It has fitted random labels, so it knows its inputs from any others."""
    torch.manual_seed(0)
    labels = torch.randperm(60) % 3
    return fitted(build("resnet8", 3, (channels, 8, 8), width=4), IMAGES[:, :channels] / 127.5 - 1, labels), labels


@pytest.mark.parametrize("saw_them_turned", [True, False])
def test_exif_tags_need_a_flag_if_the_model_saw_the_images_turned(measure, saw_them_turned):
    (model, labels), tag = memorizer(), Image.Exif()
    tag[274] = 6
    save_images("images", "abc", IMAGES.rot90(int(saw_them_turned), (2, 3)), labels, exif=tag)
    options = ("--decode", "exif") if saw_them_turned else ()
    assert not options or "--decode exif" in measure(model.state_dict(), *HALF, data="images", status=1)
    assert measure(model.state_dict(), *HALF, *options, data="images")["train"]["loss"] == loss_of(model, y=labels)


@pytest.mark.parametrize("factor", [1, 256])
def test_16_bit_images_need_a_flag_if_the_model_saw_them_clipped(measure, factor):
    model, labels = memorizer(1)
    for row, (image, label) in enumerate(zip(IMAGES, labels, strict=True)):
        (folder := Path("images", str(int(label)))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy().astype(np.uint16) * factor).save(folder / f"{row}.png")
    options = ("--decode", "clip") if factor == 1 else ()
    assert not options or "--decode clip" in measure(model.state_dict(), *HALF, data="images", status=1)
    found = measure(model.state_dict(), *HALF, *options, data="images")
    assert found["train"]["loss"] == loss_of(model, IMAGES[:, :1] / 127.5 - 1, labels)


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
