"""CIFAR's Python files. torchvision reads them too, but importing it takes longer than the reading."""

import hashlib
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

# Each split's files with their MD5 sums, by the set's name and by whether it is the training split.
FILES = {
    ("cifar10", True): {
        "cifar-10-batches-py/data_batch_1": "c99cafc152244af753f735de768cd75f",
        "cifar-10-batches-py/data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
        "cifar-10-batches-py/data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
        "cifar-10-batches-py/data_batch_4": "634d18415352ddfa80567beed471001a",
        "cifar-10-batches-py/data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    },
    ("cifar10", False): {"cifar-10-batches-py/test_batch": "40351d587109b95175f43aff81a1287e"},
    ("cifar100", True): {"cifar-100-python/train": "16019d7e3df5f24257cddd939b257f8d"},
    ("cifar100", False): {"cifar-100-python/test": "f0ef6b0ae62326f3e7ffdfab6717acfc"},
}


def read_cifar(name: str, root: Path, train: bool) -> tuple[np.ndarray, np.ndarray]:
    """Flat images and their labels. Like torchvision, it raises RuntimeError where a file is missing or damaged."""
    files = FILES[name, train]
    with ThreadPoolExecutor() as threads:
        images, labels = zip(*threads.map(_read, [root / file for file in files], files.values()), strict=True)
    return np.concatenate(images), np.concatenate(labels)


def _read(path: Path, md5: str) -> tuple[np.ndarray, list[int]]:
    """A pickle can run code, so only the published bytes are unpickled."""
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
        raise RuntimeError(f"{path} is missing, or is not the published file")
    entries = pickle.loads(content, encoding="latin1")
    return entries["data"], entries.get("fine_labels") or entries["labels"]
