"""Runs that are drawn at random, and trained with torchvision's transforms as a user would."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torchvision import transforms

from benchmarks.guessing import networks
from benchmarks.meters import as_tensor
from vprobe.data.named import load_named
from vprobe.inputs.preprocess import NORMALIZATIONS, Statistics
from vprobe.models.architectures import build

EXAMPLES, BATCH, SAVED_EPOCHS = 500, 50, (1, 4, 15, 50)
OWN_CODE = ("batch_norm", "late_batch_norm", "group_norm", "pooled", "flattened", "perceptron")
RECOGNIZED = {"resnet8": {"width": 8}, "timm/test_resnet": {}}
# The images' source and the size of their files.
DATA = {"cifar": ("cifar10", (32, 32)), "wide": ("cifar10", (40, 60)), "mnist": ("mnist", (28, 28))}
UNLISTED: Statistics = ((0.3,), (0.7,))
CLASS_NAMES = [f"class{number}" for number in (1, 2, 3, 5, 8, 10, 13, 21, 34, 55)]


@dataclass(frozen=True)
class Run:
    """A `size` is a side with a centre crop, or a height and a width, or None for the images' own."""

    seed: int
    network: str
    data: str
    statistics: Statistics
    size: int | tuple[int, int] | None
    is_augmented: bool
    classes: list[str]

    @classmethod
    def drawn(cls, seed: int) -> "Run":
        draw = random.Random(seed)
        kinds = [*OWN_CODE, *RECOGNIZED]
        data = draw.choice(["cifar", "cifar", "cifar", "wide", "mnist"])
        usual = ["mnist"] * 2 if data == "mnist" else ["imagenet", "cifar10", "cifar10-per-image"]
        statistics = draw.choice([NORMALIZATIONS[name] for name in ("none", "half", *usual)] * 2 + [UNLISTED])
        sizes: list[Any] = [None, None, None, None, None, 24, 48, 64, 20, 44, 50]
        size = draw.choice([None, 32, (32, 32), (32, 48), (24, 64)] if data == "wide" else sizes)
        shuffled = draw.sample(CLASS_NAMES, len(CLASS_NAMES))
        classes = draw.choice([sorted(CLASS_NAMES)] * 6 + [CLASS_NAMES] * 2 + [shuffled])
        return cls(seed, kinds[seed % len(kinds)], data, statistics, size, draw.random() < 0.3, classes)

    def examples(self, folder: Path) -> tuple[Tensor, Tensor]:
        """Pixels from 0 to 1 at the run's size, and labels, in the order in which vprobe lists the files."""
        files = sorted(folder.glob(f"{self.data}/*/*.png"), key=lambda file: (file.parent.name, file.name))
        steps = [] if self.size is None else [transforms.Resize(self.size), transforms.CenterCrop(self.size)]
        prepare = transforms.Compose([*steps, transforms.ToTensor()])
        pixels = torch.stack([prepare(Image.open(file)) for file in files])
        return pixels, torch.tensor([self.classes.index(file.parent.name) for file in files])

    def normalized(self, pixels: Tensor) -> Tensor:
        return transforms.Normalize(*self.statistics)(pixels)

    def flags(self) -> dict[str, str]:
        return {"model": f"{networks.__file__}:{self.network}"} if self.network in OWN_CODE else {}

    def checkpoints(self, folder: Path) -> list[Path]:
        """Their files, the earliest first. They are trained unless they are there."""
        files = [folder / f"run-{self.seed}" / f"epoch-{epoch}.pt" for epoch in SAVED_EPOCHS]
        if not files[-1].exists():
            _save_images(self.data, folder / self.data)
            files[0].parent.mkdir(exist_ok=True)
            self._train(*self.examples(folder), dict(zip(SAVED_EPOCHS, files, strict=True)))
        return files

    def _train(self, pixels: Tensor, labels: Tensor, files: dict[int, Path]) -> None:
        torch.manual_seed(self.seed)
        shape = dict(zip(("channels", "height", "width"), pixels.shape[1:], strict=True))
        model = self._model(shape).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.Adam(model.parameters(), 1e-3 if self.network == "perceptron" else 4e-3)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, max(files))
        for epoch in range(1, max(files) + 1):
            for rows in torch.randperm(len(labels)).split(BATCH):
                inputs = self.normalized(_augmented(pixels[rows]) if self.is_augmented else pixels[rows])
                inputs = inputs.contiguous(memory_format=torch.channels_last)
                optimizer.zero_grad()
                functional.cross_entropy(model(inputs), labels[rows]).backward()
                optimizer.step()
            schedule.step()
            if epoch in files:
                torch.save({"state_dict": model.state_dict(), "model_args": shape, "epoch": epoch}, files[epoch])

    def _model(self, shape: dict[str, int]) -> nn.Module:
        if self.network in OWN_CODE:
            return getattr(networks, self.network)(**shape)
        options: dict[str, Any] = RECOGNIZED[self.network]
        return build(self.network, networks.CLASSES, tuple(shape.values()), **options)


def _augmented(pixels: Tensor) -> Tensor:
    crop = transforms.RandomCrop(pixels.shape[2:], padding=min(pixels.shape[2:]) // 8)
    augment = transforms.Compose([crop, transforms.RandomHorizontalFlip(0.5 if pixels.shape[1] == 3 else 0)])
    return torch.cat([augment(part) for part in pixels.split(5)])


def _save_images(data: str, folder: Path) -> None:
    if folder.exists():
        return
    name, (height, width) = DATA[data]
    split = load_named(name, None).train
    pixels = as_tensor(split.take(torch.arange(EXAMPLES))).mul(255).round().byte()
    for row, (image, label) in enumerate(zip(pixels, split.labels, strict=False)):
        path = folder / CLASS_NAMES[label] / f"{row:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).squeeze().numpy()).resize((width, height)).save(path)
