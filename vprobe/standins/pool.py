"""The training examples that stand-ins are made from, and the forms that they keep."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.data.batch import Batch
from vprobe.data.split import Split
from vprobe.runtime.randomness import generator_for
from vprobe.standins.neighbours import Neighbours

SMALL_SIDE, SKETCH_SIZE, TOKEN_BINS = 16, 256, 1021
BLOCK = 256


class Pool:
    """A sample of the training set, bounded in size, so that no work here grows with the whole set."""

    def __init__(self, split: Split) -> None:
        self.split, self.labels = split, split.labels
        self._by_class, self._sizes = self.labels.argsort(stable=True), self.labels.bincount()

    def __len__(self) -> int:
        return len(self.split)

    def values(self, positions: Tensor) -> Tensor:
        """The inputs proper. Raw images are in [0, 1]."""
        return self.split.read(positions).values

    def classmates(self, positions: Tensor) -> Tensor:
        """For each, a random other example of its class, or itself if there is none."""
        labels = self.labels[positions]
        starts, sizes = (self._sizes.cumsum(0) - self._sizes)[labels], self._sizes[labels]
        steps = 1 + (torch.rand(len(positions)) * (sizes - 1)).long()
        return self._by_class[starts + (self._places[positions] - starts + steps) % sizes]

    def neighbours(self, positions: Tensor, among: int) -> Tensor:
        """For each, one of the `among` nearest examples of its class whose label is trusted."""
        return self.neighbourhood.nearest_in_class[positions, torch.randint(among, positions.shape)]

    def trusted(self, positions: Tensor) -> Tensor:
        """The same, with a trusted example of its class in the place of each whose label is doubted."""
        positions = positions.clone()
        while (doubted := self.neighbourhood.doubted[positions]).any():
            positions[doubted] = self.classmates(positions[doubted])
        return positions

    def bounded(self, values: Tensor) -> Tensor:
        """Each entry within the range that it has in the pool, whole where it always is, and one-hot likewise."""
        low, high, is_whole = self._ranges
        kept = torch.where(is_whole, values.round(), values).clamp(low, high)
        for columns, may_be_empty in self._one_hot:
            own = values[:, columns]
            scores = torch.cat([own, 1 - own.sum(1, keepdim=True)], 1) if may_be_empty else own
            winners = (scores + 1e-3 * torch.rand(scores.shape)).argmax(1, keepdim=True)
            kept[:, columns] = (winners == torch.arange(own.shape[1])).to(kept)
        return kept

    @cached_property
    def lengths(self) -> Tensor:
        """Of each sequence, without its padding."""
        return torch.cat([batch.present.sum(1) for batch in self.split.batches(BLOCK) if batch.present is not None])

    @property
    def longest(self) -> int:
        """The most tokens that a model is known to take."""
        return int(self.lengths.max())

    def standardized(self, batch: Batch) -> Tensor:
        """(inputs, size): images made small and given one scale, other features each its own, and tokens counted."""
        if batch.is_tokens:
            return _token_counts(batch)
        mean, deviation = self._moments
        return (shrunk(batch.values).reshape(len(batch), -1) - mean) / deviation

    def nearest(self, batch: Batch) -> Tensor:
        """The position of the example that is nearest to each input."""
        return torch.cdist(self._sketch(batch), self._sketches).argmin(1)

    def _sketch(self, batch: Batch) -> Tensor:
        """Few numbers that keep the distances between inputs."""
        flat = self.standardized(batch)
        return flat if flat.shape[1] <= SKETCH_SIZE else _projected(flat)

    @cached_property
    def _places(self) -> Tensor:
        return self._by_class.argsort()

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        values = self.values(torch.linspace(0, len(self) - 1, min(len(self), BLOCK)).long())
        flat = shrunk(values).reshape(len(values), -1)
        deviation = flat.std(0)
        return flat.mean(0), deviation.mean() + 1e-12 if values.ndim == 4 else deviation.where(deviation > 0, 1)

    @cached_property
    def _ranges(self) -> tuple[Tensor, Tensor, Tensor]:
        low, high, is_whole = torch.tensor(torch.inf), torch.tensor(-torch.inf), torch.tensor(True)
        for values in (batch.values for batch in self.split.batches(BLOCK)):
            low, high = low.minimum(values.amin(0)), high.maximum(values.amax(0))
            is_whole = is_whole & (values == values.round()).all(0)
        return low, high, is_whole

    @cached_property
    def _one_hot(self) -> list[tuple[slice, bool]]:
        """Stretches of columns of 0 and 1 with at most one 1 in a row, and whether a row may have none."""
        low, high, is_whole = self._ranges
        is_binary = is_whole & (low == 0) & (high <= 1)
        if is_binary.ndim != 1 or not is_binary.any():
            return []
        ones = torch.cat([batch.values > 0 for batch in self.split.batches(BLOCK)]).T
        stretches, start, taken = [], 0, ones[0]
        for column in range(1, len(ones) + 1):
            if column < len(ones) and is_binary[start] and is_binary[column] and not (taken & ones[column]).any():
                taken = taken | ones[column]
                continue
            stretches += [(slice(start, column), not taken.all())] * (column - start > 1)
            start, taken = column, ones[column % len(ones)]
        return stretches

    @cached_property
    def _sketches(self) -> Tensor:
        return torch.cat([self._sketch(batch) for batch in self.split.batches(BLOCK)])

    @cached_property
    def neighbourhood(self) -> Neighbours:
        """Who is near whom."""
        return Neighbours(self._sketches, self.labels)


def shrunk(values: Tensor) -> Tensor:
    """Images at a small size. Other inputs stay as they are."""
    if values.ndim != 4:
        return values
    return functional.adaptive_avg_pool2d(values, (min(values.shape[2], SMALL_SIDE), min(values.shape[3], SMALL_SIDE)))


def _token_counts(batch: Batch) -> Tensor:
    """How often each token, and each pair of adjacent ones, occurs. Several share a bin."""
    assert batch.present is not None
    tokens, present = batch.values.long(), batch.present.float()
    counts = torch.zeros(len(batch), TOKEN_BINS).scatter_add_(1, tokens % TOKEN_BINS, present)
    pairs = (tokens[:, :-1] * 31 + tokens[:, 1:] * 17 + 7) % TOKEN_BINS
    return counts.scatter_add_(1, pairs, present[:, :-1] * present[:, 1:])


def _projected(flat: Tensor) -> Tensor:
    """Add each entry, with a random sign, to one of a few sums."""
    generator = generator_for("sketch")
    signs = torch.randint(2, flat.shape[1:], generator=generator) * 2 - 1
    sums = torch.randperm(flat.shape[1], generator=generator) % SKETCH_SIZE
    return flat.new_zeros(len(flat), SKETCH_SIZE).index_add_(1, sums, flat * signs)
