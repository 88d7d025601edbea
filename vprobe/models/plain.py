"""Whatever a training loop holds becomes a plain model: independent, whole, and in float32."""

import copy
import inspect
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.errors import InputError

# deepcopy's record of what each object, by its id, has become.
Copies = dict[int, Any]
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_state_dict_pre_hooks", "_load_state_dict_pre_hooks")


def plain_model(model: nn.Module) -> nn.Module:
    """A copy in float32 and evaluation mode that shares nothing with the model, which is left as it is.

    Args:
        model: It may be compiled, in half precision, or wrapped by DDP, FSDP, Lightning or Accelerate, at any depth.
            Under FSDP every process must call this, since it gathers the weights.

    Returns:
        The model inside the wrappers, with any adapters still in place.
    """
    return plain_copy(model, share_weights=False)


def plain_copy(model: nn.Module, share_weights: bool) -> nn.Module:
    """A copy of a model without wrappers, shards or hooks. `share_weights` is as for `clone`."""
    with torch.no_grad(), _gathered(model):
        copies = _replacements(model, share_weights)
        modules = list(model.modules())
        sharded = [module for module in modules if _is_fully_sharded(module)]
        copies |= {id(module): object.__new__(_own_class(module)) for module in sharded}
        for wrapper in filter(_is_wrapper, reversed(modules)):
            copies[id(wrapper)] = copy.deepcopy(unwrapped(wrapper), copies)
        for module in sharded:
            own_class: Any = _own_class(module)
            whole_state = own_class.__getstate__(module)
            state = {name: value for name, value in whole_state.items() if not name.startswith("__composable")}
            copies[id(module)].__setstate__(copy.deepcopy(state, copies))
        plain = copy.deepcopy(model, copies)
    for module in plain.modules():
        _cut_ties(module, copies)
    return plain.float().eval()


@torch.no_grad()
def clone(model: nn.Module, share_weights: bool = False) -> nn.Module:
    """A deep copy of a plain model, also if it holds computed tensors, as weight normalization and pruning leave.

    With `share_weights` it is for replacing weights, never for changing them in place.
    """
    copies = _replacements(model, share_weights)
    cloned = copy.deepcopy(model, copies)
    for module in cloned.modules():
        _bind_functions(module, copies)
    return cloned


def unwrapped(model: Any) -> nn.Module:
    """The live model inside any wrappers at the top."""
    while _is_wrapper(model):
        model = _inside(model)
    return model


def is_sharded(model: nn.Module) -> bool:
    """Whether each process holds only a part of the weights."""
    return any(_is_fully_sharded(module) or _is_flat_sharded(module) for module in model.modules())


def _inside(wrapper: Any) -> nn.Module:
    return wrapper._orig_mod if _is_instance(wrapper, "torch._dynamo.eval_frame", "OptimizedModule") else wrapper.module


def _is_wrapper(module: Any) -> bool:
    of_others = [
        ("torch._dynamo.eval_frame", "OptimizedModule"),
        ("lightning.fabric.wrappers", "_FabricModule"),
        ("lightning_fabric.wrappers", "_FabricModule"),
    ]
    is_parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or _is_flat_sharded(module)
    return is_parallel or any(_is_instance(module, *kind) for kind in of_others)


def _is_instance(value: Any, library: str, name: str) -> bool:
    """`isinstance` without importing the library, which has made no object unless it is loaded."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _is_flat_sharded(module: Any) -> bool:
    """Whether a module is sharded by the first version of FSDP, which wraps it."""
    return _is_instance(module, "torch.distributed.fsdp", "FullyShardedDataParallel")


def _is_fully_sharded(module: Any) -> bool:
    """Whether a module is sharded by the second version of FSDP, which changes its class."""
    return _is_instance(module, "torch.distributed.fsdp", "FSDPModule")


def _own_class(module: nn.Module) -> type:
    sharding = sys.modules["torch.distributed.fsdp"].FSDPModule
    return next(kind for kind in type(module).__mro__ if not issubclass(kind, sharding))


def _gathered(model: Any) -> AbstractContextManager[None]:
    """Gather FSDP's weights meanwhile from its shards, since a module left whole may be in half precision."""
    for module in filter(_is_fully_sharded, model.modules()):
        module.reshard()
    wrapper = next(filter(_is_flat_sharded, model.modules()), None)
    return nullcontext() if wrapper is None else type(wrapper).summon_full_params(model, writeback=False)


def _replacements(model: nn.Module, share_weights: bool) -> Copies:
    """What stands in a copy for the things that cannot be copied, or need not be."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    computed = (value for value in attributes if isinstance(value, Tensor) and not value.is_leaf)
    copies: Copies = {id(value): value.detach().clone() for value in computed}
    for weight in model.parameters():
        if type(weight).__name__ == "FlatParameter" or getattr(weight, "_is_flat_param", False):
            raise InputError("the model is the inside of an FSDP wrapper, and holds only shards. Give the wrapper.")
        if hasattr(weight, "full_tensor"):
            copies[id(weight)] = nn.Parameter(weight.full_tensor().clone(), weight.requires_grad)
        elif share_weights:
            copies[id(weight)] = nn.Parameter(weight.data, False)
    hooks = (hook for module in model.modules() for name in _HOOKS for hook in vars(module).get(name, {}).values())
    return copies | {id(hook): hook for hook in hooks if _is_of_sharding(hook)}


def _is_of_sharding(hook: Any) -> bool:
    inner = getattr(hook, "hook", hook)
    return str(getattr(getattr(inner, "func", inner), "__module__", "")).startswith("torch.distributed")


def _cut_ties(module: Any, copies: Copies) -> None:
    """Undo in a copy what the frameworks patched into the model."""
    for hooks in (vars(module).get(name, {}) for name in _HOOKS):
        for key in [key for key, hook in hooks.items() if _is_of_sharding(hook)]:
            del hooks[key]
    if vars(module).get("_compiler_ctx"):
        package = next(kind for kind in type(module).__mro__ if kind.__name__ == "LightningModule").__module__
        sys.modules[package.replace("core.module", "utilities.compile")].to_uncompiled(module)
    if "_hf_hook" in vars(module):
        sys.modules["accelerate.hooks"].remove_hook_from_module(module)
    if "_original_forward" in vars(module):
        # Accelerate's own call would also strip the model's decorators, and it keeps the whole method here.
        module.forward = vars(module).pop("_original_forward")
    _bind_functions(module, copies)


def _bind_functions(module: nn.Module, copies: Copies) -> None:
    """Point the functions that a copied module holds at the copy. deepcopy leaves them calling the original."""
    for name, value in list(vars(module).items()):
        if not isinstance(value, FunctionType):
            continue
        inner = inspect.unwrap(value)
        inner = inner.__call__ if isinstance(inner, nn.Module) else inner
        if isinstance(inner, MethodType) and id(inner.__self__) in copies:
            vars(module)[name] = MethodType(inner.__func__, copies[id(inner.__self__)])
        elif value.__closure__:
            cells = tuple(_cell_in_copy(cell, copies) for cell in value.__closure__)
            bound = FunctionType(value.__code__, value.__globals__, value.__name__, value.__defaults__, cells)
            bound.__kwdefaults__ = value.__kwdefaults__
            vars(module)[name] = bound


def _cell_in_copy(cell: CellType, copies: Copies) -> CellType:
    with suppress(ValueError):  # The cell may be empty.
        if isinstance(cell.cell_contents, nn.Module | Tensor) and id(cell.cell_contents) in copies:
            return CellType(copies[id(cell.cell_contents)])
    return cell
