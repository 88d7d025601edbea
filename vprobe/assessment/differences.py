"""Whether other inputs differ from the training set, by how well a fresh probe tells them apart. No model enters."""

import math
from functools import cached_property

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.split import Split
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.randomness import generator_for
from vprobe.standins.distinguishing import probe_accuracy
from vprobe.standins.making import Maker

MOST_PAIRS, FEWEST_PAIRS, TEST_SHARE = 2000, 20, 0.5
STANDARD_ERRORS = 3
MOST_REWEIGHTED, EXPLAINED_SHARE = 5000, 0.3
HARDLY_TOLD = 0.62


class Difference:
    """`others` are in the form of the maker's sample."""

    def __init__(self, maker: Maker, others: Split) -> None:
        self._maker = maker
        self._pairs = min(MOST_PAIRS, len(others), len(maker.sample))
        self._others = others.sample(self._pairs, "unlabelled")
        self._own = maker.sample.sample(self._pairs, "labelled")

    @cached_property
    def distinguishability(self) -> float:
        """The accuracy of the better of two probes. One sees the content, and one the surface."""
        surfaces = [_surfaces(list(self._maker.batches(split))) for split in (self._own, self._others)]
        return max(self._by_content(self._own), _told_apart(*surfaces))

    @property
    def is_clear(self) -> bool | None:
        """None where there are too few inputs to say."""
        if self._pairs < FEWEST_PAIRS:
            return None
        return self.distinguishability > 0.5 + STANDARD_ERRORS * _chance_error(self._pairs)

    def is_explained_by(self, shares: Tensor) -> bool:
        """Whether the inputs are like training examples in these shares of the classes, and not in their own."""
        return self._explains_the_mean(shares) and self._leaves_little_to_tell(shares)

    def _leaves_little_to_tell(self, shares: Tensor) -> bool:
        labels = self._maker.sample.labels
        sizes = labels.bincount(minlength=len(shares))
        most = (sizes / shares)[(shares > 0.05 * shares.max()) & (sizes > 0)].min()
        count = min(self._pairs, max(FEWEST_PAIRS, int(most)))
        drawn = torch.multinomial((shares / sizes)[labels] + 1e-12, count, generator=generator_for("shares"))
        # Drawn without replacement, the likeliest classes come first.
        drawn = drawn[torch.randperm(count, generator=generator_for("shares"))]
        return self._by_content(self._maker.sample.subset(drawn)) < max(
            HARDLY_TOLD, 0.5 + STANDARD_ERRORS * _chance_error(count)
        )

    def _by_content(self, own: Split) -> float:
        return _told_apart(self._maker.features(own), self._features_of_others[: len(own)])

    def _explains_the_mean(self, shares: Tensor) -> bool:
        """Whether they clearly account for how the inputs' mean has moved, or for much of that."""
        sample = self._maker.sample.subset(torch.arange(min(len(self._maker.sample), MOST_REWEIGHTED)))
        own, others = _whitened(self._maker.features(sample), self._features_of_others)
        weights = (shares / sample.labels.bincount(minlength=len(shares)))[sample.labels]
        expected, found = weights @ own / weights.sum(), others.mean(0)
        chance = 1 / len(own) + 1 / len(others)
        unexplained_at_first = float(found @ found - chance * own.var(0).sum())
        explained = float(2 * found @ expected - expected @ expected)
        # Along the expected move, the reweighted mean and the new one both vary by chance.
        error = float((own @ expected).std()) * math.sqrt(chance)
        return explained > max(STANDARD_ERRORS * error, EXPLAINED_SHARE * unexplained_at_first)

    @cached_property
    def _features_of_others(self) -> Tensor:
        return self._maker.features(self._others)


def _whitened(own: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Around the first's mean, and scaled so that no one direction, such as brightness, outweighs all others."""
    mean = own.mean(0)
    variances, directions = torch.linalg.eigh(torch.atleast_2d((own - mean).T.cov()))
    scaled = directions / (variances + variances.mean()).clamp_min(1e-12).sqrt()
    return (own - mean) @ scaled, (others - mean) @ scaled


def _chance_error(pairs: int) -> float:
    return 0.5 / math.sqrt(2 * TEST_SHARE * pairs)


def _told_apart(own: Tensor, others: Tensor) -> float:
    if not own.shape[1] or len(own) < FEWEST_PAIRS:
        return 0.5
    with one_thread():
        return probe_accuracy(torch.stack([own, others], 1), TEST_SHARE)


def _surfaces(batches: list[Batch]) -> Tensor:
    """A few numbers for each input that small features lose: an image's grain, or how rare a text's words are."""
    if batches[0].is_tokens:
        return _rarities(batches)
    if batches[0].values.ndim == 4 and min(batches[0].values.shape[2:]) > 2:
        return torch.cat([_grain(batch.values.float()) for batch in batches])
    return torch.zeros(sum(map(len, batches)), 0)


def _grain(images: Tensor) -> Tensor:
    """The logarithm of the size of the first and second differences, down and across, in brightness and in colour."""
    brightness = images.mean(1, keepdim=True)
    parts = (
        part.diff(order, axis) for part in (brightness, images - brightness) for order in (1, 2) for axis in (2, 3)
    )
    return torch.stack([part.abs().mean((1, 2, 3)) for part in parts], 1).add(1e-4).log() + 3


def _rarities(batches: list[Batch]) -> Tensor:
    """The share of each text's words that stand once among all these texts, and the logarithm of its length."""
    counts = torch.cat([batch.values[batch.present] for batch in batches]).bincount()
    rows = []
    for batch in batches:
        assert batch.present is not None
        lengths = batch.present.sum(1).clamp_min(1)
        is_single = (counts[batch.values * batch.present] == 1) & batch.present
        rows.append(torch.stack([10 * is_single.sum(1) / lengths, lengths.log() - 2], 1))
    return torch.cat(rows)
