"""A device's memory, and the precision that it is fast in."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import torch

from vprobe import __version__
from vprobe.errors import check_known

T = TypeVar("T")
MOST_BYTES = 2**34
PRECISIONS = {"float64": torch.float64, "float32": torch.float32, "bfloat16": torch.bfloat16}


@contextmanager
def full_float32() -> Iterator[None]:
    """Keep products from being rounded to TF32 or bfloat16, whatever this process has asked for.

    TF32 keeps three digits, which is about as far as sharpness moves a weight, and too few to check a folded model.
    """
    backends: Any = torch.backends
    switches = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul
    with ExitStack() as restore:
        for switch in switches:
            restore.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        # Reading one of torch's older switches raises if it disagrees with these, and a user's model may read them.
        with suppress(RuntimeError):
            restore.enter_context(_setting(backends.cudnn, "allow_tf32", False))
        with suppress(RuntimeError):
            restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield


@contextmanager
def plain_torch() -> Iterator[None]:
    """Undo what the caller has turned on: inference mode, autocast, TF32, or another default type or device."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.empty(0).device.type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        with torch.inference_mode(False), full_float32():
            yield


def without_cudnn() -> AbstractContextManager[None]:
    """Turn cuDNN off, since its recurrent layers refuse a backward pass in evaluation mode."""
    return _setting(torch.backends.cudnn, "enabled", False)


@contextmanager
def _setting(backend: Any, name: str, value: Any) -> Iterator[None]:
    """Set a backend's switch meanwhile. torch's own `flags` raises once the new TF32 switches are in use."""
    before = getattr(backend, name)
    setattr(backend, name, value)
    try:
        yield
    finally:
        setattr(backend, name, before)


def tuned_convolutions() -> AbstractContextManager[None]:
    """Let cuDNN time its algorithms on each new shape, which pays where one shape comes again and again."""
    return _setting(torch.backends.cudnn, "benchmark", True)


def free_bytes(device: torch.device) -> int:
    """A GPU's free memory, including what torch has reserved and does not use."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def most_bytes(device: torch.device) -> int:
    """The most memory that one data set, or one model's features, may take. Probes need room for two copies more."""
    on_gpu = torch.cuda.get_device_properties(device).total_memory // 5 if device.type == "cuda" else MOST_BYTES
    return min(MOST_BYTES, on_gpu)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """The named precision; "auto" is bfloat16 where the hardware multiplies in it, else float32."""
    if name == "auto":
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    check_known("precision", name, among=["auto", *PRECISIONS])
    return PRECISIONS[name]


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16."""
    if device.type == "cuda":
        return torch.cuda.is_available() and torch.cuda.get_device_capability(device)[0] >= 8
    # Other CPUs accept bfloat16 but emulate it, more slowly than they compute in float32.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.backends.mkldnn.is_available() and bool(capabilities.get("avx512_bf16"))


def precision_name(dtype: torch.dtype) -> str:
    """A dtype's short name, such as "float32"."""
    return str(dtype).removeprefix("torch.")


def synchronize(device: torch.device) -> None:
    """Wait for the device's queued work, so that a clock can be read."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def describe(device: torch.device) -> dict[str, Any]:
    """What a record says about where it was computed."""
    return {
        "vprobe": __version__,
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
        "model_precision": "float32",
    }


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute on one thread, so that a small model's last bits do not depend on the number of workers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def side_by_side(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """The function's result for each item, on one thread each. Small work gains more so than from sharing threads."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) < 2:
        return list(map(function, items))
    with one_thread():
        return list(_workers(threads, os.getpid()).map(function, items))


@cache
def _workers(count: int, process: int) -> ThreadPoolExecutor:
    """Threads that live on, and so keep the kernels that torch prepared for them. A forked process needs its own."""
    return ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
