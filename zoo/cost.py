"""A run's cost in FLOPs, and this machine's seconds for a FLOP. A named set's data is not needed."""

import time
from dataclasses import replace
from functools import cache
from itertools import pairwise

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
from vprobe.measures.v_information import DRAWS
from vprobe.probes.information import Probing
from vprobe.probes.schedule import Schedule
from vprobe.runtime.hardware import synchronize
from vprobe.runtime.randomness import seeded
from vprobe.standins.making import MOST_COPIES
from vprobe.standins.sampling import MOST_STAND_INS
from zoo.feed import preprocess_for, raw_data
from zoo.spec import RunSpec
from zoo.training import Trainer

SHARPNESS_PASSES, USUAL_TEST_SIZE, USUAL_DIGITS = 22_000, 10_000, 4
TIMED_STEPS, MOST_FLOPS_TIMED_ON_CPU = 3, 3e10


def flops_and_parameters(run: RunSpec, reader: DataReader) -> tuple[float, int]:
    """The FLOPs of a training step for one example, as three forward passes, and the number of parameters."""
    names = ("architecture", "width", "depth", "z_dim", "head_width", "head_depth")
    shape, classes, _ = _dimensions(run, reader)
    return _count(RunSpec(**{name: getattr(run, name) for name in names}), shape, classes)


def training_flops(run: RunSpec, reader: DataReader) -> float:
    """The FLOPs of training a run to `max_epochs`."""
    return flops_and_parameters(run, reader)[0] * run.max_epochs * _train_size(run, reader)


def measuring_flops(run: RunSpec, names: list[str], reader: DataReader) -> float:
    """The FLOPs of measuring a run: the passes over its data, and the dearer default measures among `names`."""
    size = _train_size(run, reader)
    is_noisy = run.dropout or run.stochastic or run.regularizer != "none"
    passes = {
        "v_minimality": DRAWS * size if is_noisy else 0,
        "gap_score": min(MOST_STAND_INS, MOST_COPIES * size),
        "sharpness": SHARPNESS_PASSES,
    }
    examples = size + min(size, USUAL_TEST_SIZE) + sum(passes.get(name, 0) for name in names)
    flops = examples * flops_and_parameters(run, reader)[0] / 3
    if "v_minimality" in names:
        probing = Probing()
        weights = sum(inputs * outputs for inputs, outputs in pairwise([run.z_dim or 128, *probing.family.hidden]))
        flops += 6 * weights * size * Schedule.of("fast", size).epochs * probing.repeats * USUAL_DIGITS
    return flops


def seconds_per_flop(run: RunSpec, reader: DataReader, device: torch.device) -> float:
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
