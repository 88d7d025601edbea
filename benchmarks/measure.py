"""`vprobe measure` on the public ResNet-20 and CIFAR-10, in units of one plain forward pass over the training set."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.meters import ABOUT_MEDIANS, command, medians, on_cifar, plain_pass
from vprobe.data.reader import DataReader
from vprobe.plans.loading import PlanFiles
from vprobe.plans.resolving import resolve
from vprobe.records.record import Record
from vprobe.text_table import Table


def run(shared: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    path = f"{shared}/checkpoints/resnet20-12fca82f.th"
    subject = on_cifar(path, normalize="imagenet").subject
    inputs = subject.tensors.read(torch.arange(len(subject))).values
    records: dict[bool, list[Record]] = {False: [], True: []}
    megabytes: dict[bool, float] = {}

    def measure(quick: bool) -> float:
        with tempfile.TemporaryDirectory() as out:
            flags = ["--normalize", "imagenet", "--out", out, *["--quick"] * quick]
            found = command("measure", path, "--data", "cifar10", *flags)
            records[quick].append(Record.load(next(Path(out).glob("*.json"))))
        megabytes[quick] = found.megabytes
        return found.seconds

    [plan] = resolve(path, "cifar10", {"normalize": "imagenet"})
    model = PlanFiles(plan, DataReader()).candidates[0].model
    plain = [partial(plain_pass, model, inputs, size) for size in (256, 32)]
    whole, *passes, quick = medians(partial(measure, quick=False), *plain, partial(measure, quick=True))

    def row(name: str, seconds: float, remark: str = "") -> list[str]:
        return [name, f"{seconds:.1f}", *(f"{seconds / one_pass:.2f}" for one_pass in passes), remark]

    rows = [row("one plain pass, in batches of 256", passes[0]), row("the same in batches of 32", passes[1])]
    rows.append(row("the command", whole, f"{megabytes[False]:.0f} MB"))
    for name, estimate in records[False][0].measures.items():
        seconds = median(record.measures[name].seconds or 0 for record in records[False])
        rows.append(row(f"of which {name}", seconds, " ".join(estimate.cells()).strip()))
    rows.append(row("the command with --quick", quick, f"{megabytes[True]:.0f} MB"))
    note = "The commands include start-up, their own pass over the training images, and 10,000 test images."
    yield Table(
        "ResNet-20 on CIFAR-10", ["", "seconds", "passes of 256", "passes of 32", ""], rows, [note, ABOUT_MEDIANS]
    )
