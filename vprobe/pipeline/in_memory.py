"""Measure a model and data that are Python objects."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from vprobe.checkpoints.recognition import Candidate
from vprobe.checkpoints.stated import classes_in
from vprobe.data.examples import Data
from vprobe.data.labels import check_classes
from vprobe.data.objects import as_data
from vprobe.data.sentences import with_sentences
from vprobe.errors import InputError, UsageError, validated
from vprobe.measures.registry import Settings, requested
from vprobe.models.effective import transformers_config
from vprobe.models.fitted import classes_of, features_of, is_estimator, takes_sentences
from vprobe.models.plain import is_sharded, plain_model
from vprobe.models.tokenizing import Tokenizing
from vprobe.pipeline.measurement import Measurement
from vprobe.pipeline.options import MeasureOptions, RunOptions
from vprobe.pipeline.shelf import Shelf
from vprobe.pipeline.stand_ins import with_stand_ins
from vprobe.plans.loading import Loaded, load
from vprobe.plans.plan import Plan
from vprobe.records.record import Record
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.own_generators import generators_restored


@plain_torch()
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
        model: A torch module, a fitted estimator, or a function from inputs to logits or probabilities. With None,
            the inputs are stored embeddings.
        train: `(inputs, labels)`, a Dataset or a DataLoader, already preprocessed. Inputs may be a tensor, a mapping
            of tensors, a DataFrame, a sparse matrix, or sentences. A DataFrame alone also works, if its labels are in
            a column with a name such as `label` or `target`.
        test: Test data in any of those forms. It gives the gap, and no measure sees it.
        measures: Names of measures or of groups, in a list or with commas between. Without it, the six default measures
            are taken.
        head: The name of the submodule whose input is the representation. By default it is found.
        quick: Use a fixed sample of 5,000 examples, with smaller probes and fewer steps in each measure.
        seed: The seed of every random draw.
        device: Where to compute. By default a GPU, if there is one.
        settings: Each measure's settings under its name: `{"v_minimality": {"width": 8}}`.
        hparams: Names and values to store in the record.
        tokenizer: For sentences: one of `transformers`, its name, or a function from a sentence to token numbers.
            Given with tokens, it turns them back into sentences, so that the stand-ins are those of the sentences.
        stand_ins: A generator's name, a function from `(inputs, labels)` to new inputs, or data like `train`.
        init: The model before training, or its state dict, for the measures of distance from it.
        batch_size: The largest number of examples to run at once. By default it suits the device, and halves if memory
            runs out.
        sample: Run the model on only so many training examples, and three times as many of the usual stand-ins.

    Returns:
        The record.
    """
    chosen = requested(measures, settings)
    if not isinstance(init, nn.Module | Mapping | None):
        raise InputError(f"init is a {type(init).__name__}. Give a torch.nn.Module or its state dict.")
    if init is not None and not isinstance(model, nn.Module):
        raise UsageError("only a torch module has initial weights. Leave init out.")
    check_tokenizer(tokenizer, [model])
    held = train if isinstance(train, HeldData) else HeldData(train, test, tokenizer)
    options = MeasureOptions(
        measures=[entry.name for entry in chosen],
        settings=with_stand_ins(settings or {}, chosen, stand_ins),
        stand_ins=stand_ins,
        quick=quick,
        sample=validated("sample", sample, int | None, gt=0),
        seed=seed,
        batch_size=batch_size,
        device=device,
        shelf=held.shelf,
    )
    with generators_restored(*held.splits):
        loaded = held.load(model, options, head, init)
        weights = loaded.model.digest(loaded.data.train) if loaded.model else None
        loaded.identity = replace(loaded.identity, weights=weights, options=head or "")
        return Measurement(loaded, options).run(lambda record: replace(record, hparams=dict(hparams or {})))


def check_tokenizer(tokenizer: Any, models: Iterable[Any]) -> None:
    """Refuse a tokenizer that none of these models would use."""
    if tokenizer is not None and not any(isinstance(model, nn.Module) for model in models):
        raise UsageError("only a torch module takes a tokenizer, and other models get the sentences. Leave it out.")


class HeldData:
    """Data as Python objects. It is read once, and its stand-ins are made once, for any number of models.

    `written` are lists that may hold the sentences behind tokens. `groups` names a column that is no input.
    """

    def __init__(
        self,
        train: Any,
        test: Any = None,
        tokenizer: Any = None,
        written: Iterable[Any] = (),
        groups: str | None = None,
    ) -> None:
        self.shelf = Shelf()
        self.splits = train, test
        self._tokenizer = tokenizer
        self._written = written
        self._groups = groups
        self._read: dict[object, Data] = {}

    def data_for(self, model: Any) -> Data:
        """The data with a model's own columns, if it names them. An estimator has the labels themselves as classes."""
        if isinstance(model, str | os.PathLike):
            raise InputError("the model is a path. Give a module, an estimator or a function, or call measure_files.")
        takes_all_columns = not (isinstance(model, nn.Module | None) or takes_sentences(model))
        features = features_of(model) or (None if takes_all_columns else ())
        key = features, is_estimator(model)
        if key not in self._read:
            self._read[key] = as_data(*self.splits, *key, self._groups)
            check_classes(self._read[key])
            if self._tokenizer is not None and isinstance(model, nn.Module):
                self._read[key] = with_sentences(self._read[key], Tokenizing(self._tokenizer, model), self._written)
        return self._read[key]

    def load(self, model: Any, options: RunOptions, head: str | None = None, init: Any = None) -> Loaded:
        """A model in memory with this data."""
        is_module = isinstance(model, nn.Module)
        model = plain_model(model) if is_module and is_sharded(model) else model
        data, config = self.data_for(model), transformers_config(model) if is_module else None
        stated = classes_in(vars(config)) if config else classes_of(model)
        if not data.class_names and data.label_names and set(data.label_names) == set(stated):
            data = replace(data, class_names=tuple(map(str, range(len(data.label_names)))))
        origin = getattr(config, "name_or_path", "")
        plan = Plan(head=head, tokenizer=origin if origin and ".py:" not in origin else None)
        candidate = None if model is None else Candidate("", model)
        loaded = load(plan, candidate, data, options.chosen_device, options.batch_size, stated, self._tokenizer)
        loaded.record.data.fingerprint = data.train.fingerprint
        if init is not None:
            start = init.state_dict() if isinstance(init, nn.Module) else init.get("state_dict", init)
            loaded.began_from(model, start, "init")
        return loaded
