"""How well a fresh probe tells each generator's stand-ins from the real data."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.inputs.batch import Batch
from vprobe.models.networks import mlp
from vprobe.probes.optimizer import Adam
from vprobe.runtime.randomness import generator_for, seeded
from vprobe.standins.pool import Pool

MOST_DISTINGUISHABLE = 0.7
PROBE_TEST_SHARE = 0.25
MOST_PROBED, MOST_CLASSES = 2000, 20
PROBE_WIDTH, PROBE_STEPS, PROBE_BATCH, PROBE_LR = 128, 200, 64, 3e-3


class Likeness:
    """How like the data each generator's stand-ins are, on a small part of a pool. No seed of the user's enters."""

    def __init__(self, pool: Pool) -> None:
        largest = pool.labels.bincount().argsort(descending=True, stable=True)[:MOST_CLASSES]
        positions = torch.isin(pool.labels, largest).nonzero()[:, 0]
        positions = positions[torch.randperm(len(positions), generator=generator_for("trials"))[:MOST_PROBED]]
        self.pool = pool.part(positions).reduced()
        self._distinguishability: dict[str, float] = {}

    def choice(self) -> str:
        """The first of the usual generators that a probe hardly tells from the data, or else the least told."""
        names = [name for name in self.pool.usual_generators if name != "mirrored-band" or self.is_symmetric()]
        if len(names) == 1:
            return names[0]
        hardly_told = (name for name in names if self.distinguishability(name) < MOST_DISTINGUISHABLE)
        return next(hardly_told, None) or min(names, key=self.distinguishability)

    def is_symmetric(self) -> bool:
        """Whether a probe does no better than chance on mirrored images. A mirror may change a letter's class."""
        chance_error = 0.5 / math.sqrt(PROBE_TEST_SHARE * len(self.pool))
        real = self.pool.read(torch.arange(len(self.pool)))
        return self._accuracy(real, real.with_values(real.values.flip(3))) < 0.5 + 2.5 * chance_error

    def distinguishability(self, name: str) -> float:
        """The held-out accuracy of a probe that learns to tell this generator's stand-ins from their sources."""
        if name not in self._distinguishability:
            self._distinguishability[name] = self._accuracy(*self._made(name)[1:])
        return self._distinguishability[name]

    def traceability(self, name: str) -> float:
        """How often a stand-in's nearest example is its source, or a duplicate of that."""
        sources, _, made = self._made(name)
        return float((self.pool.groups[self.pool.nearest(made)] == self.pool.groups[sources]).float().mean())

    def _made(self, name: str) -> tuple[Tensor, Batch, Batch]:
        sources = torch.arange(len(self.pool))
        with seeded("trial"):
            real = self.pool.read(sources)
            return sources, real, self.pool.made(name, sources)

    def _accuracy(self, real: Batch, made: Batch) -> float:
        """How often a probe that sees each input with its class tells the made ones from the real."""
        classes = functional.one_hot(self.pool.labels.unique(return_inverse=True)[1]).float()
        pairs = torch.stack([torch.cat([self.pool.standardized(x), classes], 1) for x in (real, made)], 1)
        return probe_accuracy(pairs, PROBE_TEST_SHARE)


def probe_accuracy(pairs: Tensor, test_share: float) -> float:
    """How often a fresh probe tells the first of a held-out pair from the second. `pairs` is (pairs, 2, features)."""
    held_out, seen = pairs.tensor_split([math.ceil(test_share * len(pairs))])
    with seeded("telling"):
        scores = _fitted_probe(seen)(held_out)[:, :, 0]
    return float(torch.cat([scores[:, 0] < 0, scores[:, 1] >= 0]).float().mean())


@torch.enable_grad()
def _fitted_probe(pairs: Tensor) -> nn.Module:
    """An MLP that scores the first of each pair below 0, and the second above."""
    probe = mlp([pairs.shape[2], PROBE_WIDTH, 1])
    optimizer = Adam(probe, PROBE_LR)
    signs = torch.tensor([[1.0], [-1.0]])
    for rows in torch.randint(len(pairs), (PROBE_STEPS, PROBE_BATCH)):
        optimizer.step(functional.softplus(signs * probe(pairs[rows])).mean())
    return probe.requires_grad_(False)
