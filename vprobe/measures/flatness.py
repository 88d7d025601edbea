"""PAC-Bayes flatness (Jiang et al. 2020)."""

import torch

from vprobe.measures.radius import radius_at
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.models.function import warn_unless_folded
from vprobe.records.estimate import Estimate
from vprobe.runtime.randomness import generator_for, on_device

DROP, SAMPLES, EXAMPLES, QUICK_EXAMPLES = 0.1, 10, 500, 250


@register_measure(quick={"examples": QUICK_EXAMPLES})
def pac_bayes(subject: Subject, *, drop: float = DROP, samples: int = SAMPLES, examples: int = EXAMPLES) -> Estimate:
    """1/σ² for the σ at which Gaussian noise on all weights, BatchNorm folded, costs `drop` of training accuracy."""
    sigma = noise_level(subject, False, drop, samples, examples)
    return Estimate(sigma**-2, details={"sigma": sigma})


@register_measure(quick={"examples": QUICK_EXAMPLES})
def pac_bayes_magnitude(
    subject: Subject, *, drop: float = DROP, samples: int = SAMPLES, examples: int = EXAMPLES
) -> Estimate:
    """1/σ² for the σ at which noise of variance σ²w² + 10⁻⁶ on each weight w costs `drop` of training accuracy."""
    sigma = noise_level(subject, True, drop, samples, examples)
    return Estimate(sigma**-2, details={"sigma": sigma})


def noise_level(
    subject: Subject, by_magnitude: bool, drop: float = DROP, samples: int = SAMPLES, examples: int | None = None
) -> float:
    """The σ of the noise on the weights that costs `drop` of training accuracy. It is searched for once a model."""
    warn_unless_folded(subject.classifier)
    search = by_magnitude, drop, samples, examples or (QUICK_EXAMPLES if subject.quick else EXAMPLES)
    key = "flatness", *search
    if key not in subject.shared:
        subject.shared[key] = _searched(subject, *search)
    return subject.shared[key]


@torch.no_grad()
def _searched(subject: Subject, by_magnitude: bool, drop: float, samples: int, examples: int) -> float:
    generator = generator_for("pac_bayes_magnitude" if by_magnitude else "pac_bayes", subject.seed)
    function = subject.function(folded=True)
    correct = subject.outcomes.correct
    seeds = torch.randint(2**31, (samples,), generator=generator).tolist()

    def lost(sigma: float) -> float:
        """Every σ meets the same noise and examples, so that the cost is one curve to search along."""
        deviation = (sigma**2 * function.weights.square() + 1e-6).sqrt() if by_magnitude else sigma
        total = function.weights.new_zeros(())
        for seed in seeds:
            own = torch.Generator().manual_seed(seed)
            noise = torch.empty_like(function.weights).normal_(generator=on_device(own, subject.device))
            function.move(noise * deviation)
            for rows, x in subject.inputs(subject.by_length(subject.sample(examples, own))):
                total += correct[rows].sum() - (function.logits(x).argmax(1) == subject.labels[rows]).sum()
        return float(total) / (samples * min(examples, len(subject)))

    return radius_at(lost, drop, 0.12 if by_magnitude else 0.015, tolerance=0.05)
