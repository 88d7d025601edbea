"""What a grid will cost, from counted FLOPs and a few timed steps. It needs no data for a named set."""

import time
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import torch
from torch.utils.flop_counter import FlopCounterMode

from vprobe.checkpoints.catalogue import UNBUILDABLE, skeleton
from vprobe.data.named import NAMED
from vprobe.data.split import ArraySource, Data, Split
from vprobe.errors import explained, is_machine_fault
from vprobe.measures.v_information import DRAWS
from vprobe.probes.information import Probing
from vprobe.probes.schedule import Schedule
from vprobe.runtime.hardware import synchronize
from vprobe.runtime.randomness import seeded
from vprobe.standins.making import MOST_COPIES
from vprobe.standins.material import MOST_EXAMPLES
from zoo.feed import data_for
from zoo.spec import RunSpec
from zoo.training import Trainer

RECORD_BYTES = 8000
TIMED_SECONDS = 0.5
SHARPNESS_PASSES, USUAL_TEST_SIZE, USUAL_DIGITS = 22_000, 10_000, 4


@dataclass(frozen=True)
class Cost:
    """Of training to `max_epochs`; a run that reaches its stopping loss costs less. Measuring is not counted."""

    flops: float
    seconds: float
    bytes: int


def costs(runs: list[RunSpec], data_dir: str | None, device: torch.device, keep_weights: bool = True) -> list[Cost]:
    """Time is a straight line in a step's FLOPs, through the timed steps of the smallest and of a middling run."""
    if not runs:
        return []
    counts = {run: counted(_network_of(run), data_dir) for run in runs}
    example_flops = {run: flops for run, (flops, _) in counts.items()}
    ranked = sorted(runs, key=lambda run: run.batch_size * example_flops[run])
    points = []
    for run in dict.fromkeys([ranked[0], ranked[len(ranked) // 2]]):
        flops = example_flops[run]
        batch = max(2, min(run.batch_size, int(3e10 / max(flops, 1)) if device.type == "cpu" else run.batch_size))
        points.append(
            (
                batch * flops,
                _step_seconds(replace(run, batch_size=batch, pretrained=False, randaugment=0), data_dir, device),
            )
        )
    (small, quick), (large, slow) = min(points), max(points)
    slope = (slow - quick) / (large - small) if large > 2 * small and slow > quick else slow / max(large, 1)
    slope = min(slope, slow / max(large, 1))
    found = []
    for run, (flops, parameters) in counts.items():
        examples = run.max_epochs * _train_size(run, data_dir)
        seconds = examples * ((slow - slope * large) / run.batch_size + slope * flops)
        found.append(
            Cost(examples * flops, seconds, RECORD_BYTES + 4 * parameters * keep_weights * (1 + len(run.save_epochs)))
        )
    return found


def flops_of(run: RunSpec, data_dir: str | None) -> float:
    """Of training to `max_epochs`."""
    return counted(_network_of(run), data_dir)[0] * run.max_epochs * _train_size(run, data_dir)


def measuring_flops(run: RunSpec, names: list[str], data_dir: str | None) -> float:
    """Of the passes over the data, and of the dearer default measures among `names`. Others are not counted."""
    size, is_noisy = _train_size(run, data_dir), bool(run.dropout or run.stochastic or run.regularizer != "none")
    forward_passes = {
        "v_minimality": DRAWS * size * is_noisy,
        "gap_score": min(MOST_EXAMPLES, MOST_COPIES * size),
        "sharpness": SHARPNESS_PASSES,
    }
    examples = size + min(size, USUAL_TEST_SIZE) + sum(forward_passes.get(name, 0) for name in names)
    schedule, probing = Schedule.of("fast", size), Probing()
    weights = sum(inputs * outputs for inputs, outputs in pairwise([run.z_dim or 128, *probing.family.hidden]))
    probes = 6 * weights * size * schedule.epochs * probing.repeats * USUAL_DIGITS * ("v_minimality" in names)
    return examples * counted(_network_of(run), data_dir)[0] / 3 + probes


def _train_size(run: RunSpec, data_dir: str | None) -> int:
    return run.train_size or _dimensions(_network_of(run), data_dir)[2]


@cache
def counted(spec: RunSpec, data_dir: str | None) -> tuple[float, int]:
    """The FLOPs of a training step for one example, as three forward passes, and the number of parameters."""
    shape, classes, _ = _dimensions(spec, data_dir)
    what = f"{spec.architecture} cannot take inputs of shape {shape}"
    with explained(what, "Set input_size or architecture.", *UNBUILDABLE):
        model = skeleton(spec.architecture, **spec.model_args(classes, shape)).to("meta").train()
        with FlopCounterMode(display=False) as counter:
            model(torch.empty(2, *shape, device="meta"))
    return 3 * counter.get_total_flops() / 2, sum(weight.numel() for weight in model.parameters())


def _network_of(run: RunSpec) -> RunSpec:
    names = ("data", "input_size", "architecture", "width", "depth", "z_dim", "head_width", "head_depth")
    return RunSpec(**{name: getattr(run, name) for name in names})


@cache
def _dimensions(spec: RunSpec, data_dir: str | None) -> tuple[tuple[int, ...], int, int]:
    if spec.data in NAMED:
        named = NAMED[spec.data]
        return (named.shape[0], *(spec.input_size or side for side in named.shape[1:])), named.classes, named.train_size
    data = data_for(spec, data_dir)
    return tuple(data.train.inputs(torch.arange(1)).shape[1:]), len(data.class_names), len(data.train)


def _step_seconds(run: RunSpec, data_dir: str | None, device: torch.device) -> float:
    shape, classes, _ = _dimensions(_network_of(run), data_dir)
    count = max(run.batch_size, classes)
    with seeded("timing"):
        split = Split.of(ArraySource(torch.randn(count, *shape)), torch.arange(count) % classes)
        try:
            trainer = Trainer(run, Data("noise", split, None, tuple(map(str, range(classes)))), device)
            batch = next(trainer.feed.epoch(run.batch_size))
            times: list[float] = []
            while len(times) < 2 or (len(times) < 6 and sum(times) < TIMED_SECONDS):
                started = time.perf_counter()
                trainer.step(*batch)
                synchronize(device)
                times.append(time.perf_counter() - started)
        except (RuntimeError, MemoryError) as error:
            if is_machine_fault(error):
                raise
            # The run itself will record what is wrong with it.
            return 0.0
    return min(times)
