"""Data sets to tune on, of the same kinds as the reported ones. None of them is in shared/real."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_digits

from reports.evidence.examples import DataSet, Examples, of_table
from reports.evidence.images import SOURCE_SIDE, squashed

MOST_ROWS = 4000


def texts_and_tables(shared: Path) -> Iterator[DataSet]:
    """The texts and tables without groups."""
    yield DataSet("banking-cards", _intents(shared, "card"), 600)
    yield DataSet("banking-transfers", _intents(shared, "transfer"), 400)
    yield DataSet("letters", _letters(shared), 600)
    yield DataSet("census", _census(shared), 400)
    yield DataSet("cancer", of_table(load_breast_cancer(as_frame=True).frame, "target"), 190)
    yield DataSet("digits", of_table(load_digits(as_frame=True).frame, "target"), 400)


def grouped(shared: Path) -> Iterator[DataSet]:
    """The sets whose training examples come in groups."""
    yield DataSet("patients", _patients(), 100, id_column="patient")
    yield DataSet("writers", _writers(), 5, id_column="writer")
    yield DataSet("augmented-cifar10", _cifar10(shared), 300, is_augmented=True)
    yield DataSet("augmented-banking", _intents(shared, "transfer"), 300, is_augmented=True)


def ungrouped(shared: Path) -> Iterator[DataSet]:
    """The sets without groups."""
    yield DataSet("cifar10", _cifar10(shared))
    yield from texts_and_tables(shared)


def _intents(shared: Path, word: str) -> Examples:
    """The sentences of the Banking77 intents that have this word in their name."""
    table = pd.read_csv(shared / "banking77/train.csv")
    return of_table(table[table.category.str.contains(word)], "category")


def _letters(shared: Path) -> Examples:
    table = pd.read_csv(shared / "letters/letters.csv")
    return of_table(table, "Letter").sample(MOST_ROWS)


def _census(shared: Path) -> Examples:
    table = pd.read_parquet(shared / "census/employment_MA_reference.pq")
    table = table.drop(columns=["id", "year", "prediction", "predicted_probability"])
    return of_table(table, "employed").sample(MOST_ROWS)


def _cifar10(shared: Path) -> Examples:
    """1,500 images of the first five classes."""
    table = pd.read_parquet(shared / "cifar10/train-00000-of-00005.parquet")
    table = table[table.label < 5].head(1500)
    images = (Image.open(io.BytesIO(cell["bytes"])) for cell in table.img)
    return Examples(squashed(images, SOURCE_SIDE), table.label.to_numpy())


def _patients(count: int = 1000, columns: int = 10) -> Examples:
    """Made-up visits. A patient has one label, and measurements that vary little between visits."""
    random = np.random.default_rng(0)
    traits = random.normal(size=(count, columns))
    risks = traits[:, :3].sum(1) + random.normal(scale=1.5, size=count)
    patients = np.repeat(np.arange(count), random.integers(1, 12, count))
    measured = traits[patients] + random.normal(scale=0.4, size=(len(patients), columns))
    table = pd.DataFrame(measured).add_prefix("x")
    return of_table(table.assign(patient=patients, label=risks[patients] > 0), id_column="patient")


def _writers(count: int = 12) -> Examples:
    """scikit-learn's digits, shared among a few made-up writers. Each adds a pattern of their own to each digit."""
    random = np.random.default_rng(0)
    pixels, labels = load_digits(return_X_y=True)
    writers = random.integers(count, size=len(labels))
    patterns = random.normal(scale=5, size=(count, 10, pixels.shape[1]))
    table = pd.DataFrame(pixels + patterns[writers, labels]).add_prefix("x")
    return of_table(table.assign(writer=writers, label=labels), id_column="writer")
