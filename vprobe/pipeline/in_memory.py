"""Measure a model and data that are Python objects."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.checkpoints.recognition import Candidate
from vprobe.checkpoints.stated import classes_in
from vprobe.data.detokenizing import with_wording
from vprobe.data.objects import as_data
from vprobe.data.split import Data
from vprobe.data.text import load_tokenizer
from vprobe.data.transformed import outputs_digest
from vprobe.errors import InputError
from vprobe.measures.registry import Settings, requested
from vprobe.models.estimators import Estimator, suited_to_table
from vprobe.models.feeding import most_tokens, transformers_config
from vprobe.models.fingerprint import model_digest
from vprobe.models.plain import is_sharded, plain_model, unwrapped
from vprobe.pipeline.measurement import Measurement, plain_float32
from vprobe.pipeline.options import MeasureOptions
from vprobe.pipeline.stand_ins import with_stand_ins
from vprobe.plans.deciding import decide
from vprobe.plans.loading import Loaded, in_form
from vprobe.plans.plan import Plan
from vprobe.records.identity import Identity
from vprobe.records.record import Record
from vprobe.runtime.devices import choose_device


def measure(
    model: Any,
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
    batch_size: int | None = None,
    sample: int | None = None,
) -> Record:
    """Measure a classifier on its training data. The model is left unchanged.

    Args:
        model: A torch module, or a fitted estimator with `predict_proba`. With None, the inputs are stored embeddings.
        train: `(inputs, labels)`, a Dataset or a DataLoader, already preprocessed. Inputs may be a tensor, a mapping
            of tensors, a DataFrame, or sentences.
        test: Test data in any of those forms. It gives the gap, and no measure sees it.
        measures: Names of measures or of groups, in a list or with commas between. By default, the default ones.
        head: The name of the submodule whose input is the representation. By default it is found.
        quick: Use a fixed sample of 5,000 examples, and less effort in each measure.
        seed: It fixes every random draw.
        device: Where to compute. By default a GPU, if there is one.
        settings: Each measure's settings under its name: `{"v_minimality": {"width": 8}}`.
        hparams: Names and values to store in the record.
        tokenizer: For sentences: one of `transformers`, its name, or a function from a sentence to token numbers.
            Given with tokens, it turns them back into sentences, so that the stand-ins are those of the sentences.
        stand_ins: A generator's name, a function from `(inputs, labels)` to new inputs, or data like `train`.
        init: The model before training, or its state dict, for the measures of distance from it.
        batch_size: The most examples to run at once. By default it suits the device, and halves if memory runs out.
        sample: Run the model on only so many training examples, and three times as many of the usual stand-ins.

    Returns:
        The record.
    """
    chosen = requested(measures, settings)
    if not isinstance(init, nn.Module | Mapping | None):
        raise InputError(f"init is a {type(init).__name__}. Give a torch.nn.Module or its state dict.")
    options = MeasureOptions(
        measures=[entry.name for entry in chosen],
        settings=with_stand_ins(settings or {}, chosen, stand_ins),
        stand_ins=stand_ins,
        quick=quick,
        sample=sample,
        seed=seed,
        batch_size=batch_size,
        device=str(choose_device(device)),
    )
    measurement = InMemory(train, test, tokenizer).measurement(model, options, head, init)
    return measurement.run(lambda record: replace(record, hparams=dict(hparams or {})))


class InMemory:
    """Data as Python objects, which is read once for any number of models."""

    def __init__(self, train: Any, test: Any = None, tokenizer: Any = None) -> None:
        self._splits = train, test
        self._tokenizer = tokenizer
        self._read: dict[tuple[str, ...] | None, Data] = {}

    def measurement(
        self, model: Any, options: MeasureOptions, head: str | None = None, init: Any = None
    ) -> Measurement:
        """Of one model on this data."""
        if isinstance(model, str | os.PathLike):
            raise InputError("the model is a path. Give a torch.nn.Module or an estimator, or call measure_files.")
        if model is not None and not isinstance(model, nn.Module):
            model = Estimator.of(model)
        if model is not None:
            model = plain_model(model) if is_sharded(model) else model
        data, device = self._data_for(model), choose_device(options.device)
        model = suited_to_table(model, data)
        with plain_float32(device):
            loaded = (
                Loaded(Plan(), None, data) if model is None else _loaded(model, data, head, self._tokenizer, device)
            )
            if model is not None and init is not None:
                start = init.state_dict() if isinstance(init, nn.Module) else init.get("state_dict", init)
                loaded.began_from(start, "init")
        loaded.record.data.fingerprint = data.train.fingerprint
        weights = None if model is None else _digest_of(model, loaded.data)
        identity = Identity(weights, "", *data.fingerprints, head or "", options.quick, options.seed)
        return Measurement(identity, lambda: loaded, options)

    def _data_for(self, model: Any) -> Data:
        """An estimator names its columns, and has the labels themselves as its classes."""
        features = model.features if isinstance(model, Estimator) else None
        if features not in self._read:
            data = as_data(*self._splits, features or (), labels_are_names=features is not None)
            if self._tokenizer is not None and model is not None and features is None:
                tokenizer = load_tokenizer(self._tokenizer) if isinstance(self._tokenizer, str) else self._tokenizer
                data = with_wording(data, tokenizer, (), most_tokens(model))
            self._read[features] = data
        return self._read[features]


def _digest_of(model: nn.Module, data: Data) -> str:
    """An estimator is known by its outputs."""
    return outputs_digest(data.train) if isinstance(model, Estimator) else model_digest(model)


def _loaded(model: nn.Module, data: Data, head: str | None, tokenizer: Any, device: torch.device) -> Loaded:
    """Only the order of classes can be open, and only where the labels have names."""
    config = transformers_config(model)
    stated = model.classes if isinstance(model, Estimator) else classes_in(vars(config) if config else None)
    origin = getattr(config, "name_or_path", "")
    if tokenizer is None and origin and ".py:" not in origin:
        tokenizer = origin
    data = in_form(data, model, tokenizer, None)
    if not data.class_names and data.label_names and set(data.label_names) == set(stated):
        data = replace(data, class_names=tuple(map(str, range(len(data.label_names)))))
    network, plan = (
        Candidate(model.name if isinstance(model, Estimator) else type(unwrapped(model)).__name__, model),
        Plan(head=head),
    )
    return Loaded.of(decide(plan, [network], data, stated, device).applied_to(plan), network, data)
