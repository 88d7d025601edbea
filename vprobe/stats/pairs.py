"""Statistics of the pairs of models that differ in one hyperparameter alone: Ψ and the sign error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vprobe.stats.design import Design
from vprobe.stats.intervals import Statistic, by_jackknife
from vprobe.stats.kendall import Floats, Ints, group_numbers, ranks

MOST_PAIRS = 20_000_000
FEWEST_EFFECTIVE_SAMPLES = 12


@dataclass(frozen=True)
class SignError(Statistic):
    """The sign error over the `environments` that have enough clear pairs. Its `value` is their mean."""

    p90: float | None = None
    max: float | None = None
    environments: int = 0


class Pairs:
    """The pairs of models that differ in column `axis` of `levels` alone. A pair's `group` is what its models share."""

    def __init__(self, levels: Ints, axis: int) -> None:
        self._levels, groups = levels[:, axis], group_numbers(np.delete(levels, axis, 1))
        order = np.lexsort((self._levels, groups))
        cells = ranks(groups * len(groups) + self._levels)[order]
        # In this order, a model's partners stand from the end of its own level to the end of its group.
        starts, ends = (np.searchsorted(keys, keys, "right") for keys in (cells, groups[order]))
        if (ends - starts).sum() * levels.shape[1] > MOST_PAIRS:
            raise MemoryError("too many pairs of models differ in one hyperparameter: name more with --hparams")
        self.first = order.repeat(ends - starts)
        self.second = np.concatenate([order[start:end] for start, end in zip(starts, ends, strict=True)])
        self.group = groups[self.first]

    @cached_property
    def independent(self) -> int:
        """About how many pairs say anything that the other pairs do not."""
        return len(np.unique(self.first))

    def agreement(self, x: Floats, y: Floats) -> Floats:
        """Each pair's sign(Δx)·sign(Δy), or NaN where a value is missing."""
        signs = [np.where(np.isnan(values), np.nan, ranks(values)).astype(np.float32) for values in (x, y)]
        return np.sign((signs[0][self.first] - signs[0][self.second]) * (signs[1][self.first] - signs[1][self.second]))

    def granulated(self, x: Floats, y: Floats, folds: Ints) -> Floats:
        """Ψ along this axis, the mean agreement averaged over groups; then the same without each fold."""
        if not len(self.first):
            return np.full(int(folds.max()) + 2, np.nan)
        agreement = self.agreement(x, y)
        sums = self._by_group(np.nan_to_num(agreement), folds)
        counts = self._by_group(np.isfinite(agreement), folds)
        return known_means(np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0))

    def sign_errors(self, x: Floats, y: Floats, test_sizes: Floats) -> Floats:
        """The weighted error of each environment that counts: two configurations, with all pairs of their seeds."""
        examples = np.minimum(test_sizes[self.first], test_sizes[self.second])
        certainty = (1 - 2 * np.exp(-examples * (y[self.first] - y[self.second]) ** 2 / 2)).clip(0) ** 2
        errors = (1 - self.agreement(x, y)) / 2
        weights = np.where(np.isnan(errors + certainty), 0, (certainty - 0.5).clip(0))
        totals, squares, wrong = (
            np.bincount(self._environments, part) for part in (weights, weights**2, weights * np.nan_to_num(errors))
        )
        counted = (totals > 0) & (totals**2 >= FEWEST_EFFECTIVE_SAMPLES * squares * (1 - 1e-9))
        return wrong[counted] / totals[counted]

    @cached_property
    def _environments(self) -> Ints:
        count = int(self._levels.max()) + 1
        return ranks((self.group * count + self._levels[self.first]) * count + self._levels[self.second])

    def _by_group(self, values: np.ndarray, folds: Ints) -> np.ndarray:
        """Each group's sum, and then its sum without each fold, as (groups, 1 + folds)."""
        first, second = folds[self.first], folds[self.second]
        shape = int(self.group.max()) + 1, int(folds.max()) + 1
        lost = np.bincount(self.group * shape[1] + first, values, shape[0] * shape[1])
        lost += np.bincount(self.group * shape[1] + second, np.where(first == second, 0, values), len(lost))
        return np.bincount(self.group, values)[:, None] - np.pad(lost.reshape(shape), ((0, 0), (1, 0)))


def known_means(rows: Floats) -> Floats:
    """Each column's mean without its NaNs, or NaN."""
    counts = np.isfinite(rows).sum(0)
    return np.nansum(rows, 0) / np.where(counts > 0, counts, np.nan)


class Axes:
    """The pairs along each hyperparameter of a sweep, or the `reason` why there are none."""

    def __init__(self, design: Design) -> None:
        self.names = list(design.values)
        self.reason = None if self.names else "no hyperparameter is known to vary: name them with --hparams"
        try:
            self.pairs = [Pairs(design.levels, axis) for axis in range(len(self.names))]
        except MemoryError as error:
            self.reason = str(error)

    def psi(self, x: Floats, y: Floats, folds: Ints) -> tuple[Statistic, dict[str, Statistic]]:
        """Ψ over all the hyperparameters, and along each."""
        if self.reason:
            return Statistic(reason=self.reason), dict.fromkeys(self.names, Statistic(reason=self.reason))
        along = np.array([pairs.granulated(x, y, folds) for pairs in self.pairs])
        counts = [pairs.independent for pairs in self.pairs]
        overall = _with_interval(known_means(along), "one hyperparameter", min(sum(counts), len(x) - 1))
        return overall, dict(zip(self.names, map(_with_interval, along, self.names, counts), strict=True))

    def sign_error(self, x: Floats, y: Floats, test_sizes: Floats) -> SignError:
        """The sign error of Dziugaite et al. 2020, for a `y` in units of accuracy."""
        if self.reason or np.isnan(test_sizes).all():
            return SignError(reason=self.reason or "the sign error needs the test set's size (--test-size)")
        errors = np.concatenate([[], *(each.sign_errors(x, y, test_sizes) for each in self.pairs if len(each.first))])
        if not len(errors):
            return SignError(reason="the sign error needs configurations of four seeds whose accuracies differ clearly")
        mean, p90, most = map(float, (errors.mean(), np.percentile(errors, 90), errors.max()))
        return SignError(mean, p90=p90, max=most, environments=len(errors))


def _with_interval(left_out: Floats, differing_in: str, cases: int) -> Statistic:
    """Ψ with its interval, from the values of `Pairs.granulated` on so many independent pairs."""
    if np.isnan(left_out[0]):
        return Statistic(reason=f"no two models differ in {differing_in} alone")
    return by_jackknife(left_out, -1, 1, cases)
