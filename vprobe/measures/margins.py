"""Distances to the decision boundary, in units of each layer's spread (Jiang et al. 2019)."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable
from vprobe.measures.layers import weighted_layers
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.measures.weights import margins_of
from vprobe.records import Estimate


@register_measure(quick={"examples": 500})
def normalized_margin(subject: Subject, generator: torch.Generator, *, examples: int = 2000) -> Estimate:
    """Minus the mean log median of (f_y − f_j) / ‖∇_h(f_y − f_j)‖ / √(Σ var h), over the input and three layers h.

    The layers are the outputs of the linear or convolutional ones a quarter, half and three quarters of the way in.
    """
    classifier = subject.classifier
    if not classifier.example.is_floating_point():
        raise NotApplicable("the inputs are whole numbers, such as tokens, which have no gradient")
    hidden = weighted_layers(subject)[:-1]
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
            hooks.enter_context(classifier.model.get_submodule(name).register_forward_hook(partial(keep, name)))
        for rows, x in subject.batches(sample):
            seen["(input)"] = x.requires_grad_()
            margins = margins_of(classifier.logits(x, classifier.model), subject.labels[rows])
            layers = {name: h for name, h in seen.items() if len(h) == len(x) and h.requires_grad}
            gradients = torch.autograd.grad(margins.sum(), list(layers.values()), materialize_grads=True)
            for (name, h), gradient in zip(layers.items(), gradients, strict=True):
                distances.setdefault(name, []).append(margins.detach() / gradient.flatten(1).norm(dim=1))
                flat = h.detach().flatten(1).double()
                moments[name] = moments.get(name, 0) + torch.stack([flat.sum(0), flat.square().sum(0)]) / len(sample)
    medians = {
        name: float(torch.cat(parts).nanquantile(0.5) / (moments[name][1] - moments[name][0].square()).sum().sqrt())
        for name, parts in distances.items()
    }
    if not all(median > 0 for median in medians.values()):
        raise NotApplicable("half of the training set is misclassified, so the median margin is not positive")
    return Estimate(-float(torch.tensor(list(medians.values())).log().mean()), details={"medians": medians})
