"""`rank` on the 28 public CIFAR-10 checkpoints and `measure` on ResNet-20."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.meters import Metered, command
from vprobe.text_table import Table

SMALL_MODEL, RESNET_20 = "atreides-k", "akamaster/resnet20-12fca82f.th"


def run(shared: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    with tempfile.TemporaryDirectory() as name:
        runs = _runs(Path(shared).resolve(), Path(name))
    rows = [[title, f"{found.seconds:.0f}", f"{found.megabytes:.0f}"] for title, found in runs.items()]
    yield Table("The public CIFAR-10 models", ["", "seconds", "peak MB"], rows)


def _runs(shared: Path, folder: Path) -> dict[str, Metered]:
    vprobe, models = partial(command, VPROBE_CACHE_DIR=f"{folder}/cache"), folder / "models"
    vprobe("zoo", "fetch", "public-cifar10", "--from", shared, "--out", models)
    small = min((models / SMALL_MODEL).rglob("*.pt*"), key=lambda file: (file.suffix == ".yaml", file.stat().st_size))
    return {
        "rank on one small model, which stores the self-check": vprobe("rank", small, "--json"),
        "rank on all 28": vprobe("rank", models, "--json"),
        "the same again": vprobe("rank", models, "--json"),
        "measure on ResNet-20": vprobe("measure", models / RESNET_20, "--out", folder / "records"),
    }
