"""`rank`, `assess` and `measure` on JPEGs of 224 pixels, beside a plain forward pass and beside another commit."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import timm
import torch

from benchmarks import photograph_files as files
from benchmarks.meters import Metered, command, metered, source_of
from vprobe.text_table import Table

FEW, MANY = 3000, 30_000
FLAGS = ("--model", f"{files.__file__}:tiny", "--input-size", files.SIDE, "--normalize", "half", "--json")


def run(against: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, many = (files.write_photographs(folder / str(count), count) for count in (FEW, MANY))
        checkpoint = files.write_tiny_network(few, folder / "tiny.pt")
        one_pass = metered(lambda: plain_pass(few))
        old = source_of(against, folder / "old")

        def row(title: str, verb: str, data: Path, *more: object, source: Path | None = None) -> list[str]:
            with tempfile.TemporaryDirectory() as cache:
                found = command(verb, checkpoint, "--data", data, *FLAGS, *more, source=source, VPROBE_CACHE_DIR=cache)
            return [title, *_times(found, one_pass), f"{found.megabytes:.0f}"]

        rows = [
            [f"one pass of MobileNetV3-small, {FEW:,} files", *_times(one_pass, one_pass), ""],
            row(f"rank, {FEW:,} files", "rank", few),
            row(f"rank, {MANY:,} files", "rank", many),
            row(f"rank at {against}, {FEW:,} files", "rank", few, source=old),
            row(f"assess, {FEW:,} files", "assess", few),
            row(f"measure, {FEW:,} files", "measure", few, "--out", folder / "records"),
        ]
    note = "A network of three convolutions, with an empty cache. The commands include start-up, and the pass does not."
    yield Table(
        "Photographs of 224 pixels", ["", "seconds", "passes", "CPU-seconds", "passes", "peak MB"], rows, [note]
    )


def _times(found: Metered, one_pass: Metered) -> list[str]:
    pairs = (found.seconds, one_pass.seconds), (found.cpu_seconds, one_pass.cpu_seconds)
    return [cell for own, unit in pairs for cell in (f"{own:.1f}", f"{own / unit:.2f}")]


@torch.no_grad()
def plain_pass(folder: Path) -> None:
    """What a user would write to run MobileNetV3-small over the files."""
    model = timm.create_model("mobilenetv3_small_100").eval()
    for images, _ in files.batches_of(folder):
        model(images)
