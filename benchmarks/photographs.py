"""`rank`, `assess` and `measure` on JPEGs of 224 pixels, beside a plain forward pass and beside another commit."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import timm
import torch

from benchmarks import photograph_files as files
from benchmarks.meters import command, metered
from vprobe.text_table import Table

FEW, MANY = 3000, 30_000
FLAGS = ("--model", f"{files.__file__}:tiny", "--input-size", files.SIDE, "--normalize", "half", "--json")


def run(against: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, many = (files.write_photographs(folder / str(count), count) for count in (FEW, MANY))
        checkpoint = files.write_tiny_network(few, folder / "tiny.pt")
        one_pass = metered(lambda: plain_pass(few)).seconds
        old = _source_of(against, folder / "old")
        runs = {
            f"rank, {FEW:,} files": (None, "rank", few),
            f"rank, {MANY:,} files": (None, "rank", many),
            f"rank at {against}, {FEW:,} files": (old, "rank", few),
            f"assess, {FEW:,} files": (None, "assess", few),
            f"measure, {FEW:,} files": (None, "measure", few, "--out", folder / "records"),
        }
        rows = [[f"one pass of MobileNetV3-small, {FEW:,} files", f"{one_pass:.1f}", "1.0", ""]]
        for title, (source, verb, data, *more) in runs.items():
            with tempfile.TemporaryDirectory() as cache:
                line = verb, checkpoint, "--data", data, *FLAGS, *more
                found = command(*line, source=source, VPROBE_CACHE_DIR=cache)
            rows.append([title, f"{found.seconds:.1f}", f"{found.seconds / one_pass:.1f}", f"{found.megabytes:.0f}"])
    note = "A network of three convolutions, with an empty cache. The commands include start-up, and the pass does not."
    yield Table("Photographs of 224 pixels", ["", "seconds", "passes", "peak MB"], rows, [note])


@torch.no_grad()
def plain_pass(folder: Path) -> None:
    """What a user would write to run MobileNetV3-small over the files."""
    model = timm.create_model("mobilenetv3_small_100").eval()
    for images, _ in files.batches_of(folder):
        model(images)


def _source_of(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit, "vprobe", "zoo"], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
