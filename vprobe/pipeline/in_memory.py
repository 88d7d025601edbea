"""Measure a model and data that are Python objects."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.checkpoints.recognition import Candidate
from vprobe.checkpoints.stated import Stated, classes_in
from vprobe.data.objects import as_data
from vprobe.data.split import Data
from vprobe.errors import InputError
from vprobe.measures.registry import Settings, requested
from vprobe.models.feeding import transformers_config
from vprobe.models.fingerprint import model_digest
from vprobe.notes import Note
from vprobe.pipeline.measurement import Loaded, Measurement
from vprobe.pipeline.preparing import prepared
from vprobe.pipeline.request import Request
from vprobe.pipeline.stand_ins import with_stand_ins
from vprobe.pipeline.store import Store
from vprobe.records.identity import Identity
from vprobe.records.record import CheckpointInfo, DataInfo, Record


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
    tokenizer: Any = None,
    stand_ins: Any = None,
    init: nn.Module | Mapping[str, Tensor] | None = None,
) -> Record:
    """Measure a classifier, which is left unchanged. With `model=None`, the inputs are stored embeddings.

    `train` and `test` are (inputs, labels), a Dataset or a DataLoader, already preprocessed. Inputs may be a mapping of
    tensors or a DataFrame; text needs a `tokenizer`. `head` names the module whose input is the representation.
    `settings` maps a measure's name to its settings, and `hparams` is stored. `stand_ins` is a generator's name, a
    function from (inputs, labels) to new inputs, or data in the form of `train`. `init` is the model before
    training, or its state dict.
    """
    chosen = requested(measures, settings)
    request = Request(
        measures=[entry.name for entry in chosen],
        settings=with_stand_ins(settings or {}, chosen, stand_ins),
        stand_ins=stand_ins,
        hparams=dict(hparams or {}),
        head=head,
        quick=quick,
        seed=seed,
        device=None if device is None else str(device),
    )
    if model is not None and not isinstance(model, nn.Module):
        raise InputError(f"the model is a {type(model).__name__}. Give a torch.nn.Module.")
    if not isinstance(init, nn.Module | Mapping | None):
        raise InputError(f"init is a {type(init).__name__}. Give a torch.nn.Module or its state dict.")
    weights = init.state_dict() if isinstance(init, nn.Module) else init and init.get("state_dict", init)
    return _InMemory(request, model, as_data(train, test), tokenizer, weights).run()


class _InMemory(Measurement):
    def __init__(self, request: Request, model: nn.Module | None, data: Data, tokenizer: Any, init: Any) -> None:
        super().__init__(request)
        self.model, self.data, self.tokenizer, self.init = model, data, tokenizer, init

    def identify(self) -> Identity:
        weights = None if self.model is None else model_digest(self.model)
        request = self.request
        return Identity(weights, "", *self.data.fingerprints, request.head or "", request.quick, request.seed)

    def load(self) -> Loaded:
        record = Record(data=DataInfo(fingerprint=self.data.train.fingerprint))
        if self.model is None:
            return Loaded(None, self.data, record)
        config = transformers_config(self.model)
        stated = Stated(classes=classes_in(vars(config)) if config else ())
        tokenizer = (getattr(config, "name_or_path", None) or None) if self.tokenizer is None else self.tokenizer
        candidate = Candidate(type(self.model).__name__, self.model)
        chosen = prepared([candidate], self.data, stated, self.request, tokenizer, self.device)
        record.checkpoint = CheckpointInfo(architecture=candidate.name, choices=chosen.remarks)
        record.notes += [Note("undecided", doubt) for doubt in chosen.doubts]
        loaded = Loaded(self.model, chosen.data, record)
        if self.init is not None:
            loaded.began_from(self.init, "init")
        return loaded

    def label(self, record: Record, store: Store | None) -> None:
        record.hparams = self.request.hparams
