"""The Hessian of the training loss in the weights (Yao et al. 2020), from its products with vectors."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from vprobe.errors import NotApplicable, as_input_error
from vprobe.measures.draws import Sample
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.records.estimate import Estimate
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import on_device

BATCH = 32
LANCZOS_VECTORS, TOLERANCE = 8, 0.02


@register_measure(quick={"examples": 64})
def hessian_eigenvalue(subject: Subject, generator: torch.Generator, *, examples: int = 512) -> float:
    """The Hessian's largest eigenvalue, by Lanczos' method. On a sample of the training set it tends to be too high."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    hessian = _Hessian(subject)
    batches = hessian.batches(examples, generator)

    def product(vector: np.ndarray) -> np.ndarray:
        direction = torch.from_numpy(vector).to(hessian.function.weights)
        return torch.as_tensor(sum(hessian.times(direction, *batch) for batch in batches)).cpu().double().numpy()

    start = torch.randn(hessian.size, generator=generator, dtype=torch.float64).numpy()
    operator = LinearOperator((hessian.size, hessian.size), product, dtype=np.float64)
    return eigsh(operator, 1, which="LA", v0=start, ncv=min(LANCZOS_VECTORS, hessian.size), tol=TOLERANCE)[0][0]


@register_measure(quick={"examples": 64})
def hessian_trace(subject: Subject, generator: torch.Generator, *, examples: int = 512, rounds: int = 8) -> Estimate:
    """The Hessian's trace, as the mean of vᵀHv over random signs v (Hutchinson), with a new sample each round."""
    hessian = _Hessian(subject)
    traces = torch.zeros(rounds, dtype=torch.float64)
    for number in track(range(rounds), "the Hessian's trace", rounds):
        for batch in hessian.batches(examples, generator):
            bits = torch.empty_like(hessian.function.weights).random_(2, generator=on_device(generator, subject.device))
            signs = bits * 2 - 1
            traces[number] += float(signs @ hessian.times(signs, *batch))
    return Estimate.mean_of(traces)


class _Hessian:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.function = subject, subject.function()
        self.function.require_gradients()
        self.size = len(self.function.weights)

    def batches(self, examples: int, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
        """Batches of positions, each with all examples' shares of the mean loss: the whole set, or an unbiased sample.

        An example that is fitted with certainty has no curvature, so the others are drawn the more often.
        """
        count = len(self.subject)
        positions, shares = torch.arange(count), torch.full((count,), 1 / count)
        if count > examples:
            doubt = 1 - (-self.subject.losses.double().cpu()).exp() + 1e-12
            chances = 0.9 * doubt / doubt.sum() + 0.1 / count
            marks = (torch.arange(examples) + torch.rand((), generator=generator, dtype=torch.float64)) / examples
            order = torch.randperm(count, generator=generator)
            drawn = Sample.drawn(chances[order], marks)
            shares = torch.bincount(order[drawn.positions], drawn.factors / examples, minlength=count).float()
            positions = shares.nonzero()[:, 0]
        shares = shares.to(self.subject.device)
        return [(part, shares) for part in self.subject.by_length(positions).split(BATCH)]

    def times(self, vector: Tensor, positions: Tensor, shares: Tensor) -> Tensor:
        """Multiply the vector by the part of the Hessian that comes from these examples."""
        total = torch.zeros_like(vector)
        for rows, x in self.subject.inputs(positions):
            # Fused attention has no second derivative.
            with sdpa_kernel(SDPBackend.MATH):
                losses = functional.cross_entropy(self.function.logits(x), self.subject.labels[rows], reduction="none")
            with as_input_error("a layer has no second derivative", "Use sharpness", RuntimeError, blame=NotApplicable):
                slope = self.function.gradient(losses @ shares[rows], differentiable=True) @ vector
                total += self.function.gradient(slope)
        return total
