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
    """`at_most` is each untrained run's cost to `max_epochs`. `flops` and `seconds` are expected, for one worker.

    The `finished` runs took `share` of their epochs.
    """

    at_most: dict[RunSpec, Cost]
    flops: float
    seconds: float
    work: str
    finished: int
    share: float

    @classmethod
    def of(cls, todo: list[Job], grid: list[Job], device: torch.device) -> "Forecast":
        """`grid` has the other shards' runs too, since those that are finished show where runs stop."""
        if not todo:
            return cls({}, 0, 0, "", 0, 1)
        records = ((job.spec, readable(job.folder.record)) for job in grid if job.spec.stop_loss)
        shares = [record.run.epochs / run.max_epochs for run, record in records if record and record.run]
        request, share = todo[0].request, fmean(shares or [1])
        names = [measure.name for measure in request.chosen]
        at_most, flops, seconds = {}, 0.0, 0.0
        found = costs([job.spec for job in todo], request.data_dir, device, todo[0].keep_weights)
        for job, cost in zip(todo, found, strict=True):
            expected = measuring_flops(job.spec, names, request.data_dir) if names else 0
            if not job.folder.checkpoint.exists():
                at_most[job.spec] = cost
                expected += cost.flops * (share if job.spec.stop_loss else 1)
            # A run is taken to be measured at the rate at which it is trained.
            flops, seconds = flops + expected, seconds + expected * cost.seconds / max(cost.flops, 1)
        work = " and ".join(["training"] * bool(at_most) + ["measuring"] * bool(names))
        return cls(at_most, flops, seconds, work, len(shares), share)

    def in_words(self, tflops: float) -> str:
        """`tflops` is the rate that a GPU is taken to keep up."""
        if not self.work:
            return ""
        gpu_hours = self.flops / (tflops * 1e12) / 3600
        on_gpu = f", or {gpu_hours:,.1f} GPU-hours at {tflops:g} TFLOP/s" if gpu_hours >= 0.1 else ""
        time = f"{duration(self.seconds)} of {self.work} for one worker on this machine ({self.flops:.1e} FLOP{on_gpu})"
        if not self.at_most:
            return f"Estimate: {time}."
        size = sum(cost.bytes for cost in self.at_most.values())
        space = f"{size / 1e9:.1f} GB" if size > 1e9 else f"{size / 1e6:.1f} MB"
        as_finished = f"if they take {self.share:.0%} of max_epochs, as the {self.finished} finished runs did"
        return f"Estimate {as_finished if self.finished else 'if none stops early'}: {time}, and {space} of disk space."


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
