"""A model with its weights moved, and the search for how far they can be moved."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from vprobe.errors import NotApplicable
from vprobe.measures.subject import Subject

SMALLEST, LARGEST = 1e-9, 1e4


class Perturbed:
    def __init__(self, subject: Subject, folded: bool) -> None:
        self.subject = subject
        self.model = subject.model(folded).requires_grad_()
        self.weights = list(self.model.parameters())
        self.origin = torch.cat([weight.detach().flatten() for weight in self.weights])

    @torch.no_grad()
    def move(self, offset: Tensor) -> None:
        parts = (self.origin + offset).split([weight.numel() for weight in self.weights])
        for weight, part in zip(self.weights, parts, strict=True):
            weight.copy_(part.view(weight.shape))

    def logits(self, x: Tensor) -> Tensor:
        return self.subject.classifier.logits(x, self.model)


def radius_at(cost: Callable[[float], float], target: float, guess: float, tolerance: float) -> float:
    """The radius at which a growing `cost` reaches `target`, to within the relative `tolerance` on the cost.

    Costs grow roughly as a power of the radius, so the bracket is cut where that power law predicts, and bisected
    where that makes slow progress.
    """
    low, high, at, power = math.log(SMALLEST), math.log(LARGEST), math.log(guess), 2.5
    before: tuple[float, float] | None = None
    for attempt in range(60):
        found = cost(math.exp(at))
        miss = math.log(max(found, target * 1e-2) / target) if found < target * 1e3 else math.log(1e3)
        if before is not None and at != before[0] and (slope := (miss - before[1]) / (at - before[0])) > 0:
            power = min(max(slope, 0.5), 10)
        low, high = (at, high) if miss < 0 else (low, at)
        proposal = at - miss / power
        if abs(miss) < tolerance:
            return math.exp(min(max(proposal, low), high))
        if high - low < tolerance / 10:
            break
        before = at, miss
        at = proposal if low < proposal < high and (attempt < 6 or attempt % 2) else (low + high) / 2
    if high >= math.log(LARGEST):
        raise NotApplicable(f"no change of the weights costs {target}: the model fits no better than chance")
    return math.exp((low + high) / 2)
