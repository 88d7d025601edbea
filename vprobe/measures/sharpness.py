"""Magnitude-aware worst-case sharpness (Keskar et al. 2017; Jiang et al. 2020)."""

import math

import torch
from torch import Tensor

from vprobe.measures.draws import Draws, Sample
from vprobe.measures.radius import radius_at
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.models.function import WeightFunction
from vprobe.records.estimate import Estimate

FLOOR = 0.001
FIRST_ALPHA = 1e-3
# The rise grows about as α to the power 2.5, so this relative error in it is one of 5% in α. Searches differ by more.
RISE_ERROR, FIRST_SAMPLE = 0.125, 512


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
    """Sharpness: 1/α for the largest relative change α of the weights that raises the loss by at most `rise` nats.

    Each weight w moves by at most α(|w| + 0.001), in the worst direction found. The error is over independent searches.
    """
    function = subject.function()
    values = []
    for _ in range(searches):
        draws = Draws(subject, generator)
        direction, alpha = _ascend(function, draws, rise, steps, batch_size)
        values.append(1 / _largest_alpha(function, draws, direction, alpha, rise, examples))
    return Estimate.mean_of(values)


def _ascend(function: WeightFunction, draws: Draws, rise: float, steps: int, batch_size: int) -> tuple[Tensor, float]:
    """Projected sign ascent in the box, whose size α is steered meanwhile to where the loss has risen by `rise`."""
    alpha = FIRST_ALPHA
    extent = function.weights.abs() + FLOOR
    place, momentum = torch.zeros_like(extent), torch.zeros_like(extent)
    for step in range(steps):
        function.move(alpha * extent * place)
        gradient, risen = draws.gradient_and_rise(function, batch_size)
        momentum.lerp_(gradient / gradient.abs().mean().clamp_min(1e-30), 0.3)
        place.add_(momentum.sign(), alpha=1.0 if step == 0 else 0.5).clamp_(-1, 1)
        if step:
            ratio = rise / max(risen, rise / 20) if math.isfinite(risen) else 0
            alpha *= max(ratio, 1 / 20) ** (0.4 if step < steps / 2 else 0.15)
    return extent * place, alpha


def _largest_alpha(
    function: WeightFunction, draws: Draws, direction: Tensor, guess: float, rise: float, most: int
) -> float:
    """The α at which the loss rises by `rise`, on all examples or on as many as `RISE_ERROR` needs, up to `most`."""

    def rises(alpha: float, sample: Sample) -> Tensor:
        function.move(alpha * direction)
        return draws.rises(function, sample)

    if len(draws.everything) <= most:
        return radius_at(lambda alpha: float(rises(alpha, draws.everything).mean()), rise, guess, tolerance=0.01)
    sample = draws.sample(min(most, FIRST_SAMPLE))
    first = rises(guess, sample)
    while len(sample) < most and not first.std() < RISE_ERROR * first.mean() * math.sqrt(len(first)):
        more = draws.sample(min(most - len(sample), FIRST_SAMPLE // 2))
        first = torch.cat([first, rises(guess, more)])
        sample += more

    def risen(alpha: float) -> float:
        return float((first if math.isclose(alpha, guess) else rises(alpha, sample)).mean())

    return radius_at(risen, rise, guess, tolerance=RISE_ERROR)
