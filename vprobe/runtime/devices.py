"""The device to compute on. A GPU that is there but cannot be used is an error, never a silent fall to the CPU."""

import os
import shutil
import subprocess
import warnings
from functools import cache
from pathlib import Path

import torch

from vprobe.errors import InputError, UsageError


def parse_device(name: str | torch.device | None) -> torch.device | None:
    """The named device, which may be on another machine; None for the default."""
    if name is None or name == "auto":
        return None
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UsageError(f"unknown device {name!r}. Use cpu, cuda or cuda:N.") from error
    if device.type not in ("cpu", "cuda"):
        cause = ", since Apple's GPUs have no float64" if device.type == "mps" else ""
        raise UsageError(f"device {name!r} is not supported{cause}. Use cpu, cuda or cuda:N.")
    return device


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or CUDA where there is one."""
    device = parse_device(name)
    if device is not None and device.type == "cpu":
        return device
    with warnings.catch_warnings(record=True, action="always") as complaints:
        is_usable = torch.cuda.is_available()
    if not is_usable and not _are_gpus_hidden() and (complaints or torch.cuda.device_count() or _has_nvidia_gpu()):
        cause = "this torch is built without CUDA" if torch.version.cuda is None else "CUDA does not start"
        cause = str(complaints[0].message).split(". ")[0] if complaints else cause
        raise InputError(
            f"this machine has a GPU that torch cannot use ({cause}). "
            "Install a torch that suits the driver, or give --device cpu."
        )
    if device is not None and (not is_usable or (device.index or 0) >= torch.cuda.device_count()):
        raise UsageError(f"no device {name}: torch finds {torch.cuda.device_count()} GPUs here. Use --device cpu.")
    return device or torch.device("cuda" if is_usable else "cpu")


def device_in_words(device: torch.device) -> str:
    """Describe a device without starting a CUDA context, which would take memory from the workers."""
    if device.type == "cpu":
        return f"the CPU ({torch.get_num_threads()} thread{'s' if torch.get_num_threads() > 1 else ''})"
    return f"{device} (GPUs here: {torch.cuda.device_count()})"


def _are_gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


@cache
def _has_nvidia_gpu() -> bool:
    """Whether the driver lists a GPU. A torch without CUDA cannot tell."""
    tool = shutil.which("nvidia-smi")
    listing = subprocess.run([tool, "-L"], capture_output=True, check=False).stdout if tool else b""
    return listing.startswith(b"GPU") or any(Path("/dev").glob("nvidia[0-9]*"))
