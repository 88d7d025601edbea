"""Whether `label_doubt` finds randomized labels: python labels.py SHARED WORK. It writes labels.csv.

The networks are the last checkpoints of the `noise` zoo in ../choosing.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import vprobe
from vprobe.data.reader import DataReader

NOISE = 0.15


def row_of(data: str, model: Any, train: Any, wrong: Any) -> dict[str, Any]:
    """One model's AUC."""
    return {"data": data, "auc": roc_auc_score(wrong, vprobe.assess(model, train, evidence="stand-ins").label_doubt)}


def networks(work: Path) -> Iterator[dict[str, Any]]:
    """One seed of each data set."""
    for file in sorted(work.glob("noise/*/record.json")):
        hparams = vprobe.Record.load(file).hparams
        if hparams["label_noise"] == NOISE and hparams["seed"] == 0:
            checkpoint = file.with_name("checkpoint.pt")
            [plan] = vprobe.resolve(checkpoint)
            noisy, clean = (each.training_data(DataReader()) for each in (plan, replace(plan, label_noise=None)))
            yield row_of(Path(plan.data).name, checkpoint, None, noisy.train.labels != clean.train.labels)


def bag_of_words(shared: Path) -> dict[str, Any]:
    """A linear model with next to no penalty, so that it memorizes."""
    table = pd.read_csv(shared / "banking77/train.csv").sample(4000, random_state=0)
    random, (clean, names) = np.random.default_rng(0), pd.factorize(table.category)
    wrong = random.random(len(clean)) < NOISE
    labels = (clean + wrong * random.integers(1, len(names), len(clean))) % len(names)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=1000)).fit(table.text, labels)
    return row_of("banking77", model, (list(table.text), labels), wrong)


if __name__ == "__main__":
    rows = [*networks(Path(sys.argv[2])), bag_of_words(Path(sys.argv[1]))]
    pd.DataFrame(rows).to_csv(Path(__file__).with_name("labels.csv"), index=False, float_format="%.3f")
