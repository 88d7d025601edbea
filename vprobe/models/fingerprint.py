"""A hash of a model as it was built, which changes with any setting that its code read from anywhere."""

import hashlib
from argparse import Namespace
from collections.abc import Iterator, Mapping
from inspect import getattr_static, isfunction
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from torch import ScriptObject, Tensor, nn

from vprobe.inputs.base import bytes_of
from vprobe.models.effective import PACKED_WEIGHTS

_BOOKKEEPING = vars(nn.Module()).keys() - {"_parameters", "_buffers"}
_DATA = int | float | str | tuple | dict | Namespace | SimpleNamespace
DEEPEST = 6


def model_digest(model: nn.Module) -> str:
    """A hash of each module's class, tensors and attributes, such as a dropout rate or an activation function."""
    running = hashlib.sha256()
    for name, module in model.named_modules():
        held = {key: value for key, value in vars(module).items() if key not in _BOOKKEEPING}
        if not isinstance(held.get("_parameters"), dict):
            held = module.state_dict()  # TorchScript keeps its tensors elsewhere.
            held |= {key: getattr(module, key) for key in (*PACKED_WEIGHTS, "param") if hasattr(module, key)}
        for part in _parts([name, type(module), held, _globals_read_by(type(module))], DEEPEST):
            running.update(part)
    return running.hexdigest()


def _globals_read_by(kind: Any) -> list[Any]:
    """The plain data that a class's `forward` names."""
    forward = getattr_static(kind, "forward", None)
    named = (forward.__globals__.get(name) for name in forward.__code__.co_names) if isfunction(forward) else ()
    return [value for value in named if isinstance(value, _DATA)]


def _parts(value: Any, depth: int) -> Iterator[bytes | memoryview]:
    """The bytes of a value and its contents, without anything that depends on its place in memory."""
    if isinstance(value, Tensor):
        yield bytes_of(value.dequantize() if value.is_quantized else value.to_dense())
    elif isinstance(value, ScriptObject) and value._has_method("__getstate__"):  # type: ignore[attr-defined]
        yield from _parts(value.__getstate__(), DEEPEST)  # A quantized layer's packed weights.
    elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield value.tobytes()
    elif value is None or isinstance(value, int | float | str | bytes):
        yield ascii(value).encode()
    else:
        yield getattr(value, "__qualname__", type(value).__qualname__).encode()
        for item in _contents(value) if depth else ():
            yield from _parts(item, depth - 1)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [item for pair in value.items() for item in pair]
    if isinstance(value, list | tuple):
        return list(value)
    if hasattr(value, "__code__"):
        return [value.__code__.co_code, value.__code__.co_names, value.__code__.co_consts]
    return [] if isinstance(value, type | ModuleType | nn.Module) else list(getattr(value, "__dict__", {}).values())
