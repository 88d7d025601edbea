"""Small models, data and records that several test files use."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import vprobe
from vprobe.data.examples import Data, Examples
from vprobe.inputs.base import Preparation
from vprobe.inputs.image_stores import ImageArray
from vprobe.inputs.images import Images
from vprobe.inputs.preprocess import Preprocess
from vprobe.models.architectures import build
from vprobe.records.estimate import Estimate
from vprobe.records.record import CheckpointInfo, DataInfo, Fit, Record

SAMPLES = Path(__file__).parent / "samples"


def blobs(examples=120, size=6, classes=3, spread=1.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(examples) % classes
    means = 2 * torch.randn(classes, size, generator=torch.Generator().manual_seed(99))
    return means[labels] + spread * torch.randn(examples, size, generator=generator), labels


def pictures(examples=60, side=8, classes=3, seed=0):
    """Bytes of shape (examples, 3, side, side): a colour for each class, under noise."""
    colours, labels = blobs(examples, 3, classes, 0.3, seed)
    noise = torch.randn(examples, 3, side, side, generator=torch.Generator().manual_seed(seed))
    return (128 + 20 * colours[:, :, None, None] + 25 * noise).clamp(0, 255).byte(), labels


def image_data(pixels, labels):
    return Data("made-up", Examples(Images(ImageArray(pixels)), labels), None, tuple("abc"))


def as_tensor(examples, positions=None, preprocess=None):
    """The inputs at these positions, or all, as a network reads them."""
    tensors = Preparation(preprocess or Preprocess()).applied_to(examples.inputs)
    return tensors.read(torch.arange(len(examples)) if positions is None else positions).plain


def fitted(model, x, y, steps=60, lr=0.02):
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], lr)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    optimizer.zero_grad()
    return model.eval()


def small_mlp(dropout=0.0):
    torch.manual_seed(0)
    layers = nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(dropout), nn.Linear(16, 3)
    return fitted(nn.Sequential(*layers), *blobs())


@cache
def small_resnet():
    """Trained on `pictures()`, normalized as "half"."""
    torch.manual_seed(0)
    images, labels = pictures()
    return fitted(build("resnet8", 3, width=4), images / 127.5 - 1, labels)


def save_npz(path):
    (x, y), (x_test, y_test) = pictures(), pictures(30, seed=1)
    np.savez(path, x_train=x.permute(0, 2, 3, 1), y_train=y, x_test=x_test.permute(0, 2, 3, 1), y_test=y_test)
    return path


def save_folders(root, side=8, examples=60):
    for split, (images, labels) in {"train": pictures(examples, side), "val": pictures(30, side, seed=1)}.items():
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder := root / split / ("ant", "bee", "cat")[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{index:03}.png")
    return root


def record(name, gap, measures, hparams=None, accuracy=1.0):
    return Record(
        checkpoint=CheckpointInfo(f"runs/{name}.pt", f"{name}".encode().hex().ljust(64, "0")),
        data=DataInfo("made-up", 1000, 10_000),
        hparams=hparams or {},
        train=Fit(0.01, accuracy),
        test=Fit(0.01 + 3 * gap, accuracy - gap),
        measures={key: value if isinstance(value, Estimate) else Estimate(value) for key, value in measures.items()},
    )


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def is_within(stored, opened):
    """Whether all that parsed JSON holds stands unchanged in another, which may have more keys."""
    if isinstance(stored, dict):
        return all(key in opened and is_within(value, opened[key]) for key, value in stored.items())
    return stored == opened


def accuracy_in_memory(model, x, y):
    return vprobe.measure(model, (x, y), measures=[]).train.accuracy
