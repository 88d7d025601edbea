"""The benchmark's data, as the tensors that its networks take."""

import gzip
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional
from transformers import AutoTokenizer

from reports.standins.networks import MINILM

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
PHOTOGRAPH_SIDE, ENLARGED_SIDE = 160, 96
MOST_TOKENS = 48


@dataclass(frozen=True)
class Examples:
    """Inputs with their labels, and with their groups or their sentences if they have any."""

    inputs: Tensor
    labels: Tensor
    groups: Tensor | None = None
    sentences: list[str] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> "Examples":
        """The examples at these places."""
        groups = None if self.groups is None else self.groups[rows]
        sentences = self.sentences and [self.sentences[row] for row in rows]
        return Examples(self.inputs[rows], self.labels[rows], groups, sentences)


def photographs(folder: Path) -> Examples:
    """The central squares of the images in a folder with a subfolder for each class."""
    files = sorted(folder.glob("*/*"))
    squares = [ImageOps.fit(Image.open(file).convert("RGB"), (PHOTOGRAPH_SIDE,) * 2) for file in files]
    return Examples(_pixels(squares), _numbered([file.parent.name for file in files]))


def cifar10(shared: Path, split: str) -> Examples:
    """One split of CIFAR-10, in its official order."""
    table = pd.concat(map(pd.read_parquet, sorted(shared.glob(f"cifar10/{split}-*.parquet"))))
    images = [Image.open(io.BytesIO(cell["bytes"])) for cell in table["img"]]
    return Examples(_pixels(images), torch.tensor(table["label"].to_numpy()))


def idx_images(folder: Path) -> Examples:
    """The training split of MNIST or Fashion-MNIST."""
    pixels = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((folder / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    images = torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(-1, 1, 28, 28)
    return Examples(images / 255, torch.tensor(list(labels)))


def enlarged(examples: Examples) -> Examples:
    """The first small images, at a size and in the three channels that a pretrained network takes."""
    some = examples.take(torch.arange(2000))
    images = functional.interpolate(some.inputs.expand(-1, 3, -1, -1), ENLARGED_SIDE, mode="bilinear")
    return Examples(images, some.labels)


def rows(table: pd.DataFrame, label: str = "label", group: str | None = None) -> Examples:
    """A table's standardized numbers and one-hot categories. An empty cell gets its column's mean."""
    columns = table.drop(columns=[label, group] if group else label)
    numbers = columns.select_dtypes("number")
    columns[numbers.columns] = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    inputs = torch.tensor(pd.get_dummies(columns).to_numpy("float32"))
    return Examples(inputs, _numbered(table[label]), _numbered(table[group]) if group else None)


def census(shared: Path) -> Examples:
    """The census of 2015. All of its columns but the age are categories."""
    table = pd.read_parquet(shared / "census/employment_MA_reference.pq")
    table = table.drop(columns=["id", "year", "prediction", "predicted_probability"])
    return rows(table.astype({name: str for name in table if name != "AGEP"}), "employed")


def series(table: pd.DataFrame) -> Examples:
    """A series in each row, as it is stored."""
    return Examples(torch.tensor(table.drop(columns="label").to_numpy("float32")), _numbered(table["label"]))


def sentences(table: pd.DataFrame, label: str = "label") -> Examples:
    """A table's sentences, with MiniLM's tokens."""
    texts = table["text"].tolist()
    return Examples(tokens_of(texts), _numbered(table[label]), sentences=texts)


def tokens_of(texts: list[str]) -> Tensor:
    """MiniLM's tokens of each sentence, padded with 0."""
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    return tokenizer(texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")["input_ids"]


def _pixels(images: list[Image.Image]) -> Tensor:
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2).contiguous() / 255


def _numbered(names: pd.Series | list[str]) -> Tensor:
    return torch.tensor(np.unique(names, return_inverse=True)[1])
