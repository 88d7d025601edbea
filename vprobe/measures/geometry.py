"""The shape of the representation: its collapse onto the classes, and its rank."""

from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable
from vprobe.inputs.batch import Batch
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.models.networks import Network
from vprobe.probes.nuisances import class_numbers
from vprobe.records.estimate import Estimate


@torch.no_grad()
def activations(subject: Subject, x: Batch, layer: str, side: str) -> Tensor:
    """A layer's "input" or "output", with one row an example."""
    classifier = subject.classifier
    seen = []
    padded = x if len(x) > 1 else x[[0, 0]]

    def keep(module: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
        seen.append((inputs[0] if side == "input" else output).float().clone())

    with classifier.model.get_submodule(layer).register_forward_hook(keep):
        classifier.logits(padded, classifier.model)
    if len(seen[0]) != len(padded):
        raise NotApplicable(
            f"layer {layer!r} mixes or splits the examples of a batch, so this measure does not apply to this network"
        )
    return seen[0][: len(x)]


def centroids(features: Tensor, labels: Tensor) -> Tensor:
    """Each class's mean; labels skip no number."""
    sizes = labels.bincount()
    return features.new_zeros(len(sizes), features.shape[1]).index_add_(0, labels, features) / sizes[:, None]


@register_measure
@torch.no_grad()
def nc1(subject: Subject) -> Estimate:
    """Neural collapse: tr(Σ_W Σ_B⁺) on the last linear layer's input (Papyan, Han and Donoho 2020)."""
    features = _last_layers_input(subject)
    labels = class_numbers(subject.labels).to(subject.device)
    means = centroids(features, labels).double()
    # Σ_B = V·diag(s²/C)·Vᵀ, so the trace needs the residuals along C − 1 directions only.
    _, spread, directions = torch.linalg.svd(means - means.mean(0), full_matrices=False)
    rank = min(len(means) - 1, int((spread > 1e-6 * spread[0]).sum()))
    if not rank:
        raise NotApplicable(
            "all classes have the same mean features, so there is no distance between them to divide by"
        )
    basis = directions[:rank].T / spread[:rank]
    parts = zip(features.split(4096), labels.split(4096), strict=True)
    return Estimate.mean_of(torch.cat([((z - means[y]) @ basis).square().sum(1) * len(means) for z, y in parts]))


def _last_layers_input(subject: Subject) -> Tensor:
    features = subject.features
    head = subject.classifier.head if subject.has_model else None
    layers = [] if head is None or isinstance(head, nn.Linear) else subject.function().layers()
    if head is None or not layers:
        return features
    if isinstance(subject.classifier.model, Network) and head is subject.classifier.model.head:
        # A Gaussian encoder's head runs on a dozen draws, and the features are their mean.
        return nn.Sequential(*list(head.children())[:-1])(features)
    order = subject.by_length()
    inputs = [activations(subject, x, layers[-1], "input").flatten(1) for _, x in subject.inputs(order)]
    return torch.cat(inputs)[order.argsort().to(subject.device)]


@register_measure
def rankme(subject: Subject, generator: torch.Generator, *, examples: int = 25600) -> Estimate:
    """The exponential of the entropy of the features' normalized singular values (Garrido et al. 2023).

    Its authors make no claim about the gap. We take a richer representation, being less minimal, to predict a larger.
    """
    spectrum = torch.linalg.svdvals(subject.features[subject.sample(examples, generator).to(subject.device)].double())
    return Estimate(float(torch.special.entr(spectrum / spectrum.sum()).sum().exp()))


def davies_bouldin(features: Tensor, labels: Tensor) -> float:
    """The mean over classes i of the largest (S_i + S_j) / ‖μ_i − μ_j‖, with S a class's mean distance from its μ."""
    means = centroids(features, labels)
    spreads = centroids((features - means[labels]).norm(dim=1, keepdim=True), labels)
    distances = torch.cdist(means.double(), means.double()).fill_diagonal_(torch.inf)
    return float(((spreads + spreads.T) / distances).amax(1).mean())
