"""Small networks that train in seconds, from one that underfits to one that memorizes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from reports.evidence import model_code
from reports.evidence.examples import Examples, Inputs

# Each recipe is a width and a number of epochs.
RECIPES = {"underfitted": (8, 2), "moderate": (32, 8), "memorizing": (128, 40)}
BUILDERS = {"table": model_code.mlp, "text": model_code.bag, "images": model_code.cnn}
BATCH, RATE = 64, 5e-3


@dataclass(frozen=True)
class Network:
    """A trained module, with the arguments that build it and the column that it does not use."""

    module: nn.Module
    model_args: dict[str, int]
    id_column: str | None

    def predict(self, inputs: Inputs) -> np.ndarray:
        """The class of each input."""
        with torch.no_grad():
            return self.module(_tensor(inputs, self.id_column)).argmax(1).numpy()


def trained(train: Examples, recipe: str, seed: int, id_column: str | None = None) -> Network:
    """A network that was trained by one of the recipes."""
    width, epochs = RECIPES[recipe]
    inputs = _tensor(train.inputs, id_column)
    model_args = {"width": width, "classes": train.classes}
    if train.kind == "table":
        model_args["features"] = inputs.shape[1]
    torch.manual_seed(seed)
    module = BUILDERS[train.kind](**model_args)
    _fit(module, inputs, torch.tensor(train.labels), epochs)
    return Network(module.eval(), model_args, id_column)


def _fit(module: nn.Module, inputs: Tensor, labels: Tensor, epochs: int) -> None:
    optimizer = torch.optim.Adam(module.parameters(), RATE, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(inputs[batch]), labels[batch]).backward()
            optimizer.step()


def _tensor(inputs: Inputs, id_column: str | None) -> Tensor:
    if isinstance(inputs, list):
        sentences = [torch.tensor(model_code.tokens(sentence)) for sentence in inputs]
        return pad_sequence(sentences, batch_first=True)
    if isinstance(inputs, np.ndarray):
        return torch.tensor(inputs).permute(0, 3, 1, 2) / 127.5 - 1
    return torch.tensor(inputs.drop(columns=id_column or []).to_numpy("float32"))


def standardized(examples: Examples, train: Examples, id_column: str) -> Examples:
    """A table as a network needs it: scaled as the training rows are, with the mean in each empty cell."""
    known = train.inputs.drop(columns=id_column)
    scaled = (examples.inputs[known.columns] - known.mean()) / known.std()
    return replace(examples, inputs=scaled.fillna(0).join(examples.inputs[id_column]))
