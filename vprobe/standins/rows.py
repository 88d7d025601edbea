"""Stand-ins for rows of a table, or of several tensors, in which each column keeps its nature."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from vprobe.data.examples import Examples
from vprobe.inputs.base import Coding, Tensors
from vprobe.inputs.batch import Batch
from vprobe.runtime.randomness import generator_for
from vprobe.standins.agreement import label_agreements
from vprobe.standins.neighbours import BLOCK, NEAREST
from vprobe.standins.pool import Pool, one_hot_groups
from vprobe.standins.series import are_unaligned

BORROWED = 0.5
MOST_COLUMNS = 4096
# A column with no more values than this never gets a value that it does not have.
FEW_VALUES = 32
FEWEST_AMOUNTS, MOST_PEAKS = 5, 1.4
# A value with this share of a column, such as the 0 of an income, stays exact.
POINT_MASS = 0.1
ROWS_COMPARED, STANDARD_ERRORS = 2000, 2.5
# Codes are repeated, and either leave most whole numbers between them unused, or each have an effect of their own.
LEAST_REPEATS, SPARSE, OWN_EFFECT = 5, 10, 0.2


def are_rows(numbers: Tensors) -> bool:
    """Whether each entry of an input has its own meaning. So it has in whole numbers of one width and no padding."""
    if any(part.ndim > 3 for part in numbers.read(torch.arange(1)).fields.values()):
        return False  # They are images.
    x = numbers.read(torch.arange(min(len(numbers), BLOCK)))
    is_sequence = x.present is not None and (x.values.ndim > 2 or len(x.fields) > 1 or not x.present.all())
    is_sequence |= numbers.lengths is not None and len(numbers.lengths.unique()) > 1
    return not is_sequence and sum(part[0].numel() for part in x.fields.values()) <= MOST_COLUMNS


def _are_amounts(counts: Tensor) -> bool:
    """Whether the counts of a column's values rise and fall about once, as those of amounts do and of codes do not."""
    edge = counts.new_zeros(1)
    peaks = counts.diff(prepend=edge, append=edge).abs().sum() / (2 * counts.max())
    return len(counts) >= FEWEST_AMOUNTS and bool(peaks < MOST_PEAKS)


class RowPool(Pool):
    """A pool of rows of float64, whose columns stand in an order that depends on their content alone.

    Attributes:
        units: A number for each column, which the columns of a one-hot group share. A unit changes as a whole.
        is_discrete: Whether a column holds categories, or few values that may be their codes.
    """

    usual_generators = ("swap",)
    may_have_blends = True

    def __init__(self, sample: Examples, coding: Coding, groups: Tensor | None = None) -> None:
        super().__init__(sample, coding, groups)
        self._example = next(self.numbers.stored([torch.arange(1)]))
        as_stored = torch.cat(list(self._blocks(self.numbers)))
        self._order = torch.from_numpy(np.lexsort(as_stored[:ROWS_COMPARED].numpy()))
        self._matrix = as_stored[:, self._order]
        filled = self._matrix.nan_to_num(torch.inf)
        ordered = filled.sort(0).values
        distinct = 1 + (ordered[1:] != ordered[:-1]).sum(0)
        self._low = ordered[0].nan_to_num(posinf=0)
        self._high = self._matrix.nan_to_num(-torch.inf).amax(0).maximum(self._low)
        self._is_whole = (filled == filled.round()).all(0)
        self._is_binary = (distinct <= 2) & ordered[-1].isfinite()
        self._is_category = (self._stated_categories()[self._order] | self._seem_codes(distinct)) & ~self._is_binary
        has_few = distinct <= min(FEW_VALUES, max(2, len(sample) // 10))
        counted = {at: ordered[:, at].unique_consecutive(return_counts=True) for at in has_few.nonzero()[:, 0].tolist()}
        self._levels = {at: levels for at, (levels, counts) in counted.items() if _are_amounts(counts)}
        self.is_discrete = self._is_category | has_few
        self.is_discrete[list(self._levels)] = self._is_category[list(self._levels)]
        commonest = ordered.mode(0).values
        self._point_masses = commonest.where((ordered == commonest).double().mean(0) > POINT_MASS, torch.nan)
        self._point_masses[has_few] = torch.nan
        self.units = torch.arange(len(distinct))
        for columns in one_hot_groups(self._matrix > self._low, self._is_binary):
            self.units[columns] = columns[0]

    @cached_property
    def kind(self) -> str:
        as_stored = self._matrix[:ROWS_COMPARED, self._order.argsort()][:, ~self.is_discrete[self._order.argsort()]]
        return "series that are not aligned" if are_unaligned(as_stored, self.labels[:ROWS_COMPARED]) else "tables"

    def read(self, positions: Tensor) -> Batch:
        return Batch.of(self._matrix[positions])

    def batches(self, numbers: Tensors) -> Iterator[Batch]:
        return (Batch.of(block[:, self._order]) for block in self._blocks(numbers))

    def _blocks(self, numbers: Tensors) -> Iterator[Tensor]:
        for x in numbers.stored(torch.arange(len(numbers)).split(BLOCK)):
            yield torch.cat([x.fields[name].reshape(len(x), -1).double() for name in sorted(x.fields)], 1)

    def compact(self, batch: Batch) -> Batch:
        """The rows in their parts again, each with its own shape and type."""
        forms = self._example.fields
        sizes = [forms[name].numel() for name in sorted(forms)]
        parts = dict(zip(sorted(forms), batch.values[:, self._order.argsort()].split(sizes, 1), strict=True))
        fields = {name: parts[name].reshape(-1, *form.shape[1:]).to(form.dtype) for name, form in forms.items()}
        return super().compact(Batch(fields, self._example.positional))

    def duplicates_by_chance(self) -> int:
        """How many rows repeat others once each unit is shuffled by itself."""
        orders = torch.rand(self._matrix.shape, generator=generator_for("shuffling")).argsort(0)[:, self.units]
        return len(self) - len(self._matrix.gather(0, orders).nan_to_num(torch.inf).unique(dim=0))

    def _either(self, own: Tensor, other: Tensor) -> Tensor:
        return own.where(torch.rand(other.shape)[:, self.units] < 0.5, other)

    def _mean(self, own: Tensor, other: Tensor) -> Tensor:
        """The mean of two rows. A discrete or an empty cell takes either's value."""
        mean = (own + other) / 2
        return self._either(own, other).where(self.is_discrete | mean.isnan(), mean)

    def _moved(self, sources: Tensor, x: Batch, step: Tensor) -> Tensor:
        """The rows plus a step. As the noise of discrete columns, some cells come from another near example."""
        values = self._stepped(x.values, step)
        donors = self.neighbours(sources[:, None].expand(values.shape), NEAREST)[:, self.units]
        is_borrowed = (torch.rand(values.shape) < BORROWED)[:, self.units] & self.is_discrete
        return self._matrix.gather(0, donors).where(is_borrowed, values)

    def _stepped(self, values: Tensor, step: Tensor) -> Tensor:
        """The rows plus a step, in each column's range, and whole where it is. Discrete and empty cells stay."""
        # Rounding would distort a fraction of a step. Half of the time, √2 of it has the same variance and is whole.
        is_rounded = self._is_whole.clone()
        is_rounded[list(self._levels)] = True
        all_or_nothing = math.sqrt(2) * (torch.rand(step.shape) < 0.5)
        moved = values + step.nan_to_num() * all_or_nothing.where(is_rounded, 1)
        moved = torch.where(self._is_whole, moved.round(), moved).clamp(self._low, self._high)
        for column, levels in self._levels.items():
            nearest = levels[(moved[:, column, None] - levels).abs().argmin(1)]
            moved[:, column] = nearest.where(moved[:, column].isfinite(), torch.nan)
        return values.where(self.is_discrete | (values == self._point_masses), moved)

    def standardized(self, batch: Batch) -> Tensor:
        """Numbers in units of their deviation; and an indicator for each common category, and for an empty cell."""
        x = batch.values
        centre, scale, may_be_empty = self._scales
        numbers = ((x - centre) / scale).nan_to_num().clamp(-8, 8)[:, ~self._is_category]
        columns, codes = self._common_categories
        features = torch.cat([numbers, x[:, columns] == codes, x[:, may_be_empty].isnan()], 1).float()
        return features if features.shape[1] else torch.zeros(len(x), 1)

    @cached_property
    def _scales(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each column's centre and scale, and whether it has empty cells. A rare 1 must not outweigh all else."""
        mean = self._matrix.nanmean(0)
        deviation = (self._matrix - mean).square().nanmean(0).sqrt()
        scale = torch.where(self._is_binary, self._high - self._low, deviation)
        return self._low.where(self._is_binary, mean), scale.where(scale > 0, 1), self._matrix.isnan().any(0)

    @cached_property
    def _common_categories(self) -> tuple[Tensor, Tensor]:
        columns: list[int] = []
        codes: list[float] = []
        for column in self._is_category.nonzero()[:, 0].tolist():
            values, counts = self._matrix[:, column].unique(return_counts=True)
            common = counts.argsort(descending=True, stable=True)[: min(2 * FEW_VALUES, int((counts > 1).sum()))]
            columns += [column] * len(common)
            codes += values[common].tolist()
        return torch.tensor(columns, dtype=torch.long), torch.tensor(codes, dtype=torch.float64)

    def _seem_codes(self, distinct: Tensor) -> Tensor:
        """Which columns of many whole numbers name things, as postal codes do, and are no amounts."""
        seem_codes = self._is_whole & (distinct > FEW_VALUES) & (LEAST_REPEATS * distinct < len(self))
        for column in seem_codes.nonzero()[:, 0].tolist():
            values = self._matrix[:, column]
            is_sparse = values.unique().diff().median() > SPARSE and (values % 5 > 0).double().mean() > 0.5
            of_equal, of_next = label_agreements(values.numpy(), self.labels.numpy())
            error = STANDARD_ERRORS / math.sqrt(distinct[column])
            seem_codes[column] = bool(is_sparse) or of_equal - of_next > max(OWN_EFFECT, error)
        return seem_codes

    def _stated_categories(self) -> Tensor:
        """Which columns hold categories: those that a table says, or those of whole numbers of 32 bits or more."""
        if self.coding.categories is not None:
            return self.coding.categories
        parts = (self._example.fields[name] for name in sorted(self._example.fields))
        return torch.cat([torch.full((part.numel(),), part.dtype in (torch.int32, torch.int64)) for part in parts])
