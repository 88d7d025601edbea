"""The device to compute on, and the precision that it is fast in."""

from functools import cache
from typing import Any

import torch

from vprobe import __version__
from vprobe.errors import UsageError, unknown

PRECISIONS = {"float64": torch.float64, "float32": torch.float32, "bfloat16": torch.bfloat16}


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or CUDA where there is one."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UsageError(f"unknown device {name!r}. Use cpu, cuda or cuda:N.") from error
    if device.type not in ("cpu", "cuda"):
        raise UsageError(f"device {name!r} is not supported. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"no device {name}: torch finds {torch.cuda.device_count()} GPUs here. Use --device cpu.")
    return device


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """The named precision; "auto" is bfloat16 where the hardware multiplies in it, else float32."""
    if name == "auto":
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    if name not in PRECISIONS:
        raise UsageError(unknown("precision", name, ["auto", *PRECISIONS]))
    return PRECISIONS[name]


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16."""
    if device.type == "cuda":
        return torch.cuda.is_available() and torch.cuda.get_device_capability(device)[0] >= 8
    # Other CPUs accept bfloat16 but emulate it, more slowly than they compute in float32.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.backends.mkldnn.is_available() and bool(capabilities.get("avx512_bf16"))


def precision_name(dtype: torch.dtype) -> str:
    """Such as "float32"."""
    return str(dtype).removeprefix("torch.")


def synchronize(device: torch.device) -> None:
    """Wait for the device's queued work, so that a clock can be read."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def describe(device: torch.device) -> dict[str, Any]:
    """What a record says about where it was computed."""
    tf32 = device.type == "cuda" and has_bfloat16(device) and torch.backends.cudnn.allow_tf32
    return {
        "vprobe": __version__,
        "torch": str(torch.__version__),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
        "model_precision": "float32 with TF32 convolutions" if tf32 else "float32",
    }
