"""The training examples that stand-ins are made from, and the forms that they keep."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.data.batch import Batch
from vprobe.data.fields import Fields
from vprobe.data.split import ArraySource, Source, Split
from vprobe.runtime.randomness import generator_for
from vprobe.standins.neighbours import BLOCK, nearest_in_class

SMALL_SIDE, SKETCH_SIZE, TOKEN_BINS = 16, 256, 1021


class Pool:
    """A sample of the training set, bounded in size, so that no work here grows with the whole set.

    Copies of an example share their number in `groups`.
    """

    def __init__(self, split: Split, groups: Tensor | None = None) -> None:
        self.split = split
        self.labels = split.labels
        self.groups = torch.arange(len(split)) if groups is None else groups
        self._sizes = self.labels.bincount()
        self._by_class = self.labels.argsort(stable=True)
        self._places = self._by_class.argsort()
        # What a generator has worked out from these examples.
        self.derived: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return len(self.split)

    def read(self, positions: Tensor) -> Batch:
        """These inputs. Raw images are in [0, 1], and whole numbers that are no tokens come as floats."""
        batch = self.split.read(positions)
        return batch if batch.is_tokens else batch.with_values(batch.values.float())

    def batches_of(self, split: Split) -> Iterator[Batch]:
        """Other examples of the same kind, in the form that `read` gives."""
        return split.batches(BLOCK)

    def stored(self, batches: list[Batch]) -> Source:
        """A source like the pool's own that holds these inputs."""
        like = self.split.source
        if isinstance(like, Fields):
            join = Fields.joined if like.lengths is None else Fields.of_present
            return join(batches, like.pad_id)
        return ArraySource(torch.cat([batch.values for batch in batches]), like.raw_images)

    def in_stored_type(self, x: Batch) -> Batch:
        """With the training set's type of number."""
        if self.split.source.raw_images:
            return x.with_values((x.values * 255).round().clamp(0, 255).byte())
        if x.values.is_floating_point() and not self._dtype.is_floating_point:
            return x.with_values(x.values.round().to(self._dtype))
        return x

    @cached_property
    def kind(self) -> str:
        """Which generators apply. "sequences" hold real numbers, and "vectors" are too wide to be rows of a table."""
        batch = self.read(torch.arange(1))
        if batch.is_tokens:
            return "text"
        if batch.present is not None:
            return "sequences"
        return "images" if batch.values.ndim == 4 else "vectors"

    def classmates(self, positions: Tensor) -> Tensor:
        """For each, a random other example of its class, or itself if there is none."""
        labels = self.labels[positions]
        starts, sizes = (self._sizes.cumsum(0) - self._sizes)[labels], self._sizes[labels]
        steps = 1 + (torch.rand(len(positions)) * (sizes - 1)).long()
        return self._by_class[starts + (self._places[positions] - starts + steps) % sizes]

    def neighbours(self, positions: Tensor, among: int) -> Tensor:
        """For each, one of the `among` nearest examples of its class that are no copies of it."""
        return self._nearest_in_class[positions, torch.randint(among, positions.shape)]

    def copies_by_chance(self) -> int:
        """How many examples would repeat others if their entries were independent. Only among rows do any."""
        return 0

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
        return (_flat(batch) - mean) / deviation

    def nearest(self, batch: Batch) -> Tensor:
        """The position of the example that is nearest to each input."""
        return torch.cdist(projected(self.standardized(batch), SKETCH_SIZE), self.sketches).argmin(1)

    @cached_property
    def sketches(self) -> Tensor:
        """Few numbers for each example, which keep the distances between them."""
        return torch.cat([projected(self.standardized(x), SKETCH_SIZE) for x in self.batches_of(self.split)])

    @cached_property
    def _nearest_in_class(self) -> Tensor:
        return nearest_in_class(self.sketches, self.labels, self.groups)

    @cached_property
    def _dtype(self) -> torch.dtype:
        return self.split.read(torch.arange(1)).values.dtype

    def _vectors(self) -> Iterator[Tensor]:
        """Blocks of the inputs, or of the steps of sequences."""
        for batch in self.split.batches(BLOCK):
            yield (batch.values if batch.present is None else batch.values[batch.present]).float()

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        flat = _flat(self.read(torch.linspace(0, len(self) - 1, min(len(self), BLOCK)).long()))
        deviation = flat.std(0)
        return flat.mean(0), deviation.mean() + 1e-12 if self.kind == "images" else deviation.where(deviation > 0, 1)

    @cached_property
    def _ranges(self) -> tuple[Tensor, Tensor, Tensor]:
        low, high, is_whole = torch.tensor(torch.inf), torch.tensor(-torch.inf), torch.tensor(True)
        for values in self._vectors():
            low, high = low.minimum(values.amin(0)), high.maximum(values.amax(0))
            is_whole = is_whole & (values == values.round()).all(0)
        return low, high, is_whole

    @cached_property
    def _one_hot(self) -> list[tuple[slice, bool]]:
        """Each one-hot group of columns, and whether a row may have no 1 in it."""
        low, high, is_whole = self._ranges
        is_binary = is_whole & (low == 0) & (high <= 1)
        if is_binary.ndim != 1 or not is_binary.any():
            return []
        ones = torch.cat([values > 0 for values in self._vectors()])
        return [(columns, not ones[:, columns].any(1).all()) for columns in one_hot_groups(ones, is_binary)]


def one_hot_groups(ones: Tensor, is_binary: Tensor) -> list[slice]:
    """Stretches of binary columns in which no row has two ones. `ones` is (rows, columns)."""
    columns = ones.T.contiguous()
    groups = []
    start, taken = 0, columns[0]
    for end in range(1, len(columns) + 1):
        goes_on = end < len(columns) and is_binary[start] and is_binary[end]
        if goes_on and not (taken & columns[end]).any():
            taken = taken | columns[end]
            continue
        if end - start > 1:
            groups.append(slice(start, end))
        start, taken = end, columns[end % len(columns)]
    return groups


def shrunk(values: Tensor) -> Tensor:
    """Images at a small size. Other inputs stay as they are."""
    if values.ndim != 4:
        return values
    return functional.adaptive_avg_pool2d(values, (min(values.shape[2], SMALL_SIDE), min(values.shape[3], SMALL_SIDE)))


def projected(flat: Tensor, size: int) -> Tensor:
    """At most `size` numbers a row: each entry is added, with a random sign, to one of so many sums."""
    if flat.shape[1] <= size:
        return flat
    generator = generator_for("sketch")
    signs = torch.randint(2, flat.shape[1:], generator=generator) * 2 - 1
    sums = torch.randperm(flat.shape[1], generator=generator) % size
    return flat.new_zeros(len(flat), size).index_add_(1, sums, flat * signs)


def _flat(batch: Batch) -> Tensor:
    """(inputs, size), whatever their length: images are made small, and of a sequence a few even steps are taken."""
    values = batch.values.float()
    if batch.present is None:
        return shrunk(values).reshape(len(batch), -1)
    ranks = torch.linspace(0, 1, SMALL_SIDE) * (batch.present.sum(1, keepdim=True) - 1).clamp_min(0)
    places = batch.present.int().argmax(1, keepdim=True) + ranks.round().long()
    return values[torch.arange(len(batch))[:, None], places].flatten(1)


def _token_counts(batch: Batch) -> Tensor:
    """How often each token, and each pair of adjacent ones, occurs. Several share a bin."""
    assert batch.present is not None
    tokens, present = batch.values.long(), batch.present.float()
    counts = torch.zeros(len(batch), TOKEN_BINS).scatter_add_(1, tokens % TOKEN_BINS, present)
    pairs = (tokens[:, :-1] * 31 + tokens[:, 1:] * 17 + 7) % TOKEN_BINS
    return counts.scatter_add_(1, pairs, present[:, :-1] * present[:, 1:])
