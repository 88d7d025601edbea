"""A classifier as a function of one vector: the weights that its logits depend on."""

import math
import re
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable
from vprobe.inputs.batch import Batch
from vprobe.models.classifier import Classifier
from vprobe.models.effective import is_quantized, with_gradients
from vprobe.models.folding import WEIGHTED
from vprobe.models.outputs import hooked
from vprobe.models.plain import clone
from vprobe.notes import warn

_LAYERS = (*WEIGHTED, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_TABLES = re.compile("bias|pos|embed|token")


class WeightFunction:
    """A copy of a network whose weights can be set from one vector.

    `weights` is the trained model's weights as one vector, without any layer that has no effect on the logits. `move`
    does not change that vector. Get one from `subject.function()`.
    """

    def __init__(self, classifier: Classifier, sample: Batch, folded: bool) -> None:
        # The `sample` is a few dozen inputs, enough to reach the layers that run for some inputs only.
        if is_quantized(classifier.model):
            raise NotApplicable("the model is quantized, so its weights can be neither moved nor differentiated")
        if folded:
            warn_unless_folded(classifier)
        self._classifier = classifier
        self.model = with_gradients(clone(classifier.folded if folded else classifier.model), True)
        self.modules = {"": self.model}
        self._input_shapes: dict[nn.Module, tuple[int, ...]] = {}
        with hooked(self.model, before=self._note_call):
            without_gradient = self._without_gradient()
        self.differentiable = not self._have_effect(without_gradient, classifier.example)
        ran = {weight for module in self.modules.values() for weight in module.parameters(recurse=False)}
        groups = without_gradient & ran, without_gradient - ran
        idle = {weight for group in groups if not self._have_effect(group, sample) for weight in group}
        self._names = {weight: name for name, weight in _in_order(self.model) if weight not in idle}
        if any("lora_" in name.lower() for name in self._names.values()):
            raise NotApplicable("the model has adapters that vprobe cannot merge: merge them into its weights first")
        self.weights = torch.cat([weight.detach().flatten() for weight in self._names])

    @torch.no_grad()
    def move(self, offset: Tensor) -> None:
        """From now on, compute with `weights` + `offset`."""
        parts = (self.weights + offset).split([weight.numel() for weight in self._names])
        for weight, part in zip(self._names, parts, strict=True):
            weight.copy_(part.view(weight.shape))

    def logits(self, x: Batch | Tensor) -> Tensor:
        """(examples, classes)."""
        return self._classifier.logits(x, self.model)

    def gradient(self, loss: Tensor, differentiable: bool = False) -> Tensor:
        """The gradient of a number computed from `logits`, shaped like `weights`."""
        self.require_gradients()
        parts = torch.autograd.grad(loss, list(self._names), create_graph=differentiable, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def require_gradients(self) -> None:
        """Raise NotApplicable if a part of the model runs under `no_grad` or `detach`, and so has no gradient."""
        if not self.differentiable:
            raise NotApplicable("a part of the model runs under no_grad or detach, which hides its gradient")

    def require_feedforward(self) -> None:
        """Raise NotApplicable if the model has a recurrent layer, such as an LSTM. Skip connections are allowed."""
        if any(isinstance(module, nn.RNNBase | nn.RNNCellBase) for module in self.modules.values()):
            raise NotApplicable(
                "a recurrent layer runs once for each step, so the product of its weights' norms is not defined"
            )

    def layers(self) -> list[str]:
        """The names of the linear and convolutional modules, in the order in which they run."""
        self._require_modules()
        used = {name for name, m in self.model.named_modules() if isinstance(m, WEIGHTED) and m.weight in self._names}
        # torch's attention never calls its own projection.
        if uncalled := [name for name in used if name not in self.modules and not name.endswith("out_proj")]:
            raise NotApplicable(
                f"the model uses the weights of {min(uncalled)!r} without calling the layer, which hides its output. "
                "Call it as a module, or choose another measure"
            )
        return [name for name in self.modules if name and name in used]

    def kernels(self) -> list[Tensor]:
        """Each layer's matrix or convolution kernel, in float64. Tables of embeddings are not layers."""
        return [weight.detach().double() for _, weight in self._owned_kernels()]

    def spectral_norms(self, kernels: list[Tensor]) -> list[float]:
        """The spectral norm of each layer with these kernels. A convolution counts as circular and unstrided."""
        norms = []
        for (owner, _), kernel in zip(self._owned_kernels(), kernels, strict=True):
            groups, extent = getattr(owner, "groups", 1), kernel.shape[2:]
            if math.prod(extent) > 1:
                # A circular convolution multiplies each frequency by a matrix of its own.
                sizes = self._input_shapes.get(owner, extent)[-len(extent) :]
                kernel = torch.fft.rfftn(kernel, list(map(max, extent, sizes)))
            matrices = kernel.reshape(groups, len(kernel) // groups, kernel.shape[1], -1).permute(3, 0, 1, 2)
            norms.append(float(torch.linalg.matrix_norm(matrices, 2).max()))
        return norms

    def _owned_kernels(self) -> list[tuple[nn.Module, Tensor]]:
        self._require_modules()
        found = []
        for weight, name in self._names.items():
            path, _, leaf = name.rpartition(".")
            owner = self.model.get_submodule(path)
            is_table = isinstance(owner, nn.Embedding | nn.EmbeddingBag | nn.LayerNorm) or _TABLES.search(leaf)
            if weight.ndim > 1 and not is_table and (isinstance(owner, _LAYERS) or min(weight.shape[:2]) > 1):
                found.append((owner, weight))
        if not found:
            raise NotApplicable("the model has no linear or convolutional modules")
        return found

    def _note_call(self, name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        self.modules[name] = module
        if isinstance(module, _LAYERS) and inputs:
            self._input_shapes[module] = tuple(inputs[0].shape)

    def _require_modules(self) -> None:
        if isinstance(self.model, torch.jit.ScriptModule):
            raise NotApplicable("the layers of a TorchScript model cannot be told apart")

    @torch.enable_grad()
    def _without_gradient(self) -> set[Tensor]:
        weights = list(self.model.parameters())
        if not weights:
            raise NotApplicable("the model has no weights")
        total = self.logits(self._classifier.example).sum()
        if not total.requires_grad:
            return set(weights)
        gradients = torch.autograd.grad(total, weights, allow_unused=True)
        return {weight for weight, gradient in zip(weights, gradients, strict=True) if gradient is None}

    @torch.no_grad()
    def _have_effect(self, weights: set[Tensor], x: Batch) -> bool:
        """Whether NaN in these weights reaches the logits."""
        if not weights:
            return False
        saved = {weight: weight.data for weight in weights}
        for weight in weights:
            weight.data = torch.full_like(weight, math.nan)
        reached = bool(self.logits(x).isnan().any())
        for weight, values in saved.items():
            weight.data = values
        return reached


def warn_unless_folded(classifier: Classifier) -> None:
    """Warn if BatchNorm could not be folded, for a measure whose definition folds it."""
    has_norms = any(name.endswith("running_var") for name, _ in classifier.model.named_buffers())
    if has_norms and classifier.folded is classifier.model:
        warn(
            "not_folded",
            "the BatchNorms could not be folded into the layers before them, so this value uses the weights as they "
            "are",
        )


def _in_order(model: nn.Module) -> list[tuple[str, Tensor]]:
    """The parameters with each weight before its bias, so that a seed draws the same noise for any model."""
    owners = {name: place for place, (name, _) in enumerate(model.named_modules())}

    def place(item: tuple[str, Tensor]) -> tuple[int, bool]:
        owner, _, leaf = item[0].rpartition(".")
        return owners[owner], leaf != "weight"

    return sorted(model.named_parameters(), key=place)
