"""A new head fitted as the paper fits it: by Adam, on fresh draws of a frozen encoder's noise (D, D.1 and E.7)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.measures.outcomes import Outcomes
from vprobe.measures.subject import Subject
from vprobe.models.networks import EVALUATION_SAMPLES, Network, mlp
from vprobe.records.record import Fit
from vprobe.runtime.randomness import seeded

BATCH_SIZE, RATE_DECAY = 256, 100
MOMENTS = 10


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
