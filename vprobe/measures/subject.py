"""What a measure may see: a model and its training set. It holds no test data."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from vprobe.data.examples import Examples
from vprobe.errors import NotApplicable
from vprobe.inputs.base import Preparation, Tensors
from vprobe.inputs.batch import Batch
from vprobe.measures.outcomes import Outcomes, refuse_squared_error
from vprobe.models.classifier import NO_HEAD, Classifier
from vprobe.models.function import WeightFunction
from vprobe.models.model import Model
from vprobe.models.plain import clone
from vprobe.models.torch_model import TorchModel
from vprobe.probes.embeddings import as_matrix
from vprobe.records.record import Fit
from vprobe.runtime.hardware import MOST_BYTES, most_bytes
from vprobe.runtime.randomness import seeded
from vprobe.standins.making import StandIns

T = TypeVar("T")
# No more logits than this are held at once, unless a plugin asks for all.
MOST_LOGITS = 2**24


class Subject:
    """A model with its training set. vprobe makes it, and passes it to your measure.

    Args:
        model: The model. Without one, the inputs are the features.
        train: The training examples, as they are stored. With `quick`, the measures see a fixed sample of them.
        initial_model: Makes the model as it was before training, where that is known.
        stand_ins: A function from a generator's name and a number to at most that many stand-ins.
        is_trained_on: False for examples that are only scored, such as stand-ins. Their features take a second pass.
        sample_size: The measures see only so many examples. Stand-ins are still made from all.

    Attributes:
        labels: Each training example's class number, as a tensor on the device.
        device: The device that the model and the batches are on.
        seed: The seed that the user gave.
        stand_ins: Makes stand-ins. `subject.scoring(subject.stand_ins("auto", 5000).examples)` is a `Subject` whose
            examples are up to 5,000 of the usual ones.
    """

    def __init__(
        self,
        model: Model | None,
        train: Examples,
        device: torch.device,
        seed: int = 0,
        quick: bool = False,
        *,
        initial_model: Callable[[], Model] | None = None,
        stand_ins: Callable[[str, int], StandIns] | None = None,
        is_trained_on: bool = True,
        sample_size: int | None = None,
    ) -> None:
        self.train_size = len(train)
        train = train.quick_sample() if quick else train
        self.sample_size = sample_size if sample_size and sample_size < len(train) else None
        if self.sample_size:
            train = train.stratified_sample(max(self.sample_size, int(train.labels.max()) + 1))
        self.train = train
        self.labels = train.labels.to(device)
        self._model, self.device, self.seed, self.quick = model, device, seed, quick
        self.initial_model, self.stand_ins, self._is_trained_on = initial_model, stand_ins, is_trained_on
        # Work that several measures need, under a key that holds all that it depends on.
        self.shared: dict[object, Any] = {}

    def __len__(self) -> int:
        return len(self.train)

    def require_model(self) -> Model:
        """A wrapper around the model, whether that is a network, an estimator or a function.

        `require_model().logits(subject.train.inputs)` gives its logits on the training set, with a row for each
        example. To run a network on tensors, use `classifier` instead.
        """
        if self._model is None:
            raise NotApplicable("it needs the model, and only stored embeddings were given")
        return self._model

    @property
    def _network(self) -> TorchModel:
        model = self.require_model()
        if not isinstance(model, TorchModel) or model.classifier.is_sealed:
            raise NotApplicable(f"it needs a network's layers, and vprobe sees only the outputs of {model.name}")
        return model

    @property
    def classifier(self) -> Classifier:
        """The network, with `logits(x)`, `features(x)`, `head`, and `encode(x)`, which gives (features, logits)."""
        return self._network.classifier

    @cached_property
    def tensors(self) -> Tensors:
        """The training inputs as the network reads them."""
        return self._network.tensors(self.train.inputs)

    @property
    def classes(self) -> int:
        """The number of the model's outputs."""
        return self.require_model().classes

    def scoring(self, examples: Examples) -> "Subject":
        """The same model on other examples, such as `subject.train.take(positions)`."""
        return Subject(self._model, examples, self.device, self.seed, is_trained_on=False)

    @property
    def has_model(self) -> bool:
        """Whether there is a model, and not only stored embeddings."""
        return self._model is not None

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
        with seeded("reach"):
            return WeightFunction(
                self.classifier, next(self.tensors.sample(64, "reach").batches(64, self.device)), folded
            )

    def initial(self) -> "Subject":
        """The same network and examples, with its initial weights. Without those, the measure has no value."""
        if self._network and self.initial_model is None:
            raise NotApplicable("it needs the weights that training began from: give them with --init")
        assert self.initial_model is not None
        return Subject(self.initial_model(), self.train, self.device, self.seed, is_trained_on=False)

    @cached_property
    def features(self) -> Tensor:
        """The head's input in evaluation mode, as (examples, size)."""
        if not self.has_model:
            embeddings = Preparation().applied_to(self.train.inputs).read(torch.arange(len(self))).values
            return as_matrix(embeddings, len(self), self.device)
        if self.classifier.head_name is None:
            raise NotApplicable(NO_HEAD)
        if not self._features_fit():
            raise self._too_large("the representation")
        return self._large_output("features")

    @cached_property
    def logits(self) -> Tensor:
        """The logits, as (examples, classes). Where they are too many to have been kept, this takes another pass."""
        return self._large_output("logits")

    @property
    def outcomes(self) -> Outcomes:
        """Tensors with a value for each example: `predictions`, `correct`, `losses`, `entropies` and `margins`."""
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
        """Features with dropout and sampling on, as (count, examples, size); or None if the encoder has neither."""
        if not count or not self.has_model or not self.classifier.has_noise:
            return None
        if ("draws", count) not in self.shared:
            if (1 + count) * self.features.nbytes > most_bytes(self.device):
                raise self._too_large(f"the representation, with {count} noisy draws,")
            with seeded("noise", self.seed):
                self.shared["draws", count] = self.new_draws(count)
        return self.shared["draws", count]

    def new_draws(self, count: int) -> Tensor:
        """Noisy features as `draws` gives them, with other noise at each call."""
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
        """The pairs that `batches` gives, with the inputs wrapped in a `Batch`, which `classifier` takes too.

        Use this if your measure changes the inputs of a model that also takes a mask. `batch.values` is the main
        tensor, and `batch.with_values(changed)` is a batch with another one and the same mask.
        """
        positions = torch.arange(len(self)) if positions is None else positions.cpu()
        return self._network.batches(self.tensors, positions, size, description)

    def within_memory(self, work: Callable[[], T]) -> T:
        """Call `work`, a function of no arguments that runs the model on this subject's batches, and return its result.

        If memory runs out, vprobe halves the default batch size and calls `work` again from its start.
        """
        return work() if self._model is None else self._model.within_memory(work)

    def by_length(self, positions: Tensor | None = None) -> Tensor:
        """These positions, or all, in the order that needs least padding."""
        return self.tensors.by_length(positions)

    def _features_fit(self) -> bool:
        example = self._model.classifier.example_features if isinstance(self._model, TorchModel) else None
        return example is not None and example[0].nbytes * len(self) <= most_bytes(self.device)

    def _too_large(self, what: str) -> Exception:
        """The error for features that do not fit. On a small GPU it is a failure, so that another device tries."""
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
        keeps_logits = len(self) * self.classes <= MOST_LOGITS
        keeps = {"features": self._is_trained_on and self._features_fit(), "logits": keeps_logits}
        outcomes, kept = self._run_model([name for name in keeps if keeps[name]])
        if self._is_trained_on and self.require_model().has_one_raw_output:
            refuse_squared_error(outcomes.margins * (2 * self.labels - 1), self.labels)
        return outcomes, kept

    def _run_model(self, keep: list[str]) -> tuple[Outcomes, dict[str, Tensor]]:
        """One pass over the examples. `keep` names which of "features" and "logits" are returned whole."""
        return self.within_memory(partial(self._one_pass, keep))

    def _one_pass(self, keep: list[str]) -> tuple[Outcomes, dict[str, Tensor]]:
        columns: dict[str, Tensor] = {}
        with seeded("encoding", self.seed):
            for output in self.require_model().outputs(self.train.inputs):
                rows = output.positions.to(self.device)
                found = Outcomes.of(output.logits.to(self.device), self.labels[rows], output.scores)._asdict()
                for name, part in (found | {name: getattr(output, name).to(self.device) for name in keep}).items():
                    if name not in columns:
                        columns[name] = part.new_empty(len(self), *part.shape[1:])
                    columns[name][rows] = part
        kept = {name: columns.pop(name) for name in keep}
        return Outcomes(**columns), kept
