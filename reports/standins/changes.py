"""Ways in which new inputs differ from the training set. Each turns test examples into changed ones."""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from sklearn.feature_selection import f_classif
from torch import Tensor
from torchvision.transforms.v2 import functional

from reports.standins.sets import Examples, tokens_of

Change = Callable[[Examples], Examples]
UNCHANGED = "none"


def changes_for(examples: Examples) -> dict[str, Change]:
    """The changes that suit this kind of data, by name."""
    if examples.sentences is not None:
        own = {"typos": partial(_by_word, _mistyped), "words dropped": partial(_by_word, _dropped)}
    elif examples.inputs.ndim == 4:
        own = {name: partial(_by_inputs, change) for name, change in OF_IMAGES.items()}
    else:
        own = {name: partial(_by_inputs, change) for name, change in OF_ROWS.items()}
        own |= {"one region": _one_region, "one subgroup": _one_subgroup}
    return {UNCHANGED: lambda same: same, "class shares": _other_shares, **own}


def changed(examples: Examples, change: Change, count: int) -> Examples:
    """At most `count` changed examples, which are the same in every run."""
    torch.manual_seed(0)
    random.seed(0)
    found = change(examples)
    return found.take(torch.arange(min(count, len(found))))


def _other_shares(examples: Examples) -> Examples:
    """Every second class keeps only a quarter of its examples."""
    is_kept = (examples.labels % 2 == 0) | (torch.rand(len(examples)) < 0.25)
    return examples.take(is_kept.nonzero()[:, 0])


def _one_region(examples: Examples) -> Examples:
    """The half of the rows that lies on one side of a random plane."""
    heights = examples.inputs @ torch.randn(examples.inputs.shape[1])
    return examples.take((heights > heights.median()).nonzero()[:, 0])


def _one_subgroup(examples: Examples) -> Examples:
    """The quarter of the rows with the lowest values in the column that says most about the class."""
    varying = examples.inputs[:, examples.inputs.std(0) > 0]
    scores, _ = f_classif(varying, examples.labels)
    column = varying[:, int(np.nanargmax(scores))]
    return examples.take(column.argsort(stable=True)[: len(column) // 4].sort().values)


def _by_inputs(change: Callable[[Tensor], Tensor], examples: Examples) -> Examples:
    return replace(examples, inputs=change(examples.inputs))


def _by_word(change: Callable[[str], str], examples: Examples) -> Examples:
    texts = [" ".join(filter(None, map(change, text.split()))) or text for text in examples.sentences]
    return Examples(tokens_of(texts), examples.labels, sentences=texts)


def _mistyped(word: str) -> str:
    """One word in three loses a letter."""
    place = random.randrange(len(word))
    return word[:place] + word[place + 1 :] if random.random() < 1 / 3 else word


def _dropped(word: str) -> str:
    return "" if random.random() < 1 / 3 else word


def _noisy_images(strength: float, images: Tensor) -> Tensor:
    """Each image has its own deviation of noise, up to this share of the pixels' range."""
    return (images + strength * torch.rand(len(images), 1, 1, 1) * torch.randn_like(images)).clamp(0, 1)


def _moved(images: Tensor) -> Tensor:
    """The images move sideways by an eighth of their width."""
    return images.roll(images.shape[-1] // 8, -1)


def _blurred(images: Tensor) -> Tensor:
    side = images.shape[-1]
    return functional.resize(functional.resize(images, [side // 3] * 2), [side] * 2)


def _turned(images: Tensor) -> Tensor:
    return functional.rotate(images, 20, functional.InterpolationMode.BILINEAR)


def _dimmed(images: Tensor) -> Tensor:
    return 0.6 * images


def _noisy_rows(strength: float, rows: Tensor) -> Tensor:
    """Noise of this multiple of each column's deviation, in the columns that are not categories."""
    is_number = ((rows != 0) & (rows != 1)).any(0)
    return rows + strength * rows.std(0) * is_number * torch.randn_like(rows)


def _offset(rows: Tensor) -> Tensor:
    """Every third column moves by its deviation, as after a change of sensor or of unit."""
    return rows + rows.std(0) * (torch.arange(rows.shape[1]) % 3 == 0)


def _emptied(rows: Tensor) -> Tensor:
    """A quarter of the cells were empty, and hold their column's median."""
    return rows.where(torch.rand(rows.shape) > 0.25, rows.median(0).values)


OF_IMAGES = {
    "noise": partial(_noisy_images, 0.2),
    "strong noise": partial(_noisy_images, 0.6),
    "blur": _blurred,
    "rotation": _turned,
    "translation": _moved,
    "less light": _dimmed,
}
OF_ROWS = {
    "noise": partial(_noisy_rows, 0.5),
    "strong noise": partial(_noisy_rows, 1.5),
    "offset": _offset,
    "empty cells": _emptied,
}
