"""All that a GPU is for, in under ten minutes and with no data: the measures, the probes and the zoo's trainer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

import vprobe
from benchmarks import probes
from benchmarks.meters import as_tensor, made_up_pictures, metered
from vprobe.data.reader import DataReader
from vprobe.pipeline.in_memory import HeldData
from vprobe.runtime.devices import choose_device
from vprobe.text_table import Table
from zoo.cost import flops_and_parameters
from zoo.spec import RunSpec
from zoo.training import Trainer

EXAMPLES, TEXTBOOK_EPOCHS = 10_000, 3
JIANG = {
    "the smallest of jiang": RunSpec(width=192, depth=2, z_dim=32, batch_size=32),
    "the largest": RunSpec(width=768, depth=8, z_dim=512, dropout=0.25, batch_size=128),
}


def run(**_: object) -> Iterator[Table]:
    if choose_device().type != "cuda":
        yield Table("On a GPU", ["seconds"], [], ["Not run: there is no GPU."])
        return
    yield default_measures(RunSpec(architecture="resnet20", batch_size=256), EXAMPLES)
    z, labels = probes.gaussian()
    yield probes.compared("Probes on Gaussian features", z, labels, probes.textbook_loops(z, labels, TEXTBOOK_EPOCHS))
    yield training(JIANG, EXAMPLES)


def default_measures(spec: RunSpec, examples: int) -> Table:
    """The network is first trained a little, since sharpness means nothing at chance."""
    data = made_up_pictures(examples)
    trainer = Trainer(replace(spec, max_epochs=3), data, choose_device())
    while trainer.epochs < 3:
        trainer.train_epoch()
    held = HeldData((as_tensor(data.train, trainer.preprocess), data.train.labels))
    measure = partial(vprobe.measure, trainer.model, held)
    measure(device="cuda")  # It loads the kernels, and makes the stand-ins and their check, which both runs then share.
    cpu, gpu = (metered(partial(measure, device=device)) for device in ("cpu", "cuda"))
    rows = [["the whole call", "", "", *_times(cpu.seconds, gpu.seconds)]]
    for name, on_cpu in cpu.result.measures.items():
        on_gpu = gpu.result.measures[name]
        values = (" ".join(estimate.cells()).strip() for estimate in (on_cpu, on_gpu))
        rows.append([name, *values, *_times(on_cpu.seconds, on_gpu.seconds)])
    header = ["", "CPU's value", "GPU's value", "CPU seconds", "GPU seconds", "speed-up"]
    title = f"Every default measure on {spec.architecture} and {examples:,} images"
    return Table(title, header, rows, [f"The GPU's peak: {gpu.megabytes:.0f} MB."])


def _times(on_cpu: float, on_gpu: float) -> list[str]:
    return [f"{on_cpu:.2f}", f"{on_gpu:.2f}", f"{on_cpu / on_gpu:.1f}"]


def training(runs: dict[str, RunSpec], examples: int) -> Table:
    """The first epoch has the compiling, and the rate is that of the better of the next two."""
    rows = []
    for name, spec in runs.items():
        trainer = Trainer(replace(spec, max_epochs=10_000), made_up_pictures(examples), choose_device())
        first, *later = (metered(trainer.train_epoch).seconds for _ in range(3))
        rate = examples / min(later)
        tflops = rate * flops_and_parameters(spec, DataReader())[0] / 1e12
        rows.append([name, trainer.run_info().precision, f"{first:.1f}", f"{rate:.0f}", f"{tflops:.1f}"])
        del trainer
        torch.cuda.empty_cache()
    return Table("Training", ["run", "precision", "first epoch, seconds", "images a second", "TFLOP/s"], rows)
