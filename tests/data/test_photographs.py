"""Image files at their real size: how often they are decoded, what is kept, and what is made of transparency."""

import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits, load_sample_image
from torch import nn
from torchvision import transforms

import vprobe
from tests.made import fitted, small_resnet
from vprobe.inputs import image_stores
from vprobe.inputs.base import CPU
from vprobe.inputs.preprocess import Preprocess


@pytest.fixture
def decodings(monkeypatch):
    """The content, the result's size and the thread of each decoding."""
    seen, decoded = [], image_stores.decoded

    def watched(content, side):
        image = decoded(content, side)
        seen.append((hash(content), image.size, threading.get_ident()))
        return image

    monkeypatch.setattr(image_stores, "decoded", watched)
    return seen


def test_a_camera_photograph_is_decoded_once_and_reduced(cli, decodings):
    photograph = Image.fromarray(load_sample_image("china.jpg"))
    for number in range(9):
        Path(f"photos/{number % 3}").mkdir(parents=True, exist_ok=True)
        photograph.rotate(number).resize((2800, 2100), Image.NEAREST).save(f"photos/{number % 3}/{number}.jpg")
    torch.save(small_resnet().state_dict(), "model.pt")
    flags = "--arch", "resnet8", "--normalize", "half", "--input-size", 48, "--crop", 0.875, "--decode", "plain"
    cli("rank", "model.pt", "--data", "photos", *flags)
    assert list(Counter(content for content, *_ in decodings).values()) == [1] * 9
    assert {size for _, size, _ in decodings} == {(700, 525)}


def test_a_reduced_decoding_gives_nearly_torchvisions_pixels(tmp_path):
    tiles = np.tile(load_sample_image("china.jpg"), (5, 5, 1))
    Image.fromarray(tiles).save(tmp_path / "large.jpg", quality=90)
    steps = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()])
    theirs = steps(Image.open(tmp_path / "large.jpg")).float()
    ours = image_stores.ImageFiles(tmp_path, ["large.jpg"]).read(torch.arange(1), Preprocess(size=224, crop=0.875), CPU)
    assert (ours[0] - theirs).abs().mean() < 1.5 and (ours[0] - theirs).std() < 0.04 * theirs.std()


def test_nearest_takes_pillows_pixels():
    image = load_sample_image("china.jpg")[:160, :200]
    ours = Preprocess(size=(48, 60), interpolation="nearest").reshape(torch.tensor(image).permute(2, 0, 1)[None])
    assert np.array_equal(ours[0].permute(1, 2, 0), Image.fromarray(image).resize((60, 48), Image.NEAREST))


def test_large_images_are_decoded_in_threads_and_other_shapes_make_room(tmp_path, monkeypatch, decodings):
    for number in range(8):
        Image.new("RGB", (100, 100), (number, 0, 0)).save(tmp_path / f"{number}.png")
    monkeypatch.setattr(image_stores, "MOST_KEPT_BYTES", 8 * 3 * 50 * 50)
    monkeypatch.setattr(image_stores, "MOST_DECODED_PIXELS", 0)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    store = image_stores.ImageFiles(tmp_path, [f"{number}.png" for number in range(8)])
    for size in (50, 40, 40, 50):
        assert store.read(torch.arange(8), Preprocess(size=size), CPU)[:, 0, 0, 0].tolist() == list(range(8))
    store.read(torch.arange(8), Preprocess(size=50), CPU)
    assert sum(kept.nbytes for kept in store._by_framing.values()) <= image_stores.MOST_KEPT_BYTES
    assert len(decodings) == 24 and threading.get_ident() not in {thread for *_, thread in decodings}


def test_kept_images_of_other_sizes_are_still_told_apart(tmp_path):
    for number, side in enumerate((8, 9)):
        Image.new("RGB", (side, side)).save(tmp_path / f"{number}.png")
    store = image_stores.ImageFiles(tmp_path, ["0.png", "1.png"])
    assert [store.read(torch.tensor([row]), Preprocess(), CPU).shape[2] for row in (0, 1, 0)] == [8, 9, 8]
    with pytest.raises(vprobe.InputError, match=r"1.png has size \(9, 9\)"):
        store.read(torch.arange(2), Preprocess(), CPU)


@pytest.fixture
def drawings(cli):
    """Black ink, of which one file in ten is transparent; and the flags of a network that saw those on white."""
    digits = load_digits()
    ink, labels = (digits.images[:300] * 255 / 16).astype(np.uint8), digits.target[:300]
    for number, darkness in enumerate(ink):
        image = Image.fromarray(255 - darkness).convert("RGB")
        if number % 10 == 0:
            image = Image.new("RGBA", (8, 8))
            image.putalpha(Image.fromarray(darkness))
        Path(f"images/{labels[number]}").mkdir(parents=True, exist_ok=True)
        image.save(f"images/{labels[number]}/{number}.png")
    x = (1 - torch.tensor(ink)[:, None] / 255).expand(-1, 3, -1, -1)
    model = fitted(nn.Sequential(nn.Flatten(), nn.Linear(192, 10)), x, torch.tensor(labels), steps=200)
    torch.save(model.state_dict(), "model.pt")
    Path("nets.py").write_text("from torch.nn import *\nnet = lambda: Sequential(Flatten(), Linear(192, 10))")
    flags = {"model": "nets.py:net", "normalize": "none", "input_size": 8}
    return flags, nn.functional.cross_entropy(model(x), torch.tensor(labels)).item()


def test_transparent_images_are_named_and_can_be_laid_on_white(drawings):
    flags, loss = drawings
    with pytest.raises(vprobe.InputError, match=r"--decode white.*transparent"):
        vprobe.resolve("model.pt", "images", flags)
    [record] = vprobe.measure_files("model.pt", "images", flags | {"decode": "white"}, measures="entropy")
    assert record.train.loss == pytest.approx(loss, rel=1e-3) and not record.notes


def test_transparency_that_the_model_does_not_settle_gets_a_warning(drawings):
    flags, _ = drawings
    torch.save({"1.weight": torch.zeros(10, 192), "1.bias": torch.zeros(10)}, "model.pt")
    assert [note.code for note in vprobe.resolve("model.pt", "images", flags)[0].notes] == ["transparency"]
