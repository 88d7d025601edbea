"""Rows of a table, in one or several tensors, as one matrix whose columns each keep their nature."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.fields import Fields
from vprobe.data.frames import Frame
from vprobe.data.split import ArraySource, Source, Split
from vprobe.runtime.randomness import generator_for
from vprobe.standins.neighbours import BLOCK
from vprobe.standins.pool import Pool, one_hot_groups

MOST_COLUMNS = 4096
# A column with no more values than this never gets a value that it does not have.
FEW_VALUES = 32
FEWEST_AMOUNTS, MOST_PEAKS = 5, 1.4
# A value with this share of a column, such as the 0 of an income, stays exact.
POINT_MASS = 0.1


def are_rows(sample: Split) -> bool:
    """Whether each entry of an input has its own meaning. So it has in whole numbers of one width and no padding."""
    if isinstance(sample.source, Frame):
        return True
    x = sample.read(torch.arange(min(len(sample), BLOCK)))
    is_sequence = x.present is not None and (x.values.ndim > 2 or len(x.fields) > 1 or not x.present.all())
    is_sequence |= sample.source.lengths is not None and len(sample.source.lengths.unique()) > 1
    has_images = any(part.ndim > 3 for part in x.fields.values())
    return not is_sequence and not has_images and sum(part[0].numel() for part in x.fields.values()) <= MOST_COLUMNS


def _are_amounts(counts: Tensor) -> bool:
    """How often each of a column's values occurs rises and falls about once for amounts, and at random for codes."""
    edge = counts.new_zeros(1)
    peaks = counts.diff(prepend=edge, append=edge).abs().sum() / (2 * counts.max())
    return len(counts) >= FEWEST_AMOUNTS and bool(peaks < MOST_PEAKS)


class RowPool(Pool):
    """Its inputs are rows of float64, in which the parts stand in the order of their names.

    Attributes:
        units: A number for each column, which the columns of a one-hot group share. A unit changes as a whole.
        is_discrete: Whether a column holds categories, or few values that may be their codes.
    """

    kind = "rows"

    def __init__(self, split: Split, groups: Tensor | None = None) -> None:
        super().__init__(split, groups)
        self._example = split.read(torch.arange(1))
        self._matrix = torch.cat([x.values for x in self.batches_of(split)])
        filled = self._matrix.nan_to_num(torch.inf)
        ordered = filled.sort(0).values
        distinct = 1 + (ordered[1:] != ordered[:-1]).sum(0)
        self._low = ordered[0].nan_to_num(posinf=0)
        self._high = self._matrix.nan_to_num(-torch.inf).amax(0).maximum(self._low)
        self._is_whole = (filled == filled.round()).all(0)
        self._is_binary = (distinct <= 2) & ordered[-1].isfinite()
        self._is_category = self._stated_categories() & ~self._is_binary
        has_few = distinct <= min(FEW_VALUES, max(2, len(split) // 10))
        counted = {at: ordered[:, at].unique_consecutive(return_counts=True) for at in has_few.nonzero()[:, 0].tolist()}
        self._levels = {at: levels for at, (levels, counts) in counted.items() if _are_amounts(counts)}
        self.is_discrete = self._is_category | has_few
        self.is_discrete[list(self._levels)] = self._is_category[list(self._levels)]
        commonest = ordered.mode(0).values
        self._point_masses = commonest.where((ordered == commonest).double().mean(0) > POINT_MASS, torch.nan)
        self._point_masses[has_few] = torch.nan
        self.units = torch.arange(len(distinct))
        for columns in one_hot_groups(self._matrix > self._low, self._is_binary):
            self.units[columns] = columns.start

    def read(self, positions: Tensor) -> Batch:
        """These rows."""
        return Batch.of(self._matrix[positions])

    def cells(self, positions: Tensor) -> Tensor:
        """For (rows, columns) positions, the cell that each has in its column."""
        return self._matrix.gather(0, positions)

    def copies_by_chance(self) -> int:
        """How many rows repeat others once each unit is shuffled by itself."""
        orders = torch.rand(self._matrix.shape, generator=generator_for("shuffling")).argsort(0)[:, self.units]
        return len(self) - len(self.cells(orders).nan_to_num(torch.inf).unique(dim=0))

    def batches_of(self, split: Split) -> Iterator[Batch]:
        """Other examples as such rows."""
        if isinstance(split.source, Frame):
            yield from (Batch.of(split.source.exact(rows)) for rows in split.rows.split(BLOCK))
            return
        for x in split.batches(BLOCK):
            yield Batch.of(torch.cat([x.fields[name].reshape(len(x), -1).double() for name in sorted(x.fields)], 1))

    def in_stored_type(self, x: Batch) -> Batch:
        """`stored` gives each part its own."""
        return x

    def stored(self, batches: list[Batch]) -> Source:
        """The rows in their parts again."""
        matrix, like = torch.cat([x.values for x in batches]), self.split.source
        if isinstance(like, Frame):
            return Frame(matrix.numpy(), like.columns)
        forms = self._example.fields
        parts = dict(zip(sorted(forms), matrix.split([forms[name].numel() for name in sorted(forms)], 1), strict=True))
        fields = {name: parts[name].reshape(-1, *form.shape[1:]).to(form.dtype) for name, form in forms.items()}
        if isinstance(like, Fields):
            return replace(like, fields=fields, lengths=None, sequences=frozenset())
        return ArraySource(*fields.values())

    def moved(self, values: Tensor, step: Tensor) -> Tensor:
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
        return torch.cat([numbers, x[:, columns] == codes, x[:, may_be_empty].isnan()], 1).float()

    @cached_property
    def _scales(self) -> tuple[Tensor, Tensor, Tensor]:
        """A binary column becomes 0 and 1, so that a rare 1 does not outweigh all else."""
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

    def _stated_categories(self) -> Tensor:
        """A table says which they are. Among tensors, those of whole numbers of 32 bits or more are codes."""
        source = self.split.source
        if isinstance(source, Frame):
            return torch.tensor([column.is_category for column in source.columns])
        parts = (self._example.fields[name] for name in sorted(self._example.fields))
        return torch.cat([torch.full((part.numel(),), part.dtype in (torch.int32, torch.int64)) for part in parts])
