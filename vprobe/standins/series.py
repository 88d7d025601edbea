"""Whether rows are series whose patterns may stand at any time. Blending two of those destroys both."""

import torch
from torch import Tensor

from vprobe.runtime.randomness import generator_for

FEWEST_STEPS, TREES = 16, 60


def are_unaligned(rows: Tensor, labels: Tensor) -> bool:
    """Whether trees learn more from the rows' spectra, which ignore where a pattern stands, than from their entries.

    A spectrum also holds a row's sum and size. So it must beat the spectrum of shuffled columns too, which keeps those.
    """
    if rows.shape[1] < FEWEST_STEPS:
        return False
    rows = rows.nan_to_num()
    shuffled = rows[:, torch.randperm(rows.shape[1], generator=generator_for("series"))]
    on_spectra = _out_of_bag_hits(torch.fft.rfft(rows).abs(), labels)
    leads = (on_spectra - _out_of_bag_hits(x, labels) for x in (rows, torch.fft.rfft(shuffled).abs()))
    return all(lead.mean() > lead.std() / len(lead) ** 0.5 for lead in leads)


def _out_of_bag_hits(x: Tensor, labels: Tensor) -> Tensor:
    from sklearn.ensemble import ExtraTreesClassifier

    trees = ExtraTreesClassifier(TREES, bootstrap=True, oob_score=True, random_state=0).fit(x.numpy(), labels.numpy())
    return (torch.tensor(trees.classes_[trees.oob_decision_function_.argmax(1)]) == labels).double()
