"""The networks that a practitioner would try on each kind of data. These were fixed before anything was measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from reports.standins import networks
from reports.standins.networks import Classifier


@dataclass(frozen=True)
class Recipe:
    """One training run with AdamW. It gives a network after each of `epochs`.

    Attributes:
        build: A function from the shape of an input and the number of classes to the untrained network.
        is_frozen: Whether only the head is trained.
        is_augmented: Whether the images are shifted at random, and mirrored where that keeps their class.
    """

    name: str
    build: Callable[[torch.Size, int], Classifier]
    rate: float
    epochs: tuple[int, ...]
    decay: float = 0.0
    is_frozen: bool = False
    is_augmented: bool = False


PHOTOGRAPHS = (
    Recipe("frozen-mobilenet", networks.mobilenet, 1e-3, (3, 60), is_frozen=True),
    Recipe("frozen-resnet", networks.resnet, 3e-3, (30,), is_frozen=True),
    Recipe("frozen-dinov2", networks.dinov2, 1e-3, (20,), is_frozen=True),
    Recipe("tuned-mobilenet", networks.mobilenet, 5e-4, (1, 3, 8)),
    Recipe("augmented-mobilenet", networks.mobilenet, 2e-4, (2, 8), is_augmented=True),
    Recipe("scratch", partial(networks.convolutional, 16), 2e-3, (3, 25)),
)
SMALL_IMAGES = (
    Recipe("narrow", partial(networks.convolutional, 4), 2e-3, (1, 10)),
    Recipe("wide", partial(networks.convolutional, 16), 2e-3, (1, 4, 15)),
    Recipe("augmented", partial(networks.convolutional, 16), 2e-3, (3, 15), is_augmented=True),
    Recipe("perceptron", partial(networks.perceptron, (256,), 0.0), 1e-3, (1, 5, 30)),
)
TABLES = (
    Recipe("narrow", partial(networks.perceptron, (16,), 0.0), 3e-3, (5, 30, 150)),
    Recipe("wide", partial(networks.perceptron, (256, 256), 0.0), 1e-3, (3, 15, 100)),
    Recipe("dropout", partial(networks.perceptron, (128, 128), 0.4), 2e-3, (15, 100)),
    Recipe("decayed", partial(networks.perceptron, (128,), 0.0), 3e-3, (10, 100), decay=1.0),
)
SERIES = (
    *TABLES[:2],
    Recipe("temporal", networks.temporal, 3e-3, (15, 100)),
    Recipe("spectral", networks.spectral, 3e-3, (10, 100)),
)
TEXT = (
    Recipe("frozen-minilm", networks.minilm, 5e-3, (5, 100), is_frozen=True),
    Recipe("tuned-minilm", networks.minilm, 2e-4, (1, 3, 6)),
    Recipe("gently-tuned-minilm", networks.minilm, 4e-5, (4,)),
    Recipe("bag", networks.bag_of_words, 1e-2, (4, 30)),
    Recipe("convolution", networks.word_convolution, 5e-3, (4, 20)),
)
