"""What a predictor says beyond what is known already: conditional mutual information, and partial correlation."""

from itertools import combinations

import numpy as np
from scipy.special import entr

from vprobe.stats.intervals import FEWEST_MODELS, Statistic, by_jackknife
from vprobe.stats.kendall import Floats, Ints, group_numbers, group_sums, known, ranks, sums_below

MOST_HPARAMS = 12
MOST_MODELS_TIMES_GROUPS = 8_000_000


def conditional_information(x: Floats, y: Floats, levels: Ints, folds: Ints) -> Statistic:
    """CMI, as the PGDL competition scores it. The interval is that of the two hyperparameters that leave least.

    Models that agree on two hyperparameters are a group, and a cell is an ordered pair of groups.
    """
    if not 2 <= levels.shape[1] <= MOST_HPARAMS:
        return Statistic(reason=f"CMI needs 2 to {MOST_HPARAMS} hyperparameters that vary")
    groupings = [group_numbers(levels[:, pair]) for pair in combinations(range(levels.shape[1]), 2)]
    counts = [int(groups.max()) + 1 for groups in groupings]
    if max(counts) == len(x):
        return Statistic(reason="CMI needs, for every two hyperparameters, several models with the same values of both")
    if sum(counts) * len(x) > MOST_MODELS_TIMES_GROUPS:
        return Statistic(reason="the hyperparameters have too many values for CMI")
    kept = (folds[:, None] != [-1, *np.unique(folds)]).astype(np.float32)
    shares = _explained(ranks(x), ranks(y), groupings, kept[:, :1])[:, 0]
    if np.isnan(shares).any():
        return Statistic(reason="two hyperparameters already tell the models' order, which leaves no CMI")
    groups = groupings[shares.argmin()]
    if groups.max() * kept.size > MOST_MODELS_TIMES_GROUPS:
        return Statistic(100 * float(shares.min()), reason="too many models and groups for an interval")
    return by_jackknife(100 * _explained(ranks(x), ranks(y), [groups], kept)[0], 0, 100, len(x))


def _explained(x: Ints, y: Ints, groupings: list[Ints], kept: Floats) -> Floats:
    """The share of the entropy of y's order that x's order explains, as (groupings, columns of `kept`)."""
    indicators = [groups[:, None] == np.arange(groups.max() + 1) for groups in groupings]
    members = np.hstack(indicators)[:, :, None] * kept[:, None, :]
    # For each model and group: how many of the group are lower in both, in x, in y, and how many there are.
    in_both = sums_below(x, y, members.reshape(len(x), -1)).reshape(members.shape)
    counts = [in_both, _sums_lower(x, members), _sums_lower(y, members), np.broadcast_to(members.sum(0), members.shape)]
    ends, shares = np.cumsum([part.shape[1] for part in indicators]), []
    for groups, start, end in zip(groupings, [0, *ends], ends, strict=False):
        by_model = np.stack([count[:, start:end] for count in counts], 1) * kept[:, None, None, :].astype(np.float64)
        by_cell = group_sums(groups, by_model.reshape(len(x), -1)).reshape(-1, *by_model.shape[1:])
        shares.append(_information_share(*by_cell.swapaxes(0, 1)))
    return np.array(shares)


def _sums_lower(places: Ints, values: Floats) -> Floats:
    """For each model, the sum of the `values` of those in a lower place."""
    by_place = group_sums(places, values.reshape(len(places), -1))
    return (by_place.cumsum(0) - by_place)[places].reshape(values.shape)


def _information_share(both: Floats, in_x: Floats, in_y: Floats, pairs: Floats) -> Floats:
    """Mutual information over the entropy of y's order, from counts of pairs as (groups, groups, replicates)."""

    def entropy(*counts: Floats) -> Floats:
        return np.sum([entr(count / pairs.clip(1)) for count in (*counts, pairs - sum(counts))], (0, 1, 2))

    of_y = entropy(in_y)
    information = (entropy(in_x) + of_y - entropy(both, in_x - both, in_y - both)).round(9).clip(0)
    return information / np.where(of_y > 0, of_y, np.nan)


def partial_correlation(x: Floats, y: Floats, given: Floats, clusters: Ints) -> Statistic:
    """Spearman's partial correlation: that of the ranks of x and y, after regression on those of `given`.

    The interval is Fisher's, with each of the `clusters` as one model, and the variance of Fieller et al. 1957.
    """
    from scipy.stats import rankdata  # It is slow to import, and `rank` does without it.

    kept = known(x, y, *given.T)
    if not given.size or kept.sum() < FEWEST_MODELS:
        return Statistic(reason="a partial correlation needs a training loss, a hyperparameter or --given")
    x, y, given = x[kept], y[kept], given[kept]
    targets, regressors = (rankdata(columns, axis=0) - (len(x) + 1) / 2 for columns in (np.stack([x, y], 1), given))
    coefficients, _, rank, _ = np.linalg.lstsq(regressors, targets, rcond=None)
    left = targets - regressors @ coefficients
    sizes = np.linalg.norm(left, axis=0)
    if len(x) < rank + 3 or (sizes <= 1e-6 * np.linalg.norm(targets, axis=0)).any():
        return Statistic(reason="nothing is left to correlate once the given columns are known")
    value = float((left[:, 0] @ left[:, 1] / sizes.prod()).clip(-1, 1))
    freedom = len(np.unique(clusters[kept])) - 3 - rank
    if freedom < 1:
        return Statistic(value, reason="too few models for an interval, for so many given columns")
    low, high = np.tanh(np.arctanh(value * (1 - 1e-12)) + np.array([-1.96, 1.96]) * np.sqrt(1.06 / freedom))
    return Statistic(value, (float(low), float(high)))
