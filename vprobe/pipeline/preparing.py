"""Bring data into the form that one model takes: tokens, fields, preprocessing and class numbers."""

import re
from dataclasses import replace
from typing import Any

import torch

from vprobe.checkpoints.choosing import Chosen, choose
from vprobe.checkpoints.recognition import Candidate
from vprobe.checkpoints.stated import Stated
from vprobe.data.split import Data
from vprobe.data.text import Texts, load_tokenizer, tokenized
from vprobe.errors import InputError
from vprobe.models.feeding import in_models_form, transformers_config
from vprobe.pipeline.request import Request


def prepared(
    candidates: list[Candidate], data: Data, stated: Stated, request: Request, tokenizer: Any, device: torch.device
) -> Chosen:
    """`tokenizer` is one, or its name, or None. Labels without `class_names` are the model's own numbers already."""
    model, reading = candidates[0].model, data.train.source.reading
    tokenizer = getattr(model, "tokenizer", None) if tokenizer is None else tokenizer
    if isinstance(data.train.source, Texts) and tokenizer is not None:
        tokenizer = load_tokenizer(tokenizer) if isinstance(tokenizer, str) else tokenizer
        limits = request.max_tokens, _most_tokens(transformers_config(model))
        data = tokenized(data, tokenizer, min(filter(None, limits), default=None))
    data = in_models_form(data, model)
    if not data.class_names and data.label_names and set(data.label_names) == set(stated.classes):
        data = replace(data, class_names=tuple(map(str, range(len(data.label_names)))))
    if not data.class_names:
        return Chosen(candidates[0], data)
    try:
        chosen = choose(stated, request.given, candidates, data, device)
    except InputError as error:
        if reading is None:
            raise
        raise InputError(f"{error} The table was read as: {reading}.") from error
    return replace(chosen, remarks=[*filter(None, [reading]), *chosen.remarks])


def _most_tokens(config: Any) -> int | None:
    """RoBERTa and its kin keep two of their positions for padding."""
    places = getattr(config, "max_position_embeddings", None)
    is_offset = re.search("roberta|camembert|mpnet|longformer|data2vec|luke", getattr(config, "model_type", ""))
    return None if not places or places < 0 else places - 2 if is_offset else places
