import hashlib
import io
import itertools
import pickle
import struct
import urllib.request
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from torchvision import datasets

from tests.made import as_tensor, pictures, save_folders, save_npz
from vprobe.data import datasets as streams
from vprobe.data import examples, named, objects
from vprobe.data.labels import with_label_noise
from vprobe.data.loading import load_data
from vprobe.data.numbering import renumbered, usual_orders
from vprobe.data.reader import read_indices
from vprobe.errors import InputError
from vprobe.inputs.preprocess import Preprocess


def contents(part, preprocess=None):
    return sorted((int(y), x.sum().item()) for x, y in zip(as_tensor(part, None, preprocess), part.labels, strict=True))


def test_npz_folders_parquet_and_a_callable_hold_the_same(tmp_path):
    images, labels = pictures()
    encoded = []
    for image in images:
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(buffer := io.BytesIO(), "PNG")
        encoded.append({"bytes": buffer.getvalue(), "path": None})
    pd.DataFrame({"img": encoded, "label": 5 * labels.numpy()}).to_parquet(tmp_path / "train.parquet")
    (tmp_path / "own.py").write_text(
        "from tests.made import pictures\ndef data():\n    x, y = pictures()\n    return x / 255, y\n"
    )
    expected = contents(load_data(str(save_npz(tmp_path / "a.npz"))).train)
    for source in (save_folders(tmp_path / "folders"), tmp_path / "train.parquet", f"{tmp_path}/own.py:data"):
        np.testing.assert_allclose(contents(load_data(str(source)).train), expected, rtol=1e-5)


def test_untidy_folders(tmp_path):
    root = save_folders(tmp_path)
    for name in ("train/ant/.DS_Store", "train/ant/Thumbs.db", "train/notes.txt", "train/ant/._000.png"):
        (root / name).write_text("stray")
    Image.new("L", (20, 9), 255).save(root / "train/ant/GREY.PNG")
    Image.new("RGBA", (5, 5), (255, 0, 0, 255)).save(root / "train/bee/alpha.png")
    (root / "train/aardvark").mkdir()
    Image.new("RGB", (8, 8)).save(root / "train/aardvark/only.JPG")
    data = load_data(str(root))
    assert data.class_names == ("aardvark", "ant", "bee", "cat")
    assert data.train.labels.bincount().tolist() == [1, 21, 21, 20]
    assert data.test.labels.unique().tolist() == [1, 2, 3]
    assert {(1, 192.0), (2, 64.0)} <= set(contents(data.train, Preprocess(size=8, channels=3)))
    (root / "train/cat/002.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"002\.png: unreadable image"):
        contents(load_data(str(root)).train, Preprocess(size=8))


def test_labels_that_skip_numbers_fit_either_kind_of_head(tmp_path):
    np.savez(tmp_path / "a.npz", features=np.eye(4), labels=[0, 2, 5, 5])
    data = load_data(str(tmp_path / "a.npz"))
    for outputs, labels in ((3, [0, 1, 2, 2]), (6, [0, 2, 5, 5])):
        assert [renumbered(data, order).train.labels.tolist() for order in usual_orders(data, outputs, (), False)] == [
            labels
        ]
    with pytest.raises(InputError, match=r"4 classes and .* has 3"):
        usual_orders(data, 4, (), False)


def test_official_formats(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32), dtype=np.uint8)
    monkeypatch.setattr(datasets.SVHN, "_check_integrity", lambda self: True)
    monkeypatch.setattr(datasets.CIFAR100, "_load_meta", lambda self: None)
    (tmp_path / "cifar-100-python").mkdir()
    (tmp_path / "FashionMNIST/raw").mkdir(parents=True)
    for part, idx in (("train", "train"), ("test", "t10k")):
        savemat(tmp_path / f"{part}_32x32.mat", {"X": pixels.transpose(2, 3, 1, 0), "y": np.array([[10], [3]])})
        content = pickle.dumps({"data": pixels.reshape(2, -1), "fine_labels": [0, 3]})
        (tmp_path / "cifar-100-python" / part).write_bytes(content)
        monkeypatch.setattr(datasets.CIFAR100, f"{part}_list", [(part, hashlib.md5(content).hexdigest())])
        (tmp_path / f"FashionMNIST/raw/{idx}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, 2, 28, 28) + pixels[:, 0, :28, :28].tobytes()
        )
        (tmp_path / f"FashionMNIST/raw/{idx}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, 2) + bytes([0, 3])
        )
    for name, expected in (("svhn", pixels), ("cifar100", pixels), ("fashion-mnist", pixels[:, :1, :28, :28])):
        data = load_data(name, tmp_path)
        assert data.test.labels.tolist() == [0, 3]
        np.testing.assert_allclose(as_tensor(data.train, torch.arange(2)), expected / 255, atol=1e-6)


@pytest.fixture
def no_network(monkeypatch):
    def refuse(*_, **__):
        raise URLError("no network")

    monkeypatch.setattr(urllib.request, "urlopen", refuse)


def test_a_changed_cifar_file_is_not_unpickled(tmp_path, no_network):
    (tmp_path / "cifar-100-python").mkdir()
    for part in ("train", "test"):
        content = pickle.dumps({"data": np.zeros((2, 3072), np.uint8), "fine_labels": [0, 3]})
        (tmp_path / "cifar-100-python" / part).write_bytes(content)
    with pytest.raises(InputError, match="missing or damaged"):
        load_data("cifar100", tmp_path)


def test_without_a_network_the_message_says_what_to_put_where(tmp_path, no_network):
    with pytest.raises(InputError, match=rf"cifar-10-python\.tar\.gz.*{tmp_path}"):
        load_data("cifar10", tmp_path)


def test_the_overlay_keeps_the_image_class_and_draws_the_digit(tmp_path, monkeypatch):
    sets = {
        "cifar10": (torch.zeros(4, 3, 32, 32).byte(), torch.tensor([9, 8, 7, 6])),
        "mnist": (torch.arange(5).byte().view(5, 1, 1, 1).expand(5, 1, 28, 28), torch.arange(5)),
    }
    monkeypatch.setattr(named, "_stored_split", lambda name, *_: sets[name])
    images, digits = (load_data(name, tmp_path).train for name in ("cifar10+mnist", "cifar10+mnist-digit"))
    assert images.labels.tolist() == [9, 8, 7, 6]
    assert (255 * as_tensor(images, torch.arange(4))[:, 2, 16, 16]).round().tolist() == digits.labels.tolist()


def test_too_many_examples_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MOST_EXAMPLES", 10)
    with pytest.raises(InputError, match="over the limit"):
        load_data(str(save_npz(tmp_path / "a.npz")))
    # Its first row would be refused too, if it were read.
    pd.DataFrame({"a": ["word"] * 11, "label": 0}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="11 examples is over the limit"):
        load_data(str(tmp_path / "t.parquet"))


def test_nan_in_an_npz_is_named(tmp_path):
    x = np.ones((2000, 3))
    np.savez(tmp_path / "a.npz", x_train=x, y_train=np.arange(2000) % 2, x_test=x * (x[:, :1] > 0), y_test=x[:, 0])
    assert len(load_data(str(tmp_path / "a.npz")).test) == 2000
    x[1500, 1] = np.nan
    np.savez(tmp_path / "a.npz", x_train=x[:4], y_train=[0, 1, 0, 1], x_test=x, y_test=np.ones(2000))
    with pytest.raises(InputError, match=r"a\.npz: x_test, the test split, has NaN .* row 1500"):
        load_data(str(tmp_path / "a.npz"))


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, example, count=None):
        self.example, self.count = example, count

    def __iter__(self):
        return ((self.example(row), row % 2) for row in itertools.islice(itertools.count(), self.count))


@pytest.mark.parametrize(
    "example", [lambda row: torch.ones(3), lambda row: torch.ones(1 + row % 3).long(), lambda row: f"word {row}"]
)
def test_an_endless_stream_is_refused(monkeypatch, example):
    monkeypatch.setattr(streams, "ENDLESS_EXAMPLES", 300)
    with pytest.raises(InputError, match="seems endless"):
        objects.as_data(Stream(example), None)


def test_a_long_stream_that_states_its_length_is_read(monkeypatch):
    monkeypatch.setattr(streams, "ENDLESS_EXAMPLES", 300)
    monkeypatch.setattr(Stream, "__len__", lambda self: self.count, raising=False)
    train = objects.as_data(Stream(lambda row: torch.tensor([row, 0.0]), 700), None).train
    assert as_tensor(train, train.rows)[:, 0].tolist() == list(range(700))


SPAWNING = """import torch
from torch.utils.data import DataLoader, IterableDataset
class Own(IterableDataset):
    def __iter__(self): return ((torch.full((3,), float(row)), row % 2) for row in range(20))
def data(): return DataLoader(Own(), 4, num_workers=1, multiprocessing_context="spawn", persistent_workers=True)
"""


def test_a_files_loader_with_spawned_workers(tmp_path):
    (tmp_path / "spawning.py").write_text(SPAWNING)
    train = load_data(f"{tmp_path}/spawning.py:data").train
    assert as_tensor(train, train.rows)[:, 0].tolist() == list(range(20))


@pytest.mark.parametrize("labels", [torch.tensor([[1, 1], [0, 1], [0, 0]]), [[0, 2], [1], []]])
def test_several_labels_an_example_are_refused(labels):
    with pytest.raises(InputError, match="Multi-label models are not supported"):
        objects.as_data((torch.eye(3), labels), None)


def test_test_data_alone_is_refused():
    with pytest.raises(InputError, match="training data is None"):
        objects.as_data(None, (torch.eye(2), [0, 1]))


def test_label_noise_changes_exactly_its_share():
    data = load_data("digits")
    assert (with_label_noise(data, 0.25).train.labels != data.train.labels).sum() == 250


@pytest.mark.parametrize("text", ["4\n1\n7\n", "[4, 1, 7]", "\ufeffindex\r\n4\r\n1\r\n7\r\n", "4,1,7", "4.0e+00\n1\n7"])
def test_indices(tmp_path, text):
    (tmp_path / "i.txt").write_bytes(text.encode())
    assert read_indices(tmp_path / "i.txt", 8).tolist() == [1, 4, 7]


@pytest.mark.parametrize("text", ["", "1\n1", "8", "-1", "0.5", "0,4\n1,5", "[1, 2"])
def test_bad_indices(tmp_path, text):
    (tmp_path / "i.txt").write_text(text)
    with pytest.raises(InputError, match=r"i\.txt"):
        read_indices(tmp_path / "i.txt", 8)
