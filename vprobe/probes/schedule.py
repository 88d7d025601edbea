"""How probes are fitted: the batches, the learning rates and the optimizer."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from vprobe.errors import UsageError, check_known

PROTOCOLS = ("fast", "paper")


@dataclass(frozen=True)
class Schedule:
    """The epochs, the batch size and the highest learning rate of a probe's fit."""

    protocol: str
    epochs: int
    batch_size: int
    lr: float

    @classmethod
    def of(cls, protocol: str, examples: int, epochs: int | None = None) -> "Schedule":
        """A protocol's schedule: "paper" is 100 epochs of Adam; "fast" is 12 of Muon, or more to reach 240 steps."""
        check_known("protocol", protocol, among=PROTOCOLS)
        if epochs is not None and epochs < 1:
            raise UsageError(f"probes cannot be fitted in {epochs} epochs. Give 1 or more.")
        if protocol == "paper":
            return cls(protocol, epochs or 100, min(256, examples), 0.01)
        batches = max(min(examples // 256, 8), ceil(examples / 2048))
        return cls(protocol, epochs or max(12, ceil(240 / batches)), ceil(examples / batches), 0.03)

    def rates(self, examples: int) -> Tensor:
        """The learning rate of each step: the paper's decays 100-fold; ours warms up, then falls straight to 0."""
        steps_per_epoch = ceil(examples / self.batch_size)
        step = torch.arange(self.epochs * steps_per_epoch, dtype=torch.float64)
        if self.protocol == "paper":
            return self.lr * 0.01 ** (step // steps_per_epoch / self.epochs)
        return self.lr * torch.minimum((step + 1) / (0.05 * len(step)), (len(step) - step) / (0.95 * len(step)))

    def orders(self, examples: int, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield each epoch's order. "fast" repeats a few examples to fill the last batch, so steps have one shape."""
        missing = 0 if self.protocol == "paper" else -examples % self.batch_size
        for _ in range(self.epochs):
            order = torch.randperm(examples, generator=generator)
            yield torch.cat([order, order[:missing]])
