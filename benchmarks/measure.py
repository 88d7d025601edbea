"""`vprobe measure` on the public ResNet-20 and CIFAR-10, in units of one plain forward pass over the training set."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import torch

import vprobe
from benchmarks.meters import command, metered
from vprobe.checkpoints.recognition import candidates
from vprobe.pipeline.on_disk import OnDisk
from vprobe.pipeline.request import Request
from vprobe.records import Record
from vprobe.runtime.names import DEFAULTS
from vprobe.runtime.table import Table


def run(shared: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    path = f"{shared}/checkpoints/resnet20-12fca82f.th"
    measurement = OnDisk(path, Request(data="cifar10", normalize="imagenet"))
    model = candidates(measurement.checkpoint)[0].model.to(measurement.device)
    batches = [batch.values.contiguous() for batch in measurement.loaded.data.train.batches(256, measurement.device)]
    with torch.no_grad():
        model(batches[0])
        one_pass = metered(lambda: [model(batch) for batch in batches]).seconds
    rows = [["one plain forward pass, batches of 256", f"{one_pass:.1f}", "1.00", ""]]
    line = ["measure", path, "--data", "cifar10", "--arch", "resnet20", "--normalize", "imagenet"]
    for label, more in (("the command", []), ("the command with --quick", ["--quick"])):
        with tempfile.TemporaryDirectory() as out:
            found = command(*line, "--out", out, *more)
            click.echo(f"```\n{found.result.partition('Record:')[0].strip()}\n```\n")
            without = found.seconds - (Record.load(next(Path(out).glob("*.json"))).measures["gap_score"].seconds or 0)
        rows.append([label, f"{found.seconds:.1f}", f"{found.seconds / one_pass:.2f}", f"{found.megabytes:.0f}"])
        rows.append([f"{label}, less gap_score", f"{without:.1f}", f"{without / one_pass:.2f}", ""])
    five = [name for name in DEFAULTS if name != "gap_score"]
    alone = metered(lambda: vprobe.measure(model, measurement.loaded.data.train, measures=five, quick=True)).seconds
    rows.append(["quick V-minimality and baselines, in Python", f"{alone:.1f}", f"{alone / one_pass:.2f}", ""])
    note = "Every row has its own pass over its training examples. The commands add start-up and 10,000 test images."
    yield Table("ResNet-20 on CIFAR-10", ["", "seconds", "forward passes", "peak MB"], rows, [note])
