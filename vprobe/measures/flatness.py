"""PAC-Bayes flatness (Jiang et al. 2020)."""

import torch

from vprobe.measures.radius import radius_at
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.records import Estimate


@register_measure(quick={"examples": 250})
def pac_bayes(
    subject: Subject, generator: torch.Generator, *, drop: float = 0.1, samples: int = 10, examples: int = 500
) -> Estimate:
    """1/σ² for the σ at which Gaussian noise on all weights, BatchNorm folded, costs `drop` of training accuracy."""
    return _flatness(subject, generator, drop, samples, examples, by_magnitude=False)


@register_measure(quick={"examples": 250})
def pac_bayes_magnitude(
    subject: Subject, generator: torch.Generator, *, drop: float = 0.1, samples: int = 10, examples: int = 500
) -> Estimate:
    """The same, with noise of variance σ²w² + 10⁻⁶ on weight w."""
    return _flatness(subject, generator, drop, samples, examples, by_magnitude=True)


@torch.no_grad()
def _flatness(
    subject: Subject, generator: torch.Generator, drop: float, samples: int, examples: int, by_magnitude: bool
) -> Estimate:
    function = subject.function(folded=True)
    correct = subject.logits.argmax(1) == subject.labels
    seeds = torch.randint(2**31, (samples,), generator=generator).tolist()

    def lost(sigma: float) -> float:
        """Every σ meets the same noise and examples, so that the cost is one curve to search along."""
        deviation = (sigma**2 * function.weights.square() + 1e-6).sqrt() if by_magnitude else sigma
        total = function.weights.new_zeros(())
        for seed in seeds:
            own = torch.Generator().manual_seed(seed)
            function.move(torch.randn(len(function.weights), generator=own).to(subject.device) * deviation)
            for rows, x in subject.inputs(subject.by_length(subject.sample(examples, own))):
                total += correct[rows].sum() - (function.logits(x).argmax(1) == subject.labels[rows]).sum()
        return float(total) / (samples * min(examples, len(subject)))

    sigma = radius_at(lost, drop, 0.12 if by_magnitude else 0.015, tolerance=0.05)
    return Estimate(sigma**-2, details={"sigma": sigma})
