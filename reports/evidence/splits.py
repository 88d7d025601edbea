"""Seeded splits into training and test examples. No test example has a relative among the training ones."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps
from sklearn.model_selection import train_test_split

from reports.evidence.examples import DataSet, Examples
from reports.evidence.images import SIDE, SOURCE_SIDE, shrunk

COPIES = 3
MOST_GROUPED_ROWS = 800
LEAST_CROP = 0.8
DROPPED_WORDS = 0.15


def split(data: DataSet, seed: int) -> tuple[Examples, Examples]:
    """The training examples, and all the others as the test set."""
    if data.examples.groups is not None:
        return _by_group(data, seed)
    train, test = _by_example(data, seed)
    if data.is_augmented:
        train = _augmented(train, seed)
    return train, shrunk(test) if test.kind == "images" else test


def _by_example(data: DataSet, seed: int) -> tuple[Examples, Examples]:
    rows = np.arange(len(data.examples))
    train, test = train_test_split(rows, train_size=data.train_size, stratify=data.examples.labels, random_state=seed)
    return data.examples.take(train), data.examples.take(test)


def _by_group(data: DataSet, seed: int) -> tuple[Examples, Examples]:
    groups = data.examples.groups
    known = np.random.default_rng(seed).choice(np.unique(groups), data.train_size, replace=False)
    is_known = np.isin(groups, known)
    train = data.examples.take(np.flatnonzero(is_known))
    test = data.examples.take(np.flatnonzero(~is_known))
    return train.sample(MOST_GROUPED_ROWS, seed), test


def _augmented(examples: Examples, seed: int) -> Examples:
    """Altered copies of each example, which are a group. Images are in a folder's order, and sentences in none."""
    random = np.random.default_rng(seed)
    by_class = np.argsort(examples.labels, kind="stable")
    groups = np.repeat(np.arange(len(examples)), COPIES)
    copies = replace(examples.take(by_class[groups]), groups=groups)
    if examples.kind == "images":
        images = [_cropped_and_flipped(pixels, random) for pixels in copies.inputs]
        return replace(copies, inputs=np.stack(images))
    sentences = [_dropped_and_swapped(sentence, random) for sentence in copies.inputs]
    return replace(copies, inputs=sentences).sample(len(copies), seed)


def _cropped_and_flipped(pixels: np.ndarray, random: np.random.Generator) -> Image.Image:
    side = SOURCE_SIDE * random.uniform(LEAST_CROP, 1)
    left, top = random.uniform(0, SOURCE_SIDE - side, 2)
    box = left, top, left + side, top + side
    image = Image.fromarray(pixels).resize((SIDE, SIDE), Image.BILINEAR, box)
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def _dropped_and_swapped(sentence: str, random: np.random.Generator) -> str:
    words = sentence.split()
    kept = [word for word in words if random.random() > DROPPED_WORDS] or words
    first, second = random.integers(len(kept), size=2)
    kept[first], kept[second] = kept[second], kept[first]
    return " ".join(kept)
