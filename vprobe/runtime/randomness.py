"""Seeds that depend on a purpose, and random state that is put back after use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from vprobe.files import digest


def derive_seed(*purpose: object) -> int:
    """A 32-bit seed that differs for each purpose."""
    return int(digest(purpose, 8), 16)


def generator_for(*purpose: object) -> torch.Generator:
    """A CPU generator, so that a seed gives the same draws on every device."""
    return torch.Generator().manual_seed(derive_seed(*purpose))


@contextmanager
def seeded(*purpose: object) -> Iterator[None]:
    """Seed the global generators, which dropout and users' data sets draw from, and restore them afterwards."""
    seed = derive_seed(*purpose)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else range(0)
    with torch.random.fork_rng(devices=list(gpus)):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def on_device(generator: torch.Generator, device: torch.device) -> torch.Generator:
    """A generator on the device, for draws too many to make on the CPU. Its draws differ between devices."""
    if device.type == "cpu":
        return generator
    return torch.Generator(device).manual_seed(int(torch.randint(2**62, (), generator=generator)))
