"""The noise of the minibatch gradient (Jiang et al. 2020)."""

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.measures.draws import Sample
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.records.estimate import Estimate

ROUND = 32


@register_measure(quick={"examples": 64})
def gradient_variance(
    subject: Subject, generator: torch.Generator, *, batch_size: int = 128, examples: int = 512, error: float = 0.04
) -> Estimate:
    """The variance of a parameter's gradient over minibatches drawn with replacement, averaged over parameters.

    That is (E‖g‖² − ‖E g‖²) / (batch_size · parameters) for one example's gradient g. It is exact on up to `examples`
    examples. On more, examples are drawn until the relative standard error is below `error` or `examples` are used.
    """
    function, count = subject.function(), len(subject)
    scale = batch_size * len(function.weights)
    total = torch.zeros_like(function.weights, dtype=torch.float64)

    def squared_norms(positions: Tensor, factors: Tensor) -> Tensor:
        """‖g‖² of each example; `total` gains factor · g."""
        norms = []
        for (row, x), factor in zip(subject.inputs(positions, 1), factors.tolist(), strict=True):
            loss = functional.cross_entropy(function.logits(x).double(), subject.labels[row])
            gradient = function.gradient(loss).double()
            total.add_(gradient, alpha=factor)
            norms.append(gradient @ gradient)
        return torch.stack(norms).cpu()

    if count <= examples:
        mean_square = squared_norms(torch.arange(count), torch.ones(count)).mean()
        return Estimate(max(0.0, float(mean_square - (total @ total).cpu() / count**2)) / scale, 0.0)

    # A few badly fitted examples hold nearly all of E‖g‖². Drawing by the size of the logits' gradient finds them.
    size = subject.outcomes.residuals.cpu().clamp_min(1e-100)
    chances = 0.8 * size.square() / size.square().sum() + 0.2 * size / size.sum()
    terms = torch.empty(0, dtype=torch.float64)
    own_squares = 0.0
    while True:
        drawn = Sample.drawn(chances, torch.rand(ROUND, generator=generator, dtype=torch.float64))
        norms = squared_norms(drawn.positions, drawn.factors)
        terms = torch.cat([terms, norms * drawn.factors])
        own_squares += float(norms @ drawn.factors.square())
        used = len(terms)
        stderr = float(terms.std()) / used**0.5
        if used >= examples or (used >= 2 * ROUND and stderr <= error * terms.mean()):
            break
    # Products of distinct draws estimate ‖E g‖² without bias.
    squared_mean = (float(total @ total) - own_squares) / (used * (used - 1))
    value = max(0.0, float(terms.mean()) - squared_mean) / scale
    return Estimate(value, stderr / scale, details={"examples_used": used})
