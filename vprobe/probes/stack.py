"""Many MLPs as one batched model, with a hand-written backward pass into buffers that are allocated once.

There are `groups` representations with `probes` MLPs on each. Activations are stored (MLP, unit, example), so that
the first layers of a group are one wide matrix and its product needs no transposing for the layers that follow.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from vprobe.probes.family import Family
from vprobe.runtime.randomness import generator_for

NEGLIGIBLE_CHANCE = 1e-14


class Layers:
    """Views of one flat tensor as weights (MLPs, out, in) and biases (MLPs, out, 1). Hidden weights come first."""

    def __init__(self, flat: Tensor, count: int, sizes: list[int]) -> None:
        shapes = [(count, outputs, inputs) for inputs, outputs in pairwise(sizes)]
        shapes += [(count, outputs, 1) for outputs in sizes[1:]]
        parts = flat.split([math.prod(shape) for shape in shapes])
        views = [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
        self.flat, self.weights, self.biases = flat, views[: len(sizes) - 1], views[len(sizes) - 1 :]


class Stack:
    """Many MLPs of one shape, with all their weights in `values` and their gradients in `gradients`."""

    def __init__(
        self,
        family: Family,
        inputs: int,
        outputs: int,
        groups: int,
        probes: int,
        generator: torch.Generator,
        device: torch.device,
        precision: torch.dtype,
    ) -> None:
        """Draw the weights as `nn.Linear` does, and alike in every group, so that grouping changes no value."""
        self.sizes = [inputs, *family.hidden, outputs]
        self.slope, self.groups, self.probes = family.slope, groups, probes
        count = groups * probes
        length = count * sum((before + 1) * after for before, after in pairwise(self.sizes))
        exact = torch.promote_types(precision, torch.float32)
        self.values = Layers(torch.empty(length, dtype=exact, device=device), count, self.sizes)
        for weight, bias in zip(self.values.weights, self.values.biases, strict=True):
            for part in (weight, bias):
                drawn = (torch.rand(probes, *part.shape[1:], generator=generator) * 2 - 1) / math.sqrt(weight.shape[2])
                part.view(groups, *drawn.shape).copy_(drawn.to(device))
        self.mask = self._prune(family.kept) if family.kept < 1 else None
        self.gradients = Layers(torch.zeros_like(self.values.flat), count, self.sizes)
        self._values, self._gradients = self.values, self.gradients
        if precision != exact:
            self._values = Layers(self.values.flat.to(precision), count, self.sizes)
            self._gradients = Layers(self.gradients.flat.to(precision), count, self.sizes)
        self._buffers: dict[int, tuple[list[Tensor], list[Tensor]]] = {}

    def differentiate(self, x: Tensor, targets: Tensor, weights: Tensor | None = None) -> None:
        """Fill `gradients` with those of each MLP's mean cross-entropy.

        x is (groups, batch, inputs), targets (probes, batch), and weights, which multiply the losses, (batch,).
        """
        batch, values, gradients = x.shape[1], self._values, self._gradients
        if batch not in self._buffers:
            shapes = [(self.groups * self.probes, size, batch) for size in self.sizes[1:]]
            self._buffers[batch] = [x.new_empty(s) for s in shapes], [x.new_empty(s) for s in shapes[:-1]]
        outputs, errors = self._buffers[batch]
        if values is not self.values:
            values.flat.copy_(self.values.flat)
        error = self._forward(values, x, outputs).softmax(1, dtype=self.values.flat.dtype)
        # Once a probe is certain, its other chances would become subnormal numbers, which a CPU multiplies slowly.
        torch.threshold_(error, NEGLIGIBLE_CHANCE, 0)
        index = targets[None, :, None, :].expand(self.groups, -1, -1, -1)
        minus_ones = error.new_full((), -1).expand(index.shape)
        error.view(self.groups, self.probes, -1, batch).scatter_add_(2, index, minus_ones)
        error = error.mul_(1 / batch if weights is None else weights / batch).to(x.dtype)
        for layer in range(len(outputs) - 1, 0, -1):
            torch.bmm(error, outputs[layer - 1].mT, out=gradients.weights[layer])
            torch.sum(error, 2, keepdim=True, out=gradients.biases[layer])
            error = torch.bmm(values.weights[layer].mT, error, out=errors[layer - 1])
            torch.ops.aten.leaky_relu_backward.grad_input(error, outputs[layer - 1], self.slope, True, grad_input=error)
        torch.bmm(self._wide(error), x, out=self._wide(gradients.weights[0]))
        torch.sum(error, 2, keepdim=True, out=gradients.biases[0])
        if gradients is not self.gradients:
            self.gradients.flat.copy_(gradients.flat)
        if self.mask is not None:
            self.gradients.flat.mul_(self.mask)

    def logits(self, x: Tensor) -> Tensor:
        """Every MLP's logits, as (groups, probes, outputs, examples), computed from the full-precision weights."""
        x = x.to(self.values.flat.dtype)
        outputs = [x.new_empty(self.groups * self.probes, size, x.shape[1]) for size in self.sizes[1:]]
        return self._forward(self.values, x, outputs).unflatten(0, (self.groups, self.probes))

    def losses(self, x: Tensor, targets: Tensor) -> Tensor:
        """Each example's cross-entropy in nats: (groups, probes, examples)."""
        losses = self.values.flat.new_empty(self.groups, *targets.shape)
        for inputs, wanted, part in zip(x.split(1024, 1), targets.split(1024, 1), losses.split(1024, 2), strict=True):
            index = wanted[None, :, None, :].expand(self.groups, -1, -1, -1)
            part.copy_(-self.logits(inputs).log_softmax(2).gather(2, index).squeeze(2))
        return losses

    def module(self, index: int, mean: Tensor, factor: Tensor) -> nn.Sequential:
        """One MLP as a plain module that takes raw features, where the stack takes (features − mean) · factor."""
        layers: list[nn.Module] = []
        for weights, biases in zip(self.values.weights, self.values.biases, strict=True):
            weight, bias = weights[index], biases[index, :, 0]
            if not layers:
                weight, bias = weight * factor, bias - weight @ (mean * factor)
            layer = nn.Linear(weight.shape[1], len(weight), device="meta")
            layer.load_state_dict({"weight": weight.clone(), "bias": bias.clone()}, assign=True)
            layers += [layer, nn.LeakyReLU(self.slope)]
        return nn.Sequential(*layers[:-1])

    def _prune(self, kept: float) -> Tensor:
        """Zero all but a share `kept` of the weights, enlarge those to keep the units' scale, and return the mask."""
        mask = Layers(torch.ones_like(self.values.flat), self.groups * self.probes, self.sizes)
        generator = generator_for("pruning")
        for weight, part in zip(self.values.weights, mask.weights, strict=True):
            places = torch.rand(self.probes, weight[0].numel(), generator=generator).argsort(1)
            part.view(self.groups, *places.shape).copy_(places < kept * places.shape[1])
            weight.mul_(part / part.mean().sqrt())
        return mask.flat

    def _forward(self, values: Layers, x: Tensor, outputs: list[Tensor]) -> Tensor:
        torch.baddbmm(self._wide(values.biases[0]), self._wide(values.weights[0]), x.mT, out=self._wide(outputs[0]))
        for layer in range(1, len(outputs)):
            nn.functional.leaky_relu_(outputs[layer - 1], self.slope)
            torch.baddbmm(values.biases[layer], values.weights[layer], outputs[layer - 1], out=outputs[layer])
        return outputs[-1]

    def _wide(self, tensor: Tensor) -> Tensor:
        return tensor.view(self.groups, -1, tensor.shape[2])
