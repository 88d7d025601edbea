"""The accuracy on version 5 of the stand-ins, for each kind of data. A change to these needs a new version.

Every model is fitted in closed form, and is far from both chance and perfection, so other stand-ins move its score.
The tolerance lets a few answers flip where another CPU rounds otherwise.
"""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import vprobe

EXAMPLES, VOCABULARY, TOLERANCE = 180, 256, 0.005
LABELS = np.arange(EXAMPLES) % 3


def noisy(shape, signal, seed=0, labels=LABELS):
    """A pattern for each class, under noise of deviation 1."""
    patterns = np.random.RandomState(99).randn(3, *shape)
    return signal * patterns[labels] + np.random.RandomState(seed).randn(len(labels), *shape)


def ridge(features, labels=LABELS):
    """A linear layer that is fitted to one-hot labels by least squares."""
    x = np.asarray(features, float).reshape(len(labels), -1)
    centred = x - x.mean(0)
    weights = np.linalg.solve(centred.T @ centred + np.eye(x.shape[1]), centred.T @ np.eye(3)[labels])
    layer = nn.Linear(x.shape[1], 3)
    layer.load_state_dict({"weight": torch.tensor(10 * weights.T), "bias": torch.tensor(-10 * x.mean(0) @ weights)})
    return layer


def pixels():
    """Bytes of shape (examples, 8, 8, 3), with coarse shapes and fine noise."""
    coarse = noisy((4, 4, 3), 0.25).repeat(2, 1).repeat(2, 2)
    return (128 + 25 * coarse + 10 * noisy((8, 8, 3), 0, seed=1)).clip(0, 255).astype(np.uint8)


def normalized_images():
    return torch.tensor(pixels()).permute(0, 3, 1, 2) / 127.5 - 1


def sentences():
    """Fillers, and words of which each class prefers a third."""
    chance = np.random.RandomState(0)
    fillers = ["the", "a", "of", "and", "is", "it"]
    words = [start + end for start in ("ba", "do", "fi", "gu", "ke", "lo") for end in ("mar", "nel", "pit", "rus", "v")]

    def word(label):
        kind = chance.random_sample()
        return chance.choice(fillers if kind < 0.4 else words[label::3] if kind < 0.6 else words)

    return [" ".join(word(label) for _ in range(chance.randint(6, 13))) for label in LABELS]


def tokenize(sentence):
    return [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in sentence.split()]


def padded_tokens():
    return nn.utils.rnn.pad_sequence([torch.tensor(tokenize(text)) for text in sentences()], batch_first=True)


def bag_of_words():
    counts = nn.EmbeddingBag.from_pretrained(torch.eye(VOCABULARY), mode="sum", padding_idx=0)
    return nn.Sequential(counts, ridge(counts(padded_tokens())))


def gap_score(model, inputs, **options):
    return vprobe.measure(model, (inputs, LABELS), measures="gap_score", **options).measures["gap_score"]


def of_raw_images():
    np.savez("images.npz", x=pixels(), y=LABELS)
    Path("nets.py").write_text("from torch.nn import *\ndef build(): return Sequential(Flatten(), Linear(192, 3))")
    torch.save(nn.Sequential(nn.Flatten(), ridge(normalized_images())).state_dict(), "model.pt")
    flags = {"model": "nets.py:build", "normalize": "half", "input_size": "8"}
    [record] = vprobe.measure_files("model.pt", "images.npz", flags, measures="gap_score")
    return record.measures["gap_score"]


def of_preprocessed_images():
    return gap_score(nn.Sequential(nn.Flatten(), ridge(normalized_images())), normalized_images())


def of_images_by_band():
    return gap_score(nn.Sequential(nn.Flatten(), ridge(normalized_images())), normalized_images(), stand_ins="band")


def of_rows_for_a_network():
    rows = torch.tensor(noisy((12,), 0.4)).float()
    return gap_score(ridge(rows), rows)


def of_a_dataframe_for_an_estimator():
    values = noisy((6,), 0.6)
    table = pd.DataFrame(values[:, :3], columns=["a", "b", "c"])
    table["count"] = (5 + 2 * values[:, 3]).round().astype(int)
    table["size"] = pd.cut(values[:, 4], [-np.inf, -0.5, 0.5, np.inf], labels=["small", "middling", "large"])
    table["colour"] = np.where(values[:, 5] > 0, "red", "green")
    encoder = make_column_transformer((OneHotEncoder(drop="first"), ["size", "colour"]), remainder="passthrough")
    return gap_score(make_pipeline(encoder, LinearDiscriminantAnalysis()).fit(table, LABELS), table)


def of_sentences_for_a_network():
    return gap_score(bag_of_words(), sentences(), tokenizer=tokenize)


def of_sentences_for_a_pipeline():
    return gap_score(make_pipeline(CountVectorizer(), MultinomialNB()).fit(sentences(), LABELS), sentences())


def of_padded_tokens():
    return gap_score(bag_of_words(), padded_tokens())


def of_sequences_of_vectors():
    sequences = torch.tensor(noisy((10, 4), 0.25)).float()
    return gap_score(nn.Sequential(nn.Flatten(), ridge(sequences)), sequences)


# The generator and labels that are chosen, and the accuracy on their stand-ins.
SCORES = {
    of_raw_images: ("mirrored-band,band", 0.6431),
    of_preprocessed_images: ("mirrored-band,band", 0.6597),
    of_images_by_band: ("band", 0.7472),
    of_rows_for_a_network: ("swap+hinted", 0.7943),
    of_a_dataframe_for_an_estimator: ("swap+hinted", 0.7934),
    of_sentences_for_a_network: ("reframe", 0.7000),
    of_sentences_for_a_pipeline: ("reframe", 0.7056),
    of_padded_tokens: ("reframe-tokens", 0.7056),
    of_sequences_of_vectors: ("swap+hinted", 0.7751),
}


@pytest.mark.parametrize("estimate_of", SCORES, ids=lambda function: function.__name__)
def test_the_accuracy_on_stand_ins_is_unchanged(estimate_of, tmp_path, monkeypatch, without_bfloat16):
    monkeypatch.chdir(tmp_path)
    estimate, (recipe, accuracy) = estimate_of(), SCORES[estimate_of]
    assert estimate.recipe == recipe
    assert estimate.details["stand_in_accuracy"] == pytest.approx(accuracy, abs=TOLERANCE)


def rows_and_models():
    """Ridge regressions on all 12 columns, and on the first few."""
    rows = torch.tensor(noisy((12,), 0.6)).float()
    return rows, {f"{count} columns": ridge(rows * (torch.arange(12) < count)) for count in (2, 5, 12)}


def test_an_assessment_is_unchanged(without_bfloat16):
    rows, models = rows_and_models()
    found = vprobe.assess(models["12 columns"], (rows, LABELS))
    interval = found.accuracy.low, found.accuracy.value, found.accuracy.high
    assert interval == pytest.approx((0.7973, 0.8604, 0.9235), abs=0.01)
    assert found.temperature == pytest.approx(1.66, abs=0.05)
    labels = np.arange(6000) % 3
    logits = models["12 columns"](torch.tensor(noisy((12,), 0.6, 1, labels)).float()).detach()
    truth = (logits.argmax(1).numpy() == labels).mean()
    before, after = (abs((logits / each).softmax(1).amax(1).mean() - truth) for each in (1, found.temperature))
    assert after < before / 2


def test_a_ranking_is_unchanged(without_bfloat16):
    rows, models = rows_and_models()
    ranking = vprobe.rank(models, train=(rows, LABELS))
    assert [entry.checkpoint for entry in ranking] == ["12 columns", "5 columns", "2 columns"]
    assert [entry.stand_in_accuracy for entry in ranking] == pytest.approx([0.8790, 0.6951, 0.5386], abs=TOLERANCE)
