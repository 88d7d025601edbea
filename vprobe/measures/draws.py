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
    """A weighted sample of training positions. The mean of `factors` times values there estimates the set's mean."""

    positions: Tensor
    factors: Tensor

    @classmethod
    def drawn(cls, chances: Tensor, marks: Tensor) -> "Sample":
        """Draw one example for each of `marks`, which are uniform from 0 to 1, in proportion to its chance."""
        bounds = chances.cumsum(0)
        positions = torch.searchsorted(bounds, marks.double() * bounds[-1]).clamp_max(len(chances) - 1)
        return cls(positions, chances.mean() / chances[positions])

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
        count = SIZE_STEP * math.ceil(chances.sum() / SIZE_STEP)
        evenly_spaced = (torch.arange(count) + torch.rand((), generator=generator)).double() / count
        kept = Sample.drawn(chances, evenly_spaced)
        return Sample(self.positions[kept.positions], (self.factors[kept.positions] * kept.factors).float())


class Draws:
    """Samples of training examples, half drawn by their loss, since at a minimum most examples have no gradient."""

    def __init__(self, subject: Subject, generator: torch.Generator) -> None:
        self._subject, self._generator = subject, generator
        self._unmoved = subject.losses.cpu()
        roots = self._unmoved.double().clamp_min(1e-30).sqrt()
        self._chances = 0.5 / len(subject) + 0.5 * roots / roots.sum()
        self._few_matter = False
        self.everything = Sample(subject.by_length(), torch.ones(len(subject)))

    def sample(self, count: int) -> Sample:
        """Draw `count` examples, with replacement."""
        drawn = Sample.drawn(self._chances, torch.rand(count, generator=self._generator))
        order = self._subject.tensors.length_order(drawn.positions)
        return Sample(drawn.positions[order], drawn.factors[order].float())

    def rises(self, function: WeightFunction, sample: Sample) -> Tensor:
        """Terms whose mean estimates how far the loss has risen."""
        return self._rises(sample, self._losses(function, sample))

    def gradient_and_rise(self, function: WeightFunction, count: int) -> tuple[Tensor, float]:
        """Estimate the loss's gradient and its rise from `count` examples, or from all if there are no more.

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
        gradient = torch.zeros_like(function.weights)
        found = []
        shares = (sample.factors / len(sample)).to(gradient.device)
        for losses in self._batches_of_losses(function, sample):
            gradient += function.gradient(losses @ shares[: len(losses)]).nan_to_num_(0, 0, 0)
            shares = shares[len(losses) :]
            found.append(losses.detach())
        return gradient, torch.cat(found).cpu()

    def _batches_of_losses(self, function: WeightFunction, sample: Sample) -> Iterator[Tensor]:
        for rows, x in self._subject.inputs(sample.positions):
            yield functional.cross_entropy(function.logits(x), self._subject.labels[rows], reduction="none")
