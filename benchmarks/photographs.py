"""`rank`, `assess` and `measure` on JPEGs of 224 pixels, beside a plain forward pass."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import timm
import torch

from benchmarks import photograph_files as files
from benchmarks.meters import Metered, command, metered
from vprobe.text_table import Table

FEW, MANY = 3000, 30_000
FLAGS = ("--model", f"{files.__file__}:tiny", "--input-size", files.SIDE, "--normalize", "half", "--json")


def run(**_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, many = (files.write_photographs(folder / str(count), count) for count in (FEW, MANY))
        checkpoint = files.write_tiny_network(few, folder / "tiny.pt")

        def cold(verb: str, data: Path, *more: object) -> Metered:
            with tempfile.TemporaryDirectory() as cache:
                return command(verb, checkpoint, "--data", data, *FLAGS, *more, VPROBE_CACHE_DIR=cache)

        # The two short runs take turns, so that a shared machine's slow spells fall on both alike.
        turns = [(metered(lambda: plain_pass(few)), cold("rank", few)) for _ in range(3)]
        one_pass, ranking = (sorted(runs, key=lambda run: run.seconds)[1] for runs in zip(*turns, strict=True))
        runs = {
            f"rank, {FEW:,} files": ranking,
            f"rank, {MANY:,} files": cold("rank", many),
            f"assess, {FEW:,} files": cold("assess", few),
            f"measure, {FEW:,} files": cold("measure", few, "--out", folder / "records"),
        }
    rows = [[f"one pass of MobileNetV3-small, {FEW:,} files", *_times(one_pass, one_pass), ""]]
    rows += [[title, *_times(found, one_pass), f"{found.megabytes:.0f}"] for title, found in runs.items()]
    note = "A network of three convolutions, with an empty cache. The commands include start-up, and the pass does not."
    yield Table(
        "Photographs of 224 pixels",
        ["", "seconds", "passes", "CPU-seconds", "passes", "peak MB"],
        rows,
        [note, "The first two rows are medians of three."],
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
