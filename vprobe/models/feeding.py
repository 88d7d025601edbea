"""What a network's own code shows of the inputs that it takes."""

import inspect
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from vprobe.inputs.fields import Fields
from vprobe.models.effective import effective_copy, transformers_config
from vprobe.models.outputs import scores_in
from vprobe.models.plain import unwrapped

TOKENIZERS_GIVE = ("input_ids", "attention_mask", "token_type_ids")


def is_transformers(module: nn.Module) -> bool:
    """Whether a module is a model of `transformers` itself, which a wrapper around one is not."""
    return hasattr(getattr(unwrapped(module), "config", None), "model_type")


@torch.no_grad()
def takes_empty_cells(module: nn.Module, rows: Tensor) -> bool:
    """Whether a module gives finite scores for rows that hold NaN."""
    with suppress(Exception):
        output = effective_copy(module).cpu()(rows)
        return bool(scores_in(output[0] if isinstance(output, tuple) else output, len(rows)).isfinite().all())
    return False


def arranged_for(module: nn.Module, inputs: Fields) -> Fields:
    """The fields that a module takes, with its padding token, and with the mask that padded tokens may lack."""
    try:
        parameters = list(inspect.signature(unwrapped(module).forward).parameters.values())
    except ValueError:
        parameters = []  # TorchScript has no signature.
    names = {parameter.name for parameter in parameters}
    inputs = replace(inputs, pad_id=_padding_token(module) if inputs.pad_id is None else inputs.pad_id)
    if inputs.has_sequences and "attention_mask" in names:
        inputs = inputs.with_mask()
    by_position = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if inputs.positional and not (names >= {"input_ids", "attention_mask"} and transformers_config(module)):
        takes_all = not parameters or any(each.kind is each.VAR_POSITIONAL for each in parameters)
        surplus = [] if takes_all else list(inputs.fields)[max(1, len(by_position)) : inputs.positional]
        fields = {name: tensor for name, tensor in inputs.fields.items() if name not in surplus}
        return replace(inputs, fields=fields, positional=inputs.positional - len(surplus))
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    is_wrapper = takes_any and not by_position and not inputs.positional
    main, *others = inputs.fields
    kept = [name for name in others if name in names or is_wrapper or (takes_any and name in TOKENIZERS_GIVE)]
    fields = {name: inputs.fields[name] for name in (main, *kept)}
    return replace(inputs, fields=fields, positional=int(main not in names and not is_wrapper))


def _padding_token(module: nn.Module) -> int | None:
    tables = (layer for layer in module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag))
    return getattr(transformers_config(module), "pad_token_id", getattr(next(tables, None), "padding_idx", None))
