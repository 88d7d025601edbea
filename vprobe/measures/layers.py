"""The activations of one of a model's layers."""

from typing import Any

import torch
from torch import Tensor, nn

from vprobe.data.batch import Batch
from vprobe.errors import NotApplicable
from vprobe.measures.subject import Subject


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
        raise NotApplicable(f"layer {layer!r} does not see one row an example")
    return seen[0][: len(x)]
