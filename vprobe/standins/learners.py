"""Small models of several kinds that train in a second. Each is a function from features to class probabilities."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.inputs.base import Inputs
from vprobe.models.networks import mlp
from vprobe.probes.optimizer import Adam
from vprobe.standins.neighbours import BLOCK

Learner = Callable[[Tensor], Tensor]
BATCH = 128


class Family(NamedTuple):
    """Pilots that see the same features. `train` takes those, the labels and the number of classes."""

    features: Callable[[Inputs], Tensor]
    train: Callable[[Tensor, Tensor, int], Iterator[Learner]]


def networks(
    network: nn.Module, x: Tensor, y: Tensor, steps: Sequence[int], lr: float = 0.01, decay: float = 0.0
) -> Iterator[Learner]:
    """One network after each of these numbers of steps. It is trained when the first of them is asked."""
    training = _Training(network, x, y, steps, lr, decay)
    return iter([partial(training.probabilities, step) for step in sorted(set(steps))])


class _Training:
    """A network's training, whose random numbers are all drawn at once. Any thread can then run it to the same end."""

    def __init__(self, network: nn.Module, x: Tensor, y: Tensor, steps: Sequence[int], lr: float, decay: float) -> None:
        self._network, self._x, self._y = network, x, y
        self._steps, self._lr, self._decay = steps, lr, decay
        self._batches = torch.randint(len(y), (max(steps), BATCH))
        self._by_step: dict[int, nn.Module] = {}

    def probabilities(self, step: int, features: Tensor) -> Tensor:
        """The answers of the network as it was after so many steps."""
        if not self._by_step:
            self._train()
        with torch.no_grad():
            return torch.cat([self._by_step[step](block).softmax(1) for block in features.split(BLOCK)])

    @torch.enable_grad()
    def _train(self) -> None:
        """Train with a rate that falls to a tenth on the way."""
        optimizer = Adam(self._network, self._lr, self._decay)
        for step, rows in enumerate(self._batches, 1):
            optimizer.options["lr"] = self._lr * (1 - 0.9 * step / len(self._batches))
            optimizer.step(functional.cross_entropy(self._network(self._x[rows]), self._y[rows]))
            if step in self._steps:
                self._by_step[step] = copy.deepcopy(self._network).eval()


def perceptrons(
    x: Tensor, y: Tensor, classes: int, hidden: Sequence[int], steps: Sequence[int], decay: float = 0.0
) -> Iterator[Learner]:
    """An MLP after each of these numbers of steps. Without hidden layers it is a logistic regression."""
    return networks(mlp([x.shape[1], *hidden, classes]), x, y, steps, 0.01 if hidden else 0.05, decay)


def convolutional(shape: Sequence[int], width: int, classes: int) -> nn.Module:
    """A network for flattened small images."""
    layers: list[nn.Module] = [nn.Unflatten(1, tuple(shape))]
    for inputs, outputs in ((shape[0], width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(2, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16 * width, classes))


def forest(x: Tensor, y: Tensor, classes: int, trees: int, **options: Any) -> Learner:
    """Extremely randomized trees (Geurts et al. 2006), with scikit-learn's options."""
    from sklearn.ensemble import ExtraTreesClassifier

    fitted = ExtraTreesClassifier(trees, random_state=0, **options).fit(x.numpy(), y.numpy())

    def predict(features: Tensor) -> Tensor:
        probabilities = torch.zeros(len(features), classes)
        probabilities[:, fitted.classes_] = torch.tensor(fitted.predict_proba(features.numpy())).float()
        return probabilities

    return predict


def nearest_mean(x: Tensor, y: Tensor, classes: int) -> Learner:
    """The classifier by the nearest class mean, which wrong labels disturb least. Its logits have a deviation of 1."""
    sizes = y.bincount(minlength=classes)
    means = torch.zeros(classes, x.shape[1]).index_add_(0, y, x) / sizes.clamp_min(1)[:, None]

    def closeness(features: Tensor) -> Tensor:
        return features @ means.T - means.square().sum(1) / 2

    scale = closeness(x).std(1).mean().nan_to_num().clamp_min(1e-9)
    return lambda features: (closeness(features) / scale).masked_fill(sizes == 0, -torch.inf).softmax(1)


def nearest_neighbours(x: Tensor, y: Tensor, classes: int, count: int) -> Learner:
    """The votes of the nearest examples."""
    half_squares = x.square().sum(1) / 2

    def predict(features: Tensor) -> Tensor:
        nearest = [(block @ x.T - half_squares).topk(count).indices for block in features.split(BLOCK)]
        votes = y[torch.cat(nearest)]
        return torch.zeros(len(features), classes).scatter_add_(1, votes, torch.ones(votes.shape)) / count

    return predict


def pilots(x: Tensor, y: Tensor, classes: int) -> Iterator[Learner]:
    """Trained pilots, from smooth ones to ones that memorize."""
    yield nearest_mean(x, y, classes)
    yield from perceptrons(x, y, classes, (), [30, 200])
    yield from perceptrons(x, y, classes, (16,), [40, 300])
    yield from perceptrons(x, y, classes, (96, 96), [25, 100, 400])
    yield from perceptrons(x, y, classes, (96,), [300], decay=1.0)
    for count in (1, 15):
        yield nearest_neighbours(x, y, classes, count)
    yield forest(x, y, classes, 1)
    for leaf in (1, 10):
        yield forest(x, y, classes, 25, min_samples_leaf=leaf)


def heads(x: Tensor, y: Tensor, classes: int, image_shape: Sequence[int] | None = None) -> Iterator[Learner]:
    """Fewer pilots, for images' features. With an `image_shape` those are pixels, and convolutions learn them too."""
    yield nearest_mean(x, y, classes)
    yield from perceptrons(x, y, classes, (), [10, 100])
    yield from perceptrons(x, y, classes, (96,), [15, 150])
    for count in (1, 15):
        yield nearest_neighbours(x, y, classes, count)
    if image_shape is not None:
        yield from networks(convolutional(image_shape, 12, classes), x, y, [40, 120, 300])


def standardized_heads(x: Tensor, y: Tensor, classes: int) -> Iterator[Learner]:
    """The `heads`, on features that are centred, and scaled to a deviation of a third."""
    mean, scale = x.mean(0), 3 * x.std(0).mean() + 1e-12
    for head in heads((x - mean) / scale, y, classes):
        yield partial(_scaled, head, mean, scale)


def _scaled(head: Learner, mean: Tensor, scale: Tensor, features: Tensor) -> Tensor:
    return head((features - mean) / scale)
