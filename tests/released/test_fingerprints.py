"""The hashes that release 0.2 gave to data. A zoo refuses to resume, and a record is not reused, if one changes.

The data comes from NumPy's frozen generator, and images are uncompressed, so every machine writes the same bytes.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.dummy import DummyClassifier
from torch import nn
from torch.utils.data import TensorDataset

import vprobe
from zoo.sweep import Sweep

LABELS = np.arange(24) % 3
NAMES = np.array(["ant", "bee", "cat"])[LABELS]
PIXELS = np.random.RandomState(0).randint(256, size=(24, 8, 8, 3)).astype(np.uint8)
FLOATS = np.random.RandomState(1).random_sample((24, 4)) * [1, 1e-3, 1e3, -7]
NUMBERS = pd.DataFrame(FLOATS[:, :3], columns=["a", "b", "c"]).assign(count=np.arange(24) ** 2 % 17)
WORDS = NUMBERS.assign(
    a=NUMBERS.a.mask(NUMBERS.index % 5 == 0), colour=["red", "green", None, "blue", "red", "grey"] * 4
)
SENTENCES = [f"The {name} saw {row} crumbs in a café, and left." for row, name in enumerate(NAMES)]
MODELS = """
import numpy, pandas, sklearn.dummy, torch

def linear(inputs, classes=3):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(inputs, classes))

def bag():
    return torch.nn.Sequential(torch.nn.EmbeddingBag(64, 4, padding_idx=0), torch.nn.Linear(4, 3))

def tokenize(sentence):
    return [len(word) for word in sentence.split()]

def estimator():
    columns = pandas.DataFrame(numpy.zeros((3, 5)), columns=["a", "b", "c", "count", "colour"])
    return sklearn.dummy.DummyClassifier().fit(columns, ["ant", "bee", "cat"])
"""


def linear(inputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 3))


def bitmap(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "BMP")
    return file.getvalue()


def measured(data, network, **flags):
    torch.save(network.state_dict(), "model.pt")
    [record] = vprobe.measure_files("model.pt", data, flags, measures="none")
    return record


def with_network(data, inputs, **flags):
    return measured(data, linear(inputs), model="nets.py:linear", model_args={"inputs": inputs}, **flags)


def of_images(data, **flags):
    return with_network(data, 192, normalize="half", input_size="8", classes="ant,bee,cat", **flags)


def of_rows(data, **flags):
    return with_network(data, 4, scaler="none", **flags)


def with_estimator(data):
    [record] = vprobe.measure_files([], data, {"model": "nets.py:estimator"}, measures="none")
    return record


def image_folder():
    for row, (pixels, name) in enumerate(zip(PIXELS, NAMES, strict=True)):
        folder = Path("images", "train" if row < 18 else "test", name)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{row:02}.bmp").write_bytes(bitmap(pixels))
    return of_images("images")


def image_arrays():
    np.savez("images.npz", x_train=PIXELS[:18], y_train=LABELS[:18], x_test=PIXELS[18:], y_test=LABELS[18:])
    return with_network("images.npz", 192, normalize="half", input_size="8")


def image_parquet():
    images = [{"bytes": bitmap(pixels), "path": None} for pixels in PIXELS]
    pd.DataFrame({"image": images, "label": NAMES}).to_parquet("images.parquet")
    return of_images("images.parquet")


def feature_arrays():
    np.savez("features.npz", x=FLOATS, y=LABELS)
    return of_rows("features.npz")


def numeric_csv(**flags):
    NUMBERS.assign(label=LABELS).to_csv("numbers.csv", index=False, float_format="%.17g")
    return of_rows("numbers.csv", **flags)


def first_rows_of_a_csv():
    return numeric_csv(train_size=18)


def numeric_parquet():
    NUMBERS.astype({"b": "float32"}).assign(label=LABELS).to_parquet("numbers.parquet")
    return of_rows("numbers.parquet")


def csv_with_words_and_empty_cells():
    Path("tables").mkdir()
    table = WORDS.assign(label=NAMES)
    table[:18].to_csv("tables/train.csv", index=False)
    table[:17:-1].to_csv("tables/test.csv", index=False)
    return with_estimator("tables")


def parquet_with_categories():
    WORDS.astype({"colour": "category"}).assign(label=NAMES).to_parquet("words.parquet")
    return with_estimator("words.parquet")


def text_table():
    pd.DataFrame({"text": SENTENCES, "label": LABELS}).to_csv("texts.csv", index=False)
    bag = nn.Sequential(nn.EmbeddingBag(64, 4, padding_idx=0), nn.Linear(4, 3))
    return measured("texts.csv", bag, model="nets.py:bag", tokenizer="nets.py:tokenize")


def digits():
    flags = {"model": "nets.py:linear", "model_args": {"inputs": 64, "classes": 10}, "normalize": "half"}
    return measured("digits", nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), input_size="8", **flags)


def zoo_with_noisy_labels():
    settings = 'data = "digits"', "train_size = 30", "label_noise = 0.2", 'architecture = "mlp"', "width = 4"
    Path("grid.toml").write_text("\n".join([*settings, "z_dim = 4", "max_epochs = 1"]))
    [run] = Sweep("grid.toml", measure=False).train()
    return vprobe.Record.load(f"results/{run}/record.json")


def tensors():
    x, y = torch.tensor(FLOATS).float(), torch.tensor(LABELS)
    return vprobe.measure(linear(4), (x[:18], y[:18]), (x[18:], y[18:]), measures="none")


def dataset():
    images = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 256
    return vprobe.measure(linear(192), TensorDataset(images, torch.tensor(LABELS)), measures="none")


def numeric_dataframe():
    return vprobe.measure(linear(4), (NUMBERS, LABELS), measures="none")


def dataframe_with_words():
    return vprobe.measure(DummyClassifier().fit(WORDS, NAMES), (WORDS, NAMES), measures="none")


# The record's `data.fingerprint`, `identity.train` and `identity.test`.
FINGERPRINTS = {
    image_folder: ("fd78b3f1b252122e", "63c641cfb34e0012", "e457516b286603b9"),
    image_arrays: ("027478fb4a0329ba", "e9cb88ed354f8b3b", "9a1d2cee7d461feb"),
    image_parquet: ("679e333272f02141", "53296fc6707b5fe3", None),
    feature_arrays: ("e052ed89b8ea03e1", "1430d9ccacadb3f4", None),
    numeric_csv: ("acc77d77e4aee0b3", "2bd58a2b9dfa745d", None),
    first_rows_of_a_csv: ("38301d1adf94e0c4", "949e1aba7c170f5d", None),
    numeric_parquet: ("acc77d77e4aee0b3", "2bd58a2b9dfa745d", None),
    csv_with_words_and_empty_cells: ("55348a8056bb7808", "13060c14561ad6b5", "501ee0eccb8868ed"),
    parquet_with_categories: ("21040d49f2232bd3", "f378f9e5a4816ee2", None),
    text_table: ("e05d5cb710eeee4a", "0192c0492ec4aafe", None),
    digits: ("f7f6220d7f58cc13", "af0209aebd55f86d", "6bb704f786b84393"),
    zoo_with_noisy_labels: ("e3cb3a2dda009882", "6236eae0151a4de5", "6bb704f786b84393"),
    tensors: ("d1b9230c80d161e6", "d1b9230c80d161e6", "d597cd32d8f45477"),
    dataset: ("aa6d36b0806d3281", "aa6d36b0806d3281", None),
    numeric_dataframe: ("2bd58a2b9dfa745d", "2bd58a2b9dfa745d", None),
    dataframe_with_words: ("f378f9e5a4816ee2", "f378f9e5a4816ee2", None),
}


@pytest.mark.parametrize("measure_it", FINGERPRINTS, ids=lambda function: function.__name__)
def test_data_keeps_its_fingerprints(measure_it, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nets.py").write_text(MODELS)
    record = measure_it()
    assert (record.data.fingerprint, record.identity.train, record.identity.test) == FINGERPRINTS[measure_it]
