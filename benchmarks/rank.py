"""`rank` on the 28 public CIFAR-10 checkpoints and `measure` on ResNet-20, beside another commit."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.meters import Metered, command, source_of
from vprobe.text_table import Table

SMALL_MODEL, RESNET_20 = "atreides-k", "akamaster/resnet20-12fca82f.th"


def run(shared: str, against: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        now, then = (
            _runs(Path(shared).resolve(), folder / title, source)
            for title, source in (("now", None), ("then", source_of(against, folder / "source")))
        )
    rows = [[title, *_cells(now[title]), *_cells(then[title])] for title in now]
    yield Table("The public CIFAR-10 models", ["", "seconds", "peak MB", f"seconds at {against}", "peak MB"], rows)


def _runs(shared: Path, folder: Path, source: Path | None) -> dict[str, Metered]:
    vprobe, models = partial(command, source=source, VPROBE_CACHE_DIR=f"{folder}/cache"), folder / "models"
    vprobe("zoo", "fetch", "public-cifar10", "--from", shared, "--out", models)
    small = min((models / SMALL_MODEL).rglob("*.pt*"), key=lambda file: (file.suffix == ".yaml", file.stat().st_size))
    return {
        "rank on one small model, which stores the self-check": vprobe("rank", small, "--json"),
        "rank on all 28": vprobe("rank", models, "--json"),
        "the same again": vprobe("rank", models, "--json"),
        "measure on ResNet-20": vprobe("measure", models / RESNET_20, "--out", folder / "records"),
    }


def _cells(found: Metered) -> list[str]:
    return [f"{found.seconds:.0f}", f"{found.megabytes:.0f}"]
