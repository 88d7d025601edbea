"""The zoo's trainer against a plain DataLoader loop, two workers against one, and the cost of `jiang`."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.meters import command, image_data, metered
from vprobe.data.reader import DataReader
from vprobe.inputs.preprocess import NORMALIZATIONS
from vprobe.models.architectures import build
from vprobe.models.networks import Dropout
from vprobe.runtime.devices import choose_device
from vprobe.runtime.progress import duration
from vprobe.text_table import Table
from zoo.cost import flops_and_parameters
from zoo.grid import load_grid
from zoo.spec import RunSpec
from zoo.training import Trainer

CASES = {
    "nin, 16 wide": (RunSpec(width=16, depth=2, z_dim=32, dropout=0.25), 1920),
    "nin, 16 wide, crops and flips": (
        RunSpec(width=16, depth=2, z_dim=32, dropout=0.25, augmentation="crop-flip"),
        1920,
    ),
    "mlp, 256 wide": (RunSpec(architecture="mlp", width=256, depth=2, z_dim=32), 3840),
    "nin, 192 wide (the smallest of jiang)": (RunSpec(width=192, depth=2, z_dim=32, dropout=0.25), 192),
}
WORKER_GRID = """data = "digits"
architecture = "nin"
width = 32
max_epochs = 60
stop_loss = 0
[sweep]
seed = [0, 1, 2, 3]
"""


class Pictures(Dataset[tuple[Tensor, int]]):
    """What torchvision's CIFAR10 does for each example."""

    def __init__(self, images: Tensor, augment: bool) -> None:
        changes = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()] * augment
        self.transform = transforms.Compose(
            [*changes, transforms.ToTensor(), transforms.Normalize(*NORMALIZATIONS["cifar10"])]
        )
        self.images = images.permute(0, 2, 3, 1).contiguous().numpy()

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), index % 10


def plain_epoch(spec: RunSpec, images: Tensor) -> Any:
    device = choose_device()
    model = build(spec.architecture, **spec.model_args(10, (3, 32, 32))).to(device)
    for name, module in list(model.named_modules()):
        if isinstance(module, Dropout):
            model.set_submodule(name, nn.Dropout(module.p))
    optimizer = torch.optim.Adam(model.parameters())
    loader = DataLoader(Pictures(images, spec.augmentation != "none"), spec.batch_size, shuffle=True)

    def epoch() -> None:
        for x, y in loader:
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
            loss.item()

    return epoch


def run(**_: object) -> Iterator[Table]:
    rows, ours = [], 0.0
    for name, (spec, count) in CASES.items():
        images = torch.randint(256, (count, 3, 32, 32), dtype=torch.uint8)
        data = image_data(images, torch.arange(count) % 10)
        epochs = plain_epoch(spec, images), Trainer(spec, data, choose_device()).train_epoch
        times = [[metered(epoch).seconds for epoch in epochs] for _ in range(3)]
        plain, ours = (count / min(column) for column in zip(*times, strict=True))
        rows.append([name, f"{plain:.0f}", f"{ours:.0f}", f"{ours / plain:.2f}"])
    rate = ours * flops_and_parameters(spec, DataReader())[0]
    jiang = [RunSpec(width=run.width, depth=run.depth, z_dim=run.z_dim) for run in load_grid("jiang").runs]
    flops = sum(flops_and_parameters(network, DataReader())[0] for network in jiang) * 50_000 * 300
    note = (
        f"The last row is {rate / 1e9:.0f} GFLOP/s. The jiang grid is {flops:.2e} FLOP if no run stops early: "
        f"an estimated {duration(flops / rate)} at that rate."
    )
    yield Table(
        "Training on 32-pixel images, in images a second", ["network", "plain loop", "zoo", "ratio"], rows, [note]
    )
    yield _workers()


def _workers() -> Table:
    """The last case shares nothing but the machine, so it shows what the machine itself allows."""
    with tempfile.TemporaryDirectory() as name:
        grid = Path(name) / "grid.toml"
        grid.write_text(WORKER_GRID)

        def sweep(out: str, *more: object) -> float:
            return command(
                "zoo", "train", "--grid", grid, "--no-measure", "--out", Path(name) / out, *more, threads=1
            ).seconds

        one, two = sweep("one"), sweep("two", "--workers", 2)
        started = time.perf_counter()
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda index: sweep(f"shard{index}", "--shard", f"{index}/2"), range(2)))
        cases = {
            "one worker": one,
            "--workers 2": two,
            "two separate commands, half each": time.perf_counter() - started,
        }
        spans = [_training_span(Path(name) / out) for out in ("one", "two")] + [
            max(_training_span(Path(name) / f"shard{i}") for i in (0, 1))
        ]
    rows = [
        [case, f"{s:.1f}", f"{one / s:.2f}", f"{span:.1f}", f"{spans[0] / span:.2f}"]
        for (case, s), span in zip(cases.items(), spans, strict=True)
    ]
    return Table(
        "Four runs, one thread a worker", ["", "seconds", "speed-up", "seconds after start-up", "speed-up"], rows
    )


def _training_span(out: Path) -> float:
    """From the first run's first epoch to the last run's record."""
    files = list(out.glob("*/checkpoint.pt"))
    begun = min(file.stat().st_mtime - torch.load(file, weights_only=True)["run"]["seconds"] for file in files)
    return float(max(file.with_name("record.json").stat().st_mtime for file in files) - begun)
