"""The weights that a model's training began from: given by the user, or drawn again from a zoo run's seed."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.matching import Mismatch, bare_names, load_weights
from vprobe.errors import InputError, NotApplicable, listed
from vprobe.models.architectures import build, signature, starting
from vprobe.models.plain import clone, unwrapped


def from_seed(checkpoint: Checkpoint) -> nn.Module:
    """A zoo run's initial model, drawn again from its seed and checked against the few weights that it saved."""
    hparams = checkpoint.hparams
    if hparams.get("setting") == "two-stage":
        raise NotApplicable(
            "the initial weights of a two-stage run's head cannot be recovered, so this measure does not apply to "
            "such runs"
        )
    pretrained: dict[str, Any] = {"pretrained": True} if hparams.get("pretrained") else {}
    with starting(hparams["seed"]):
        model = build(checkpoint.entries["architecture"], **checkpoint.model_args, **pretrained)
    expected = checkpoint.entries.get("initial_signature")
    if expected is not None and not torch.allclose(signature(model), torch.tensor(expected), atol=1e-5):
        raise NotApplicable("this version of torch or timm draws other initial weights from the seed: give --init")
    return model


def from_weights(model: nn.Module, weights: Mapping[str, Tensor], origin: str) -> tuple[nn.Module, list[str]]:
    """A copy of the model with these weights, and the names of those that they lack.

    Only the last layers may be lacking, as a new head is. Those keep their trained weights.
    """
    start = clone(unwrapped(model))
    for renamed in (False, True):
        with suppress(Mismatch):
            return load_weights(weights, start, renamed), []
    found = _by_name(start.state_dict(), weights)
    names, sizes = zip(*((name, weight.numel()) for name, weight in start.named_parameters()), strict=True)
    lacking = [name for name in names if name not in found]
    kept = len(names) - len(lacking)
    if lacking != list(names[kept:]) or 2 * sum(sizes[:kept]) < sum(sizes):
        raise InputError(
            f"{origin} lacks {listed(lacking)}, or has them in other shapes. "
            "Give initial weights of this network; only its head may differ."
        )
    start.load_state_dict(found, strict=False)
    return start, lacking


def _by_name(wanted: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights that fit by name and shape, under the best prefix: a backbone is often a model's submodule."""
    prefixes = {".".join([*name.split(".")[:depth], ""]) for name in wanted for depth in range(3)}
    options = [
        {prefix + name: weights[key] for name, key in keys.items() if prefix + name in wanted}
        for keys in ({key: key for key in weights}, bare_names(weights))
        for prefix in sorted(prefixes)
    ]
    return {name: value for name, value in max(options, key=len).items() if value.shape == wanted[name].shape}
