"""`vprobe measure` on the public ResNet-20 and CIFAR-10, in units of one plain forward pass over the training set."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.meters import command, plain_pass
from vprobe.pipeline.on_disk import OnDisk
from vprobe.pipeline.request import Request
from vprobe.records import Record
from vprobe.runtime.table import Table


def run(shared: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    path = f"{shared}/checkpoints/resnet20-12fca82f.th"
    loaded = OnDisk(path, Request(data="cifar10", normalize="imagenet")).loaded
    assert loaded.model is not None
    inputs = loaded.data.train.inputs(torch.arange(len(loaded.data.train)))
    passes = [plain_pass(loaded.model, inputs, size) for size in (256, 32)]

    def row(name: str, seconds: float, remark: str = "") -> list[str]:
        return [name, f"{seconds:.1f}", *(f"{seconds / one_pass:.2f}" for one_pass in passes), remark]

    rows = [row("one plain pass, in batches of 256", passes[0]), row("the same in batches of 32", passes[1])]
    for label, more in (("the command", []), ("the command with --quick", ["--quick"])):
        with tempfile.TemporaryDirectory() as out:
            found = command("measure", path, "--data", "cifar10", "--normalize", "imagenet", "--out", out, *more)
            measures = Record.load(next(Path(out).glob("*.json"))).measures
        rows.append(row(label, found.seconds, f"{found.megabytes:.0f} MB"))
        for name, estimate in {} if more else measures.items():
            rows.append(row(f"of which {name}", estimate.seconds or 0, " ".join(estimate.cells()).strip()))
    note = "The commands include start-up, their own pass over the training images, and 10,000 test images."
    yield Table("ResNet-20 on CIFAR-10", ["", "seconds", "passes of 256", "passes of 32", ""], rows, [note])
