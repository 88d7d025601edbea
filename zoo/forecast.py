"""What is left of a sweep, in time and disk space, and its division into shards of equal work."""

from dataclasses import dataclass
from statistics import fmean

import torch

from vprobe.pipeline.store import readable
from vprobe.runtime.progress import duration
from zoo.cost import Cost, costs, flops_of, measuring_flops
from zoo.jobs import Job
from zoo.spec import RunSpec


@dataclass(frozen=True)
class Forecast:
    """`at_most` is each untrained run's cost to `max_epochs`. The `finished` runs took `share` of their epochs."""

    at_most: dict[RunSpec, Cost]
    measuring: dict[RunSpec, float]
    finished: int
    share: float

    @classmethod
    def of(cls, untrained: list[Job], grid: list[Job], device: torch.device) -> "Forecast":
        """`grid` has the other shards' runs too, since those that are finished show where runs stop."""
        if not untrained:
            return cls({}, {}, 0, 1)
        request, runs = untrained[0].request, [job.spec for job in untrained]
        at_most = dict(zip(runs, costs(runs, request.data_dir, device, untrained[0].keep_weights), strict=True))
        measuring = {run: measuring_flops(run, request.data_dir) if request.chosen else 0 for run in runs}
        records = ((job.spec, readable(job.folder.record)) for job in grid if job.spec.stop_loss)
        shares = [record.run.epochs / run.max_epochs for run, record in records if record and record.run]
        return cls(at_most, measuring, len(shares), fmean(shares or [1]))

    def flops(self, run: RunSpec) -> float:
        """Of its expected epochs, and of measuring it."""
        return self.at_most[run].flops * (self.share if run.stop_loss else 1) + self.measuring[run]

    @property
    def seconds(self) -> float:
        """For one worker. A run is taken to be measured at the rate at which it is trained."""
        return sum(self.flops(run) * cost.seconds / max(cost.flops, 1) for run, cost in self.at_most.items())

    def in_words(self, tflops: float) -> str:
        """`tflops` is the rate that a GPU is taken to keep up."""
        if not self.at_most:
            return ""
        flops, size = sum(map(self.flops, self.at_most)), sum(cost.bytes for cost in self.at_most.values())
        space = f"{size / 1e9:.1f} GB" if size > 1e9 else f"{size / 1e6:.1f} MB"
        epochs = "if none stops early"
        if self.finished:
            epochs = f"if they take {self.share:.0%} of max_epochs, as the {self.finished} finished runs did"
        work = "training and measuring" if any(self.measuring.values()) else "training"
        gpu_hours = flops / (tflops * 1e12) / 3600
        on_gpu = f", or {gpu_hours:,.1f} GPU-hours at {tflops:g} TFLOP/s" if gpu_hours >= 0.1 else ""
        return (
            f"Estimate {epochs}: {duration(self.seconds)} of {work} for one worker on this machine "
            f"({flops:.1e} FLOP{on_gpu}), and {space} of disk space."
        )


def shard_of(runs: list[RunSpec], index: int, shards: int, data_dir: str | None) -> list[RunSpec]:
    """The dearest run goes first, each to the shard with least work so far. Every machine deals alike."""
    if shards == 1:
        return runs
    work = {run: max(1, flops_of(run, data_dir)) for run in runs}
    loads, own = [0.0] * min(shards, len(runs)), set()
    for run in sorted(runs, key=lambda run: -work[run]):
        lightest = loads.index(min(loads))
        loads[lightest] += work[run]
        own |= {run} if lightest == index else set()
    return [run for run in runs if run in own]
