"""Magnitude-aware worst-case sharpness (Keskar et al. 2017; Jiang et al. 2020)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.measures.radius import radius_at
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.models.function import WeightFunction
from vprobe.records import Estimate

FLOOR = 0.001
FIRST_ALPHA = 1e-3


@register_measure(quick={"steps": 8, "batch_size": 64, "examples": 512, "searches": 2})
def sharpness(
    subject: Subject,
    generator: torch.Generator,
    *,
    rise: float = 0.1,
    steps: int = 16,
    batch_size: int = 128,
    examples: int = 2000,
    searches: int = 3,
) -> Estimate:
    """1/α for the largest α such that moving each weight w by at most α(|w| + 0.001), in the worst direction found,
    raises the training loss by no more than `rise` nats. The error is over independent searches.
    """
    function, values = subject.function(), []
    for _ in range(searches):
        direction, alpha = _ascend(subject, function, rise, steps, batch_size, generator)
        values.append(
            1 / _largest_alpha(subject, function, direction, alpha, rise, subject.sample(examples, generator))
        )
    return Estimate.mean_of(values)


def _ascend(
    subject: Subject, function: WeightFunction, rise: float, steps: int, batch_size: int, generator: torch.Generator
) -> tuple[Tensor, float]:
    """Projected sign ascent in the box, whose size α is steered meanwhile to where the loss has risen by `rise`."""
    alpha, extent = FIRST_ALPHA, function.weights.abs() + FLOOR
    place, momentum = torch.zeros_like(extent), torch.zeros_like(extent)
    # At a minimum the gradient of most examples is nil. Half of each batch is therefore drawn by its loss.
    losses = subject.losses.double().cpu().clamp_min(1e-30).sqrt()
    chances = 0.5 / len(subject) + 0.5 * losses / losses.sum()
    bounds = chances.cumsum(0)
    for step in range(steps):
        if len(subject) <= batch_size:
            drawn, shares = torch.arange(len(subject)), torch.full((len(subject),), 1 / len(subject))
        else:
            drawn = torch.searchsorted(bounds, torch.rand(batch_size, generator=generator).double() * bounds[-1])
            shares = (1 / (batch_size * len(subject) * chances[drawn])).float()
        function.move(alpha * extent * place)
        gradient, risen = torch.zeros_like(extent), extent.new_zeros(())
        order = subject.train.length_order(drawn)
        shares = shares[order].to(subject.device)
        for rows, x in subject.inputs(drawn[order]):
            share, shares = shares[: len(x)], shares[len(x) :]
            each = functional.cross_entropy(function.logits(x), subject.labels[rows], reduction="none")
            loss = (each - subject.losses[rows]) @ share
            gradient += function.gradient(loss).nan_to_num_(0, 0, 0)
            risen += loss.detach()
        momentum.lerp_(gradient / gradient.abs().mean().clamp_min(1e-30), 0.3)
        place.add_(momentum.sign(), alpha=1.0 if step == 0 else 0.5).clamp_(-1, 1)
        if step:
            ratio = rise / max(float(risen), rise / 20) if math.isfinite(risen) else 0
            alpha *= max(ratio, 1 / 20) ** (0.4 if step < steps / 2 else 0.15)
    return extent * place, alpha


@torch.no_grad()
def _largest_alpha(
    subject: Subject, function: WeightFunction, direction: Tensor, guess: float, rise: float, sample: Tensor
) -> float:
    sample = subject.by_length(sample)
    rows = sample.to(subject.device)

    def risen(alpha: float) -> float:
        function.move(alpha * direction)
        logits = torch.cat([function.logits(x) for _, x in subject.inputs(sample)])
        return float(functional.cross_entropy(logits, subject.labels[rows]) - subject.losses[rows].mean())

    return radius_at(risen, rise, guess, tolerance=0.1 if len(sample) < len(subject) else 0.01)
