"""What a measure may see: a model and its training set. It holds no test data."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.data.batch import Batch
from vprobe.data.split import Split
from vprobe.errors import NotApplicable
from vprobe.models.classifier import NO_HEAD, Classifier
from vprobe.models.effective import clone
from vprobe.models.function import WeightFunction
from vprobe.models.runner import blaming_input
from vprobe.probes.information import as_matrix
from vprobe.records.record import Fit
from vprobe.runtime.hardware import MOST_BYTES, most_bytes
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import generator_for, seeded

QUICK_EXAMPLES, QUICK_PER_CLASS = 5000, 20


class Subject:
    """Features and logits are computed once, on first use. Without a classifier, the inputs are the features."""

    def __init__(
        self, classifier: Classifier | None, train: Split, device: torch.device, seed: int = 0, quick: bool = False
    ) -> None:
        sizes = train.labels.bincount()
        self.train = train.stratified_sample(max(QUICK_EXAMPLES, QUICK_PER_CLASS * len(sizes))) if quick else train
        self._classifier, self.device, self.seed, self.quick = classifier, device, seed, quick
        self.train_size, self.labels = len(train), self.train.labels.to(device)
        # Release 0.1 sampled unequal classes equally, so its quick values on those are not comparable with these.
        unequal = len(self.train) < len(train) and len(sizes[sizes > 0].unique()) > 1
        self.sampling = {"sample": "stratified"} if unequal else {}
        # For plugins: each example's score under each measure taken so far.
        self.example_scores: dict[str, Tensor] = {}
        # The user's generator of stand-ins, or a ready-made set of them.
        self.own_stand_ins: Any = None
        # Makes the model as it was before training, where that is known.
        self.initial_model: Callable[[], nn.Module] | None = None
        # Work that several measures need, under a key that holds all that it depends on.
        self.shared: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self.train)

    @property
    def classifier(self) -> Classifier:
        """The model, split into an encoder and a head."""
        if self._classifier is None:
            raise NotApplicable("it needs the model, and only stored embeddings were given")
        return self._classifier

    @property
    def has_model(self) -> bool:
        """False for stored embeddings."""
        return self._classifier is not None

    def model(self, folded: bool = False) -> nn.Module:
        """A copy in evaluation mode, with its effective weights, for the caller to change as it likes."""
        return clone(self.classifier.folded if folded else self.classifier.model)

    def function(self, folded: bool = False) -> WeightFunction:
        """The model as a function of the weights that its logits depend on."""
        classifier, sample = self.classifier, self.sample(64, generator_for("reach"))
        with seeded("reach"):
            return WeightFunction(classifier, next(self.train.subset(sample).batches(64, self.device)), folded)

    def initial(self) -> "Subject":
        """The same network with the weights that training began from."""
        example, classes = self.classifier.example, self.classifier.classes
        if self.initial_model is None:
            raise NotApplicable("it needs the weights that training began from: give them with --init")
        return Subject(Classifier(self.initial_model(), example, None, classes), self.train, self.device, self.seed)

    @cached_property
    def features(self) -> Tensor:
        """(examples, size): the head's input, in evaluation mode."""
        if not self.has_model:
            return as_matrix(self.train.read(torch.arange(len(self))).values, len(self), self.device)
        if self.classifier.head_name is None:
            raise NotApplicable(NO_HEAD)
        features, _ = self._encoded
        if features is None:
            raise self._too_large("the representation")
        return features

    @property
    def logits(self) -> Tensor:
        """(examples, classes)."""
        _, logits = self._encoded
        return logits

    @cached_property
    def losses(self) -> Tensor:
        """Each example's cross-entropy, in nats."""
        return functional.cross_entropy(self.logits, self.labels, reduction="none")

    def fit(self) -> Fit:
        """The training loss and accuracy."""
        return fit_of(self.logits, self.labels)

    def draws(self, count: int) -> Tensor | None:
        """(count, examples, size): features with dropout and sampling on, or None if the encoder has neither."""
        if not count or not self.has_model or not self.classifier.has_noise:
            return None
        if ("draws", count) not in self.shared:
            if (1 + count) * self.features.nbytes > most_bytes(self.device):
                raise self._too_large(f"the representation, with {count} noisy draws,")
            drawn = self.features.new_empty(count, *self.features.shape)
            with seeded("noise", self.seed), self.classifier.noise_on(), torch.no_grad():
                for rows, x in self.inputs(self.by_length(), description="drawing noisy features"):
                    for draw in drawn:
                        draw[rows] = self.classifier.features(x)
            self.shared["draws", count] = drawn
        return self.shared["draws", count]

    def _too_large(self, what: str) -> Exception:
        """A small GPU's refusal is a failure, so that another device tries again."""
        limit = most_bytes(self.device)
        cause = f"{what} needs over {limit / 2**30:.3g} GiB: use --quick, or a later layer as --head"
        return NotApplicable(cause) if limit == MOST_BYTES else MemoryError(f"{cause}, or --device cpu")

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """The positions of at most `count` random training examples."""
        return torch.randperm(len(self), generator=generator)[:count]

    def inputs(
        self, positions: Tensor | None = None, size: int | None = None, description: str | None = None
    ) -> Iterator[tuple[Tensor, Batch]]:
        """Positions and inputs, both on the device, of the given examples or of all."""
        positions = torch.arange(len(self)) if positions is None else positions.cpu()
        parts = self.train.parts(positions, size or self.classifier.batch_size)
        on_device = positions.to(self.device).split([len(part) for part in parts])
        pairs = zip(on_device, self.train.stream(parts, self.device), strict=True)
        return pairs if description is None else track(pairs, description, len(parts))

    def with_partners(
        self, sample: Tensor, partners: list[Tensor], size: int | None = None, description: str | None = None
    ) -> Iterator[tuple[Tensor, Batch, list[Tensor]]]:
        """Like `inputs`, and for each list of partners, their values in the shape of the examples'."""
        parts = self.train.parts(sample, size or self.classifier.batch_size)
        streams = [self.train.stream([each[part] for part in parts], self.device) for each in partners]
        for (rows, x), *others in zip(self.inputs(sample, size, description), *streams, strict=True):
            yield rows, x, [x.aligned(other) for other in others]

    def by_length(self, positions: Tensor | None = None) -> Tensor:
        """These positions, or all, in the order that needs least padding."""
        return self.train.by_length(torch.arange(len(self)) if positions is None else positions)

    def batches(
        self, positions: Tensor | None = None, size: int | None = None, description: str | None = None
    ) -> Iterator[tuple[Tensor, Any]]:
        """Like `inputs`, with each batch as a tensor, or as a dict of them by name."""
        return ((rows, x.plain) for rows, x in self.inputs(positions, size, description))

    @cached_property
    def _encoded(self) -> tuple[Tensor | None, Tensor]:
        return self.encode(keep_features=True)

    @torch.no_grad()
    def encode(self, keep_features: bool, description: str = "running the model") -> tuple[Tensor | None, Tensor]:
        """One pass over the examples: their features, if wanted and not too large, and their logits."""
        classifier, example = self.classifier, self.classifier.example_features
        with seeded("encoding", self.seed):
            kept = keep_features and example is not None and example[0].nbytes * len(self) <= most_bytes(self.device)
            features = example.new_empty(len(self), example.shape[1]) if kept and example is not None else None
            logits = torch.empty(len(self), classifier.classes, device=self.device)
            for rows, x in self.inputs(self.by_length(), description=description):
                with blaming_input(x):
                    z, logits[rows] = classifier.encode(x, classifier.fastest)
                if features is not None and z is not None:
                    features[rows] = z
            broken = (~logits.isfinite().all(1)).nonzero()[:1, 0]
            for _, x in self.inputs(broken) if len(broken) else ():
                classifier.require_finite(x, logits)
        return features, logits


def fit_of(logits: Tensor, labels: Tensor) -> Fit:
    """The loss, summed in float64, and the accuracy."""
    correct = int((logits.argmax(1) == labels).sum())
    return Fit(float(functional.cross_entropy(logits.double(), labels)), correct / len(labels))
