"""Fit data of several fields, or of sequences, to what one model takes."""

import inspect
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from vprobe.data.fields import Fields
from vprobe.data.split import ArraySource, Data, Split
from vprobe.models.classifier import Classifier
from vprobe.models.effective import transformers_config as transformers_config
from vprobe.models.plain import unwrapped
from vprobe.models.runner import WrongInput, blaming_input

TOKENIZERS_GIVE = ("input_ids", "attention_mask", "token_type_ids")


def _is_transformers(model: nn.Module) -> bool:
    """Whether it is such a model itself, which a wrapper around one is not."""
    return hasattr(getattr(unwrapped(model), "config", None), "model_type")


def most_tokens(model: nn.Module) -> int | None:
    """The longest input of a model from `transformers`. RoBERTa and its kin keep two positions for padding."""
    config = transformers_config(model)
    places = getattr(config, "max_position_embeddings", None)
    if not places or places < 0:
        return None
    is_offset = re.search("roberta|camembert|mpnet|longformer|data2vec|luke", getattr(config, "model_type", ""))
    return places - 2 if is_offset else places


def in_models_form(data: Data, model: nn.Module) -> Data:
    """Keep the fields that the model takes, learn its padding token, and add the mask that padded tokens lack."""
    try:
        parameters = list(inspect.signature(unwrapped(model).forward).parameters.values())
    except ValueError:
        parameters = []  # TorchScript has no signature.
    tables = (module for module in model.modules() if isinstance(module, nn.Embedding | nn.EmbeddingBag))
    pad_id = getattr(transformers_config(model), "pad_token_id", getattr(next(tables, None), "padding_idx", None))
    return data.with_splits(lambda split: replace(split, source=_in_form(split, parameters, pad_id, model)))


def _in_form(split: Split, parameters: list[inspect.Parameter], pad_id: int | None, model: nn.Module) -> Any:
    source = split.source
    is_matrix = isinstance(source, ArraySource) and source.inputs.ndim == 2
    if is_matrix and not split.read(torch.arange(1)).values.is_floating_point():
        source = Fields({"input": source.read(torch.arange(int(split.rows.max()) + 1), split.preprocess)}, 1)  # type: ignore[dict-item]
    if not isinstance(source, Fields):
        return source
    names = {parameter.name for parameter in parameters}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    source = replace(source, pad_id=pad_id if source.pad_id is None else source.pad_id)
    if source.has_sequences and "attention_mask" in names:
        source = source.with_mask()
    main, *others = source.fields
    by_position = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if source.positional and not (names >= {"input_ids", "attention_mask"} and transformers_config(model)):
        takes_all = not parameters or any(each.kind is each.VAR_POSITIONAL for each in parameters)
        surplus = [] if takes_all else list(source.fields)[max(1, len(by_position)) : source.positional]
        fields = {name: tensor for name, tensor in source.fields.items() if name not in surplus}
        return replace(source, fields=fields, positional=source.positional - len(surplus))
    is_wrapper = takes_any and not by_position and not source.positional
    kept = [name for name in others if name in names or is_wrapper or (takes_any and name in TOKENIZERS_GIVE)]
    fields = {name: source.fields[name] for name in (main, *kept)}
    return replace(source, fields=fields, positional=int(main not in names and not is_wrapper))


def with_least_padding(data: Data, classifier: Classifier) -> Data:
    """Pad each batch only to its longest sequence. If padding changes the model's logits, never pad at all.

    Such a model keeps the one width that all its inputs came with, if they did, since it was trained on that.
    """
    source = data.train.source
    if not isinstance(source, Fields) or not source.has_sequences:
        return data
    trimmed = data.with_splits(lambda split: replace(split, source=split.source.trimmed()))  # type: ignore[attr-defined]
    is_one_width = source.lengths is None and not _is_transformers(classifier.model)
    if is_one_width and not _same_logits(data.train, trimmed.train, classifier):
        return data
    if _same_logits(trimmed.train, trimmed.train, classifier):
        return trimmed
    return trimmed.with_splits(lambda split: replace(split, source=replace(split.source, may_pad=False)))  # type: ignore[type-var]


@torch.no_grad()
def _same_logits(together: Split, alone: Split, classifier: Classifier) -> bool:
    """Whether long and short examples get in one batch of the first split what each gets by itself in the second."""
    order = alone.by_length(torch.arange(len(alone)))
    positions, device = order[[0, len(order) // 2, -1]], classifier.example.values.device
    with suppress(WrongInput), blaming_input(classifier.example):
        singles = torch.cat([classifier.logits(alone.read(position[None], device)) for position in positions])
        batched = classifier.logits(together.read(positions, device))
        return bool((batched - singles).abs().max() <= 1e-4 * (1 + singles.abs().max()))
    return False
