"""Folders of JPEGs of 224 pixels, and networks that are trained on them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

SIDE = 224


def tiny() -> nn.Module:
    """A network that costs next to nothing, so that a command's time is vprobe's own."""
    layers: list[nn.Module] = []
    for inputs, outputs, kernel, stride in (3, 16, 7, 7), (16, 32, 3, 2), (32, 64, 3, 2):
        layers += [nn.Conv2d(inputs, outputs, kernel, stride), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def write_photographs(folder: Path, count: int) -> Path:
    """CIFAR-10's first images, enlarged. Added grain makes them as slow to decode as real photographs."""
    from vprobe.data.reader import DataReader

    train = DataReader().read("cifar10").train.take(torch.arange(count))
    grains = np.random.default_rng(0).normal(0, 6, (16, SIDE, SIDE, 1)).astype(np.int16)
    for number, (pixels, label) in enumerate(zip(train.inputs.plain(), train.labels.tolist(), strict=True)):
        enlarged = np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE))) + grains[number % len(grains)]
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(enlarged.clip(0, 255).astype(np.uint8)).save(folder / f"{label}/{number}.jpg", quality=85)
    return folder


def batches_of(folder: Path) -> DataLoader:
    from torchvision import datasets, transforms

    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    return DataLoader(datasets.ImageFolder(folder, steps), 32, shuffle=True)


def write_tiny_network(folder: Path, file: Path) -> Path:
    torch.manual_seed(0)
    model = tiny()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(3):
        for images, labels in batches_of(folder):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    torch.save(model.state_dict(), file)
    return file
