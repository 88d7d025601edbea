"""New heads on a frozen encoder: an ordinary one, and the worst that still fits (Dubois et al. 2020, D.1 and E.7).

The worst-case head reads test labels, so its gap is a thing to predict and never a measure.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.data.examples import Examples
from vprobe.inputs.base import Preparation
from vprobe.measures.outcomes import Outcomes
from vprobe.measures.subject import Subject
from vprobe.models.networks import EVALUATION_SAMPLES, Network, mlp
from vprobe.models.torch_model import TorchModel
from vprobe.probes.family import Family
from vprobe.probes.fitter import Fitter, standardization
from vprobe.probes.schedule import Schedule
from vprobe.probes.stack import Stack
from vprobe.records.record import Fit, HeadFit
from vprobe.runtime.randomness import generator_for, seeded

DRAWS = 8

# The paper fits a head by Adam, on fresh draws of the encoder's noise (D, D.1 and E.7).
PAPERS_RATE = 5e-5
BATCH_SIZE, RATE_DECAY = 256, 100
MOMENTS = 10


@dataclass(frozen=True)
class NewHead:
    """An MLP fitted to the training loss less `gamma` times the test loss. `data` has other labels of the examples.

    With `steps`, it takes that many of Adam from the rate `lr`, as in the paper. Else it is fitted as probes are.
    """

    width: int = field(default=128, metadata={"gt": 0})
    depth: int = field(default=2, metadata={"ge": 0})
    gamma: float = field(default=0.0, metadata={"ge": 0, "allow_inf_nan": False})
    epochs: int | None = field(default=None, metadata={"gt": 0})
    data: str | None = None
    steps: int | None = field(default=None, metadata={"ge": 10})
    lr: float = field(default=PAPERS_RATE, metadata={"gt": 0, "allow_inf_nan": False})

    def __post_init__(self) -> None:
        is_unused = self.lr != PAPERS_RATE if self.steps is None else self.epochs is not None
        if is_unused:
            raise ValueError("a head takes either epochs, or steps and lr")

    def settings(self) -> dict[str, Any]:
        """The settings that decide the head's fit, as a record stores them."""
        unused = ("steps", "lr") if self.steps is None else ("epochs",)
        return {name: value for name, value in vars(self).items() if name not in unused}


WORST_CASE = {"ordinary": NewHead(), "worst_case": NewHead(gamma=0.1)}


def new_head_fit(train: Subject, test: Subject, head: NewHead, labels: tuple[Tensor, Tensor] | None = None) -> HeadFit:
    """Fit a head on the frozen encoder, to the subjects' own labels or to others."""
    targets = [part.to(train.device) for part in labels or (train.labels, test.labels)]
    classes = max(int(part.max()) for part in targets) + 1
    if head.steps is not None:
        sizes = [train.features.shape[1], *[head.width] * head.depth, classes]
        splits = NoisySplit(train, targets[0]), NoisySplit(test, targets[1])
        search = search_by_adam(*splits, sizes, head.gamma, head.steps, head.lr)
        return HeadFit(*search[-1], search=search)
    fitted = _fitted([train, test] if head.gamma else [train], targets, classes, head)
    return HeadFit(_fit_of(fitted, train.features, targets[0]), _fit_of(fitted, test.features, targets[1]))


@torch.no_grad()
def _fit_of(head: nn.Module, features: Tensor, labels: Tensor) -> Fit:
    batches = [Outcomes.of(head(z), y) for z, y in zip(features.split(1024), labels.split(1024), strict=True)]
    return Outcomes(*map(torch.cat, zip(*batches, strict=True))).fit()


def replace_head(
    network: Network, preparation: Preparation, train: Examples, head: NewHead, seed: int, device: torch.device
) -> None:
    """Fit a new head on the frozen encoder and put it into the network: the second stage of two-stage training."""
    subject = Subject(TorchModel(network, preparation, train, device), train, device, seed)
    fitted = _fitted([subject], [subject.labels], subject.classifier.classes, head)
    layers = ([layer for layer in mlp.modules() if isinstance(layer, nn.Linear)] for mlp in (network.head, fitted))
    for old, new in zip(*layers, strict=True):
        old.load_state_dict(new.state_dict())


def _fitted(subjects: list[Subject], targets: list[Tensor], classes: int, head: NewHead) -> nn.Sequential:
    """Fit a head as probes are fitted. The encoder's dropout and sampling stay on, as in the paper."""
    device = subjects[0].device
    sizes = [len(subject) for subject in subjects]
    draws = []
    for subject in subjects:
        noisy = subject.draws(DRAWS)
        draws.append(subject.features[None] if noisy is None else noisy)
    mean, factor = standardization(draws[0][None])
    features = (torch.cat(draws, 1)[None] - mean) * factor
    weights = torch.cat([torch.full((n,), s * sum(sizes) / n) for n, s in zip(sizes, (1, -head.gamma), strict=False)])
    generator = generator_for("head", subjects[0].seed)
    stack = Stack(
        Family.of_size(head.width, head.depth), features.shape[3], classes, 1, 1, generator, device, torch.float32
    )
    schedule = Schedule.of("fast", sum(sizes), head.epochs)
    Fitter(stack, features, torch.cat(targets[: len(sizes)])[None], schedule, weights.to(device)).fit(generator)
    return stack.module(0, mean.flatten(), factor.flatten())


class NoisySplit:
    """A split's features and labels. The zoo's Gaussian encoders are drawn from afresh; other noise is stored."""

    def __init__(self, subject: Subject, labels: Tensor) -> None:
        self.means, self.labels, self.seed = subject.features, labels, subject.seed
        self.deviations = _deviations(subject)
        stored = subject.draws(EVALUATION_SAMPLES) if self.deviations is None else None
        self.draws = self.means[None] if stored is None else stored

    def batch_loss(self, head: nn.Module) -> Tensor:
        """The cross-entropy of a random batch."""
        device = self.means.device
        rows = torch.randint(len(self.means), (BATCH_SIZE,), device=device)
        features = self.draws[torch.randint(len(self.draws), (BATCH_SIZE,), device=device), rows]
        if self.deviations is not None:
            features += self.deviations[rows] * torch.randn_like(features)
        return functional.cross_entropy(head(features), self.labels[rows])

    @torch.no_grad()
    def fit(self, head: nn.Module) -> Fit:
        """A head's loss and accuracy, with dropout off. A Gaussian encoder's predictions are averaged over 12 draws."""
        if self.deviations is None:
            return Outcomes.of(head(self.means), self.labels).fit()
        with seeded("evaluation", self.seed):
            noises = torch.randn(EVALUATION_SAMPLES, 1, self.means.shape[1]).to(self.means.device)
        each = torch.stack([head(self.means + self.deviations * noise).log_softmax(1) for noise in noises])
        return Outcomes.of(each.logsumexp(0) - math.log(EVALUATION_SAMPLES), self.labels).fit()


@torch.no_grad()
def _deviations(subject: Subject) -> Tensor | None:
    if not subject.has_model or subject.classifier.head_name != "head":
        return None
    model = subject.classifier.model
    if not isinstance(model, Network) or not model.stochastic:
        return None
    if any(layer.p for layer in model.encoder.modules() if isinstance(layer, nn.Dropout)):
        return None
    return torch.cat([model.feature_deviations(x) for _, x in subject.batches()])


def search_by_adam(
    train: NoisySplit, test: NoisySplit, sizes: list[int], gamma: float, steps: int, lr: float
) -> list[tuple[Fit, Fit]]:
    """Minimize the training loss less `gamma` times the test loss. It gives both splits' fits at ten moments."""
    moments = {steps * part // MOMENTS for part in range(1, MOMENTS + 1)}
    fits = []
    with seeded("head", train.seed), torch.enable_grad():
        head = mlp(sizes).to(train.means.device)
        optimizer = torch.optim.Adam(head.parameters(), lr, fused=True)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = lr * RATE_DECAY ** (-step / steps)
            loss = train.batch_loss(head)
            if gamma:
                loss = loss - gamma * test.batch_loss(head)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step + 1 in moments:
                fits.append((train.fit(head), test.fit(head)))
    return fits
