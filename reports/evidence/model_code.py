"""The code that a user would name with --model and --tokenizer."""

import zlib
from typing import Any

import joblib
from torch import nn

WORDS = 4096


def mlp(width: int, classes: int, features: int) -> nn.Module:
    """A network of one hidden layer."""
    return nn.Sequential(nn.Linear(features, width), nn.ReLU(), nn.Linear(width, classes))


def cnn(width: int, classes: int) -> nn.Module:
    """A network of two convolutions and a hidden layer, for images of 32 pixels."""
    return nn.Sequential(
        nn.Conv2d(3, 16, 4, stride=4),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        mlp(width, classes, 32 * 4 * 4),
    )


def bag(width: int, classes: int) -> nn.Module:
    """A linear layer on the mean of the words' embeddings. Token 0 is padding."""
    embedding = nn.EmbeddingBag(WORDS, width, padding_idx=0)
    nn.init.normal_(embedding.weight, std=0.1)
    return nn.Sequential(embedding, nn.Linear(width, classes))


def tokens(sentence: str) -> list[int]:
    """A hash of each word, from 1."""
    return [1 + zlib.crc32(word.encode()) % (WORDS - 1) for word in sentence.lower().split()]


def estimator(path: str) -> Any:
    """A saved estimator."""
    return joblib.load(path)
