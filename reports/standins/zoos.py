"""The benchmark's zoos. A zoo is the networks that were trained on one sample of one data set."""

import runpy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn
from torchvision.transforms.v2 import Normalize

from reports.standins import grids, sets
from reports.standins.parts import rendered_parts
from reports.standins.sets import Examples
from reports.standins.training import networks_of, outputs_of
from vprobe.inputs.preprocess import parse_normalization
from vprobe.models.cifar import ResNet

MOST_TESTED, MOST_TESTED_WHEN_SLOW = 5000, 1000
CIFAR10_MOMENTS = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)


@dataclass(eq=False)
class Zoo:
    """A grid of networks, trained on a random sample of a data set and tested on the rest.

    Attributes:
        data_set: The name of the data set. All of its zoos are left out of a fit together.
        size: The number of training examples, or of training groups where there are groups.
        variant: What sets this zoo apart from the data set's others, besides its size.
    """

    data_set: str
    read: Callable[[], Examples]
    size: int
    grid: tuple[grids.Recipe, ...] = ()
    variant: str = ""

    @property
    def name(self) -> str:
        """The name of the zoo's folder and of its rows."""
        return "-".join(filter(None, [self.data_set, self.variant, str(self.size)]))

    @property
    def is_slow(self) -> bool:
        """Whether its networks are pretrained or deep, and so get fewer inputs."""
        return self.grid in (grids.PHOTOGRAPHS, grids.TEXT) or self.variant == "public"

    def run_of(self, network: str) -> str:
        """The training run that a network is an epoch of."""
        return network.rpartition("-")[0] if self.grid else network

    @cached_property
    def splits(self) -> tuple[Examples, Examples]:
        """The training examples and the test examples."""
        examples = self.read()
        groups = torch.arange(len(examples)) if examples.groups is None else examples.groups
        places = torch.randperm(int(groups.max()) + 1, generator=torch.Generator().manual_seed(self.size))[groups]
        order = places.argsort(stable=True)
        train, test = order[places[order] < self.size], order[places[order] >= self.size]
        return examples.take(train), examples.take(test[: MOST_TESTED_WHEN_SLOW if self.is_slow else MOST_TESTED])

    def networks(self, work: Path) -> Iterator[tuple[str, nn.Module]]:
        """Each network with its name. Those that `work` lacks are trained."""
        may_mirror = self.data_set not in ("mnist", "parts")
        for recipe in self.grid:
            yield from networks_of(recipe, self.splits[0], may_mirror, work / self.name)

    def logits(self, name: str, network: nn.Module, inputs: Tensor, case: str, work: Path) -> Tensor:
        """A network's logits on the inputs of a named case. They are kept in `work`."""
        file = work / self.name / f"{name.replace('/', '_')}.{case}"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(outputs_of(network, inputs), file)
        return torch.load(file)


@dataclass(eq=False)
class PublishedZoo(Zoo):
    """Networks that others trained on the first images of CIFAR-10."""

    load: Callable[[], Iterator[tuple[str, nn.Module]]] | None = None
    read_test: Callable[[], Examples] | None = None

    @cached_property
    def splits(self) -> tuple[Examples, Examples]:
        """The first training images, and the first test images."""
        assert self.read_test is not None
        return self.read().take(torch.arange(self.size)), self.read_test().take(torch.arange(MOST_TESTED))

    def networks(self, work: Path) -> Iterator[tuple[str, nn.Module]]:
        """Each network with its name."""
        assert self.load is not None
        return self.load()


def all_zoos(shared: Path) -> list[Zoo]:
    """Every zoo of the benchmark."""
    return [*_of_photographs(shared), *_of_small_images(shared), *_of_rows(shared), *_of_text(shared)]


def _of_photographs(shared: Path) -> Iterator[Zoo]:
    for name in "flowers", "weather":
        for size in 600, 200:
            yield Zoo(name, partial(sets.photographs, shared / "real" / name), size, grids.PHOTOGRAPHS)
    yield Zoo("parts", lambda: Examples(*rendered_parts(1500)), 500, grids.PHOTOGRAPHS)
    small = {"cifar10": partial(sets.cifar10, shared, "test"), "fashion": partial(sets.idx_images, sets.FASHION_MNIST)}
    for name, read in small.items():
        yield Zoo(name, lambda read=read: sets.enlarged(read()), 800, grids.PHOTOGRAPHS, "enlarged")


def _of_small_images(shared: Path) -> Iterator[Zoo]:
    for name, folder in ("mnist", shared / "mnist"), ("fashion", sets.FASHION_MNIST):
        for size in 1000, 8000:
            yield Zoo(name, partial(sets.idx_images, folder), size, grids.SMALL_IMAGES)
    train, test = (partial(sets.cifar10, shared, split) for split in ("train", "test"))
    for name in "vgg", "nin":
        yield PublishedZoo("cifar10", train, 2000, (), name, partial(_every_fifth, shared / f"{name}-zoo", name), test)
    yield PublishedZoo("cifar10", train, 50000, (), "public", partial(_public, shared), test)


def _of_rows(shared: Path) -> Iterator[Zoo]:
    real = shared / "real"
    tables = {
        "heart": (lambda: sets.rows(pd.read_csv(real / "heart.csv")), 200, 400),
        "credit": (lambda: sets.rows(pd.read_csv(real / "credit.csv")), 250, 450),
        "isolet": (lambda: sets.rows(pd.read_parquet(real / "isolet.parquet")), 260, 780),
        "letters": (
            lambda: sets.rows(table := pd.read_csv(shared / "letters/letters.csv"), table.columns[0]),
            200,
            4000,
        ),
        "census": (partial(sets.census, shared), 1000, 8000),
        "visits": (lambda: sets.rows(pd.read_csv(real / "visits.csv"), group="patient"), 160),
        "spoken-digits": (lambda: sets.rows(pd.read_parquet(real / "spoken-digits.parquet"), group="speaker"), 4),
    }
    for name, (read, *sizes) in tables.items():
        yield from (Zoo(name, read, size, grids.TABLES) for size in sizes)
    for name, size in ("leaves", 200), ("power", 200):
        yield Zoo(name, lambda name=name: sets.series(pd.read_parquet(real / f"{name}.parquet")), size, grids.SERIES)


def _of_text(shared: Path) -> Iterator[Zoo]:
    for name in "questions", "sentiment", "subjectivity":
        yield Zoo(name, lambda name=name: sets.sentences(pd.read_csv(shared / f"real/{name}.csv")), 600, grids.TEXT)
    yield Zoo(
        "banking77", lambda: sets.sentences(pd.read_csv(shared / "banking77/train.csv"), "category"), 1000, grids.TEXT
    )


def _every_fifth(folder: Path, name: str) -> Iterator[tuple[str, nn.Module]]:
    build = runpy.run_path(str(folder / "nets.py"))[name.title()]
    for file in sorted(folder.glob("*.pt"))[::5]:
        stored = torch.load(file)
        network = build(**stored["model_args"])
        network.load_state_dict(stored["state_dict"])
        yield file.stem, nn.Sequential(Normalize(*CIFAR10_MOMENTS), network).eval()


def _public(shared: Path) -> Iterator[tuple[str, nn.Module]]:
    code = runpy.run_path(str(shared / "public-zoo/nets.py"))
    for row in pd.read_csv(shared / "public-zoo/models.csv").itertuples():
        network = code[row.network](*(() if pd.isna(row.depth) else (int(row.depth), row.residual)))
        yield row.file, _published(network, shared / "public-zoo" / row.file, row.normalize)
    for file, blocks in zip(sorted(shared.glob("checkpoints/*.th")), (3, 5), strict=True):
        yield f"akamaster/{file.name}", _published(ResNet((blocks,) * 3, 10), file, "imagenet")


def _published(network: nn.Module, file: Path, normalization: str) -> nn.Module:
    stored = torch.load(file, map_location="cpu")
    weights = stored.get("state_dict", stored)
    network.load_state_dict({name.removeprefix("module."): tensor for name, tensor in weights.items()})
    return nn.Sequential(Normalize(*parse_normalization(normalization)), network).eval()
