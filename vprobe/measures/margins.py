"""Distances to the decision boundary, in units of each layer's spread (Jiang et al. 2019)."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.measures.weights import margins_of
from vprobe.records import Estimate


@register_measure(quick={"examples": 500})
def normalized_margin(subject: Subject, generator: torch.Generator, *, examples: int = 2000) -> Estimate:
    """Minus the mean log median of (f_y − f_j) / ‖∇_h(f_y − f_j)‖ / √(Σ var h), over the input and three layers h.

    The layers are the outputs of the linear or convolutional ones a quarter, half and three quarters of the way in.
    """
    function = subject.function()
    function.require_gradients()
    hidden = function.layers()[:-1]
    names = list(dict.fromkeys(hidden[len(hidden) * quarter // 4] for quarter in (1, 2, 3))) if hidden else []
    seen: dict[str, Tensor] = {}

    def keep(name: str, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        seen[name] = output
        return output.clone()

    distances: dict[str, list[Tensor]] = {}
    moments: dict[str, Tensor] = {}
    sample = subject.sample(examples, generator)
    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(function.modules[name].register_forward_hook(partial(keep, name)))
        for rows, x in subject.inputs(sample):
            seen["(input)"] = x.real_values().requires_grad_()
            margins = margins_of(function.logits(x), subject.labels[rows])
            layers = {name: h for name, h in seen.items() if len(h) == len(x) and h.requires_grad}
            gradients = torch.autograd.grad(margins.sum(), list(layers.values()), materialize_grads=True)
            for (name, h), gradient in zip(layers.items(), gradients, strict=True):
                distances.setdefault(name, []).append(margins.detach() / gradient.flatten(1).norm(dim=1))
                flat = h.detach().flatten(1).double()
                moments[name] = moments.get(name, 0) + torch.stack([flat.sum(0), flat.square().sum(0)]) / len(sample)
    spreads = {name: (mean_square - mean.square()).sum().sqrt() for name, (mean, mean_square) in moments.items()}
    medians = {name: float(torch.cat(parts).nanquantile(0.5) / spreads[name]) for name, parts in distances.items()}
    if not all(median > 0 for median in medians.values()):
        raise NotApplicable("half of the training set is misclassified, so the median margin is not positive")
    return Estimate(-float(torch.tensor(list(medians.values())).log().mean()), details={"medians": medians})
