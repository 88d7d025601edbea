"""Margins in units of how far two samples of one class lie from each other (Chuang et al. 2021)."""

from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable, UsageError, unknown
from vprobe.measures.outcomes import margins_of
from vprobe.measures.registry import register_measure, register_variant
from vprobe.measures.subject import Subject
from vprobe.models.function import WeightFunction
from vprobe.records.estimate import Estimate


@register_measure(quick={"per_class": 50})
def kv_margin(subject: Subject, generator: torch.Generator, *, layer: str = "late", per_class: int = 200) -> Estimate:
    """Minus the median of (f_y − f_j) / ‖∇_h(f_y − f_j)‖, over the Wasserstein distance between halves of a class's h.

    h is the input of the last convolution, or for "early" of the second. Linear layers serve where there is none.
    """
    function = subject.function()
    function.require_gradients()
    name = _layer(function, layer)
    labels = subject.labels.cpu()
    margins, distances, sizes = [], [], []
    for label in (labels.bincount() > 1).nonzero():
        members = (labels == label).nonzero()[:, 0]
        sample = members[torch.randperm(len(members), generator=generator)[: max(2, per_class)]]
        hidden, own = _at_layer(subject, function, name, sample)
        margins.append(own)
        distances.append(wasserstein(*hidden[: len(hidden) // 2 * 2].chunk(2)))
        sizes.append(len(members))
    if not any(distances):
        raise NotApplicable(
            f"layer {name!r} gives the same output for all examples of a class, so there is no spread to divide by"
        )
    spread = sum(size * distance for size, distance in zip(sizes, distances, strict=True)) / sum(sizes)
    return Estimate(-float(torch.cat(margins).nanquantile(0.5)) / spread, details={"layer": name, "k_variance": spread})


register_variant("kv_margin_early", "kv_margin", layer="early")


def wasserstein(first: Tensor, second: Tensor) -> float:
    """The mean distance under the best matching of the rows."""
    from scipy.optimize import linear_sum_assignment

    distances = torch.cdist(first.double(), second.double()).cpu().numpy()
    return float(distances[linear_sum_assignment(distances)].mean())


def _layer(function: WeightFunction, which: str) -> str:
    if which not in ("early", "late"):
        raise UsageError(f"kv_margin: {unknown('layer', which, ['early', 'late'])}")
    names = function.layers()
    names = [name for name in names if not isinstance(function.modules[name], nn.Linear)] or names
    if not names:
        raise NotApplicable(
            "the model has no hidden linear or convolutional layer, so this measure does not apply to it"
        )
    return names[:2][-1] if which == "early" else names[-1]


def _at_layer(subject: Subject, function: WeightFunction, name: str, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The layer's input for each example, and the margin in units of its gradient there."""
    seen: list[Tensor] = []

    def keep(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        seen.append(inputs[0] if inputs[0].requires_grad else inputs[0].requires_grad_())

    hidden, margins = [], []
    with function.modules[name].register_forward_pre_hook(keep):
        for rows, x in subject.inputs(positions):
            seen.clear()
            differences = margins_of(function.logits(x), subject.labels[rows])
            # A model that cannot take one example gets it twice.
            if len(seen[0]) not in (len(x), max(2, len(x))) or x.by_token(seen[0]) is not None:
                raise NotApplicable(
                    f"the output of layer {name!r} has no fixed size for each example, so this measure does not apply "
                    "to this network"
                )
            [gradient] = torch.autograd.grad(differences.sum(), seen[0])
            hidden.append(seen[0].detach()[: len(x)].flatten(1))
            margins.append(differences.detach() / gradient[: len(x)].flatten(1).norm(dim=1))
    return torch.cat(hidden), torch.cat(margins)
