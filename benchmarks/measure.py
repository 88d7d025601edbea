"""`vprobe measure` on the public ResNet-20 and CIFAR-10, in units of one plain forward pass over the training set."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import torch

from benchmarks.meters import command, metered
from vprobe.batch import Opened, Request
from vprobe.checkpoints.recognition import candidates
from vprobe.records import Record
from vprobe.report.markup import Table


def run(shared: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    path = f"{shared}/checkpoints/resnet20-12fca82f.th"
    opened = Opened(path, Request(data="cifar10", normalize="imagenet"))
    assert opened.checkpoint is not None
    model = candidates(opened.checkpoint)[0].model.to(opened.device)
    batches = list(opened.prepared[1].train.batches(256, opened.device))
    batches = [batch.contiguous() for batch in batches]
    with torch.no_grad():
        model(batches[0])
        one_pass = metered(lambda: [model(batch) for batch in batches]).seconds
    rows = [["one plain forward pass, batches of 256", f"{one_pass:.1f}", "1.00", ""]]
    for label, more in (("measure", []), ("measure --quick", ["--quick"])):
        with tempfile.TemporaryDirectory() as out:
            found = command(
                "measure",
                path,
                "--data",
                "cifar10",
                "--arch",
                "resnet20",
                "--normalize",
                "imagenet",
                "--out",
                out,
                *more,
            )
            click.echo(f"```\n{found.result.partition('Record:')[0].strip()}\n```\n")
            without = found.seconds - (Record.load(next(Path(out).glob("*.json"))).measures["gap_score"].seconds or 0)
        rows.append([label, f"{found.seconds:.1f}", f"{found.seconds / one_pass:.2f}", f"{found.megabytes:.0f}"])
        rows.append([f"{label}, less gap_score", f"{without:.1f}", f"{without / one_pass:.2f}", ""])
    note = "The commands' times include start-up, loading, the training set's own pass and the 10,000 test images."
    yield Table("ResNet-20 on CIFAR-10", ["", "seconds", "forward passes", "peak MB"], rows, [note])
