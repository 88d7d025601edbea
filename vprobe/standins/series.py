"""Whether rows are series whose patterns may stand at any time. Blending two of those destroys both."""

import torch
from torch import Tensor

FEWEST_STEPS, TREES = 16, 60


def are_unaligned(rows: Tensor, labels: Tensor) -> bool:
    """Whether trees learn more from the rows' spectra, which ignore where a pattern stands, than from their entries."""
    if rows.shape[1] < FEWEST_STEPS:
        return False
    rows = rows.nan_to_num()
    leads = _out_of_bag_hits(torch.fft.rfft(rows).abs(), labels) - _out_of_bag_hits(rows, labels)
    return bool(leads.mean() > leads.std() / len(leads) ** 0.5)


def _out_of_bag_hits(x: Tensor, labels: Tensor) -> Tensor:
    from sklearn.ensemble import ExtraTreesClassifier

    trees = ExtraTreesClassifier(TREES, bootstrap=True, oob_score=True, random_state=0).fit(x.numpy(), labels.numpy())
    return (torch.tensor(trees.classes_[trees.oob_decision_function_.argmax(1)]) == labels).double()
