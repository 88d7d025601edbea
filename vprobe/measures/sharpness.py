"""Magnitude-aware worst-case sharpness (Keskar et al. 2017; Jiang et al. 2020)."""

import math
from collections.abc import Iterator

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
    """1/α for the largest α such that moving each weight w by at most α(|w| + 0.001), in the worst direction found,
    raises the training loss by no more than `rise` nats. The error is over independent searches.
    """
    function, draws, values = subject.function(), _Draws(subject, generator), []
    for _ in range(searches):
        direction, alpha = _ascend(function, draws, rise, steps, batch_size)
        values.append(1 / _largest_alpha(function, draws, direction, alpha, rise, examples))
    return Estimate.mean_of(values)


class _Draws:
    """At a minimum, most examples have no gradient and lose nothing. Half are therefore drawn by their loss."""

    def __init__(self, subject: Subject, generator: torch.Generator) -> None:
        self.subject, self._generator = subject, generator
        losses = subject.losses.double().cpu().clamp_min(1e-30).sqrt()
        chances = 0.5 / len(subject) + 0.5 * losses / losses.sum()
        self._bounds = chances.cumsum(0)
        self._factors = (1 / (len(subject) * chances)).float().to(subject.device)

    def positions(self, count: int) -> Tensor:
        """With replacement."""
        return torch.searchsorted(
            self._bounds, torch.rand(count, generator=self._generator).double() * self._bounds[-1]
        )

    def rises(self, function: WeightFunction, drawn: Tensor | None) -> Iterator[Tensor]:
        """Batch by batch, terms whose mean is the loss's rise without bias. None stands for every example."""
        subject = self.subject
        for rows, x in subject.inputs(subject.by_length(drawn)):
            losses = functional.cross_entropy(function.logits(x), subject.labels[rows], reduction="none")
            yield (losses - subject.losses[rows]) * (1 if drawn is None else self._factors[rows])


def _ascend(function: WeightFunction, draws: _Draws, rise: float, steps: int, batch_size: int) -> tuple[Tensor, float]:
    """Projected sign ascent in the box, whose size α is steered meanwhile to where the loss has risen by `rise`."""
    alpha, extent = FIRST_ALPHA, function.weights.abs() + FLOOR
    place, momentum = torch.zeros_like(extent), torch.zeros_like(extent)
    count = min(batch_size, len(draws.subject))
    for step in range(steps):
        function.move(alpha * extent * place)
        gradient, risen = torch.zeros_like(extent), extent.new_zeros(())
        for terms in draws.rises(function, draws.positions(count) if count < len(draws.subject) else None):
            loss = terms.sum() / count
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
    function: WeightFunction, draws: _Draws, direction: Tensor, guess: float, rise: float, most: int
) -> float:
    """On every example, if they are no more than `most`; else on as many as `RISE_ERROR` needs, up to that."""

    def rises(alpha: float, drawn: Tensor | None) -> Tensor:
        function.move(alpha * direction)
        return torch.cat(list(draws.rises(function, drawn)))

    if len(draws.subject) <= most:
        return radius_at(lambda alpha: float(rises(alpha, None).mean()), rise, guess, tolerance=0.01)
    first = rises(guess, sample := draws.positions(min(most, FIRST_SAMPLE)))
    while len(sample) < most and not first.std() < RISE_ERROR * first.mean() * math.sqrt(len(first)):
        more = draws.positions(min(most - len(sample), FIRST_SAMPLE // 2))
        first, sample = torch.cat([first, rises(guess, more)]), torch.cat([sample, more])

    def risen(alpha: float) -> float:
        return float((first if math.isclose(alpha, guess) else rises(alpha, sample)).mean())

    return radius_at(risen, rise, guess, tolerance=RISE_ERROR)
