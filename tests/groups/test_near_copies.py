"""Near-copies are found in images, sentences and rows, and what is close by nature is left alone."""

import random

import pandas as pd
import pytest
import torch
from sklearn import datasets
from torch.nn import functional

from tests.made import blobs, pictures
from tests.text.tiny import reviews
from vprobe.data.objects import as_data
from vprobe.groups.near_copies import MOST_COPIES, are_near_copies, near_copies, nearest_others
from vprobe.inputs.base import Preparation
from vprobe.standins.sampling import pool_of

ORIGINALS = 60


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
    random.seed(0)


def pooled(data):
    examples = as_data(data).train
    return pool_of(examples, examples.inputs.coding(Preparation()))


def labelled(x, classes=2):
    return x, torch.arange(len(x)) % classes


def photographs(sources):
    """A cropped, brightened and perhaps mirrored copy of each of these smooth random images."""
    scenes = torch.rand(2 * ORIGINALS, 3, 8, 8, generator=torch.Generator().manual_seed(1))
    copies = []
    for scene in functional.interpolate(scenes, 64, mode="bicubic")[sources]:
        left, top, right, bottom = (random.randrange(8) for _ in range(4))
        copy = functional.adaptive_avg_pool2d(scene[:, top : 64 - bottom, left : 64 - right], 32)
        copies.append(random.uniform(0.7, 1.1) * (copy.flip(2) if random.random() < 0.5 else copy))
    return (255 * torch.stack(copies).clamp(0, 1)).byte(), sources % 2


def sentences(sources):
    """Each of these random sentences with one word dropped, one replaced, and two swapped."""
    texts = []
    for source in sources.tolist():
        words = [f"word{number}" for number in random.Random(source).choices(range(300), k=16)]
        dropped, replaced, first, second = random.sample(range(16), 4)
        words[replaced], words[first], words[second] = "other", words[second], words[first]
        del words[dropped]
        texts.append(" ".join(words))
    return pd.DataFrame({"text": texts, "label": (sources % 2).numpy()})


def rows(sources, jitter=0.7):
    x, y = blobs(2 * ORIGINALS, 20, spread=6)
    return x[sources] + jitter * torch.randn(len(sources), 20), y[sources]


def together(groups):
    return groups[:, None] == groups


@pytest.mark.parametrize("copies_of", [photographs, sentences, rows])
def test_copies_share_a_group_and_are_each_others_nearest(copies_of):
    sources = torch.arange(ORIGINALS).repeat(3)
    pool = pooled(copies_of(sources))
    assert together(near_copies(pool).groups).equal(together(sources))
    own, nearest = nearest_others(pool, 50)
    assert len(own) == 50 and (own != nearest).all() and sources[own].equal(sources[nearest])


@pytest.mark.parametrize("copies_of", [photographs, sentences, rows])
@pytest.mark.parametrize("repeats", [1, 3])
def test_validation_inputs_are_flagged_only_if_they_are_copies(copies_of, repeats):
    train = copies_of(torch.arange(ORIGINALS).repeat(repeats))
    pool, sources = pooled(train), torch.arange(2 * ORIGINALS)
    mixed, honest = (as_data(train, copies_of(part)).test.inputs for part in (sources, sources[ORIGINALS:]))
    assert (are_near_copies(pool, mixed) == (sources < ORIGINALS)).float().mean() > 0.95
    assert not are_near_copies(pool, honest).any()
    assert (near_copies(pool) is None) == (repeats == 1)


@pytest.mark.parametrize("jitter", [0.01, 0.7])
def test_one_oversampled_class_is_found_and_equal_rows_join_its_groups(jitter):
    sources = torch.cat([torch.arange(120), torch.arange(0, 120, 3).repeat(3)])
    x, y = rows(sources, jitter)
    again = torch.cat([torch.arange(len(x)), torch.arange(10)])
    assert together(near_copies(pooled((x[again], y[again]))).groups).equal(together(sources[again]))


def test_jitter_is_found_in_two_columns():
    x = torch.randn(100, 2).repeat(3, 1) + 1e-4 * torch.randn(300, 2)
    assert (near_copies(pooled(labelled(x))).groups.view(3, 100).diff(dim=0) == 0).all()


def test_groups_do_not_chain():
    frames = torch.randn(8, 1, 200) + 0.05 * torch.randn(8, 25, 200).cumsum(1)
    long_video = 0.03 * torch.randn(500, 200).cumsum(0)
    groups = near_copies(pooled(labelled(torch.cat([frames.flatten(0, 1), long_video])))).groups
    assert groups.bincount().max() <= MOST_COPIES + 1
    assert together(groups[:200]).equal(together(torch.arange(200) // 25))


NATURAL = {
    "iris": lambda: datasets.load_iris(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "small tight classes": lambda: datasets.make_blobs(400, 10, centers=40, cluster_std=0.05, random_state=0),
    "one column": lambda: labelled(torch.randn(500, 1)),
    "a line": lambda: labelled(torch.rand(500, 1) * torch.arange(1.0, 5)),
    "two columns": lambda: labelled(torch.randn(500, 2)),
    "whole numbers": lambda: labelled(torch.randint(5, (1000, 4)).float()),
    "categories and an age": lambda: labelled(torch.cat([torch.randint(2, (1000, 8)), torch.rand(1000, 1)], 1)),
    "equal rows": lambda: labelled(torch.randn(100, 20).repeat(3, 1)),
    "three rows": lambda: labelled(torch.randn(3, 20)),
    "few words": lambda: reviews(500),
    "noisy pictures": lambda: pictures(200),
    "tiny pictures": lambda: pictures(200, side=2),
    "single pixels": lambda: pictures(200, side=1),
}


@pytest.mark.parametrize("name", NATURAL)
def test_what_is_close_by_nature_has_no_groups(name):
    assert near_copies(pooled(NATURAL[name]())) is None
