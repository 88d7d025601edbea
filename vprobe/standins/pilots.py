"""Small models of differing kind, capacity and training length, to test stand-ins on."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from vprobe.standins import learners
from vprobe.standins.learners import Learner


def pilots(x: Tensor, y: Tensor, classes: int, image_shape: Sequence[int] | None) -> Iterator[Learner]:
    """Trained pilots, from smooth ones to ones that memorize. With an `image_shape`, the features are small images."""
    yield learners.nearest_mean(x, y, classes)
    yield from learners.perceptrons(x, y, classes, (), [30, 200])
    yield from learners.perceptrons(x, y, classes, (16,), [40, 300])
    yield from learners.perceptrons(x, y, classes, (96, 96), [25, 100, 400])
    yield from learners.perceptrons(x, y, classes, (96,), [300], decay=1.0)
    for count in (1, 15):
        yield learners.nearest_neighbours(x, y, classes, count)
    yield learners.forest(x, y, classes, 1)
    for leaf in (1, 10):
        yield learners.forest(x, y, classes, 25, min_samples_leaf=leaf)
    if image_shape is not None:
        for augment in (None, partial(_shifted, image_shape)):
            network = learners.convolutional(image_shape, 12, classes)
            yield from learners.networks(network, x, y, [40, 120, 300], augment=augment)


def _shifted(shape: Sequence[int], x: Tensor) -> Tensor:
    return x.unflatten(1, tuple(shape)).roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3)).flatten(1)
