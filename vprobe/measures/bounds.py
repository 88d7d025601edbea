"""The 24 measures of Dziugaite et al. 2020. BatchNorm is folded, and biases and embeddings are left out.

Each is √(value / m) for m training examples, or the logarithm of that where its name has `log`. The margin is the
10th percentile of the training margins. A convolution's spectral norm is that of the whole operator, taken as circular
at its input's size and without stride or dilation, where `spectral_product` takes that of the kernel as a matrix.
"""

import weakref
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy import log
from torch import Tensor

from vprobe.errors import NotApplicable
from vprobe.measures.flatness import noise_level
from vprobe.measures.path_norm import path_norm
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.measures.weights import low_margin
from vprobe.models.function import WeightFunction, warn_unless_folded

EPSILON = 0.001


class Quantities:
    """The norms and margins that the formulas share. Norms are squared, in arrays with an entry for each layer."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @cached_property
    def _function(self) -> WeightFunction:
        return self.subject.function(folded=True)

    @cached_property
    def kernels(self) -> list[Tensor]:
        """Each layer's weights."""
        return self._function.kernels()

    @cached_property
    def changes(self) -> list[Tensor]:
        """Each layer's weights less its initial weights."""
        start = self.subject.initial().function(folded=True).kernels()
        return [now - then for now, then in zip(self.kernels, start, strict=True)]

    @property
    def count(self) -> int:
        """ω, the number of weights."""
        return sum(kernel.numel() for kernel in self.kernels)

    @property
    def frobenius(self) -> np.ndarray:
        """F, each layer's squared Frobenius norm."""
        return np.array([float(kernel.square().sum()) for kernel in self.kernels])

    @property
    def distance(self) -> np.ndarray:
        """D, the squared Frobenius norm of each layer's change."""
        return np.array([float(change.square().sum()) for change in self.changes])

    @cached_property
    def spectral(self) -> np.ndarray:
        """S, each layer's squared spectral norm."""
        return np.square(self._function.spectral_norms(self.kernels))

    @property
    def spectral_distance(self) -> np.ndarray:
        """The squared spectral norm of each layer's change."""
        return np.square(self._function.spectral_norms(self.changes))

    @cached_property
    def path(self) -> float:
        """The squared path norm."""
        return np.square(path_norm(self.subject).value)

    @property
    def margin(self) -> float:
        """γ², the square of the 10th percentile of the training margins."""
        return low_margin(self.subject) ** 2

    def log_product(self, norms: np.ndarray, divisor: float = 1) -> float:
        """The logarithm of the product of the norms over `divisor`."""
        self._function.require_feedforward()
        return log(norms).sum() - log(divisor)

    def log_sum(self, norms: np.ndarray, divisor: float = 1) -> float:
        """ln(d · (Π norms / divisor)^(1/d)), for d layers."""
        return log(len(norms)) + self.log_product(norms, divisor) / len(norms)

    def pac_bayes(self, norms: np.ndarray) -> float:
        """The PAC-Bayes bound, where `norms` are the layers' squared distances from the prior's mean."""
        sigma = noise_level(self.subject, by_magnitude=False)
        return norms.sum() / (4 * sigma**2) + log(self.subject.train_size / sigma) + 10

    def pac_bayes_magnitude(self, norms: np.ndarray) -> float:
        """The PAC-Bayes bound with noise in proportion to each weight's change. `norms` are as in `pac_bayes`."""
        changes = self.changes
        sigma = noise_level(self.subject, by_magnitude=True)
        prior = EPSILON**2 + (sigma**2 + 1) * norms.sum() / self.count
        posterior = sum(float((EPSILON**2 + (sigma * change).square()).log().sum()) for change in changes)
        return (self.count * log(prior) - posterior) / 4 + log(self.subject.train_size / sigma) + 10


Formula = Callable[[Quantities], float]
# Each is ln(value) where its name says "log", since a product over many layers overflows.
FORMULAS: dict[str, Formula] = {
    "parameters": lambda q: q.count,
    "inverse_margin": lambda q: 1 / q.margin,
    "log_spectral_bound_init": lambda q: log((q.distance / q.spectral).sum()) + q.log_product(q.spectral, q.margin),
    "log_spectral_bound": lambda q: log((q.frobenius / q.spectral).sum()) + q.log_product(q.spectral, q.margin),
    "log_spectral_product": lambda q: q.log_product(q.spectral),
    "log_spectral_product_over_margin": lambda q: q.log_product(q.spectral, q.margin),
    "log_frobenius_product": lambda q: q.log_product(q.frobenius),
    "log_frobenius_product_over_margin": lambda q: q.log_product(q.frobenius, q.margin),
    "log_spectral_sum": lambda q: q.log_sum(q.spectral),
    "log_spectral_sum_over_margin": lambda q: q.log_sum(q.spectral, q.margin),
    "log_frobenius_sum": lambda q: q.log_sum(q.frobenius),
    "log_frobenius_sum_over_margin": lambda q: q.log_sum(q.frobenius, q.margin),
    "frobenius_over_spectral": lambda q: (q.frobenius / q.spectral).sum(),
    "parameter_norm": lambda q: q.frobenius.sum(),
    "frobenius_distance": lambda q: q.distance.sum(),
    "spectral_distance": lambda q: q.spectral_distance.sum(),
    "path_norm": lambda q: q.path,
    "path_norm_over_margin": lambda q: q.path / q.margin,
    "pac_bayes_flatness": lambda q: noise_level(q.subject, by_magnitude=False) ** -2,
    "pac_bayes_magnitude_flatness": lambda q: noise_level(q.subject, by_magnitude=True) ** -2,
    "pac_bayes_init": lambda q: q.pac_bayes(q.distance),
    "pac_bayes": lambda q: q.pac_bayes(q.frobenius),
    "pac_bayes_magnitude_init": lambda q: q.pac_bayes_magnitude(q.distance),
    "pac_bayes_magnitude": lambda q: q.pac_bayes_magnitude(q.frobenius),
}


def _register(name: str, formula: Formula) -> None:
    @register_measure(f"dz_{name}")
    def measure(subject: Subject) -> float:
        """√(value / training examples), or its logarithm."""
        warn_unless_folded(subject.classifier)
        # A proxy, since a subject that held itself would keep its model in memory after its use.
        quantities = subject.shared.setdefault("bounds", Quantities(weakref.proxy(subject)))
        with np.errstate(all="ignore"):
            value = formula(quantities)
        if name.startswith("log_"):
            return (value - log(subject.train_size)) / 2
        if value < 0:
            raise NotApplicable("the bound is negative for this model, and has no square root")
        return np.sqrt(value / subject.train_size)


for _name, _formula in FORMULAS.items():
    _register(_name, _formula)
