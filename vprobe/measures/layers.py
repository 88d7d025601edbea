"""The activations of a model's linear and convolutional layers, in the order in which they run."""

from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import NotApplicable
from vprobe.measures.subject import Subject
from vprobe.models.folding import WEIGHTED
from vprobe.models.outputs import hooked


@torch.no_grad()
def weighted_layers(subject: Subject) -> list[str]:
    classifier, names = subject.classifier, []

    def before(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if isinstance(module, WEIGHTED) and inputs and name not in names:
            names.append(name)

    with hooked(classifier.model, before):
        classifier.logits(classifier.example, classifier.model)
    return names


def run_with(subject: Subject, x: Tensor, name: str, side: str) -> tuple[Tensor, Tensor]:
    """The "input" or "output" of one layer, with one row an example, and the logits."""
    model, seen = subject.classifier.model, []

    def keep(module: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
        seen.append((inputs[0] if side == "input" else output).clone())

    with model.get_submodule(name).register_forward_hook(keep):
        logits = subject.classifier.logits(x, model)
    if len(seen[0]) != len(x):
        raise NotApplicable(f"layer {name!r} does not see one row an example")
    return seen[0], logits
