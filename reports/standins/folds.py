"""The baseline of cross-validation: every network is trained five more times. Only those of tables are cheap enough."""

from pathlib import Path

import pandas as pd
import torch

from reports.standins.training import epochs_of, outputs_of
from reports.standins.zoos import Zoo

FOLDS = 5


def cross_validated(zoo: Zoo, work: Path) -> pd.DataFrame:
    """Each network's accuracy in five folds. There is no row for a zoo of images, of text or of groups."""
    train = zoo.splits[0]
    is_table = train.inputs.ndim == 2 and train.sentences is None and train.groups is None
    right: dict[str, int] = {}
    # The classes are dealt out to the folds in turn.
    folds = train.labels.argsort(stable=True).argsort() % FOLDS
    for recipe in zoo.grid if is_table else ():
        for fold in range(FOLDS):
            learned, tested = (train.take(torch.nonzero(part)[:, 0]) for part in (folds != fold, folds == fold))
            for epoch, network in epochs_of(recipe, learned, may_mirror=False):
                if epoch in recipe.epochs:
                    hits = outputs_of(network.eval(), tested.inputs).argmax(1) == tested.labels
                    name = f"{recipe.name}-{epoch}"
                    right[name] = right.get(name, 0) + int(hits.sum())
                    network.train()
    return pd.DataFrame({"network": list(right), "cross_validated": [count / len(train) for count in right.values()]})
