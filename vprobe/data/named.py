"""Data sets known by name, in the folders that torchvision downloads them to."""

import os
import socket
import sys
import urllib.error
import urllib.request
from concurrent.futures import Future
from contextlib import redirect_stdout
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vprobe.data.cifar import read_cifar
from vprobe.data.split import ArraySource, Data, Split
from vprobe.errors import DAMAGE, InputError, explained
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
    """--data-dir, or else $VPROBE_DATA_DIR, or else the user's cache."""
    chosen = given or os.environ.get("VPROBE_DATA_DIR")
    if chosen:
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("vprobe")


def load_named(name: str, data_dir: str | Path | None) -> Data:
    """Read the set, downloading it if it is missing."""
    if name == "digits":
        parts = _digits()
    elif name.startswith("cifar10+mnist"):
        parts = [_overlaid(data_folder(data_dir), train, name.endswith("digit")) for train in (True, False)]
    else:
        parts = [_stored_split(name, data_folder(data_dir), train) for train in (True, False)]
    train, test = (Split.of(ArraySource(images, raw_images=True), labels) for images, labels in parts)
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
    known = NAMED[name]
    remedy = f"Put {known.files.format(root=root)} (from {known.url}), or point --data-dir at a folder that has them."
    with explained(f"{name} in {root} cannot be read or downloaded", remedy, HTTPException, *DAMAGE):
        try:
            images, labels = _read(name, root, train)
        except RuntimeError:
            if not _reachable(known.url):
                raise InputError(
                    f"{name} is missing or damaged in {root}, and its server cannot be reached. {remedy}"
                ) from None
            _open(known, root, train, download=True)
            images, labels = _read(name, root, train)
    return torch.as_tensor(np.asarray(images)).reshape(-1, *known.shape), torch.as_tensor(np.asarray(labels))


def _read(name: str, root: Path, train: bool) -> tuple[Any, Any]:
    if name.startswith("cifar"):
        return read_cifar(name, root, train)
    found = _open(NAMED[name], root, train, download=False)
    return found.data, found.labels if name == "svhn" else found.targets


def _open(known: Named, root: Path, train: bool, download: bool) -> Any:
    from torchvision import datasets

    which = {"split": "train" if train else "test"} if known.torchvision == "SVHN" else {"train": train}
    patience = socket.getdefaulttimeout()
    socket.setdefaulttimeout(30)
    try:
        with redirect_stdout(sys.stderr):
            return getattr(datasets, known.torchvision)(str(root), download=download, **which)
    finally:
        socket.setdefaulttimeout(patience)


def _reachable(url: str) -> bool:
    """Ask in a thread, since a socket's timeout does not cover a name lookup that hangs."""
    answer: Future[bool] = Future()

    def ask() -> None:
        try:
            urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=REACH_SECONDS).close()
        except OSError as error:
            answer.set_result(isinstance(error, urllib.error.HTTPError))
        else:
            answer.set_result(True)

    Thread(target=ask, daemon=True).start()
    try:
        return answer.result(REACH_SECONDS)
    except TimeoutError:
        return False
