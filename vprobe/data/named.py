"""Data sets known by name, in the folders that torchvision downloads them to."""

import os
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor
from torch.nn import functional

from vprobe.data.examples import Data, Examples
from vprobe.errors import DAMAGE, as_input_error
from vprobe.inputs.image_stores import ImageArray
from vprobe.inputs.images import Images
from vprobe.runtime.randomness import generator_for

REACH_SECONDS = 5
DIGITS_TRAIN_SIZE = 1000


@dataclass(frozen=True)
class Named:
    """What is known of a data set without reading it. `files` says what to put under the data folder."""

    shape: tuple[int, int, int]
    classes: int
    train_size: int
    normalization: str
    torchvision: str = ""
    url: str = ""
    files: str = ""


_TORONTO = "https://www.cs.toronto.edu/~kriz/"
_IDX = "the four unzipped *-ubyte files in {root}/%s/raw/"
NAMED = {
    "cifar10": Named(
        (3, 32, 32), 10, 50000, "cifar10", "CIFAR10", _TORONTO + "cifar-10-python.tar.gz",
        "cifar-10-python.tar.gz, unpacked, in {root}/, which gives {root}/cifar-10-batches-py/",
    ),
    "cifar100": Named(
        (3, 32, 32), 100, 50000, "cifar100", "CIFAR100", _TORONTO + "cifar-100-python.tar.gz",
        "cifar-100-python.tar.gz, unpacked, in {root}/, which gives {root}/cifar-100-python/",
    ),
    "svhn": Named(
        (3, 32, 32), 10, 73257, "svhn", "SVHN", "http://ufldl.stanford.edu/housenumbers/",
        "train_32x32.mat and test_32x32.mat in {root}/",
    ),
    "mnist": Named(
        (1, 28, 28), 10, 60000, "mnist", "MNIST", "https://ossci-datasets.s3.amazonaws.com/mnist/", _IDX % "MNIST"
    ),
    "fashion-mnist": Named(
        (1, 28, 28), 10, 60000, "fashion-mnist", "FashionMNIST",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/", _IDX % "FashionMNIST",
    ),
    "digits": Named((1, 8, 8), 10, DIGITS_TRAIN_SIZE, "half"),
    "cifar10+mnist": Named((3, 32, 32), 10, 50000, "cifar10"),
    "cifar10+mnist-digit": Named((3, 32, 32), 10, 50000, "cifar10"),
}  # fmt: skip


def data_folder(given: str | Path | None) -> Path:
    """The folder of named sets: --data-dir, or else $VPROBE_DATA_DIR, or else the user's cache."""
    return Path(given or os.environ.get("VPROBE_DATA_DIR") or user_cache_path("vprobe")).expanduser()


def load_named(name: str, data_dir: str | Path | None) -> Data:
    """Read the set, downloading it if it is missing."""
    if name == "digits":
        parts = _digits()
    elif name.startswith("cifar10+mnist"):
        parts = [_overlaid(data_folder(data_dir), train, name.endswith("digit")) for train in (True, False)]
    else:
        parts = [_stored_split(name, data_folder(data_dir), train) for train in (True, False)]
    train, test = (Examples.of(Images(ImageArray(images)), labels) for images, labels in parts)
    return Data(name, train, test, tuple(map(str, range(NAMED[name].classes))))


def _digits() -> list[tuple[Tensor, Tensor]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.tensor(digits.images * (255 / 16)).round().byte()[:, None]
    return list(zip(images.split(DIGITS_TRAIN_SIZE), torch.tensor(digits.target).split(DIGITS_TRAIN_SIZE), strict=True))


def _overlaid(root: Path, train: bool, label_by_digit: bool) -> tuple[Tensor, Tensor]:
    """CIFAR-10 with a random MNIST digit drawn in white over each image (Dubois et al. 2020, D.2)."""
    images, labels = _stored_split("cifar10", root, train)
    digits, digit_labels = _stored_split("mnist", root, train)
    chosen = torch.randperm(len(digits), generator=generator_for("overlay", train))[: len(images)]
    overlaid = torch.maximum(images, functional.pad(digits[chosen], (2, 2, 2, 2)))
    return overlaid, digit_labels[chosen] if label_by_digit else labels


def _stored_split(name: str, root: Path, train: bool) -> tuple[Tensor, Tensor]:
    from torchvision import datasets

    known = NAMED[name]
    reader = getattr(datasets, known.torchvision)
    split = ("train" if train else "test") if name == "svhn" else train
    remedy = f"Put {known.files.format(root=root)} (from {known.url}), or point --data-dir at a folder that has them."
    with as_input_error(
        f"{name} is missing or damaged in {root}, and cannot be downloaded", remedy, HTTPException, *DAMAGE
    ):
        try:
            found = reader(str(root), split)
        except RuntimeError:
            # torchvision would wait without a limit where there is no network. Any answer shows that there is one.
            with suppress(HTTPError):
                urllib.request.urlopen(urllib.request.Request(known.url, method="HEAD"), timeout=REACH_SECONDS).close()
            found = reader(str(root), split, download=True)
    images = found.data.transpose(0, 3, 1, 2) if name.startswith("cifar") else found.data
    labels = found.labels if name == "svhn" else found.targets
    return torch.as_tensor(np.ascontiguousarray(images)).reshape(-1, *known.shape), torch.as_tensor(labels)
