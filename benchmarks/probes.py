"""The time that probes need to find as much as a textbook loop: one estimate, of four probes on 50,000 examples."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import vprobe
from benchmarks.meters import Metered, metered, on_cifar
from vprobe.probes.nuisances import class_means, surprise
from vprobe.runtime.devices import choose_device
from vprobe.runtime.hardware import has_bfloat16
from vprobe.text_table import Table

EXAMPLES, SIZE, CLASSES, EPOCHS = 50_000, 64, 10, 100
DEFAULT_EPOCHS, MOST_EPOCHS = 12, 100


def textbook(z: Tensor, target: Tensor, epochs: int, loader: bool) -> Tensor:
    """The paper's protocol, one probe at a time; each example's loss."""
    layers = nn.Linear(z.shape[1], 128), nn.LeakyReLU(), nn.Linear(128, 128), nn.LeakyReLU(), nn.Linear(128, CLASSES)
    probe = nn.Sequential(*layers).to(z.device)
    optimizer = torch.optim.Adam(probe.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.01 ** (1 / EPOCHS))
    batches = DataLoader(TensorDataset(z.cpu(), target.cpu()), batch_size=256, shuffle=True)
    for _ in range(epochs):
        indexed = ((z[rows], target[rows]) for rows in torch.randperm(len(z), device=z.device).split(256))
        for x, y in batches if loader else indexed:
            optimizer.zero_grad()
            functional.cross_entropy(probe(x.to(z.device)), y.to(z.device)).backward()
            optimizer.step()
        schedule.step()
    return functional.cross_entropy(probe(z), target, reduction="none").detach().cpu()


def run(shared: str, baseline_epochs: int, **_: object) -> Iterator[Table]:
    z, labels = gaussian()
    loops = textbook_loops(z, labels, baseline_epochs)
    yield compared("Standardized Gaussian features", z, labels, loops)
    # The loops' work is the same on any features of this shape.
    loops = {name: replace(loop, result=None) for name, loop in loops.items()}
    subject = on_cifar(f"{shared}/checkpoints/resnet20-12fca82f.th", normalize="imagenet").subject
    z, labels = subject.features, subject.labels
    yield compared("The public ResNet-20's features, standardized", (z - z.mean(0)) / z.std(0), labels, loops)
    yield compared("The same, as the network gives them", z, labels, loops)


def gaussian() -> tuple[Tensor, Tensor]:
    z = torch.randn(EXAMPLES, SIZE, generator=torch.Generator().manual_seed(0))
    return z.to(choose_device()), torch.arange(EXAMPLES) % CLASSES


def textbook_loops(z: Tensor, labels: Tensor, epochs: int) -> dict[str, Metered]:
    """Times are scaled to the whole schedule. Only a loop that ran through it has a result."""
    targets, found = vprobe.nuisances(labels, shuffle=True).T, {}

    def information(loader: bool) -> float:
        losses = torch.stack([textbook(z, target.to(z.device), epochs, loader) for target in targets])
        return float(class_means(surprise(targets, labels) - losses, labels).clamp_min(0).mean())

    torch.manual_seed(0)
    textbook(z[:1000], targets[0, :1000].to(z.device), 1, loader=True)
    for name, loader in (("textbook loop, DataLoader", True), ("textbook loop, indexing", False)):
        loop = metered(partial(information, loader))
        found[name] = replace(
            loop, result=loop.result if epochs == EPOCHS else None, seconds=loop.seconds * EPOCHS / epochs
        )
    return found


def compared(title: str, z: Tensor, labels: Tensor, loops: dict[str, Metered]) -> Table:
    """vprobe's form of the paper's protocol is the textbook loop's algorithm, so it sets the information to reach."""

    def ours(epochs: int | None = None, **settings: Any) -> Metered:
        return metered(lambda: vprobe.v_minimality(z, labels, repeats=1, epochs=epochs, **settings).value or 0)

    same_algorithm, default = ours(protocol="paper"), ours()
    epochs, equal = DEFAULT_EPOCHS, default
    # Information grows about in proportion to the epochs, so that guess is tried first, and then raised.
    guess = max(1, math.floor(DEFAULT_EPOCHS * same_algorithm.result / default.result))
    for epochs in range(guess, MOST_EPOCHS):
        if (equal := ours(epochs)).result >= same_algorithm.result:
            break
    methods = loops | {
        "vprobe, the same algorithm": same_algorithm,
        f"vprobe's default, {DEFAULT_EPOCHS} epochs": default,
    }
    methods[f"vprobe to equal information, {epochs} epochs"] = equal
    if has_bfloat16(z.device):
        methods["as many epochs in float32"] = ours(epochs, precision="float32")
    slowest = next(iter(loops.values())).seconds
    rows = [
        [
            name,
            f"{each.seconds:.1f}",
            f"{slowest / each.seconds:.1f}",
            "" if each.result is None else f"{each.result:.3f}",
        ]
        for name, each in methods.items()
    ]
    return Table(f"{title}: {len(z):,} × {z.shape[1]}", ["method", "seconds", "speed-up", "nats found"], rows)
