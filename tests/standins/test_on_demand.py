"""Stand-ins for images are made when they are read, and are the same however they are read."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import vprobe
from tests.made import image_data, pictures
from vprobe.inputs.base import CPU, Preparation
from vprobe.inputs.on_demand import OnDemand
from vprobe.inputs.preprocess import Preprocess
from vprobe.standins import image_generators
from vprobe.standins.images import ImagePool
from vprobe.standins.making import make
from vprobe.standins.sampling import pool_of


def pool_at(side, examples=12):
    train = image_data(*pictures(examples, side)).train
    return pool_of(train, train.inputs.coding(Preparation(Preprocess(size=side))))


@pytest.fixture
def made_shapes(monkeypatch):
    """The shape of each batch of stand-ins that is made."""
    shapes, generated = [], ImagePool._generated

    def watched(*arguments):
        batch = generated(*arguments)
        shapes.append(batch.values.shape)
        return batch

    monkeypatch.setattr(ImagePool, "_generated", watched)
    return shapes


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=8), max_size=6), st.integers(0, 12))
def test_any_reading_gives_each_row_its_own_value_within_the_room(readings, room):
    values = OnDemand(lambda rows, _: rows[:, None].byte(), 10, most_numbers=room)
    for rows in readings:
        assert values.read(torch.tensor(rows), CPU)[:, 0].tolist() == rows and values.nbytes <= room


@pytest.mark.parametrize("recipe", [*image_generators.IMAGE_GENERATORS, "crop,halves"])
def test_a_stand_in_does_not_depend_on_which_others_are_read(recipe):
    whole, singly = (make(pool_at(16), recipe, 48, 0).examples.inputs for _ in range(2))
    order = torch.randperm(48)
    alone = torch.cat([singly.take(row).pixels(Preprocess()) for row in order.split(1)])
    assert (alone.int() - whole.take(order).pixels(Preprocess())).abs().max() <= 1
    assert len(alone.unique(dim=0)) > (12 if "mean" in recipe else 47)


def test_the_affine_places_are_torchs():
    entries, images = list(torch.randn(6, 4)), torch.empty(4, 3, 5, 7)
    theirs = functional.affine_grid(torch.stack(entries, 1).view(4, 2, 3), images.shape, align_corners=False)
    torch.testing.assert_close(image_generators._affine_places(entries, images).permute(0, 2, 3, 1), theirs)


def test_only_what_is_read_is_made_once_and_no_larger_than_the_model_needs(made_shapes):
    inputs = make(pool_at(256), "halves", 48, 0).examples.inputs.take(torch.arange(5))
    assert not made_shapes
    small, again, large = (inputs.pixels(Preprocess(size=size)) for size in (32, 32, 256))
    assert made_shapes == [(5, 3, 160, 160), (5, 3, 256, 256)] and torch.equal(small, again)
    assert (Preprocess(size=32).reshape(large).float() - small).abs().mean() < 1


def test_assess_and_a_lone_leader_stop_at_enough_stand_ins(made_shapes):
    pixels, labels = pictures(1500, side=4)
    train, model = (pixels / 255, labels), nn.Sequential(nn.Flatten(), nn.Linear(48, 3))
    assert vprobe.assess(model, train, stand_ins="halves").examples == 2000
    made_shapes.clear()
    [entry] = vprobe.rank({"only": model}, train=train, stand_ins="halves")
    assert entry.stand_ins_seen == 3000 and sum(shape[0] for shape in made_shapes) < 3100


def test_a_rare_class_gets_enough_stand_ins_for_its_recall():
    pixels, _ = pictures(1500, side=4)
    train, model = (pixels / 255, (torch.arange(1500) < 15).long()), nn.Sequential(nn.Flatten(), nn.Linear(48, 2))
    assert vprobe.assess(model, train, stand_ins="halves").examples == 5000


def test_a_rare_class_keeps_its_sources_where_large_images_allow_few(monkeypatch):
    monkeypatch.setattr("vprobe.standins.images.NUMBERS_IN_SOURCES", 0)
    monkeypatch.setattr("vprobe.standins.images.FEWEST_SOURCES", 40)
    pixels, labels = pictures(140, side=4)
    for rare, fewest, most in (0, 45, 100), (4, 100, 140):
        made = vprobe.stand_ins((pixels / 255, labels.where(torch.arange(140) >= rare, 3)), "halves").made
        assert fewest <= len(made.source_rows) <= most and (made.examples.labels == 3).sum() == rare * made.copies


def test_beyond_a_limit_a_stand_in_is_kept_only_once_it_is_read_again():
    made = []
    values = OnDemand(lambda rows, _: made.extend(rows.tolist()) or rows[:, None], 4, most_at_first=2)
    for rows in torch.arange(4).split(2) * 3:
        values.read(rows, CPU)
    assert made == [0, 1, 2, 3, 2, 3]


def test_threads_change_no_stand_in_and_leave_the_count_of_threads():
    def made():
        pool = pool_at(200)
        inputs = make(pool, "moved,halves", 48, 0).examples.inputs
        return inputs.pixels(Preprocess()), pool.features(inputs)

    alone = made()
    torch.set_num_threads(2)
    try:
        torch.testing.assert_close(made(), alone)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
