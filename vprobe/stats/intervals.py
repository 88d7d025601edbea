"""A statistic with its 95% interval, and the ways to one. In an array of replicates, the sample itself comes first."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from vprobe.stats.kendall import Floats, Ints

FEWEST_MODELS, FEWEST_FOR_INTERVAL = 3, 5
FOLDS = 20
MOST_RESAMPLES, FEWEST_RESAMPLES = 1000, 200
NO_WIDTH = 1e-6
_NO_SPREAD = "every resample gives the same value"
_TOO_FEW = f"an interval needs {FEWEST_FOR_INTERVAL} models"


@dataclass(frozen=True)
class Statistic:
    """A value with its 95% interval where it has one, or the reason why it is undefined."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    reason: str | None = None

    @property
    def excludes_zero(self) -> bool:
        """Whether the whole interval is on one side of 0."""
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


def resampling_weights(clusters: Ints, seed: int) -> Floats:
    """How often each model is drawn when clusters are resampled, as (models, 1 + resamples)."""
    count = int(clusters.max()) + 1
    resamples = max(FEWEST_RESAMPLES, min(MOST_RESAMPLES, MOST_RESAMPLES**2 // len(clusters)))
    drawn = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), size=resamples)
    return np.vstack([np.ones(count), drawn]).T.astype(np.float32, order="C")[clusters]


def random_folds(clusters: Ints, seed: int) -> Ints:
    """Each model's fold, of at most `FOLDS`. A cluster is never divided."""
    return np.random.default_rng(seed).permutation(int(clusters.max()) + 1)[clusters] % FOLDS


def by_percentiles(resampled: Floats, models: int) -> Statistic:
    """A statistic with the bootstrap's percentile interval."""
    if np.isnan(resampled[0]):
        return Statistic(reason="the two share too few models, or one is constant on those")
    if models < FEWEST_FOR_INTERVAL:
        return Statistic(float(resampled[0]), reason=_TOO_FEW)
    low, high = np.nanpercentile(resampled[1:], [2.5, 97.5])
    if high - low < NO_WIDTH:
        return _of_perfect_order(float(resampled[0]), models)
    return Statistic(float(resampled[0]), (float(low), float(high)))


def _of_perfect_order(value: float, models: int) -> Statistic:
    """The τ of a perfect order, which no resample varies, with the interval of one swap (Fieller et al. 1957)."""
    if abs(abs(value) - 1) > NO_WIDTH:
        return Statistic(value, reason=_NO_SPREAD)
    after_a_swap = 1 - 4 / (models * (models - 1))
    bound = math.copysign(1, value) * math.tanh(math.atanh(after_a_swap) - 1.96 * math.sqrt(0.437 / (models - 4)))
    return Statistic(value, (min(bound, value), max(bound, value)))


def simultaneous(resampled: Floats) -> list[Statistic]:
    """A statistic for each row, with intervals that all hold at once in 95 cases of 100."""
    values, errors = resampled[:, 0], np.nanstd(resampled[:, 1:], axis=1)
    misses = np.nan_to_num(np.abs(resampled[:, 1:] - values[:, None])) / np.maximum(errors, 1e-12)[:, None]
    margins = np.percentile(misses.max(0), 95) * errors
    return [
        Statistic(value, (value - margin, value + margin)) if margin > NO_WIDTH else Statistic(value, reason=_NO_SPREAD)
        for value, margin in zip(values.tolist(), margins.tolist(), strict=True)
    ]


def by_jackknife(left_out: Floats, low: float, high: float, cases: int) -> Statistic:
    """A statistic between `low` and `high` with the jackknife's interval, from its values without each fold.

    It rests on so many independent `cases`.
    A bootstrap would set a model against its own copies, which biases statistics of small groups.
    """
    value, others = float(left_out[0]), left_out[1:]
    if len(others) < FEWEST_FOR_INTERVAL or np.isnan(others).any():
        return Statistic(value, reason="too few pairs of models for an interval")
    margin = float(stdtrit(len(others) - 1, 0.975) * np.sqrt((len(others) - 1) * others.var()))
    if margin < NO_WIDTH:
        # All cases agree, and yet so large a share of others could have been missed (Clopper and Pearson 1934).
        unseen = 1 - 0.025 ** (1 / max(1, cases))
        return Statistic(value, (value - unseen * (value - low), value + unseen * (high - value)))
    return Statistic(value, (max(low, value - margin), min(high, value + margin)))
