"""What is left of a sweep, in time and disk space, and its division into shards of equal work."""

from dataclasses import dataclass, field
from statistics import fmean

import torch

from vprobe.data.reader import DataReader
from vprobe.pipeline.store import readable
from vprobe.runtime.progress import duration
from zoo.cost import counted, flops_of, measuring_flops, seconds_per_flop
from zoo.jobs import Job
from zoo.spec import RunSpec

RECORD_BYTES = 8000


@dataclass(frozen=True)
class Cost:
    """Of training one run to `max_epochs`. A run that reaches its stopping loss costs less."""

    flops: float
    seconds: float
    bytes: int


@dataclass
class Forecast:
    """`flops` and `seconds` are expected of training and measuring, for one worker. `at_most` has the untrained runs.

    `shares` has the share of `max_epochs` that each finished run took.
    """

    flops: float = 0
    seconds: float = 0
    at_most: dict[RunSpec, Cost] = field(default_factory=dict)
    shares: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, to_do: list[Job], grid: list[Job], device: torch.device) -> "Forecast":
        """All work is taken to go at the rate of a middling run. `grid` has the other shards' runs too."""
        if not to_do:
            return cls()
        records = ((job.spec, readable(job.folder.record)) for job in grid if job.spec.stop_loss)
        forecast = cls(shares=[record.run.epochs / run.max_epochs for run, record in records if record and record.run])
        share = fmean(forecast.shares or [1])
        names = [measure.name for measure in to_do[0].options.chosen]
        middling = sorted(to_do, key=lambda job: flops_of(job.spec, job.options.reader))[len(to_do) // 2]
        rate = seconds_per_flop(middling.spec, middling.options.reader, device)
        for job in to_do:
            run = job.spec
            if names:
                forecast.flops += measuring_flops(run, names, job.options.reader)
            if not job.folder.checkpoint.exists():
                flops = flops_of(run, job.options.reader)
                checkpoints = 1 + len(run.save_epochs) if job.keep_weights else 0
                size = RECORD_BYTES + 4 * counted(run, job.options.reader)[1] * checkpoints
                forecast.at_most[run] = Cost(flops, flops * rate, size)
                forecast.flops += flops * share if run.stop_loss else flops
        forecast.seconds = forecast.flops * rate
        return forecast

    def in_words(self, tflops: float) -> str:
        """`tflops` is the rate that a GPU is taken to keep up."""
        if not self.flops:
            return ""
        gpu_hours = self.flops / (tflops * 1e12) / 3600
        on_gpu = f", or {gpu_hours:,.1f} GPU-hours at {tflops:g} TFLOP/s" if gpu_hours >= 0.1 else ""
        time = f"{duration(self.seconds)} for one worker on this machine ({self.flops:.1e} FLOP{on_gpu})"
        if not self.at_most:
            return f"Estimate: {time}."
        size = sum(cost.bytes for cost in self.at_most.values())
        space = f"{size / 1e9:.1f} GB" if size > 1e9 else f"{size / 1e6:.1f} MB"
        condition = "none stops early"
        if self.shares:
            condition = f"they take {fmean(self.shares):.0%} of max_epochs, as the {len(self.shares)} finished runs did"
        return f"Estimate if {condition}: {time}, and {space} of disk space."


def shard_of(runs: list[RunSpec], index: int, shards: int, reader: DataReader) -> list[RunSpec]:
    """The dearest run goes first, each to the shard with least work so far. Every machine deals alike."""
    if shards == 1:
        return runs
    work = {run: max(1, flops_of(run, reader)) for run in runs}
    loads = [0.0] * min(shards, len(runs))
    dealt_to = {}
    for run in sorted(runs, key=lambda run: -work[run]):
        dealt_to[run] = loads.index(min(loads))
        loads[dealt_to[run]] += work[run]
    return [run for run in runs if dealt_to[run] == index]
