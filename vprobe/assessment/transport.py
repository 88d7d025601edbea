"""Accuracy without labels, from calibrated probabilities and the classes' shares."""

import torch
from torch import Tensor

SMOOTHINGS, STEPS = (1, 0.3, 0.1, 0.03, 0.01, 0.003), 15


def matched_probabilities(probabilities: Tensor, shares: Tensor) -> Tensor:
    """One number a row, whose mean is the probability of the rows' classes under the best match (Lu et al. 2023).

    Each class must get its share of the rows. Sinkhorn's steps find a bonus for each class at which it does, and the
    numbers are the terms of the dual problem, which converges long before the match itself.
    """
    probabilities, shares = probabilities[:, shares > 0], shares[shares > 0].to(probabilities)
    bonus = torch.zeros_like(shares)
    for smoothing in SMOOTHINGS:
        for _ in range(STEPS):
            taken = ((probabilities + bonus) / smoothing).softmax(1).mean(0)
            bonus += smoothing * (shares / taken.clamp_min(1e-30)).log()
    return (probabilities + bonus).amax(1) - shares @ bonus


def within_chance(found: Tensor, usual: Tensor, rows: int, examples: int) -> Tensor:
    """The shares nearest to `found` within a standard error of the `usual` ones, for so many rows and examples.

    Matching to the usual shares exactly would count that chance as errors.
    """
    slack = (usual * (1 - usual) * (1 / rows + 1 / examples)).sqrt()
    shares = found.clamp(usual - slack, usual + slack)
    return shares / shares.sum()


def shares_behind(probabilities: Tensor, by_class: Tensor) -> Tensor:
    """The classes' shares that would give these mean probabilities, if nothing else had changed (Lipton et al. 2018).

    `by_class` has a row for each class, with the mean probabilities on its stand-ins.
    """
    from scipy.optimize import nnls

    shares = torch.tensor(nnls(by_class.T.double().numpy(), probabilities.mean(0).double().numpy())[0]).float()
    return shares / shares.sum().clamp_min(1e-12)


def under_other_shares(probabilities: Tensor, usual: Tensor, shares: Tensor) -> Tensor:
    """Each row's probability of being predicted rightly, by Bayes' rule."""
    weighted = probabilities * (shares / usual).nan_to_num(0, 0)
    posterior = weighted / weighted.sum(1, keepdim=True).clamp_min(1e-30)
    return posterior.gather(1, probabilities.argmax(1, keepdim=True))[:, 0]
