"""Distances to the decision boundary, in units of each layer's spread (Jiang et al. 2019)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable
from vprobe.inputs.batch import Batch
from vprobe.measures.outcomes import margins_of
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.models.outputs import hooked
from vprobe.records.estimate import Estimate


@register_measure(quick={"examples": 500})
def normalized_margin(subject: Subject, generator: torch.Generator, *, examples: int = 2000) -> Estimate:
    """Minus the mean log median of (f_y − f_j) / ‖∇_h(f_y − f_j)‖ / √(Σ var h), over the input and three layers h.

    The layers are the outputs of the linear or convolutional ones a quarter, half and three quarters of the way in.
    Tokens have no gradient, so there the input is left out.
    """
    function = subject.function()
    function.require_gradients()
    hidden = function.layers()[:-1]
    names = list(dict.fromkeys(hidden[len(hidden) * quarter // 4] for quarter in (1, 2, 3))) if hidden else []
    seen: dict[str, Tensor] = {}

    def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        if name not in names:
            return output
        seen[name] = output
        return output.clone()

    distances: dict[str, list[Tensor]] = {}
    moments: dict[str, _Moments] = {}
    sample = subject.by_length(subject.sample(examples, generator))
    with hooked(function.model, after=keep):
        for rows, x in subject.inputs(sample):
            if not x.is_tokens:
                seen["(input)"] = x.real_values().requires_grad_()
            margins = margins_of(function.logits(x), subject.labels[rows])
            layers = {name: h for name, h in seen.items() if len(h) == len(x) and h.requires_grad}
            if not layers:
                continue
            gradients = torch.autograd.grad(margins.sum(), list(layers.values()), materialize_grads=True)
            for (name, h), gradient in zip(layers.items(), gradients, strict=True):
                distances.setdefault(name, []).append(margins.detach() / gradient.flatten(1).norm(dim=1))
                moments.setdefault(name, _Moments()).add(x, h.detach())
    if not distances:
        raise NotApplicable("tokens have no gradient, and the model has no hidden linear or convolutional layer")
    spreads = {name: found.spread() for name, found in moments.items()}
    medians = {name: float(torch.cat(parts).nanquantile(0.5) / spreads[name]) for name, parts in distances.items()}
    # Weight decay can kill a whole branch of a residual network. Nothing in it varies, and it has no distance.
    medians = {name: median for name, median in medians.items() if math.isfinite(median)}
    if not medians:
        raise NotApplicable(
            "the margins have no gradient in any of the model's layers, so this measure does not apply to it"
        )
    if not all(median > 0 for median in medians.values()):
        raise NotApplicable("half of the training set is misclassified, so the median margin is not positive")
    return Estimate(-float(torch.tensor(list(medians.values())).log().mean()), details={"medians": medians})


class _Moments:
    """Running sums and sums of squares of one layer's units. In a sequence, each token is a sample of those units."""

    def __init__(self) -> None:
        self.examples = self.samples = 0
        self.sums: Tensor | None = None

    def add(self, x: Batch, hidden: Tensor) -> None:
        by_token = x.by_token(hidden)
        rows = (hidden.flatten(1) if by_token is None else by_token[x.present]).double()
        sums = torch.stack([rows.sum(0), rows.square().sum(0)])
        if self.sums is not None and self.sums.shape != sums.shape:
            raise NotApplicable(
                "a hidden layer's size varies with the input's length, so this measure does not apply to this network"
            )
        self.sums = sums if self.sums is None else self.sums + sums
        self.examples, self.samples = self.examples + len(x), self.samples + len(rows)

    def spread(self) -> Tensor:
        """The root of an example's summed variances."""
        assert self.sums is not None
        mean, mean_square = self.sums / self.samples
        return ((mean_square - mean.square()).sum() * self.samples / self.examples).sqrt()
