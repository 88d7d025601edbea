"""New heads on a frozen encoder: an ordinary one, and the worst that still fits (Dubois et al. 2020, D.1 and E.7).

The worst-case head reads test labels, so its gap is a thing to predict and never a measure.
"""

import torch
from torch import Tensor, nn

from vprobe.data.split import Split
from vprobe.measures.subject import Subject, fit_of
from vprobe.models.classifier import Classifier
from vprobe.models.networks import Network
from vprobe.probes.family import Family
from vprobe.probes.fitter import Fitter, standardization
from vprobe.probes.schedule import Schedule
from vprobe.probes.stack import Stack
from vprobe.records import HeadFit
from vprobe.runtime.randomness import generator_for

GAMMA = 0.1
DRAWS = 8
WORST_CASE = {"ordinary": {}, "worst_case": {"gamma": GAMMA}}


def new_head_fit(
    train: Subject,
    test: Subject,
    labels: tuple[Tensor, Tensor] | None = None,
    *,
    width: int = 128,
    depth: int = 2,
    gamma: float = 0.0,
    epochs: int | None = None,
) -> HeadFit:
    """Fit a head to minimize the training loss less `gamma` times the test loss, on other `labels` if given."""
    targets = [part.to(train.device) for part in labels or (train.labels, test.labels)]
    head = _fitted([train, test] if gamma else [train], targets, Family.of_size(width, depth), gamma, epochs)
    with torch.no_grad():
        return HeadFit(*(fit_of(head(part.features), y) for part, y in zip((train, test), targets, strict=True)))


def replace_head(network: Network, train: Split, width: int, depth: int, seed: int, device: torch.device) -> None:
    """The second stage of the two-stage setting."""
    subject = Subject(Classifier(network, train.inputs(torch.arange(2), device)), train, device, seed)
    classes = torch.tensor([subject.classifier.classes - 1], device=device)
    fitted = _fitted([subject], [subject.labels, classes], Family.of_size(width, depth), 0.0, None)
    pairs = ([layer for layer in head.modules() if isinstance(layer, nn.Linear)] for head in (network.head, fitted))
    for old, new in zip(*pairs, strict=True):
        old.load_state_dict(new.state_dict())


def _fitted(
    subjects: list[Subject], targets: list[Tensor], family: Family, gamma: float, epochs: int | None
) -> nn.Sequential:
    """The encoder's dropout and sampling stay on while the head is fitted, as in the paper."""
    device, sizes = subjects[0].device, [len(subject) for subject in subjects]
    draws = [subject.features[None] if (noisy := subject.draws(DRAWS)) is None else noisy for subject in subjects]
    mean, factor = standardization(draws[0][None])
    features = (torch.cat(draws, 1)[None] - mean) * factor
    weights = torch.cat([torch.full((n,), s * sum(sizes) / n) for n, s in zip(sizes, (1, -gamma), strict=False)])
    generator = generator_for("head", subjects[0].seed)
    classes = max(int(part.max()) for part in targets) + 1
    stack = Stack(family, features.shape[3], classes, 1, 1, generator, device, torch.float32)
    schedule = Schedule.of("fast", sum(sizes), epochs)
    Fitter(stack, features, torch.cat(targets[: len(sizes)])[None], schedule, weights.to(device)).fit(generator)
    return stack.module(0, mean.flatten(), factor.flatten())
