"""Labelled examples, and the data sets that they are drawn from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

Inputs = pd.DataFrame | list[str] | np.ndarray


@dataclass(frozen=True)
class Examples:
    """Rows of a table, sentences, or images of bytes with the channels last. Labels count from 0."""

    inputs: Inputs
    labels: np.ndarray
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def kind(self) -> Literal["table", "text", "images"]:
        """What the inputs are."""
        if isinstance(self.inputs, pd.DataFrame):
            return "table"
        return "text" if isinstance(self.inputs, list) else "images"

    @property
    def classes(self) -> int:
        """The number of classes."""
        return int(self.labels.max()) + 1

    def take(self, rows: np.ndarray) -> "Examples":
        """The examples at these places."""
        if self.kind == "table":
            inputs = self.inputs.iloc[rows].reset_index(drop=True)
        elif self.kind == "text":
            inputs = [self.inputs[row] for row in rows]
        else:
            inputs = self.inputs[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Examples(inputs, self.labels[rows], groups)

    def sample(self, count: int, seed: int = 0) -> "Examples":
        """At most so many of the examples, in a random order."""
        order = np.random.default_rng(seed).permutation(len(self))
        return self.take(order[:count])


@dataclass(frozen=True)
class DataSet:
    """A named set of examples, with how it is split.

    Attributes:
        train_size: The number of training examples, or of training groups where there are groups.
        id_column: The table's column of groups. No model uses it.
        is_augmented: Whether each training example gives way to several altered copies.
        folder: Where the images lie under their own names, if they do.
    """

    name: str
    examples: Examples
    train_size: int = 0
    id_column: str | None = None
    is_augmented: bool = False
    folder: Path | None = None


def of_table(table: pd.DataFrame, label: str = "label", id_column: str | None = None) -> Examples:
    """A table's examples. A column `text` is the input by itself."""
    _, labels = np.unique(table[label], return_inverse=True)
    if "text" in table:
        return Examples(table["text"].tolist(), labels)
    groups = None if id_column is None else table[id_column].to_numpy()
    return Examples(table.drop(columns=label), labels, groups)
