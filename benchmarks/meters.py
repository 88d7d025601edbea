"""Time and peak memory of a call or a command, and made-up features to measure on."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor

from vprobe.data.examples import Data, Examples
from vprobe.inputs.base import Preparation
from vprobe.inputs.image_stores import ImageArray
from vprobe.inputs.images import Images
from vprobe.inputs.preprocess import Preprocess
from vprobe.pipeline.measurement import Measurement
from vprobe.pipeline.opening import open_one
from vprobe.pipeline.options import MeasureOptions
from vprobe.runtime.devices import choose_device
from vprobe.runtime.hardware import synchronize
from vprobe.runtime.heap import release_freed_memory

# A child's peak starts from its parent's size, so a small process stands between us and the command.
_LAUNCHER = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[2:]); "
    "open(sys.argv[1], 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)); sys.exit(code)"
)

ROUNDS = 5
ABOUT_MEDIANS = f"Each time is the median of {ROUNDS} rounds."


@dataclass(frozen=True)
class Metered:
    result: Any
    seconds: float
    megabytes: float
    cpu_seconds: float


def metered(function: Callable[[], Any]) -> Metered:
    """Memory is the peak above the start: of the GPU where there is one, else of this Linux process."""
    device, done = choose_device(), threading.Event()
    release_freed_memory()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    used = torch.cuda.max_memory_allocated if device.type == "cuda" else _resident
    samples = [used()]

    def watch() -> None:
        while not done.wait(0.05):
            samples.append(used())

    threading.Thread(target=watch, daemon=True).start()
    synchronize(device)
    started, cpu_before = time.perf_counter(), _cpu_seconds()
    try:
        result = function()
        synchronize(device)
    finally:
        done.set()
    megabytes = (max(*samples, used()) - samples[0]) / 1e6
    return Metered(result, time.perf_counter() - started, megabytes, _cpu_seconds() - cpu_before)


def medians(*timers: Callable[[], float]) -> list[float]:
    """Each timer's seconds. They take turns, so that a shared machine's slow spells fall on all alike."""
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def command(*arguments: object, threads: int | None = None, **variables: str) -> Metered:
    """Run `vprobe`. The result is its output, and the memory its largest process's."""
    environment = os.environ | variables | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    with tempfile.NamedTemporaryFile("r") as peak:
        line = [sys.executable, "-c", _LAUNCHER, peak.name, sys.executable, "-m", "vprobe", *map(str, arguments)]
        started, cpu_before = time.perf_counter(), _cpu_seconds()
        finished = subprocess.run(line, capture_output=True, text=True, env=environment, check=False)
        if finished.returncode:
            raise RuntimeError(finished.stderr)
        megabytes = int(peak.read()) * 1024 / 1e6
        return Metered(finished.stdout, time.perf_counter() - started, megabytes, _cpu_seconds() - cpu_before)


@torch.no_grad()
def plain_pass(model: torch.nn.Module, inputs: Tensor, batch_size: int) -> float:
    """The seconds that a model takes as it is, on inputs that are ready."""
    model, batches = model.to(choose_device()), inputs.to(choose_device()).contiguous().split(batch_size)
    model(batches[0])
    return metered(lambda: [model(batch) for batch in batches]).seconds


def features(examples: int, size: int, classes: int = 10, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Like a trained network's: clustered by class, with a decaying spectrum, after a ReLU."""
    device = choose_device()
    generator = torch.Generator(device).manual_seed(seed)
    labels = torch.arange(examples, device=device) % classes
    means, mixing, noise = (torch.randn(n, size, generator=generator, device=device) for n in (classes, size, examples))
    spectrum = torch.arange(1, size + 1, device=device).rsqrt()[:, None]
    return (noise @ (mixing * spectrum / 2)).add_(means[labels]).add_(1).relu_(), labels


def _cpu_seconds() -> float:
    """The time of all threads of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def on_cifar(checkpoint: object, **flags: Any) -> Measurement:
    options = MeasureOptions()
    return Measurement(open_one(str(checkpoint), "cifar10", flags, None, options).load(), options)


def made_up_pictures(count: int) -> Data:
    """Noise over a pattern for each of ten classes."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(count) % 10
    patterns = torch.randint(32, (10, 3, 32, 32), generator=generator, dtype=torch.uint8)
    images = patterns[labels] + torch.randint(224, (count, 3, 32, 32), generator=generator, dtype=torch.uint8)
    return image_data(images, labels)


def image_data(images: Tensor, labels: Tensor) -> Data:
    return Data("made-up", Examples(Images(ImageArray(images)), labels), None, tuple("0123456789"))


def as_tensor(examples: Examples, preprocess: Preprocess | None = None) -> Tensor:
    """All of the images, from 0 to 1 or as `preprocess` says."""
    tensors = Preparation(preprocess or Preprocess()).applied_to(examples.inputs)
    return tensors.read(torch.arange(len(examples))).values
