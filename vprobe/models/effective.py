"""A copy of a model in which each layer holds the weights that it really computes with."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize, prune

from vprobe.errors import InputError, as_input_error
from vprobe.models.plain import plain_copy

# torch's older reparametrizations, by how the name of one of their tensors ends.
_REMOVERS: dict[str, Any] = {"mask": prune.remove, "g": nn.utils.remove_weight_norm, "u": nn.utils.remove_spectral_norm}
PACKED_WEIGHTS = ("_packed_params", "_all_weight_values", "_packed_weight_ih", "_packed_weight_hh")


@torch.no_grad()
def effective_copy(model: Any, share_weights: bool = False) -> nn.Module:
    """The same function in float32 and evaluation mode, without wrappers, reparametrizations or low-rank adapters."""
    model = plain_copy(model, share_weights)
    for module in list(model.modules()):
        _allow_batches(module)
        _store_computed_weights(module)
    for name, module in list(model.named_modules())[1:]:
        merged = _merged_adapter(module)
        if merged is not None:
            model.set_submodule(name, merged)
    return with_gradients(model, False)


def transformers_config(model: nn.Module) -> Any:
    """The configuration of the model, or of one inside it, that is from `transformers`; else None."""
    configs = (getattr(module, "config", None) for module in model.modules())
    return next((config for config in configs if hasattr(config, "model_type")), None)


def is_quantized(model: nn.Module) -> bool:
    """Whether any layer keeps its weights packed, as torch's quantized ones do. They are then no parameters."""
    return any(hasattr(module, name) for module in model.modules() for name in PACKED_WEIGHTS)


def is_linear(module: nn.Module) -> bool:
    """Whether it is a linear layer, quantized or not."""
    return isinstance(module, nn.Linear) or (hasattr(module, "in_features") and hasattr(module, "_packed_params"))


def with_gradients(model: nn.Module, wanted: bool) -> nn.Module:
    """`requires_grad_`, which TorchScript modules lack, and no gradient left over from training."""
    for weight in model.parameters():
        weight.requires_grad_(wanted).grad = None
    return model


def _allow_batches(module: nn.Module) -> None:
    """Give a language model of `transformers` a padding token, without which it refuses a batch."""
    config = getattr(module, "config", None)
    if getattr(config, "pad_token_id", 0) is None:
        config.pad_token_id = -1  # type: ignore[union-attr]


def _store_computed_weights(module: Any) -> None:
    if parametrize.is_parametrized(module):
        # torch's own removal edits the module's class, which the user's model shares.
        computed = {name: getattr(module, name) for name in module.parametrizations}
        module.__class__ = parametrize.type_before_parametrizations(module)
        del module.parametrizations
        for name, weight in computed.items():
            setattr(module, name, nn.Parameter(weight.clone()))
    for name, _ in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
        stem, _, ending = name.rpartition("_")
        if ending in _REMOVERS:
            with suppress(ValueError):
                _REMOVERS[ending](module, stem)


def _merged_adapter(module: nn.Module) -> nn.Linear | None:
    """One linear layer, where the module is a linear layer plus a product of two thin matrices (LoRA)."""
    matrices = [weight for weight in module.parameters() if weight.ndim > 1]
    for base in module.modules() if len(matrices) == 3 else ():
        if not isinstance(base, nn.Linear) or any(weight.ndim > 2 for weight in matrices):
            continue
        smaller, larger = sorted(weight.numel() for weight in matrices if weight is not base.weight)
        narrow, wide = sorted(base.weight.shape)
        is_thin_pair = smaller * wide == larger * narrow and smaller < base.weight.numel()
        merged = _as_linear(module, base) if is_thin_pair else None
        if merged is not None:
            return merged
    return None


def _as_linear(module: nn.Module, base: nn.Linear) -> nn.Linear | None:
    """Read the weights off the module's outputs, so that no library's names or scaling need be known."""
    size, device = base.in_features, base.weight.device
    merged = nn.Linear(size, base.out_features, base.bias is not None, device)
    # The module is the user's, and may not take vectors at all.
    with suppress(InputError), as_input_error("it is no linear layer", "", Exception):
        bias = module(torch.zeros(1, size, device=device))[0]
        merged.weight.copy_((module(torch.eye(size, device=device)) - bias).T)
        if merged.bias is not None:
            merged.bias.copy_(bias)
        trial = torch.randn(8, size, device=device)
        if (merged(trial) - module(trial)).norm() <= 1e-4 * module(trial).norm():
            return merged.eval()
    return None
