"""Fold each BatchNorm into the convolution or linear layer that feeds it."""

import weakref
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.inputs.batch import Batch
from vprobe.models.outputs import hooked
from vprobe.models.plain import clone

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    """A BatchNorm in evaluation mode is scale · x + shift."""
    scale = (norm.running_var + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    return scale, (0 if norm.bias is None else norm.bias) - norm.running_mean * scale


@torch.no_grad()
def folded(model: nn.Module, x: Batch) -> nn.Module:
    """A copy with BatchNorms folded. The caller checks it, since a layer's output may also feed something else."""
    model = clone(model, share_weights=True)
    for layer_name, norm_name in _pairs(model, x):
        layer: Any = model.get_submodule(layer_name)
        norm = model.get_submodule(norm_name)
        scale, shift = scale_and_shift(norm)
        layer.weight = nn.Parameter(layer.weight * scale.view(-1, *[1] * (layer.weight.ndim - 1)))
        layer.bias = nn.Parameter(shift if layer.bias is None else shift + layer.bias * scale)
        # timm keeps dropout and the activation inside its BatchNorm.
        model.set_submodule(norm_name, nn.Sequential(*norm.children()).eval())
    return model


def _pairs(model: nn.Module, x: Batch) -> list[tuple[str, str]]:
    makers: dict[int, tuple[str, Any, int]] = {}
    calls: Counter[str] = Counter()
    pairs = []

    def before(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        calls[name] += 1
        if isinstance(module, BATCH_NORMS) and module.running_var is not None and inputs and id(inputs[0]) in makers:
            maker, tensor, version = makers.pop(id(inputs[0]))
            if tensor() is inputs[0] and inputs[0]._version == version:
                pairs.append((maker, name))

    def after(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(module, WEIGHTED) and output.ndim == module.weight.ndim:
            makers[id(output)] = name, weakref.ref(output), output._version

    with hooked(model, before, after):
        x.feed(model)
    return [(layer, norm) for layer, norm in pairs if calls[layer] == calls[norm] == 1]
