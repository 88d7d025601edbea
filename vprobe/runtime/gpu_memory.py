"""What stays on a GPU between passes, and the call that gives all of that memory back."""

from typing import Any
from weakref import WeakSet

import torch

_holders: WeakSet[Any] = WeakSet()


def keep_on_gpu(holder: Any) -> None:
    """Note that an object holds memory on a GPU, which its method `leave_gpu` frees."""
    _holders.add(holder)


def free_gpus() -> None:
    """Give back the memory of all data and stand-ins. They return to the GPU when they are next read there."""
    while _holders:
        _holders.pop().leave_gpu()
    torch.cuda.empty_cache()
