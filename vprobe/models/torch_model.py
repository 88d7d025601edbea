"""A torch module with its own way of turning stored inputs into tensors."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from vprobe.data.examples import Examples
from vprobe.inputs.base import Inputs, Preparation, Tensors
from vprobe.inputs.batch import Batch
from vprobe.models.classifier import Classifier
from vprobe.models.feeding import is_transformers
from vprobe.models.fingerprint import model_digest
from vprobe.models.model import Model, Output, T
from vprobe.models.plain import unwrapped
from vprobe.models.runner import WrongInput, blaming_input
from vprobe.models.sealed import Sealed
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import seeded


class TorchModel(Model):
    """A network. Its training examples show which submodule is the head, and how much padding it tolerates.

    Args:
        head: The name of the submodule whose input is the representation. By default it is found.
        fixed_weights: Whether the module's code never changes its weights, so that they need not be copied.
        batch_size: The largest number of examples to run at once. By default it suits the device.
    """

    def __init__(
        self,
        module: nn.Module,
        preparation: Preparation,
        train: Examples,
        device: torch.device,
        head: str | None = None,
        fixed_weights: bool = False,
        batch_size: int | None = None,
    ) -> None:
        self.name = type(unwrapped(module)).__name__
        self.parameters = sum(weights.numel() for weights in module.parameters())
        if isinstance(module, Sealed):
            self.name, self.parameters = f"this {module.name} model", module.size
        self.device = device
        self._module = module
        tensors = preparation.applied_to(train.inputs)
        with seeded("example inputs"):
            positions = torch.linspace(0, len(train) - 1, min(5, len(train))).long()
            example = tensors.read(tensors.by_length(positions), device)
            self.classifier = Classifier(module, example, head, int(train.labels.max()) + 1, fixed_weights)
            padded = tensors.least_padded(self._agree, may_keep_width=not is_transformers(module))
        self.classifier.batch.examples = batch_size or self.classifier.batch.examples
        self.classes = self.classifier.classes
        self.has_one_raw_output = self.classifier.has_one_raw_output
        self.notes = tensors.notes
        self._training = train.inputs, padded
        arrange = preparation.arrange
        self.preparation = replace(
            preparation, arrange=arrange and (lambda fields: arrange(fields).formed_like(padded))
        )

    def tensors(self, inputs: Inputs) -> Tensors:
        """The inputs as this network reads them."""
        training_inputs, training_tensors = self._training
        return training_tensors if inputs is training_inputs else self.preparation.applied_to(inputs)

    def batches(
        self, tensors: Tensors, positions: Tensor, size: int | None = None, description: str | None = None
    ) -> Iterator[tuple[Tensor, Batch]]:
        """The positions and the inputs of each batch, both on the device. `description` labels a progress bar."""
        parts = tensors.parts(positions, size or self.classifier.batch.examples)
        on_device = positions.to(self.device).split([len(part) for part in parts])
        pairs = zip(on_device, tensors.stream(parts, self.device), strict=True)
        return pairs if description is None else track(pairs, description, len(parts))

    @torch.no_grad()
    def outputs(self, inputs: Inputs) -> Iterator[Output]:
        """The logits and the features. NaN is looked for at the end, so that a GPU is not waited for meanwhile."""
        tensors, classifier = self.tensors(inputs), self.classifier
        is_finite = torch.ones(len(tensors), dtype=torch.bool, device=self.device)
        for positions, x in self.batches(tensors, tensors.by_length(), description="running the model"):
            with blaming_input(x):
                features, logits = classifier.encode(x, classifier.fastest)
            is_finite[positions] = logits.isfinite().all(1)
            yield Output(positions, logits, features)
        if not is_finite.all():
            classifier.refuse_not_finite(tensors.read((~is_finite).nonzero()[0].cpu(), self.device))

    def within_memory(self, work: Callable[[], T]) -> T:
        """Do work that reads batches of the default size, and again with smaller ones if memory runs out."""
        return self.classifier.batch.halved_until_done(work)

    def digest(self, train: Examples) -> str:
        """A hash of the module's weights and settings, or of its answers where those are all that is seen."""
        return super().digest(train) if self.classifier.is_sealed else model_digest(self._module)

    @torch.no_grad()
    def _agree(self, together: Tensors, alone: Tensors) -> bool:
        """Whether long and short inputs get in one batch of the first what each gets by itself in the second."""
        order = alone.by_length()
        positions = order[[0, len(order) // 2, -1]]
        with suppress(WrongInput), blaming_input(self.classifier.example):
            singles = torch.cat([self.classifier.logits(alone.read(at[None], self.device)) for at in positions])
            batched = self.classifier.logits(together.read(positions, self.device))
            return bool((batched - singles).abs().max() <= 1e-4 * (1 + singles.abs().max()))
        return False
