"""The training examples that stand-ins are made from, as numbers; and the generators that suit any numbers."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import cycle
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from vprobe.data.examples import Examples
from vprobe.inputs.base import Coding, Inputs, Tensors
from vprobe.inputs.batch import Batch
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import generator_for, seeded
from vprobe.standins.learners import Family, pilots
from vprobe.standins.neighbours import BLOCK, nearest_in_class
from vprobe.standins.teacher import Teacher, may_have_teacher

SKETCH_SIZE, MOST_FEATURES, STEPS_SEEN = 256, 1024, 16
NEIGHBOURS = 3
FEW_DUPLICATES = 0.05
# These generators stay near their sources, so a teacher's labels may suit them better than the sources' own.
NEAR_GENERATORS = ("swap", "near")
# A class is rare where another is this many times as large.
RARE = 5
# Stand-ins that are all made at once come in batches of this size, and take at most so many bytes.
BATCH, MOST_BYTES = 64, 2**31


class Pool:
    """A sample of the training set, bounded in size, so that no work here grows with the whole set.

    This class serves vectors and sequences of vectors. Subclasses serve images, rows of a table and tokens.
    The examples of a group share their number in `groups`, and so do equal examples.

    Attributes:
        generators: The methods that make stand-ins.
        usual_generators: Where no pilots can choose, a probe chooses among these. The hardest to trace come first.
        tried_stand_ins: The self-check makes so many of each recipe.
        looks_real: Whether a probe that tells the stand-ins from real inputs is a cause for a warning.
        may_have_blends: Whether oversampling may have blended some examples from others.
        has_sparse_features: Whether most features are 0, so that a teacher needs all examples and learns them fast.
    """

    generators: ClassVar[tuple[str, ...]] = NEAR_GENERATORS
    usual_generators: ClassVar[tuple[str, ...]] = NEAR_GENERATORS
    tried_stand_ins = 2000
    looks_real = True
    may_have_blends = False
    has_sparse_features = False

    def __init__(self, sample: Examples, coding: Coding, groups: Tensor | None = None) -> None:
        self.sample = sample
        self.coding = coding
        self.numbers = coding.encode(sample.inputs)
        self.labels = sample.labels
        self.groups = next(each for each in (groups, sample.groups, torch.arange(len(sample))) if each is not None)
        self._sizes = self.labels.bincount()
        self._by_class = self.labels.argsort(stable=True)
        self._places = self._by_class.argsort()

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def kind(self) -> str:
        """What the benchmark and the messages call such data."""
        return "sequences of vectors, or inputs of so many numbers"

    @property
    def enough_stand_ins(self) -> int:
        """How many stand-ins an estimate takes. More would narrow its interval by under 2%."""
        return 3000

    @property
    def most_sources(self) -> int:
        """How many of the examples stand-ins are made from."""
        return len(self)

    @property
    def most_checked(self) -> int:
        """How many of the examples the self-check takes."""
        return 4000

    @property
    def folds_of_many(self) -> tuple[int, int]:
        """How many folds of a large sample the self-check holds out in turn, and how many there are."""
        return 3, 5

    def recipes(self) -> list[str]:
        """The recipes that the pilots choose among: stand-ins with their sources' labels, or with a teacher's."""
        usual = self.usual_generators[0]
        if usual not in NEAR_GENERATORS or not may_have_teacher(self.labels, self.groups):
            return [usual]
        sizes = self.labels.unique(return_counts=True)[1]
        # In a rare class, a source's own label would flatter a model that memorized it, even as a hint.
        return [usual, f"{usual}+hinted" if sizes.max() < RARE * sizes.min() else f"{usual}+teacher"]

    def pilot_families(self) -> list[Family]:
        """The pilots of the self-check."""
        return [Family(self.features, pilots)]

    def part(self, positions: Tensor) -> Self:
        """A pool that knows only these examples."""
        return type(self)(self.sample.take(positions), self.coding, self.groups[positions])

    def regrouped(self, groups: Tensor) -> Self:
        """The same pool with other groups."""
        return type(self)(self.sample, self.coding, groups)

    @cached_property
    def teacher(self) -> Teacher:
        """Small models that each never saw a fifth of the examples."""
        with seeded("teacher"):
            return Teacher(self.features(self.sample.inputs), self.labels, self.groups)

    @cached_property
    def as_teacher_sees(self) -> Self:
        """The pool under the teacher's labels. A mislabelled example's partners would otherwise be far from it."""
        with one_thread():
            labels = self.teacher.probabilities(self.features(self.sample.inputs), torch.arange(len(self))).argmax(1)
        return type(self)(Examples(self.sample.inputs, labels), self.coding, self.groups)

    def reduced(self) -> "Pool":
        """The same examples in a form in which generators are quick to try."""
        return self

    def read(self, positions: Tensor) -> Batch:
        """The numbers of these examples. Whole numbers that are no tokens come as floats."""
        batch = self.numbers.read(positions)
        return batch if batch.is_tokens else batch.with_values(batch.values.float())

    def batches(self, numbers: Tensors) -> Iterator[Batch]:
        """Any numbers of the pool's coding, in the form that `read` gives."""
        return numbers.batches(BLOCK)

    def made(self, generator: str, sources: Tensor) -> Batch:
        """The numbers of a stand-in for each of these positions."""
        return getattr(self, generator.replace("-", "_"))(sources)

    def stand_ins(self, generators: Sequence[str], sources: Tensor) -> Inputs:
        """A stand-in for each of these positions, by the generators in turn."""
        parts = sources.split(BATCH)
        turns = zip(cycle(generators), track(parts, "making stand-ins", len(parts)))
        return self.coding.decode([self.compact(self.made(name, part)) for name, part in turns])

    def most_made(self, generators: Sequence[str]) -> int:
        """How many stand-ins of these generators, or of a user's own, fit in memory."""
        return max(1, MOST_BYTES // self.compact(self.read(torch.arange(1))).values.nbytes)

    def compact(self, batch: Batch) -> Batch:
        """Blended numbers in the form that the coding decodes."""
        return self.coding.compact(batch)

    def name_of(self, generator: str) -> str:
        """What records call this generator's stand-ins."""
        return generator

    def nudged(self, inputs: Inputs, generator: str) -> Inputs:
        """Inputs after a change so small that only a memorized label is lost. Only images have one."""
        return inputs

    def swap(self, sources: Tensor) -> Batch:
        """Half the entries come from a near example of the class, and local noise is added."""
        own, other = self._with_neighbours(sources)
        return self._with_noise(sources, own.with_values(self._either(own.values, other)))

    def near(self, sources: Tensor) -> Batch:
        """The mean of the example and a near one of its class, with local noise."""
        own, other = self._with_neighbours(sources)
        return self._with_noise(sources, own.with_values(self._mean(own.values, other)))

    def _with_neighbours(self, sources: Tensor) -> tuple[Batch, Tensor]:
        """The sources, and the values of a near example of each. A sequence is stretched to its source's length."""
        own = self.read(sources)
        return own, own.aligned(self.read(self.neighbours(sources, NEIGHBOURS)))

    def _either(self, own: Tensor, other: Tensor) -> Tensor:
        return own.where(torch.rand(other.shape) < 0.5, other)

    def _mean(self, own: Tensor, other: Tensor) -> Tensor:
        return (own + other) / 2

    def _with_noise(self, sources: Tensor, x: Batch) -> Batch:
        """Add the step between two neighbours somewhere in the class. A difference has twice one example's variance."""
        start = self.classmates(sources)
        step = (x.aligned(self.read(start)) - x.aligned(self.read(self.neighbours(start, NEIGHBOURS)))) / math.sqrt(2)
        return x.with_values(self._moved(sources, x, step))

    def _moved(self, sources: Tensor, x: Batch, step: Tensor) -> Tensor:
        noisy = x.values + step
        if x.present is None:
            return self._bounded(noisy)
        noisy[x.present] = self._bounded(noisy[x.present])
        return noisy

    def _bounded(self, values: Tensor) -> Tensor:
        """Each entry within the range that it has in the pool, and whole or one-hot where it always is."""
        low, high, is_whole = self._ranges
        kept = torch.where(is_whole, values.round(), values).clamp(low, high)
        for columns, may_be_empty in self._one_hot:
            own = values[:, columns]
            scores = torch.cat([own, 1 - own.sum(1, keepdim=True)], 1) if may_be_empty else own
            winners = (scores + 1e-3 * torch.rand(scores.shape)).argmax(1, keepdim=True)
            kept[:, columns] = (winners == torch.arange(own.shape[1])).to(kept)
        return kept

    def classmates(self, positions: Tensor) -> Tensor:
        """For each example, a random other one of its class, or itself if there is none."""
        labels = self.labels[positions]
        starts, sizes = (self._sizes.cumsum(0) - self._sizes)[labels], self._sizes[labels]
        steps = 1 + (torch.rand(len(positions)) * (sizes - 1)).long()
        return self._by_class[starts + (self._places[positions] - starts + steps) % sizes]

    def neighbours(self, positions: Tensor, among: int) -> Tensor:
        """For each example, one of the `among` nearest of its class that are no duplicates of it."""
        return self._nearest_in_class[positions, torch.randint(among, positions.shape)]

    def features(self, inputs: Inputs) -> Tensor:
        """What the teacher and the pilots see of any inputs of the sample's form, as (inputs, size)."""
        return self._projected(self.coding.encode(inputs), MOST_FEATURES)

    @cached_property
    def sketches(self) -> Tensor:
        """A few numbers for each example, which keep the distances between them."""
        return self._projected(self.numbers, SKETCH_SIZE)

    def views(self, inputs: Inputs, most: int) -> Tensor:
        """Each input as it is, and then as copies of it may look, as (inputs, at most `most` views, size)."""
        return self._projected(self.coding.encode(inputs), SKETCH_SIZE)[:, None]

    @cached_property
    def plain_views(self) -> Tensor:
        """The first view of each example, as (examples, size)."""
        inputs, views = self.sample.inputs, []
        blocks = torch.arange(len(self)).split(BLOCK)
        for block in track(blocks, "looking for copies", len(blocks)):
            are_sources = block[0] < self.most_sources
            views.append(self.views((inputs if are_sources else inputs.in_passing()).take(block), 1)[:, 0])
        return torch.cat(views)

    def nearest(self, batch: Batch) -> Tensor:
        """The position of the example that is nearest to each input."""
        return torch.cdist(projected(self.standardized(batch), SKETCH_SIZE), self.sketches).argmin(1)

    def share_of_duplicates(self, inputs: Inputs) -> float:
        """How many of these inputs equal an example."""
        return float(np.isin(inputs.keys.exact, self.sample.inputs.keys.exact).mean())

    def standardized(self, batch: Batch) -> Tensor:
        """A batch as (inputs, size), with each feature in units of its deviation."""
        mean, deviation = self._moments
        return (self._flat(batch) - mean) / deviation

    def surfaces(self, inputs: Inputs) -> Tensor:
        """A few numbers for each input that its features lose, such as an image's grain."""
        return torch.zeros(len(inputs), 0)

    def duplicates_by_chance(self) -> int:
        """How many examples would repeat others if their entries were independent. Only rows of a table do."""
        return 0

    def _projected(self, numbers: Tensors, size: int) -> Tensor:
        return torch.cat([projected(self.standardized(batch), size) for batch in self.batches(numbers)])

    def _flat(self, batch: Batch) -> Tensor:
        """A batch as (inputs, size). Of a sequence, a few evenly spaced steps are taken."""
        values = batch.values.float()
        if batch.present is None:
            return values.reshape(len(batch), -1)
        ranks = torch.linspace(0, 1, STEPS_SEEN) * (batch.present.sum(1, keepdim=True) - 1).clamp_min(0)
        places = batch.present.int().argmax(1, keepdim=True) + ranks.round().long()
        return values[torch.arange(len(batch))[:, None], places].flatten(1)

    @cached_property
    def _nearest_in_class(self) -> Tensor:
        return nearest_in_class(self.sketches, self.labels, self.groups)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        positions = torch.linspace(0, len(self) - 1, min(len(self), BLOCK)).long()
        flat = torch.cat([self._flat(self.read(part)) for part in positions.split(8)])
        return flat.mean(0), self._scale(flat.std(0))

    def _scale(self, deviations: Tensor) -> Tensor:
        return deviations.where(deviations > 0, 1)

    def _vectors(self) -> Iterator[Tensor]:
        """Blocks of the inputs, or of the steps of sequences."""
        for batch in self.numbers.batches(BLOCK):
            yield (batch.values if batch.present is None else batch.values[batch.present]).float()

    @cached_property
    def _ranges(self) -> tuple[Tensor, Tensor, Tensor]:
        low, high, is_whole = torch.tensor(torch.inf), torch.tensor(-torch.inf), torch.tensor(True)
        for values in self._vectors():
            low, high = low.minimum(values.amin(0)), high.maximum(values.amax(0))
            is_whole = is_whole & (values == values.round()).all(0)
        return low, high, is_whole

    @cached_property
    def _one_hot(self) -> list[tuple[Tensor, bool]]:
        """Each one-hot group of columns, and whether a row may have no 1 in it."""
        low, high, is_whole = self._ranges
        is_binary = is_whole & (low == 0) & (high <= 1)
        if is_binary.ndim != 1 or not is_binary.any():
            return []
        ones = torch.cat([values > 0 for values in self._vectors()])
        return [(columns, not ones[:, columns].any(1).all()) for columns in one_hot_groups(ones, is_binary)]


def one_hot_groups(ones: Tensor, is_binary: Tensor) -> list[Tensor]:
    """Sets of binary columns in which no row has two ones, wherever they stand. `ones` is (rows, columns).

    The commonest columns are placed first. Each set then covers most rows, so a rare column fits only its own.
    """
    columns = ones.T.contiguous()
    groups: list[list[int]] = []
    taken = torch.zeros(int(is_binary.sum()), len(ones), dtype=torch.bool)
    for column in columns.sum(1).argsort(descending=True, stable=True).tolist():
        if is_binary[column] and columns[column].any():
            place = int(taken[: len(groups) + 1, columns[column]].any(1).int().argmin())
            groups += [[]] if place == len(groups) else []
            groups[place].append(column)
            taken[place] |= columns[column]
    return [torch.tensor(group) for group in groups if len(group) > 1]


def projected(flat: Tensor, size: int) -> Tensor:
    """At most `size` numbers a row: each entry is added, with a random sign, to one of so many sums."""
    if flat.shape[1] <= size:
        return flat
    generator = generator_for("sketch")
    signs = torch.randint(2, flat.shape[1:], generator=generator) * 2 - 1
    sums = torch.randperm(flat.shape[1], generator=generator) % size
    return flat.new_zeros(len(flat), size).index_add_(1, sums, flat * signs)
