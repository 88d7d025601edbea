"""Train a recipe, and keep the network of each of its epochs."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from reports.standins.grids import Recipe
from reports.standins.sets import Examples

BATCH = 32
# Larger batches keep a large set's training short.
LARGE_SET, LARGE_BATCH = 3000, 128


def networks_of(recipe: Recipe, train: Examples, may_mirror: bool, folder: Path) -> Iterator[tuple[str, nn.Module]]:
    """The recipe's networks with their names. They are trained unless `folder` has their weights."""
    files = {epoch: folder / f"{recipe.name}-{epoch}.pt" for epoch in recipe.epochs}
    if not all(file.exists() for file in files.values()):
        folder.mkdir(parents=True, exist_ok=True)
        for epoch, network in epochs_of(recipe, train, may_mirror):
            if epoch in files:
                torch.save(network.state_dict(), folder / "unfinished")
                (folder / "unfinished").replace(files[epoch])
    for file in files.values():
        network = recipe.build(train.inputs.shape[1:], int(train.labels.max()) + 1)
        network.load_state_dict(torch.load(file))
        yield file.stem, network.eval()


@torch.no_grad()
def outputs_of(network: nn.Module, inputs: Tensor) -> Tensor:
    """A module's outputs, computed in batches."""
    return torch.cat([network(batch) for batch in inputs.split(BATCH)])


def epochs_of(recipe: Recipe, train: Examples, may_mirror: bool) -> Iterator[tuple[int, nn.Module]]:
    """Train a new network, and yield it after each epoch with that epoch's number."""
    torch.manual_seed(0)
    network = recipe.build(train.inputs.shape[1:], int(train.labels.max()) + 1)
    trained = network.head if recipe.is_frozen else network
    inputs = outputs_of(network.encoder.eval(), train.inputs) if recipe.is_frozen else train.inputs
    optimizer = torch.optim.AdamW(trained.parameters(), recipe.rate, weight_decay=recipe.decay, fused=True)
    batches = len(train) // (LARGE_BATCH if len(train) >= LARGE_SET else BATCH)
    trained.train()
    for epoch in range(1, max(recipe.epochs) + 1):
        for rows in torch.randperm(len(train)).tensor_split(batches):
            batch = _augmented(inputs[rows], may_mirror) if recipe.is_augmented else inputs[rows]
            optimizer.zero_grad()
            functional.cross_entropy(trained(batch), train.labels[rows]).backward()
            optimizer.step()
        yield epoch, network


def _augmented(images: Tensor, may_mirror: bool) -> Tensor:
    side = images.shape[-1]
    margin = side // 10
    padded = functional.pad(images, (margin,) * 4, "reflect")
    corners = torch.randint(2 * margin + 1, (len(images), 2)).tolist()
    crops = [image[:, top : top + side, left : left + side] for image, (top, left) in zip(padded, corners, strict=True)]
    return torch.stack([crop.flip(2) if may_mirror and torch.rand(()) < 0.5 else crop for crop in crops])
