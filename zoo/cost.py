"""What training costs in time and disk space, and shards of equal cost. A named set's data is not needed."""

import time
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from vprobe.checkpoints.catalogue import UNBUILDABLE, skeleton
from vprobe.data.examples import Data, Examples
from vprobe.data.named import NAMED
from vprobe.data.reader import DataReader
from vprobe.errors import as_input_error, is_machine_fault
from vprobe.inputs.base import Preparation
from vprobe.inputs.preprocess import Preprocess
from vprobe.inputs.tensors import Array
from vprobe.runtime.hardware import synchronize
from vprobe.runtime.progress import duration
from vprobe.runtime.randomness import seeded
from zoo.feed import preprocess_for, raw_data
from zoo.jobs import Job
from zoo.spec import RunSpec
from zoo.training import Trainer

RECORD_BYTES = 8000
TIMED_STEPS, MOST_FLOPS_TIMED_ON_CPU = 3, 3e10


@dataclass(frozen=True)
class Cost:
    """The cost of training to `max_epochs`, on one worker. A run that reaches its stopping loss costs less."""

    flops: float
    seconds: float
    bytes: int


@dataclass(frozen=True)
class Forecast:
    """The cost of training what is left of a sweep. `at_most` has that of each run that is not trained yet."""

    at_most: dict[RunSpec, Cost]
    flops: float = 0
    seconds: float = 0

    @classmethod
    def of(cls, jobs: list[Job], device: torch.device) -> "Forecast":
        """Estimate the cost of these jobs, at the speed of the median one."""
        untrained = [job for job in jobs if not job.folder.checkpoint.exists()]
        if not untrained:
            return cls({})
        reader = jobs[0].options.reader
        flops = {job.spec: training_flops(job.spec, reader) for job in untrained}
        rate = _seconds_per_flop(sorted(flops, key=lambda run: flops[run])[len(flops) // 2], reader, device)
        costs = {}
        for job in untrained:
            checkpoints = 1 + len(job.spec.save_epochs) if job.keep_weights else 0
            size = RECORD_BYTES + 4 * flops_and_parameters(job.spec, reader)[1] * checkpoints
            costs[job.spec] = Cost(flops[job.spec], flops[job.spec] * rate, size)
        return cls(costs, sum(flops.values()), sum(flops.values()) * rate)

    def in_words(self, tflops: float) -> str:
        """The forecast as a sentence. `tflops` is the rate that a GPU is taken to keep up."""
        if not self.at_most:
            return ""
        gpu_hours = self.flops / (tflops * 1e12) / 3600
        on_gpu = f", or {gpu_hours:,.1f} GPU-hours at {tflops:g} TFLOP/s" if gpu_hours >= 0.1 else ""
        time = f"{duration(self.seconds)} for one worker on this machine ({self.flops:.1e} FLOP{on_gpu})"
        size = sum(cost.bytes for cost in self.at_most.values())
        space = f"{size / 1e9:.1f} GB" if size > 1e9 else f"{size / 1e6:.1f} MB"
        return f"Estimate if none stops early: {time}, and {space} of disk space. Measuring is not included."


def shard_of(runs: list[RunSpec], index: int, shards: int, reader: DataReader) -> list[RunSpec]:
    """One shard's runs. The dearest run is dealt first, each to the shard with least work, alike on every machine."""
    if shards == 1:
        return runs
    work = {run: max(1, training_flops(run, reader)) for run in runs}
    loads = [0.0] * min(shards, len(runs))
    dealt_to = {}
    for run in sorted(runs, key=lambda run: -work[run]):
        dealt_to[run] = loads.index(min(loads))
        loads[dealt_to[run]] += work[run]
    return [run for run in runs if dealt_to[run] == index]


def flops_and_parameters(run: RunSpec, reader: DataReader) -> tuple[float, int]:
    """The FLOPs of a training step for one example, as three forward passes, and the number of parameters."""
    names = ("architecture", "width", "depth", "z_dim", "head_width", "head_depth")
    shape, classes, _ = _dimensions(run, reader)
    return _count(RunSpec(**{name: getattr(run, name) for name in names}), shape, classes)


def training_flops(run: RunSpec, reader: DataReader) -> float:
    """The FLOPs of training a run to `max_epochs`."""
    return flops_and_parameters(run, reader)[0] * run.max_epochs * _train_size(run, reader)


def _seconds_per_flop(run: RunSpec, reader: DataReader, device: torch.device) -> float:
    """Time a few training steps on noise. The result is 0 for a run that cannot be trained, which will record why."""
    shape, classes, _ = _dimensions(run, reader)
    flops = max(1, flops_and_parameters(run, reader)[0])
    size = min(run.batch_size, _train_size(run, reader))
    size = max(2, min(size, int(MOST_FLOPS_TIMED_ON_CPU / flops)) if device.type == "cpu" else size)
    count = max(size, classes)
    times = []
    with seeded("timing"):
        split = Examples(Array(torch.randn(count, *shape)), torch.arange(count) % classes)
        noise = Data("noise", split, None, tuple(map(str, range(classes))))
        try:
            trainer = Trainer(replace(run, pretrained=False, randaugment=0, max_epochs=1), noise, device)
            batch = next(trainer.feed.epoch(size))
            for _ in range(TIMED_STEPS):
                started = time.perf_counter()
                trainer.step(*batch)
                synchronize(device)
                times.append(time.perf_counter() - started)
        except (RuntimeError, MemoryError) as error:
            if is_machine_fault(error):
                raise
    return min(times, default=0) / (size * flops)


@cache
def _count(network: RunSpec, shape: tuple[int, ...], classes: int) -> tuple[float, int]:
    what = f"{network.architecture} cannot take inputs of shape {shape}"
    with as_input_error(what, "Set input_size or architecture.", *UNBUILDABLE):
        model = skeleton(network.architecture, **network.model_args(classes, shape)).to("meta").train()
        with FlopCounterMode(display=False) as counter:
            model(torch.empty(2, *shape, device="meta"))
    return 3 * counter.get_total_flops() / 2, sum(weight.numel() for weight in model.parameters())


def _train_size(run: RunSpec, reader: DataReader) -> int:
    return run.train_size or _dimensions(run, reader)[2]


def _dimensions(run: RunSpec, reader: DataReader) -> tuple[tuple[int, ...], int, int]:
    """An input's shape, the number of classes, and the number of training examples."""
    if run.data in NAMED:
        named = NAMED[run.data]
        return (named.shape[0], *(run.input_size or side for side in named.shape[1:])), named.classes, named.train_size
    whole = RunSpec(run.data, input_size=run.input_size)
    data = raw_data(whole, reader)
    first = Preparation(preprocess_for(whole, data) or Preprocess()).applied_to(data.train.inputs).read(torch.arange(1))
    return tuple(first.values.shape[1:]), len(data.class_names), len(data.train)
