"""The training loss and its gradient under moved weights, from few examples and without bias."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.measures.subject import Subject
from vprobe.models.function import WeightFunction

# A device chooses its kernels anew for each size of a batch, so a thinned sample's size is a multiple of this.
SIZE_STEP = 8
# Where more than this share of a sample matters, thinning saves little and still adds noise.
FEW = 0.3


@dataclass(frozen=True)
class Sample:
    """Positions in the training set. The mean of `factors` times any values there estimates the whole set's mean."""

    positions: Tensor
    factors: Tensor

    def __len__(self) -> int:
        return len(self.positions)

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(torch.cat([self.positions, other.positions]), torch.cat([self.factors, other.factors]))

    def chances(self, losses: Tensor) -> Tensor:
        """How likely each example should be to count towards the gradient, from its loss.

        It is 1 where its gradient reaches the root mean square of all, and in proportion below that. Leaving the
        others to chance then adds at most about a quarter to the variance, and far less where a few outweigh the rest.
        """
        # The gradient at an example's logits is about as large as the probability of the wrong classes.
        wrong = -torch.expm1(-losses.nan_to_num(math.inf))
        # A loss that was rounded to 0 still has a gradient.
        sizes = (wrong.clamp_min(torch.finfo(wrong.dtype).eps) * self.factors).double()
        return (sizes / sizes.square().mean().sqrt()).clamp_max(1)

    def thinned(self, chances: Tensor, generator: torch.Generator) -> "Sample":
        """A smaller sample that estimates the same means, with each example about as likely as `chances` say."""
        bounds = chances.cumsum(0)
        count = SIZE_STEP * math.ceil(bounds[-1] / SIZE_STEP)
        evenly_spaced = (torch.arange(count) + torch.rand((), generator=generator)).double() / count
        kept = torch.searchsorted(bounds, evenly_spaced * bounds[-1])
        return Sample(self.positions[kept], (self.factors * chances.mean() / chances)[kept].float())


class Draws:
    """At a minimum, most examples have no gradient and lose nothing. Half are therefore drawn by their loss."""

    def __init__(self, subject: Subject, generator: torch.Generator) -> None:
        self._subject, self._generator = subject, generator
        self._unmoved = subject.losses.cpu()
        roots = self._unmoved.double().clamp_min(1e-30).sqrt()
        chances = 0.5 / len(subject) + 0.5 * roots / roots.sum()
        self._bounds = chances.cumsum(0)
        self._factors = (1 / (len(subject) * chances)).float()
        self._few_matter = False
        self.everything = Sample(subject.by_length(), torch.ones(len(subject)))

    def sample(self, count: int) -> Sample:
        """With replacement."""
        marks = torch.rand(count, generator=self._generator).double() * self._bounds[-1]
        positions = self._subject.by_length(torch.searchsorted(self._bounds, marks))
        return Sample(positions, self._factors[positions])

    def rises(self, function: WeightFunction, sample: Sample) -> Tensor:
        """Terms whose mean estimates how far the loss has risen."""
        return self._rises(sample, self._losses(function, sample))

    def gradient_and_rise(self, function: WeightFunction, count: int) -> tuple[Tensor, float]:
        """From `count` examples, or from all if they are no more.

        If few examples mattered last time, a forward pass first finds those that are worth the dearer backward pass.
        """
        is_sampled = count < len(self.everything)
        sample = self.sample(count) if is_sampled else self.everything
        if is_sampled and self._few_matter:
            losses = self._losses(function, sample)
            gradient, _ = self._gradient_and_losses(function, sample.thinned(sample.chances(losses), self._generator))
        else:
            gradient, losses = self._gradient_and_losses(function, sample)
        self._few_matter = bool(sample.chances(losses).mean() < FEW)
        return gradient, float(self._rises(sample, losses).mean())

    def _rises(self, sample: Sample, losses: Tensor) -> Tensor:
        return (losses - self._unmoved[sample.positions]) * sample.factors

    @torch.no_grad()
    def _losses(self, function: WeightFunction, sample: Sample) -> Tensor:
        return torch.cat(list(self._batches_of_losses(function, sample))).cpu()

    def _gradient_and_losses(self, function: WeightFunction, sample: Sample) -> tuple[Tensor, Tensor]:
        gradient, found = torch.zeros_like(function.weights), []
        shares = (sample.factors / len(sample)).to(gradient.device)
        for losses in self._batches_of_losses(function, sample):
            gradient += function.gradient(losses @ shares[: len(losses)]).nan_to_num_(0, 0, 0)
            shares = shares[len(losses) :]
            found.append(losses.detach())
        return gradient, torch.cat(found).cpu()

    def _batches_of_losses(self, function: WeightFunction, sample: Sample) -> Iterator[Tensor]:
        for rows, x in self._subject.inputs(sample.positions):
            yield functional.cross_entropy(function.logits(x), self._subject.labels[rows], reduction="none")
