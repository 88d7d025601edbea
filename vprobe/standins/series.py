"""Whether rows are series whose patterns may stand at any time. Blending two of those destroys both."""

import torch
from torch import Tensor

from vprobe.runtime.randomness import generator_for

FEWEST_STEPS, TREES, STANDARD_ERRORS = 16, 60, 2
LAGS, QUANTILES = (1, 3, 9), 15


def are_unaligned(rows: Tensor, labels: Tensor) -> bool:
    """Whether trees learn more from features that ignore where a pattern stands, than from the rows' entries.

    Those also hold a row's sum and size. So they must beat the same features of shuffled columns too, which keep those.
    """
    if rows.shape[1] < FEWEST_STEPS:
        return False
    rows = rows.nan_to_num()
    shuffled = rows[:, torch.randperm(rows.shape[1], generator=generator_for("series"))]
    hits = _out_of_bag_hits(_without_places(rows), labels)
    leads = (hits - _out_of_bag_hits(x, labels) for x in (rows, _without_places(shuffled)))
    return all(lead.mean() > STANDARD_ERRORS * lead.std() / len(lead) ** 0.5 for lead in leads)


def _without_places(rows: Tensor) -> Tensor:
    """Each row's spectrum, and the quantiles of its values and of their changes, which tell rising from falling."""
    changes = [rows[:, lag:] - rows[:, :-lag] for lag in LAGS]
    quantiles = [x.sort(1).values[:, torch.linspace(0, x.shape[1] - 1, QUANTILES).long()] for x in (rows, *changes)]
    return torch.cat([torch.fft.rfft(rows).abs(), *quantiles], 1)


def _out_of_bag_hits(x: Tensor, labels: Tensor) -> Tensor:
    from sklearn.ensemble import ExtraTreesClassifier

    trees = ExtraTreesClassifier(TREES, bootstrap=True, oob_score=True, random_state=0).fit(x.numpy(), labels.numpy())
    return (torch.tensor(trees.classes_[trees.oob_decision_function_.argmax(1)]) == labels).double()
