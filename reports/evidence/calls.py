"""Calls of vprobe's public interface, with models and data in the form that a user would give."""

import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import pandas as pd
import torch

import vprobe
from reports.evidence import model_code
from reports.evidence.examples import Examples
from reports.evidence.images import SIDE
from reports.evidence.networks import Network

CODE = model_code.__file__
IMAGE_FLAGS = {"input_size": f"{SIDE}x{SIDE}", "normalize": "half"}


@dataclass(frozen=True)
class Call:
    """Models by their names, as objects or files, with their training data and any other arguments."""

    models: dict[str, Any]
    train: Any
    arguments: dict[str, Any] = field(default_factory=dict)

    def rank(self, seed: int, groups: Any = None) -> pd.DataFrame:
        """A row for each model, from `vprobe.rank`. Its `rank_seconds` are those of the whole call."""
        are_files = isinstance(self.train, Path)
        source = list(self.models.values()) if are_files else self.models
        with _fresh_and_quiet():
            start = time.perf_counter()
            ranking = vprobe.rank(source, train=self.train, groups=groups, seed=seed, **self.arguments)
            seconds = time.perf_counter() - start
        rows = [_row(entry, place) for place, entry in enumerate(ranking, 1)]
        return pd.DataFrame(rows).assign(rank_seconds=seconds)

    def seconds_to_assess(self, seed: int) -> float:
        """The wall time of one call of `vprobe.assess` for each model."""
        with _fresh_and_quiet():
            start = time.perf_counter()
            for model in self.models.values():
                vprobe.assess(model, self.train, seed=seed, **self.arguments)
            return time.perf_counter() - start

    def assess(self) -> Any:
        """What `vprobe.assess` says of the one model."""
        (model,) = self.models.values()
        with _fresh_and_quiet():
            return vprobe.assess(model, self.train, **self.arguments)


def in_memory(models: dict[str, Any], train: Examples) -> Call:
    """A call on estimators and Python objects."""
    return Call(models, (train.inputs, train.labels))


def on_sentences(networks: dict[str, Network], train: Examples) -> Call:
    """A call on networks, their tokenizer and their sentences."""
    modules = {name: network.module for name, network in networks.items()}
    return Call(modules, (train.inputs, train.labels), {"tokenizer": model_code.tokens})


def on_table_file(networks: dict[str, Network], train: Examples, id_column: str, work: Path) -> Call:
    """A call on checkpoints and a CSV file, whose ID is dropped as with --drop."""
    file = work / "train.csv"
    train.inputs.assign(label=train.labels).to_csv(file, index=False)
    flags = {"model": f"{CODE}:mlp", "drop": id_column, "scaler": "none"}
    return Call(_saved(networks, work), file, {"flags": flags})


def on_folder(models: dict[str, Any], folder: Path, work: Path) -> Call:
    """A call on saved networks or estimators, and a folder of images. Only so does vprobe see the files' names."""
    if any(isinstance(model, Network) for model in models.values()):
        flags = {"model": f"{CODE}:cnn", **IMAGE_FLAGS}
    else:
        flags = {"model": f"{CODE}:estimator"}
    return Call(_saved(models, work), folder, {"flags": flags})


def _saved(models: dict[str, Any], work: Path) -> dict[str, Path]:
    files = {}
    for name, model in models.items():
        if isinstance(model, Network):
            files[name] = work / f"{name}.pt"
            torch.save({"state_dict": model.module.state_dict(), "model_args": model.model_args}, files[name])
        else:
            files[name] = work / f"{name}.joblib"
            joblib.dump(model, files[name])
    return files


def _row(entry: Any, place: int) -> dict[str, Any]:
    accuracy = entry.accuracy
    return {
        "model": Path(entry.checkpoint).stem,
        "place": place,
        "recommended": entry.recommended,
        "evidence": entry.evidence,
        "estimate": float("nan") if accuracy is None else accuracy.value,
        "low": float("nan") if accuracy is None else accuracy.low,
        "high": float("nan") if accuracy is None else accuracy.high,
    }


@contextmanager
def _fresh_and_quiet() -> Iterator[None]:
    """Give vprobe an empty cache, and hide its warnings."""
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, VPROBE_CACHE_DIR=cache),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
