"""Which examples lie near each other, and whose labels their neighbours outvote."""

import math
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

BLOCK = 256
VOTERS = 10
CLEAREST, LEAST_NOISE = 0.25, 0.05


class Neighbours:
    """`sketches` has a few numbers for each example, which keep the distances between them."""

    def __init__(self, sketches: Tensor, labels: Tensor) -> None:
        self._sketches, self.labels = sketches, labels

    def _distances(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of positions, with their distances to every other example."""
        for rows in torch.arange(len(self.labels)).split(BLOCK):
            yield rows, torch.cdist(self._sketches[rows], self._sketches).scatter_(1, rows[:, None], torch.inf)

    @cached_property
    def _votes(self) -> tuple[Tensor, Tensor]:
        """Among each example's nearest ones, how many have its label, and how many the commonest other label."""
        count = min(VOTERS, len(self.labels) - 1)
        voters = torch.cat([distances.topk(count, largest=False).indices for _, distances in self._distances()])
        labels = self.labels[voters]
        agrees = labels == self.labels[:, None]
        support = (labels[:, :, None] == labels[:, None, :]).sum(2)
        return agrees.sum(1), support.masked_fill(agrees, 0).amax(1)

    def label_noise(self) -> float:
        """The share of wrong labels, as seen among the examples whose neighbours agree most with each other."""
        own, rival = self._votes
        clearest = own.maximum(rival).argsort(descending=True, stable=True)[: math.ceil(CLEAREST * len(self.labels))]
        return float((rival > own)[clearest].float().mean())

    @cached_property
    def doubted(self) -> Tensor:
        """Where labels are noisy: whether an example is outvoted, and more so than is usual in its class.

        A stand-in that kept a wrong label would reward a model for memorizing it. Where labels are clean, outvoted
        examples are the hard ones, which tell good models apart.
        """
        own, rival = self._votes
        if self.label_noise() < LEAST_NOISE:
            return torch.zeros(len(self.labels), dtype=torch.bool)
        lead = own - rival
        by_class = lead[self.labels.argsort(stable=True)].split(self.labels.bincount().tolist())
        usual = torch.tensor([int(leads.median()) if len(leads) else 0 for leads in by_class])
        return lead < usual[self.labels].clamp_max(0)

    @cached_property
    def nearest_in_class(self) -> Tensor:
        """(examples, VOTERS). Where a class has too few, the nearest stands again, or the example itself."""
        found = []
        for rows, distances in self._distances():
            distances.masked_fill_((self.labels[rows, None] != self.labels) | self.doubted, torch.inf)
            gaps, nearest = functional.pad(distances, (0, VOTERS), value=torch.inf).topk(VOTERS, largest=False)
            spare = nearest[:, :1].where(gaps[:, :1].isfinite(), rows[:, None])
            found.append(nearest.where(gaps.isfinite(), spare))
        return torch.cat(found)
