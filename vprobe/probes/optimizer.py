"""The update of a stack's weights. All its state is on the device, so a step can be captured in a CUDA graph."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from vprobe.probes.stack import Stack

ADAM: dict[str, Any] = {"lr": 1.0, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
ADAM |= {"weight_decay": 0.0, "amsgrad": False, "maximize": False, "fused": True}
MOMENTUM = 0.9
# The quintic of Jordan et al. 2024 (Muon), which moves every singular value towards 1.
QUINTIC = (3.4445, -4.7750, 2.0315)
ITERATIONS = 4


class Optimizer:
    """Fused Adam for a stack of probes. With `orthogonal`, hidden layers' weights take Muon's steps instead."""

    def __init__(self, stack: Stack, orthogonal: bool, precision: torch.dtype) -> None:
        flat = stack.values.flat
        hidden = len(stack.sizes) - 2 if orthogonal else 0
        self.matrices = list(zip(stack.values.weights[:hidden], stack.gradients.weights[:hidden], strict=True))
        self.momenta = [torch.zeros_like(weight) for weight, _ in self.matrices]
        start = sum(weight.numel() for weight, _ in self.matrices)
        self.rest, self.gradient = flat[start:], stack.gradients.flat[start:]
        self.change, self.mean, self.square = (torch.zeros_like(self.rest) for _ in range(3))
        self.steps = torch.zeros((), device=flat.device)
        self.lr = flat.new_zeros(())
        self.precision, self.stack = precision, stack
        self.state = [flat, self.steps, self.mean, self.square, *self.momenta]

    def step(self) -> None:
        """Move the weights by the stack's gradients, at the rate in `lr`."""
        # A graph would freeze a rate given as a number, so Adam steps from 0 at rate 1 and a tensor scales that.
        adam([self.change.zero_()], [self.gradient], [self.mean], [self.square], [], [self.steps], **ADAM)
        self.rest.addcmul_(self.change, self.lr)
        for (weight, gradient), momentum in zip(self.matrices, self.momenta, strict=True):
            momentum.lerp_(gradient, 1 - MOMENTUM)
            direction = orthogonalized(gradient.lerp(momentum, MOMENTUM).to(self.precision))
            # This gives the entries about the size of Adam's, so that one rate serves both.
            weight.addcmul_(direction, self.lr, value=-0.2 * math.sqrt(max(weight.shape[1:])))
        if self.stack.mask is not None:
            self.stack.values.flat.mul_(self.stack.mask)


class Adam:
    """torch's fused AdamW for a module. Its own class imports the compiler, which takes seconds."""

    def __init__(self, module: torch.nn.Module, lr: float, decay: float = 0.0) -> None:
        self.options: dict[str, Any] = ADAM | {"lr": lr, "weight_decay": decay, "decoupled_weight_decay": True}
        self._weights: list[Tensor] = list(module.parameters())
        self._means = list(map(torch.zeros_like, self._weights))
        self._squares = list(map(torch.zeros_like, self._weights))
        self._steps = [torch.zeros(()) for _ in self._weights]

    def step(self, loss: Tensor) -> None:
        """Update the module's weights once, to lower the loss."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._weights)]
        with torch.no_grad():
            adam(self._weights, gradients, self._means, self._squares, [], self._steps, **self.options)


def orthogonalized(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations towards U·Vᵀ of each matrix's singular value decomposition."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    first, second, third = QUINTIC
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-20)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=second, alpha=third), x, beta=first)
    return x
