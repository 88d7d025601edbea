"""The random generators that a user's data set holds. Reading it draws from them, which would change their training."""

import gc
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

# The search goes so many objects deep, and looks at so many items of a list, since a data set's lists may be long.
DEEPEST, MOST_ITEMS = 10, 64
_READING_METHODS = ("__getitem__", "__getitems__", "__iter__", "__call__", "forward")


@contextmanager
def generators_restored(*holders: Any) -> Iterator[None]:
    """Put each generator that these data sets or loaders can reach back as it was."""
    with ExitStack() as restore:
        for value in _reached(holders):
            if isinstance(value, torch._C.Generator | np.random.RandomState):
                restore.callback(value.set_state, value.get_state())  # type: ignore[arg-type]
            elif isinstance(value, np.random.Generator):
                restore.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
            elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
                restore.callback(value.setstate, value.getstate())
        yield


def _reached(holders: tuple[Any, ...]) -> list[Any]:
    found: dict[int, Any] = {}
    level = list(holders)
    for _ in range(DEEPEST):
        new = {id(value): value for value in level if id(value) not in found}
        found |= new
        level = [part for value in new.values() for part in _parts_of(value)]
    return list(found.values())


def _parts_of(value: Any) -> list[Any]:
    """What an object holds; or what a function names, in its closure and among its module's variables."""
    if isinstance(value, ModuleType | type | torch.Tensor):
        return []
    if type(value) in (list, tuple) or isinstance(value, dict):
        return list(islice(value.values() if isinstance(value, dict) else value, MOST_ITEMS))
    if isinstance(value, MethodType | BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        cells = gc.get_referents(*value.__closure__ or ())
        return [*cells, value.__defaults__, *map(value.__globals__.get, value.__code__.co_names)]
    methods = [getattr(type(value), name, None) for name in _READING_METHODS]
    return [*getattr(value, "__dict__", {}).values(), *methods]
