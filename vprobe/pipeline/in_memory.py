"""Measure a model and data that are Python objects."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from vprobe.data.objects import as_split
from vprobe.data.split import Data
from vprobe.measures.registry import Settings, requested
from vprobe.models.fingerprint import model_digest
from vprobe.pipeline.measurement import Loaded, Measurement
from vprobe.pipeline.request import Request
from vprobe.pipeline.store import Store
from vprobe.records import CheckpointInfo, DataInfo, Identity, Record


def measure(
    model: nn.Module | None,
    train: Any,
    test: Any = None,
    measures: str | Iterable[str] | None = None,
    head: str | None = None,
    quick: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
    *,
    settings: Settings | None = None,
    hparams: dict[str, Any] | None = None,
) -> Record:
    """Measure a classifier, which is left unchanged. With `model=None`, the inputs are stored embeddings.

    `train` and `test` are (inputs, labels), a Dataset or a DataLoader, already preprocessed. `head` names the module
    whose input is the representation. `settings` maps a measure's name to its settings, and `hparams` is stored.
    """
    names, where = [entry.name for entry in requested(measures, settings)], None if device is None else str(device)
    request = Request(measures=names, settings=settings or {}, head=head, quick=quick, seed=seed, device=where)
    notes: list[str] = []
    splits = as_split(train, "training", notes), None if test is None else as_split(test, "test", notes)
    return _InMemory(request, model, Data("the data", *splits, (), tuple(notes)), hparams or {}).run()


class _InMemory(Measurement):
    def __init__(self, request: Request, model: nn.Module | None, data: Data, hparams: dict[str, Any]) -> None:
        super().__init__(request)
        self.model, self.data, self.hparams = model, data, hparams

    def identify(self) -> Identity:
        weights, request = None if self.model is None else model_digest(self.model), self.request
        return Identity(weights, "", *self.data.fingerprints, request.head or "", request.quick, request.seed)

    def load(self) -> Loaded:
        about = CheckpointInfo(architecture=None if self.model is None else type(self.model).__name__)
        return Loaded(
            self.model, self.data, Record(checkpoint=about, data=DataInfo(fingerprint=self.data.train.fingerprint))
        )

    def label(self, record: Record, store: Store | None) -> None:
        record.hparams = dict(self.hparams)
