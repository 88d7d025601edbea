"""The 24 measures of Dziugaite et al. 2020. BatchNorm is folded, and biases are left out."""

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


class Parts:
    """What the formulas share. Norms are squared, and stand in arrays with an entry for each layer."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.examples = subject, subject.train_size

    @cached_property
    def _function(self) -> WeightFunction:
        return self.subject.function(folded=True)

    @cached_property
    def kernels(self) -> list[Tensor]:
        """Each layer's weights."""
        return self._function.kernels()

    @cached_property
    def changes(self) -> list[Tensor]:
        """How far training has moved them."""
        start = self.subject.initial().function(folded=True).kernels()
        return [now - then for now, then in zip(self.kernels, start, strict=True)]

    @property
    def count(self) -> int:
        """ω, the number of weights."""
        return sum(kernel.numel() for kernel in self.kernels)

    @property
    def frobenius(self) -> np.ndarray:
        """F."""
        return np.array([float(kernel.square().sum()) for kernel in self.kernels])

    @property
    def distance(self) -> np.ndarray:
        """D, the Frobenius norm of the change."""
        return np.array([float(change.square().sum()) for change in self.changes])

    @cached_property
    def spectral(self) -> np.ndarray:
        """S."""
        return np.square(self._function.spectral_norms(self.kernels))

    @property
    def spectral_distance(self) -> np.ndarray:
        """The spectral norm of the change."""
        return np.square(self._function.spectral_norms(self.changes))

    @cached_property
    def path(self) -> float:
        """The path norm."""
        return np.square(path_norm(self.subject).value)

    @property
    def margin(self) -> float:
        """γ²."""
        return low_margin(self.subject) ** 2

    def log_product(self, norms: np.ndarray, divisor: float = 1) -> float:
        """ln(Π norms / divisor)."""
        self._function.require_feedforward()
        return log(norms).sum() - log(divisor)

    def log_sum(self, norms: np.ndarray, divisor: float = 1) -> float:
        """The logarithm of d times the d-th root of the same."""
        return log(len(norms)) + self.log_product(norms, divisor) / len(norms)

    def pac_bayes(self, norms: np.ndarray) -> float:
        """The bound, where the prior is as far away as these norms say."""
        sigma = noise_level(self.subject, by_magnitude=False)
        return norms.sum() / (4 * sigma**2) + log(self.examples / sigma) + 10

    def pac_bayes_magnitude(self, norms: np.ndarray) -> float:
        """Likewise, with noise in proportion to each weight's change."""
        changes, sigma = self.changes, noise_level(self.subject, by_magnitude=True)
        prior = EPSILON**2 + (sigma**2 + 1) * norms.sum() / self.count
        posterior = sum(float((EPSILON**2 + (sigma * change).square()).log().sum()) for change in changes)
        return (self.count * log(prior) - posterior) / 4 + log(self.examples / sigma) + 10


Formula = Callable[[Parts], float]
# Each is ln(value) where its name says "log", since a product over many layers overflows.
FORMULAS: dict[str, Formula] = {
    "parameters": lambda p: p.count,
    "inverse_margin": lambda p: 1 / p.margin,
    "log_spectral_bound_init": lambda p: log((p.distance / p.spectral).sum()) + p.log_product(p.spectral, p.margin),
    "log_spectral_bound": lambda p: log((p.frobenius / p.spectral).sum()) + p.log_product(p.spectral, p.margin),
    "log_spectral_product": lambda p: p.log_product(p.spectral),
    "log_spectral_product_over_margin": lambda p: p.log_product(p.spectral, p.margin),
    "log_frobenius_product": lambda p: p.log_product(p.frobenius),
    "log_frobenius_product_over_margin": lambda p: p.log_product(p.frobenius, p.margin),
    "log_spectral_sum": lambda p: p.log_sum(p.spectral),
    "log_spectral_sum_over_margin": lambda p: p.log_sum(p.spectral, p.margin),
    "log_frobenius_sum": lambda p: p.log_sum(p.frobenius),
    "log_frobenius_sum_over_margin": lambda p: p.log_sum(p.frobenius, p.margin),
    "frobenius_over_spectral": lambda p: (p.frobenius / p.spectral).sum(),
    "parameter_norm": lambda p: p.frobenius.sum(),
    "frobenius_distance": lambda p: p.distance.sum(),
    "spectral_distance": lambda p: p.spectral_distance.sum(),
    "path_norm": lambda p: p.path,
    "path_norm_over_margin": lambda p: p.path / p.margin,
    "pac_bayes_flatness": lambda p: noise_level(p.subject, by_magnitude=False) ** -2,
    "pac_bayes_magnitude_flatness": lambda p: noise_level(p.subject, by_magnitude=True) ** -2,
    "pac_bayes_init": lambda p: p.pac_bayes(p.distance),
    "pac_bayes": lambda p: p.pac_bayes(p.frobenius),
    "pac_bayes_magnitude_init": lambda p: p.pac_bayes_magnitude(p.distance),
    "pac_bayes_magnitude": lambda p: p.pac_bayes_magnitude(p.frobenius),
}


def _register(name: str, formula: Formula) -> None:
    @register_measure(f"dz_{name}")
    def measure(subject: Subject) -> float:
        """√(value / training examples), or its logarithm."""
        warn_unless_folded(subject.classifier)
        # A proxy, since a subject that held itself would keep its model in memory after its use.
        parts = subject.shared.setdefault("bounds", Parts(weakref.proxy(subject)))
        with np.errstate(all="ignore"):
            value = formula(parts)
        if name.startswith("log_"):
            return (value - log(parts.examples)) / 2
        if value < 0:
            raise NotApplicable("the bound is negative for this model, and has no root")
        return np.sqrt(value / parts.examples)


for _name, _formula in FORMULAS.items():
    _register(_name, _formula)
