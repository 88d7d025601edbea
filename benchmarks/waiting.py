"""What a user waits for: the start of a command, and a fine-tuning run's checkpoints with no word on their inputs."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from benchmarks.meters import ABOUT_MEDIANS, as_tensor, command, medians, metered, plain_pass
from vprobe.data.examples import Examples
from vprobe.data.named import load_named
from vprobe.inputs.preprocess import NORMALIZATIONS, Preprocess
from vprobe.records.record import Record
from vprobe.standins.making import MOST_COPIES
from vprobe.text_table import Table

IMAGES, CHECKPOINTS, SIDES = 300, 8, (32, 64)
# All that `measure` and `rank` import for a model of timm's, in the way that they import it.
MEASURE_IMPORTS = """
from vprobe.cli.measure import started
with started():
    import vprobe.pipeline.from_files, pydantic.main
    vprobe.models.architectures.qualified("resnet18")
"""
RANK_IMPORTS = "import vprobe.cli.rank, vprobe.pipeline.rank, pydantic.main"


def run(shared: str, **_: object) -> Iterator[Table]:
    """CIFAR-10 is read from $VPROBE_DATA_DIR, and ResNet-18's ImageNet weights come from the Hugging Face Hub."""
    with tempfile.TemporaryDirectory() as name:
        images = load_named("cifar10", None).train.take(torch.arange(IMAGES))
        save_images(images, Path(name, "images"))
        rows = [_ranking(images, Path(name), side) for side in SIDES]
        yield _starts(f"{shared}/checkpoints/resnet20-12fca82f.th", f"{name}/{SIDES[0]}/epoch-1.pt")
    header = ["trained at", "size and normalization", "seconds", "plain passes, seconds"]
    header += ["ratio beyond import timm", "ratio beyond vprobe's imports"]
    yield Table(f"measure and rank on {CHECKPOINTS} epochs of a ResNet-18, fine-tuned on {IMAGES} files", header, rows)


def _starts(resnet20: str, resnet18: str) -> Table:
    measure = ["-m", "vprobe", "measure", resnet20, "--data"]
    lines = {
        'python -c "import torch"': ["-c", "import torch"],
        "inspect, on the public ResNet-20": ["-m", "vprobe", "inspect", resnet20],
        "inspect, on timm's ResNet-18": ["-m", "vprobe", "inspect", resnet18],
        "an unknown measure": [*measure, "cifar10", "--measures", "sharpnes"],
        "an unknown architecture": [*measure, "cifar10", "--arch", "resnet19"],
        "an unknown data set": [*measure, "cifar11"],
    }
    times = medians(*(partial(_python, *arguments) for arguments in lines.values()))
    rows = [[name, f"{took:.2f}", f"{took / times[0]:.2f}"] for name, took in zip(lines, times, strict=True)]
    rows.append(["measure's first line in a log", f"{_first_line(*measure, 'cifar10'):.2f}", ""])
    return Table("Starting", ["", "seconds", "ratio"], rows, [ABOUT_MEDIANS])


def _python(*arguments: str) -> float:
    """A command may end in a usage error, which has status 2."""
    run = metered(partial(subprocess.run, [sys.executable, *arguments], capture_output=True))
    if run.result.returncode not in (0, 2):
        raise RuntimeError(run.result.stderr.decode())
    return run.seconds


def _first_line(*arguments: str) -> float:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        process.stderr.readline()
        process.kill()
        return time.perf_counter() - started


def _ranking(images: Examples, folder: Path, side: int) -> list[str]:
    inputs = as_tensor(images, Preprocess(size=side).normalized(NORMALIZATIONS["imagenet"]))
    checkpoints, out = folder / str(side), folder / f"out-{side}"
    model = fine_tune(inputs, images.labels, checkpoints)
    # The score runs a model on the training set, and on so many stand-ins for each of its images.
    needed = inputs.repeat(1 + MOST_COPIES, 1, 1, 1)

    def measure_and_rank() -> float:
        shutil.rmtree(out, ignore_errors=True)
        measuring = command(
            "measure", checkpoints, "--data", folder / "images", "--measures", "gap_score", "--out", out
        )
        return measuring.seconds + command("rank", out).seconds

    seconds, passes, *starts = medians(
        measure_and_rank,
        lambda: min(sum(plain_pass(model, needed, size) for _ in range(CHECKPOINTS)) for size in (32, 256)),
        lambda: _python("-c", "import timm"),
        lambda: _python("-c", MEASURE_IMPORTS) + _python("-c", RANK_IMPORTS),
    )
    chosen = [Record.load(file).data.preprocess or {} for file in out.glob("*.json")]
    right = sum((each["size"], tuple(each["mean"])) == (side, NORMALIZATIONS["imagenet"][0]) for each in chosen)
    ratios = (f"{(seconds - start) / passes:.2f} (beyond {start:.1f} s)" for start in starts)
    return [f"{side} pixels", f"right on {right} of {CHECKPOINTS}", f"{seconds:.1f}", f"{passes:.1f}", *ratios]


def save_images(images: Examples, folder: Path) -> None:
    pixels = as_tensor(images).mul(255).round().byte()
    for index, (image, label) in enumerate(zip(pixels, images.labels, strict=True)):
        (place := folder / "train" / str(int(label))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(place / f"{index}.png")


def fine_tune(inputs: torch.Tensor, labels: torch.Tensor, folder: Path) -> nn.Module:
    """Each epoch's weights are saved alone, as a plain loop would save them."""
    folder.mkdir()
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, fused=True)
    for epoch in range(1, CHECKPOINTS + 1):
        for rows in torch.randperm(len(inputs)).split(15):
            optimizer.zero_grad()
            functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            optimizer.step()
        torch.save(model.state_dict(), folder / f"epoch-{epoch}.pt")
    return model.eval()
