"""Measures of the weight matrices: products of norms, and the tails of their spectra."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from vprobe.errors import NotApplicable
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.records.estimate import Estimate

FEWEST_EIGENVALUES = 10


@register_measure
def spectral_product(subject: Subject) -> Estimate:
    """Σ ln‖W‖₂² − 2 ln γ over layers, BatchNorm folded; γ is the 10th percentile of the margins (Bartlett 2017)."""
    return _norm_product(subject, lambda matrix: torch.linalg.matrix_norm(matrix, 2))


@register_measure
def frobenius_product(subject: Subject) -> Estimate:
    """Σ ln‖W‖_F² − 2 ln γ over layers, BatchNorm folded; γ is the 10th percentile of the margins (Neyshabur 2015)."""
    return _norm_product(subject, torch.linalg.matrix_norm)


@register_measure
def weightwatcher_alpha(subject: Subject) -> Estimate:
    """The power-law exponent of each layer's squared singular values, averaged over layers (Martin and Mahoney)."""
    alphas = []
    for kernel in subject.function().kernels():
        slices = kernel.reshape(*kernel.shape[:2], -1).permute(2, 0, 1)
        alpha = tail_exponent(torch.linalg.svdvals(slices).square().flatten().cpu())
        if alpha is not None:
            alphas.append(alpha)
    if not alphas:
        raise NotApplicable(
            f"every layer has under {FEWEST_EIGENVALUES} singular values, which is too few to fit a power law to"
        )
    return Estimate(sum(alphas) / len(alphas), details={"layers": len(alphas)})


def tail_exponent(values: Tensor) -> float | None:
    """A power law's exponent, 1 + n / Σ ln(λ/x_min), at the x_min with the least Kolmogorov-Smirnov distance."""
    logs = values[values > 1e-12 * values.max()].sort().values.log()
    if len(logs) < FEWEST_EIGENVALUES:
        return None
    fits = []
    for start in range(len(logs) - 1):
        tail = logs[start:] - logs[start]
        total = float(tail.sum())
        if total > 1e-9:
            alpha = 1 + len(tail) / total
            distance = (1 - ((1 - alpha) * tail).exp() - torch.arange(len(tail)) / len(tail)).abs().max()
            fits.append((float(distance), alpha))
    return min(fits)[1] if fits else None


def low_margin(subject: Subject) -> float:
    """γ, the 10th percentile of the training margins."""
    margin = float(np.percentile(subject.outcomes.margins.double().cpu().numpy(), 10))
    if margin <= 0:
        raise NotApplicable(
            "this measure divides by the tenth percentile of the margins, which is not positive, since over a tenth "
            "of the training set is misclassified"
        )
    return margin


def _norm_product(subject: Subject, norm: Callable[[Tensor], Tensor]) -> Estimate:
    function = subject.function(folded=True)
    function.require_feedforward()
    margin = low_margin(subject)
    total = sum(2 * float(norm(kernel.flatten(1)).log()) for kernel in function.kernels())
    return Estimate(total - 2 * math.log(margin), details={"margin": margin})
