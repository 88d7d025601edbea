"""What is left of a sweep, in time and disk space, and its division into shards of equal work."""

from dataclasses import dataclass, field
from statistics import fmean

import torch

from vprobe.data.reader import DataReader
from vprobe.pipeline.store import load_or_none
from vprobe.runtime.progress import duration
from zoo.cost import flops_and_parameters, measuring_flops, seconds_per_flop, training_flops
from zoo.jobs import Job
from zoo.spec import RunSpec

RECORD_BYTES = 8000


@dataclass(frozen=True)
class Cost:
    """The cost of training one run to `max_epochs`. A run that reaches its stopping loss costs less."""

    flops: float
    seconds: float
    bytes: int


@dataclass
class Forecast:
    """The expected cost of training and measuring what is left of a sweep."""

    flops: float = 0
    seconds: float = 0  # For one worker.
    at_most: dict[RunSpec, Cost] = field(default_factory=dict)  # For each run that is not trained yet.
    epoch_shares: list[float] = field(default_factory=list)  # The share of `max_epochs` that each finished run took.

    @classmethod
    def of(cls, to_do: list[Job], all_shards: list[Job], device: torch.device) -> "Forecast":
        """Estimate the cost of `to_do`, at its median run's speed and with as many epochs as finished runs took."""
        if not to_do:
            return cls()
        records = ((job.spec, load_or_none(job.folder.record)) for job in all_shards if job.spec.stop_loss)
        shares = [record.run.epochs / run.max_epochs for run, record in records if record and record.run]
        forecast = cls(epoch_shares=shares)
        share = fmean(forecast.epoch_shares or [1])
        names = [measure.name for measure in to_do[0].options.chosen]
        middling = sorted(to_do, key=lambda job: training_flops(job.spec, job.options.reader))[len(to_do) // 2]
        rate = seconds_per_flop(middling.spec, middling.options.reader, device)
        for job in to_do:
            run = job.spec
            if names:
                forecast.flops += measuring_flops(run, names, job.options.reader)
            if not job.folder.checkpoint.exists():
                flops = training_flops(run, job.options.reader)
                checkpoints = 1 + len(run.save_epochs) if job.keep_weights else 0
                size = RECORD_BYTES + 4 * flops_and_parameters(run, job.options.reader)[1] * checkpoints
                forecast.at_most[run] = Cost(flops, flops * rate, size)
                forecast.flops += flops * share if run.stop_loss else flops
        forecast.seconds = forecast.flops * rate
        return forecast

    def in_words(self, tflops: float) -> str:
        """The forecast as a sentence. `tflops` is the rate that a GPU is taken to keep up."""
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
        if self.epoch_shares:
            share, finished = fmean(self.epoch_shares), len(self.epoch_shares)
            condition = f"they take {share:.0%} of max_epochs, as the {finished} finished runs did"
        return f"Estimate if {condition}: {time}, and {space} of disk space."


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
