"""What a measure may see: a model and its training set. It holds no test data."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from vprobe.data.batch import Batch
from vprobe.data.split import Split
from vprobe.errors import InputError, NotApplicable
from vprobe.measures.outcomes import Outcomes, refuse_squared_error
from vprobe.models.classifier import NO_HEAD, Classifier
from vprobe.models.estimators import Estimator
from vprobe.models.function import WeightFunction
from vprobe.models.plain import clone
from vprobe.models.runner import blaming_input
from vprobe.probes.information import as_matrix
from vprobe.records.record import Fit
from vprobe.runtime.hardware import MOST_BYTES, most_bytes
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import seeded

T = TypeVar("T")
QUICK_EXAMPLES, QUICK_PER_CLASS = 5000, 20
# No more logits than this are held at once, unless a plugin asks for all.
MOST_LOGITS = 2**24


class Subject:
    """A model with its training set. One pass, made on first use, gives what the measures share.

    Args:
        classifier: The model. Without one, the inputs are the features.
        train: Its examples. With `quick`, the measures see a fixed sample of them.
        initial_model: Makes the model as it was before training, where that is known.
        own_stand_ins: The user's generator of stand-ins, or a ready-made set of them.
        is_trained_on: False for examples that are only scored, such as stand-ins. Their features take a second pass.
        sample_size: The measures see only so many examples. Stand-ins are still made from all.
    """

    def __init__(
        self,
        classifier: Classifier | None,
        train: Split,
        device: torch.device,
        seed: int = 0,
        quick: bool = False,
        *,
        initial_model: Callable[[], nn.Module] | None = None,
        own_stand_ins: Any = None,
        is_trained_on: bool = True,
        sample_size: int | None = None,
    ) -> None:
        self.train_size = len(train)
        if quick:
            train = train.stratified_sample(max(QUICK_EXAMPLES, QUICK_PER_CLASS * (int(train.labels.max()) + 1)))
        self.stand_in_sources = train
        self.sample_size = sample_size if sample_size and sample_size < len(train) else None
        if self.sample_size:
            train = train.stratified_sample(max(self.sample_size, int(train.labels.max()) + 1))
        self.train = train
        self.labels = train.labels.to(device)
        self._classifier, self.device, self.seed, self.quick = classifier, device, seed, quick
        self.initial_model, self.own_stand_ins, self._is_trained_on = initial_model, own_stand_ins, is_trained_on
        # Work that several measures need, under a key that holds all that it depends on.
        self.shared: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self.train)

    @property
    def classifier(self) -> Classifier:
        """The network, split into an encoder and a head."""
        classifier = self.require_model()
        if isinstance(classifier.model, Estimator):
            raise NotApplicable(f"it needs a network, and of a {classifier.model.name} only the probabilities are seen")
        return classifier

    def require_model(self) -> Classifier:
        """A network, or an estimator that gives only outputs."""
        if self._classifier is None:
            raise NotApplicable("it needs the model, and only stored embeddings were given")
        return self._classifier

    @property
    def classes(self) -> int:
        """The number of the model's outputs."""
        return self.require_model().classes

    def scoring(self, examples: Split) -> "Subject":
        """The same model on examples that it was not trained on."""
        return Subject(self._classifier, examples, self.device, self.seed, is_trained_on=False)

    @property
    def has_model(self) -> bool:
        """False for stored embeddings."""
        return self._classifier is not None

    def model(self, folded: bool = False) -> nn.Module:
        """A copy of the model for the caller to change, in evaluation mode and with its effective weights.

        Args:
            folded: Whether each BatchNorm is folded into the layer before it.
        """
        return clone(self.classifier.folded if folded else self.classifier.model)

    def function(self, folded: bool = False) -> WeightFunction:
        """The model as a function of the weights that its logits depend on.

        Args:
            folded: Whether each BatchNorm is folded into the layer before it.

        Returns:
            A copy of its own, with `weights`, `kernels()`, `logits(inputs)`, `gradient(loss)` and `move(offset)`.
        """
        classifier = self.classifier
        sample = self.train.sample(64, "reach")
        with seeded("reach"):
            return WeightFunction(classifier, next(sample.batches(64, self.device)), folded)

    def initial(self) -> "Subject":
        """The same network and examples, with the weights that training began from. Unknown ones end the measure."""
        example, classes = self.classifier.example, self.classifier.classes
        if self.initial_model is None:
            raise NotApplicable("it needs the weights that training began from: give them with --init")
        untrained = Classifier(self.initial_model(), example, None, classes)
        return Subject(untrained, self.train, self.device, self.seed, is_trained_on=False)

    @cached_property
    def features(self) -> Tensor:
        """(examples, size): the head's input, in evaluation mode."""
        if not self.has_model:
            return as_matrix(self.train.read(torch.arange(len(self))).values, len(self), self.device)
        if self.classifier.head_name is None:
            raise NotApplicable(NO_HEAD)
        if not self._features_fit():
            raise self._too_large("the representation")
        return self._large_output("features")

    @cached_property
    def logits(self) -> Tensor:
        """(examples, classes). Where they are too many to have been kept, this takes another pass."""
        return self._large_output("logits")

    @property
    def outcomes(self) -> Outcomes:
        """A few numbers for each example, which spare most measures the logits."""
        return self._shared_pass[0]

    @property
    def losses(self) -> Tensor:
        """Each example's cross-entropy, in nats."""
        return self.outcomes.losses

    @property
    def predictions(self) -> Tensor:
        """Each example's predicted class."""
        return self.outcomes.predictions

    def fit(self) -> Fit:
        """The mean loss and the accuracy."""
        return self.outcomes.fit()

    def draws(self, count: int) -> Tensor | None:
        """(count, examples, size): features with dropout and sampling on, or None if the encoder has neither."""
        if not count or not self.has_model or not self.classifier.has_noise:
            return None
        if ("draws", count) not in self.shared:
            if (1 + count) * self.features.nbytes > most_bytes(self.device):
                raise self._too_large(f"the representation, with {count} noisy draws,")
            with seeded("noise", self.seed):
                self.shared["draws", count] = self.new_draws(count)
        return self.shared["draws", count]

    def new_draws(self, count: int) -> Tensor:
        """Like `draws`, with other noise at each call."""
        drawn = self.features.new_empty(count, *self.features.shape)
        with self.classifier.noise_on(), torch.no_grad():
            for rows, x in self.inputs(self.by_length(), description="drawing noisy features"):
                for draw in drawn:
                    draw[rows] = self.classifier.features(x)
        return drawn

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """The positions of random training examples, without repeats.

        Args:
            count: How many. A smaller training set gives all of its positions.
            generator: The source of the draws, such as a measure's `generator` argument.
        """
        return torch.randperm(len(self), generator=generator)[:count]

    def batches(
        self, positions: Tensor | None = None, size: int | None = None, description: str | None = None
    ) -> Iterator[tuple[Tensor, Any]]:
        """The preprocessed inputs, a batch at a time.

        Args:
            positions: The examples to read, in this order. The default is all.
            size: The most examples in a batch. The default suits the model and the device.
            description: The label of a progress bar, if one is wanted.

        Returns:
            Pairs of positions and inputs, both on the device. Inputs are a tensor, or a dict of them by name.
        """
        return ((rows, x.plain) for rows, x in self.inputs(positions, size, description))

    def inputs(
        self, positions: Tensor | None = None, size: int | None = None, description: str | None = None
    ) -> Iterator[tuple[Tensor, Batch]]:
        """Like `batches`, with the inputs as a `Batch`."""
        positions = torch.arange(len(self)) if positions is None else positions.cpu()
        parts = self.train.parts(positions, size or self.require_model().batch.examples)
        on_device = positions.to(self.device).split([len(part) for part in parts])
        pairs = zip(on_device, self.train.stream(parts, self.device), strict=True)
        return pairs if description is None else track(pairs, description, len(parts))

    def within_memory(self, work: Callable[[], T]) -> T:
        """Do work that reads batches of the default size, and again with smaller ones if memory runs out."""
        return work() if self._classifier is None else self._classifier.batch.halved_until_done(work)

    def by_length(self, positions: Tensor | None = None) -> Tensor:
        """These positions, or all, in the order that needs least padding."""
        return self.train.by_length(torch.arange(len(self)) if positions is None else positions)

    def _features_fit(self) -> bool:
        example = self.require_model().example_features
        return example is not None and example[0].nbytes * len(self) <= most_bytes(self.device)

    def _too_large(self, what: str) -> Exception:
        """A small GPU's refusal is a failure, so that another device tries again. No smaller batch would help."""
        limit = most_bytes(self.device)
        cause = f"{what} needs over {limit / 2**30:.3g} GiB: use --quick, or a later layer as --head"
        return NotApplicable(cause) if limit == MOST_BYTES else RuntimeError(f"{cause}, or --device cpu")

    def _large_output(self, name: str) -> Tensor:
        _, kept = self._shared_pass
        if name not in kept:
            _, kept = self._run_model([name])
        return kept[name]

    @cached_property
    def _shared_pass(self) -> tuple[Outcomes, dict[str, Tensor]]:
        classes, needed = self.classes, int(self.train.labels.max()) + 1
        if needed > classes:
            raise InputError(f"the head has {classes} classes and the data has {needed}. Give the model's data.")
        keeps = {"features": self._is_trained_on and self._features_fit(), "logits": len(self) * classes <= MOST_LOGITS}
        outcomes, kept = self._run_model([name for name in keeps if keeps[name]])
        if self._is_trained_on and self.require_model().has_one_raw_output:
            refuse_squared_error(outcomes.margins * (2 * self.labels - 1), self.labels)
        return outcomes, kept

    def _run_model(self, keep: list[str]) -> tuple[Outcomes, dict[str, Tensor]]:
        """One pass over the examples. `keep` names which of "features" and "logits" are returned whole."""
        return self.within_memory(partial(self._one_pass, keep))

    @torch.no_grad()
    def _one_pass(self, keep: list[str]) -> tuple[Outcomes, dict[str, Tensor]]:
        classifier = self.require_model()
        columns: dict[str, Tensor] = {}
        with seeded("encoding", self.seed):
            for rows, x in self.inputs(self.by_length(), description="running the model"):
                with blaming_input(x):
                    features, logits = classifier.encode(x, classifier.fastest)
                outputs: dict[str, Any] = {"features": features, "logits": logits}
                found = Outcomes.of(logits, self.labels[rows])._asdict() | {name: outputs[name] for name in keep}
                for name, part in found.items():
                    if name not in columns:
                        columns[name] = part.new_empty(len(self), *part.shape[1:])
                    columns[name][rows] = part
            kept = {name: columns.pop(name) for name in keep}
            outcomes = Outcomes(**columns)
            if not outcomes.is_finite.all():
                classifier.refuse_not_finite(self.train.read((~outcomes.is_finite).nonzero()[0].cpu(), self.device))
        return outcomes, kept
