"""Whether other inputs differ from the training set, by how well a fresh probe tells them apart. No model enters."""

import math
from functools import cached_property

import torch
from torch import Tensor

from vprobe.inputs.base import Inputs
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.randomness import generator_for
from vprobe.standins.likeness import probe_accuracy
from vprobe.standins.neighbours import BLOCK
from vprobe.standins.pool import Pool

MOST_PAIRS, FEWEST_PAIRS, TEST_SHARE = 2000, 20, 0.5
STANDARD_ERRORS = 3
MOST_REWEIGHTED, EXPLAINED_SHARE = 5000, 0.3
HARDLY_TOLD = 0.62
# An input is far from the training set where only this share of the training examples is as far from the others.
FAR = 0.05
LEAST_UNKNOWN, MOST_UNKNOWN = 0.08, 0.6


class Difference:
    """How other inputs of the same form differ from a pool's."""

    def __init__(self, pool: Pool, others: Inputs) -> None:
        self.pool = pool
        self.inputs = others
        self._pairs = min(MOST_PAIRS, len(others), len(pool))
        self._others = others.sample(self._pairs, "unlabelled")
        self._own = pool.sample.inputs.sample(self._pairs, "labelled")

    @cached_property
    def distinguishability(self) -> float:
        """The accuracy of the better of two probes. One sees the content, and one the surface."""
        surfaces = map(self.pool.surfaces, (self._own, self._others))
        return max(self._by_content(self._own), _probe_accuracy(*surfaces))

    @property
    def is_clear(self) -> bool | None:
        """Whether the probe does clearly better than chance, or None where there are too few inputs to say."""
        if self._pairs < FEWEST_PAIRS:
            return None
        return self.distinguishability > _clearly_told(self._pairs)

    @cached_property
    def distances(self) -> Tensor:
        """How far each of the other inputs is from its nearest training example."""
        blocks = self.pool.features(self.inputs).split(BLOCK)
        return torch.cat([torch.cdist(block, self._known).amin(1) for block in blocks])

    @cached_property
    def unknown_share(self) -> float:
        """The share of the inputs that lie far from the training set while the rest lie as near as its own, or else 0.

        The nearer half shows how many are like training examples. A change to all inputs takes away from that half
        too, but makes few of them far.
        """
        groups = self.pool.groups[:MOST_REWEIGHTED]
        among = torch.cdist(self._known[:MOST_PAIRS], self._known)
        usual = among.masked_fill(groups[:MOST_PAIRS, None] == groups, torch.inf).amin(1)
        near, far = (float((self.distances <= usual.quantile(q)).double().mean()) for q in (0.5, 1 - FAR))
        share, far_share = 1 - 2 * near, 1 - far / (1 - FAR)
        chance = STANDARD_ERRORS * math.sqrt(FAR * (1 / len(usual) + 1 / len(self.distances)))
        return (
            max(share, far_share) if far_share > max(LEAST_UNKNOWN, chance, share / 2) and share < MOST_UNKNOWN else 0.0
        )

    @cached_property
    def _known(self) -> Tensor:
        return self.pool.features(self.pool.sample.inputs.take(torch.arange(min(len(self.pool), MOST_REWEIGHTED))))

    def is_explained_by(self, shares: Tensor) -> bool:
        """Whether the inputs are like training examples in these shares of the classes, and not in their own."""
        return self._explains_the_mean(shares) and self._leaves_little_to_tell(shares)

    def _leaves_little_to_tell(self, shares: Tensor) -> bool:
        labels = self.pool.labels
        sizes = labels.bincount(minlength=len(shares))
        most = (sizes / shares)[(shares > 0.05 * shares.max()) & (sizes > 0)].min()
        count = min(self._pairs, max(FEWEST_PAIRS, int(most)))
        drawn = torch.multinomial((shares / sizes)[labels] + 1e-12, count, generator=generator_for("shares"))
        # Drawn without replacement, the likeliest classes come first.
        drawn = drawn[torch.randperm(count, generator=generator_for("shares"))]
        return self._by_content(self.pool.sample.inputs.take(drawn)) < max(HARDLY_TOLD, _clearly_told(count))

    def _by_content(self, own: Inputs) -> float:
        return _probe_accuracy(self.pool.features(own), self._features_of_others[: len(own)])

    def _explains_the_mean(self, shares: Tensor) -> bool:
        """Whether these shares clearly account for how the inputs' mean has moved, or for much of that."""
        labels = self.pool.labels[:MOST_REWEIGHTED]
        own, others = _whitened(self._known, self._features_of_others)
        weights = (shares / labels.bincount(minlength=len(shares)))[labels]
        expected, found = weights @ own / weights.sum(), others.mean(0)
        chance = 1 / len(own) + 1 / len(others)
        unexplained_at_first = float(found @ found - chance * own.var(0).sum())
        explained = float(2 * found @ expected - expected @ expected)
        # Along the expected move, the reweighted mean and the new one both vary by chance.
        error = float((own @ expected).std()) * math.sqrt(chance)
        return explained > max(STANDARD_ERRORS * error, EXPLAINED_SHARE * unexplained_at_first)

    @cached_property
    def _features_of_others(self) -> Tensor:
        return self.pool.features(self._others)


def _whitened(own: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Both sets around the first's mean, scaled so that no direction, such as brightness, outweighs all others."""
    mean = own.mean(0)
    variances, directions = torch.linalg.eigh(torch.atleast_2d((own - mean).T.cov()))
    scaled = directions / (variances + variances.mean()).clamp_min(1e-12).sqrt()
    return (own - mean) @ scaled, (others - mean) @ scaled


def _clearly_told(pairs: int) -> float:
    """The accuracy on so many pairs that a guessing probe hardly ever reaches."""
    return 0.5 + STANDARD_ERRORS * 0.5 / math.sqrt(2 * TEST_SHARE * pairs)


def _probe_accuracy(own: Tensor, others: Tensor) -> float:
    if not own.shape[1] or len(own) < FEWEST_PAIRS:
        return 0.5
    with one_thread():
        return probe_accuracy(torch.stack([own, others], 1), TEST_SHARE)
