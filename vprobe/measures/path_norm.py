"""The path norm (Neyshabur et al. 2015), as Jiang et al. 2020 compute it."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable
from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.models.folding import BATCH_NORMS, scale_and_shift
from vprobe.models.networks import Network
from vprobe.models.outputs import EagerMode
from vprobe.models.plain import clone
from vprobe.records.estimate import Estimate

_WITHOUT_PATHS = {"attention": "attention layers", "layernorm": "LayerNorm layers", "rmsnorm": "RMSNorm layers"}
_WITHOUT_PATHS |= {"groupnorm": "GroupNorm layers", "instancenorm": "InstanceNorm layers", "embedding": "embeddings"}
_ACTIVATIONS = {"gelu", "silu", "mish", "elu", "celu", "hardtanh", "hardswish", "softplus", "tanh"}
_GATES = {"sigmoid", "hardsigmoid"}
_OUTPUT_MAPS = {"_softmax", "_log_softmax", "log"}
_LARGEST_EXPONENT = 1000


class _Paths(EagerMode):
    """A mode in which activations pass their input on unchanged, and gates count as open."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operation.overloadpacket.__name__
        if name.rstrip("_") in _ACTIVATIONS or name in _OUTPUT_MAPS:
            return args[0] if name.endswith("_") else args[0].clone()
        if name.rstrip("_") in _GATES:
            return args[0].fill_(1) if name.endswith("_") else torch.ones_like(args[0])
        if name == "_to_copy" and args[0].dtype == torch.float64:
            return args[0].clone()  # A model's own `x.float()` would meet weights in float64.
        return operation(*args, **(kwargs or {}))


@register_measure
@torch.no_grad()
def path_norm(subject: Subject) -> Estimate:
    """The root of the summed logits of an all-ones input, with BatchNorm folded and every parameter squared."""
    classifier, function = subject.classifier, subject.function(folded=True)
    if isinstance(function.model, torch.jit.ScriptModule):
        raise NotApplicable(
            "the BatchNorms of a TorchScript model cannot be merged into its layers, as the path norm needs"
        )
    for module in function.modules.values():
        for word, layers in _WITHOUT_PATHS.items():
            if word in type(module).__name__.lower():
                raise NotApplicable(f"{layers} have no path norm")
    function.require_feedforward()
    if classifier.reading.probabilities:
        raise NotApplicable(
            "the model returns probabilities that do not come from a softmax, so its logits are unknown"
        )
    # Scaling the input and all biases by one factor scales the sum by it, which keeps deep networks within float64.
    for exponent in (0, _LARGEST_EXPONENT):
        model = _squared(clone(function.model).double(), 2.0**-exponent)
        first = classifier.example[:1]
        ones = first.with_values(torch.full_like(first.values, 2.0**-exponent, dtype=torch.float64))
        with _Paths():
            total = float(classifier.scores(ones, model).sum())
        if math.isfinite(total):
            break
    if total < 0:
        raise NotApplicable("the model subtracts or negates values, so the path norm is not defined for it")
    return Estimate(math.sqrt(total) * 2.0 ** (exponent / 2))


def _squared(model: nn.Module, bias_factor: float) -> nn.Module:
    done: set[Tensor] = set()
    module: Any
    for module in model.modules():
        if isinstance(module, BATCH_NORMS):
            if module.running_var is None or module.running_mean is None:
                raise NotApplicable(
                    "a BatchNorm without running statistics cannot be merged into the layer before it, as the path "
                    "norm needs"
                )
            # One that follows no layer directly counts as a layer of its own.
            module.weight, module.bias = map(nn.Parameter, scale_and_shift(module))
            module.running_mean.zero_()
            module.running_var.fill_(1 - module.eps)
        if isinstance(module, Network) and module.stochastic:
            module.noise.zero_()
        for name, weight in module.named_parameters(recurse=False):
            if weight not in done:
                done.add(weight.square_().mul_(bias_factor if name == "bias" else 1))
    return model
