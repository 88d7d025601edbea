"""The data and the models of the zoos in grids.toml. Models are trained once, and kept in a folder."""

import itertools
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import torch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import v2

from vprobe.data.named import load_named
from vprobe.models.architectures import build

Run = dict[str, Any]
BATCH = 64
GRIDS = tomllib.loads(Path(__file__).with_name("grids.toml").read_text())


@dataclass
class Zoo:
    """`fit` trains one model on `train`."""

    name: str
    train: Any
    test: Any
    fit: Callable[[Run], Any]
    metric: str = "accuracy"

    def models(self, folder: Path) -> Iterator[tuple[Run, Any]]:
        """Each run of the grid with its model."""
        for block in GRIDS[self.name]:
            for values in itertools.product(*block.values()):
                run = dict(zip(block, values, strict=True))
                file = folder / self.name / ("-".join(map(str, values)) + ".joblib")
                if not file.exists():
                    file.parent.mkdir(parents=True, exist_ok=True)
                    torch.manual_seed(0)
                    joblib.dump(self.fit(run), file)
                yield run, joblib.load(file)


class EmbeddingNetwork(nn.Module):
    """An embedding for each column of categories, and two hidden layers."""

    def __init__(self, levels: list[int], embedding: int, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(count, embedding) for count in levels)
        self.layers = perceptron(len(levels) * embedding + 1, width, 2)

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        """The logits."""
        embedded = [table(column) for table, column in zip(self.tables, codes.T, strict=True)]
        return self.layers(torch.cat([*embedded, numbers], 1))


def perceptron(inputs: int, width: int, classes: int) -> nn.Module:
    """Two hidden layers."""
    hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, classes))


def trained(model: nn.Module, inputs: tuple[Tensor, ...], labels: Tensor, run: Run) -> nn.Module:
    """AdamW with a falling rate. Each class's loss is weighted by its size to the power of -`reweighting`."""
    optimizer = torch.optim.AdamW(model.parameters(), run.get("lr", 5e-3), weight_decay=run.get("weight_decay", 0))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, run["epochs"])
    weights = labels.bincount().float() ** -run.get("reweighting", 0.0)
    augment = v2.Compose([v2.RandomCrop(16, padding=2), v2.RandomHorizontalFlip()])
    for _ in range(run["epochs"]):
        for rows in torch.randperm(len(labels)).split(BATCH):
            batch = [augment(part[rows]) if run.get("augmented") else part[rows] for part in inputs]
            optimizer.zero_grad()
            functional.cross_entropy(model(*batch), labels[rows], weights).backward()
            optimizer.step()
        schedule.step()
    optimizer.zero_grad()
    return model.eval()


def census(shared: Path) -> tuple[pd.DataFrame, pd.Series]:
    """33,000 random rows of 2015. The first 3,000 are for training."""
    table = pd.read_parquet(shared / "census/employment_MA_reference.pq").sample(33_000, random_state=1)
    return table.drop(columns=["employed", "id", "year", "prediction", "predicted_probability"]), table["employed"]


def codes_and_ages(table: pd.DataFrame) -> tuple[Tensor, Tensor]:
    """The census as a network takes it. A category that 2015 lacks gets the first code."""
    codes = torch.tensor(table.drop(columns="AGEP").apply(lambda column: column.cat.codes).to_numpy()).long()
    return codes.clamp_min(0), (torch.tensor(table[["AGEP"]].to_numpy()).float() - 40) / 23


def census_networks(shared: Path) -> Zoo:
    """Category codes and a number, as two inputs."""
    table, employed = census(shared)
    levels = [len(column.cat.categories) for _, column in table.drop(columns="AGEP").items()]
    codes, ages = codes_and_ages(table)
    labels = torch.tensor(employed.to_numpy())
    train, test = (((codes[rows], ages[rows]), labels[rows]) for rows in (slice(3000), slice(3000, None)))

    def fit(run: Run) -> nn.Module:
        return trained(EmbeddingNetwork(levels, run["embedding"], run["width"]), *train, run)

    return Zoo("census-networks", train, test, fit)


def census_trees(shared: Path) -> Zoo:
    """Estimators of scikit-learn, which take the DataFrame."""
    table, employed = census(shared)
    train, test = ((table.iloc[rows], employed.iloc[rows]) for rows in (slice(3000), slice(3000, None)))

    def fit(run: Run) -> Any:
        options = {key: value for key, value in run.items() if key != "kind"} | {"random_state": 0}
        if run["kind"] == "boosting":
            return HistGradientBoostingClassifier(**options).fit(*train)
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = make_column_transformer(
            (one_hot, make_column_selector(dtype_include="category")), remainder="passthrough"
        )
        forest = RandomForestClassifier if run["kind"] == "forest" else ExtraTreesClassifier
        return make_pipeline(columns, forest(**options)).fit(*train)

    return Zoo("census-trees", train, test, fit)


def long_tailed(shared: Path) -> Zoo:
    """The images come from the end of the training set, which no other zoo uses."""
    data = load_named("cifar10", None)
    sizes = [round(600 / 20 ** (label / 9)) for label in range(10)]
    rows = torch.cat([(data.train.labels == label).nonzero()[-size:, 0] for label, size in enumerate(sizes)])
    train, test = (
        (functional.avg_pool2d(torch.tensor(split.inputs.plain()) / 255, 2) * 4 - 2, split.labels)
        for split in (data.train.take(rows), data.test)
    )

    def fit(run: Run) -> nn.Module:
        return trained(build("resnet8", 10, width=run["width"]), (train[0],), train[1], run)

    return Zoo("long-tailed", train, test, fit, "balanced_accuracy")


def repeated(shared: Path) -> Zoo:
    """Rows 12,001 to 14,000 are for training, and the last 6,000 for testing."""
    table = pd.read_csv(shared / "letters/letters.csv")
    features = (torch.tensor(table.iloc[:, 1:].to_numpy()).float() - 6) / 3
    labels = torch.tensor(pd.factorize(table.iloc[:, 0], sort=True)[0])
    rows = torch.cat([torch.arange(12_000, 14_000), torch.arange(12_000, 12_667).repeat(3)])
    train, test = (features[rows], labels[rows]), (features[14_000:], labels[14_000:])

    def fit(run: Run) -> nn.Module:
        return trained(perceptron(16, run["width"], 26), (train[0],), train[1], run)

    return Zoo("repeated", train, test, fit)


ZOOS = census_networks, census_trees, long_tailed, repeated
