"""What a measure may see: a model and its training set. It holds no test data."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.data.split import Split
from vprobe.errors import NotApplicable
from vprobe.models.classifier import Classifier
from vprobe.models.folding import clone
from vprobe.probes.information import as_matrix
from vprobe.records import Fit
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import seeded

MOST_FEATURE_BYTES = 2**34


class Subject:
    """Features and logits are computed once, on first use. Without a classifier, the inputs are the features."""

    def __init__(
        self, classifier: Classifier | None, train: Split, device: torch.device, seed: int = 0, quick: bool = False
    ) -> None:
        self._classifier, self.train, self.device, self.seed, self.quick = classifier, train, device, seed, quick
        self.labels = train.labels.to(device)
        self.example_scores: dict[str, Tensor] = {}
        # Work that several measures need, under a key that holds all that it depends on.
        self.shared: dict[object, tuple[Any, Tensor]] = {}
        self._draws: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.train)

    @property
    def classifier(self) -> Classifier:
        if self._classifier is None:
            raise NotApplicable("it needs the model, and only stored embeddings were given")
        return self._classifier

    @property
    def has_model(self) -> bool:
        return self._classifier is not None

    def model(self, folded: bool = False) -> nn.Module:
        """A copy in evaluation mode, for the caller to change as it likes."""
        return clone(self.classifier.folded if folded else self.classifier.model)

    @cached_property
    def features(self) -> Tensor:
        """(examples, size): the head's input, in evaluation mode."""
        if not self.has_model:
            return as_matrix(self.train.inputs(torch.arange(len(self))), len(self), self.device)
        self.classifier.features(self.classifier.example)
        if self._encoded[0] is None:
            raise NotApplicable("the representation needs over 16 GiB: use --quick, or a later layer as --head")
        return self._encoded[0]

    @property
    def logits(self) -> Tensor:
        return self._encoded[1]

    @cached_property
    def losses(self) -> Tensor:
        return functional.cross_entropy(self.logits, self.labels, reduction="none")

    def fit(self) -> Fit:
        return fit_of(self.logits, self.labels)

    def draws(self, count: int) -> Tensor | None:
        """(count, examples, size): features with dropout and sampling on, or None if the encoder has neither."""
        if not count or not self.has_model or not self.classifier.has_noise:
            return None
        if count not in self._draws:
            with seeded("noise", self.seed), self.classifier.noise_on(), torch.no_grad():
                drawn = self.features.new_empty(count, *self.features.shape)
                for rows, x in self.batches(description="drawing noisy features"):
                    for draw in drawn:
                        draw[rows] = self.classifier.features(x)
            self._draws[count] = drawn
        return self._draws[count]

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """The positions of at most `count` random training examples."""
        return torch.randperm(len(self), generator=generator)[:count]

    def batches(
        self, positions: Tensor | None = None, size: int | None = None, description: str | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Positions and inputs, both on the device, of the given examples or of all."""
        size = size or self.classifier.batch_size
        positions = torch.arange(len(self)) if positions is None else positions.cpu()
        parts = positions.to(self.device).split(size)
        pairs = zip(parts, self.train.subset(positions).batches(size, self.device), strict=True)
        return pairs if description is None else track(pairs, description, len(parts))

    @cached_property
    def _encoded(self) -> tuple[Tensor | None, Tensor]:
        classifier = self.classifier
        with torch.no_grad(), seeded("encoding", self.seed):
            z = classifier.both(classifier.example)[0]
            kept = z is not None and 4 * z.shape[1] * len(self) <= MOST_FEATURE_BYTES
            features = z.new_empty(len(self), z.shape[1]) if kept and z is not None else None
            logits = torch.empty(len(self), classifier.classes, device=self.device)
            for rows, x in self.batches(description="running the model"):
                z, logits[rows] = classifier.both(x)
                if features is not None and z is not None:
                    features[rows] = z
            classifier.require_finite(self.train, logits)
        return features, logits


def fit_of(logits: Tensor, labels: Tensor) -> Fit:
    correct = int((logits.argmax(1) == labels).sum())
    return Fit(float(functional.cross_entropy(logits.double(), labels)), correct / len(labels))
