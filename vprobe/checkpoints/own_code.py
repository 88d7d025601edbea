"""A model that the user's own code builds: --model FILE.py:CALLABLE."""

import inspect
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from vprobe.checkpoints.contents import Checkpoint
from vprobe.checkpoints.hparams import KEYS, as_plain_data, hparams_in
from vprobe.checkpoints.matching import Mismatch, fits, load_weights
from vprobe.checkpoints.tidying import which_part, without_bookkeeping
from vprobe.errors import InputError, as_input_error
from vprobe.redaction import without_secrets
from vprobe.usercode import load_callable


class SavedArguments(Namespace):
    """Hyperparameters for code that reads them as attributes or as keys."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def build_own(
    checkpoint: Checkpoint, reference: str, args: dict[str, Any] | None
) -> tuple[nn.Module, dict[str, Any], list[str]]:
    """The model with its weights, the arguments that built it, and what was left out of the file."""
    builder = load_callable(reference)
    if args is None:
        args = checkpoint.model_args or _saved_arguments(checkpoint, builder)
    what = f"{checkpoint.path}: {reference} failed with arguments {without_secrets(args)}"
    remedy = (
        "If it needs other arguments, give them with --model-args. If it loads the file itself, name its argument "
        "`path`."
    )
    with as_input_error(what, remedy, Exception):
        model = builder(**args)
    if not isinstance(model, nn.Module):
        raise InputError(f"{reference} returned a {type(model).__name__}. It must return a torch.nn.Module.")
    misses = []
    for weights, remarks in ((checkpoint.weights, []), without_bookkeeping(checkpoint.weights)):
        try:
            return load_weights(weights, model), args, remarks
        except Mismatch as miss:
            misses.append(miss)
    remedy = which_part(checkpoint, lambda part: fits(without_bookkeeping(part)[0], model)) or "Check --model-args."
    nearest = min(misses, key=lambda miss: miss.count)
    raise InputError(f"{checkpoint.path}: the weights do not fit {reference}: {nearest}. {remedy}")


def _saved_arguments(checkpoint: Checkpoint, builder: Callable[..., Any]) -> dict[str, Any]:
    """The saved hyperparameters that the callable takes. Pretrained weights would only be overwritten."""
    saved = hparams_in(checkpoint.entries)
    args = {}
    for name, parameter in inspect.signature(builder).parameters.items() if saved else ():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        is_required = parameter.default is parameter.empty and not is_variadic
        if name in saved and not is_variadic and (is_required or name not in ("pretrained", "weights")):
            value = as_plain_data(saved[name])
            was_namespace = isinstance(value, Mapping) and not isinstance(saved[name], Mapping)
            args[name] = SavedArguments(**value) if was_namespace else value
        elif is_required and name in (*KEYS, checkpoint.entries.get("hparams_name")):
            args[name] = SavedArguments(**{str(key): as_plain_data(value) for key, value in saved.items()})
    return args
