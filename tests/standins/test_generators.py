"""What stand-ins are made of, and which are chosen."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_sample_image
from sklearn.neighbors import NearestNeighbors

import vprobe
from tests.made import as_tensor, blobs
from tests.text.tiny import CUES, reviews
from vprobe.data.examples import Examples
from vprobe.inputs.base import Preparation
from vprobe.inputs.tensors import Array
from vprobe.standins.images import ImagePool
from vprobe.standins.likeness import Likeness
from vprobe.standins.pool import Pool


def pool_of(x, y):
    return (ImagePool if x.ndim == 4 else Pool)(Examples.of(Array(x), y), Array(x).coding(Preparation()))


def patches(count=600):
    """Parts of two photographs, which may lie anywhere and face either way."""
    photos = torch.tensor(np.stack([load_sample_image(name) for name in ("china.jpg", "flower.jpg")])) / 255
    labels, generator = torch.arange(count) % 2, torch.Generator().manual_seed(0)
    corners = torch.randint(340, (count, 2), generator=generator).tolist()
    parts = [
        photos[y, top : top + 80 : 5, left : left + 80 : 5] for y, (top, left) in zip(labels, corners, strict=True)
    ]
    return torch.stack([part.flip(1) if at % 4 > 1 else part for at, part in enumerate(parts)]).permute(
        0, 3, 1, 2
    ), labels


def test_neighbours_are_those_of_scikit_learn():
    x, y = blobs(200, spread=0.3)
    found = pool_of(x, y).neighbours(torch.arange(200), 1)
    standardized = ((x - x.mean(0)) / x.std(0)).numpy()
    assert found.tolist() == NearestNeighbors(n_neighbors=1).fit(standardized).kneighbors()[1][:, 0].tolist()


def test_a_teacher_does_not_pass_wrong_labels_on():
    x, truth = blobs(200, spread=0.3)
    given = torch.where(torch.arange(200) % 7 == 0, (truth + 1) % 3, truth)
    made = vprobe.stand_ins((x, given), "swap+teacher").made
    assert (made.probabilities.argmax(1) == truth[made.sources.rows]).float().mean() > 0.98
    assert made.probabilities.amax(1).mean().item() == pytest.approx(6 / 7, abs=0.04)


def test_aligned_digits_are_never_moved_and_parts_of_photographs_are():
    digits = load_digits()
    assert Likeness(pool_of(torch.tensor(digits.images[:, None]), digits.target)).choice() == "swap"
    found = vprobe.stand_ins(patches(400))
    assert found.check.passed and found.name == "moved,band"
    assert Likeness(pool_of(*patches(400))).choice() == "mirrored-band"
    assert vprobe.stand_ins((torch.tensor(digits.images[:400, None]).float(), digits.target[:400])).name == "halves"
    assert found.trials["mirrored-band"]["traceability"] < found.trials["swap"]["traceability"]


def test_no_mirror_where_the_class_is_a_direction():
    x, _ = patches()
    labels = torch.arange(600) // 2 % 2
    slope = (2 * labels - 1)[:, None, None, None] * torch.linspace(-0.5, 0.5, 16)
    assert Likeness(pool_of(x, labels)).is_symmetric() and not Likeness(pool_of(x + slope, labels)).is_symmetric()


def test_the_probe_guesses_between_like_samples_and_sees_a_shift():
    (x, y), (again, _) = blobs(2000), blobs(2000, seed=1)
    trials = Likeness(pool_of(x, y))
    real = trials.pool.read(torch.arange(2000))
    fresh = again[torch.arange(2000) // 3 * 3 % 1998 + trials.pool.labels]
    assert trials._accuracy(real, real.with_values(fresh)) == pytest.approx(0.5, abs=0.05)
    # Two unit Gaussians whose means are 2 apart can be told with probability Φ(1).
    assert trials._accuracy(real, real.with_values(fresh + 2 * torch.eye(6)[0])) == pytest.approx(0.841, abs=0.05)


@pytest.mark.parametrize("name", ["swap", "near"])
def test_columns_keep_their_range_and_counts_stay_whole(name):
    x, y = blobs()
    x = torch.cat([x * 1000, (x[:, :1] > 0).float(), (3 * x[:, 1:2]).round(), torch.full((120, 1), 0.5)], 1)
    made = as_tensor(vprobe.stand_ins((x, y), name).made.examples, torch.arange(480))
    assert (made >= x.amin(0)).all() and (made <= x.amax(0)).all()
    assert torch.equal(made[:, 6:8], made[:, 6:8].round()) and (made[:, 8] == 0.5).all()


@pytest.mark.parametrize("name", ["reframe", "mix"])
def test_sentences_mostly_keep_their_class_and_are_never_longer_than_the_longest(name):
    made = vprobe.stand_ins(reviews(), name).made
    texts = [text for [text] in made.examples.inputs.tuples()]
    sources = made.sources.inputs.tuples()
    lengths, before = np.array([[len(a.split()), len(b.split())] for a, [b] in zip(texts, sources, strict=True)]).T
    assert (before <= lengths).all() and lengths.max() == before.max()
    assert (lengths > before).any() == (name == "reframe")
    assert sum(text != source for text, [source] in zip(texts, sources, strict=True)) > 0.9 * len(texts)
    classes = [sorted(CUES)[label] for label in made.examples.labels]
    every = {cue for own in CUES.values() for cue in own}
    cues = [
        word in CUES[own] for text, own in zip(texts, classes, strict=True) for word in text.split() if word in every
    ]
    assert np.mean(cues) > 0.8


def test_sentences_are_reframed_and_codes_of_one_length_keep_their_columns():
    assert vprobe.stand_ins(reviews()).name == "reframe"
    codes = 10 * torch.arange(4) + torch.randint(10, (200, 4), generator=torch.Generator().manual_seed(0))
    found = vprobe.stand_ins((codes, torch.arange(200) % 2))
    assert found.name.startswith("swap")
    assert (as_tensor(found.made.examples, torch.arange(800)) // 10 == torch.arange(4)).all()


def test_pairs_stay_pairs_and_get_a_warning():
    table = reviews().assign(premise=reviews(seed=1).text).rename(columns={"text": "hypothesis"})
    made = vprobe.stand_ins(table).made
    assert len(made.examples.inputs.lists) == 2 and all(map(all, made.examples.inputs.lists))
    assert "may not keep their labels" in made.notes[0].text


def test_work_is_bounded_however_many_examples_there_are(monkeypatch):
    monkeypatch.setattr("vprobe.groups.grouping.MOST_STAND_INS", 100)
    monkeypatch.setattr("vprobe.standins.pool.MOST_BYTES", 90 * 6 * 4)
    sizes, cdist = [], torch.cdist
    monkeypatch.setattr(torch, "cdist", lambda a, b: sizes.append(len(b)) or cdist(a, b))
    assert len(vprobe.stand_ins(blobs(5000)).made.examples) == 90 and max(sizes) == 100


def test_one_endless_text_does_not_widen_the_batches():
    table = reviews()
    table.loc[5, "text"] = " ".join(f"word{number}" for number in range(300_000))
    made = vprobe.stand_ins(table).made
    assert made.source_rows.tolist() == [row for row in range(len(table)) if row != 5]
    assert max(len(text) for text in made.examples.inputs.lists[0]) < 1000
