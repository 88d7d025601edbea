"""The data sets that are reported on: those of shared/real."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from reports.evidence.examples import DataSet, of_table
from reports.evidence.images import SOURCE_SIDE, read_folder

TEXTS = "sentiment.csv", "questions.csv", "subjectivity.csv"
TABLES = "heart.csv", "credit.csv", "isolet.parquet", "leaves.parquet", "power.parquet"
TRAINING_SENTENCES = 1000


def texts_and_tables(shared: Path) -> Iterator[DataSet]:
    """The texts and tables without groups. A third of each table is trained on."""
    for name in TEXTS:
        yield DataSet(Path(name).stem, of_table(_read(shared, name)), TRAINING_SENTENCES)
    for name in TABLES:
        examples = of_table(_read(shared, name))
        yield DataSet(Path(name).stem, examples, len(examples) // 3)


def grouped(shared: Path) -> Iterator[DataSet]:
    """The sets whose training examples come in groups."""
    visits = of_table(_read(shared, "visits.csv"), id_column="patient")
    yield DataSet("visits", visits, 104, id_column="patient")
    recordings = of_table(_read(shared, "spoken-digits.parquet"), id_column="speaker")
    yield DataSet("spoken-digits", recordings, 4, id_column="speaker")
    flowers = read_folder(shared / "real/flowers", SOURCE_SIDE)
    yield DataSet("augmented-flowers", flowers, 300, is_augmented=True)
    sentences = of_table(_read(shared, "sentiment.csv"))
    yield DataSet("augmented-sentiment", sentences, 400, is_augmented=True)


def ungrouped(shared: Path) -> Iterator[DataSet]:
    """The ten sets without groups."""
    for name in "flowers", "weather":
        folder = shared / "real" / name
        yield DataSet(name, read_folder(folder, SOURCE_SIDE), folder=folder)
    yield from texts_and_tables(shared)


def _read(shared: Path, name: str) -> pd.DataFrame:
    file = shared / "real" / name
    return pd.read_csv(file) if file.suffix == ".csv" else pd.read_parquet(file)
