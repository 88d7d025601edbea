"""A saved estimator, which only the user's own function opens: --model FILE.py:CALLABLE."""

import inspect
from pathlib import Path
from typing import Any

from torch import nn

from vprobe.checkpoints.contents import ESTIMATOR_SUFFIXES, Checkpoint, read_checkpoint
from vprobe.errors import InputError, as_input_error
from vprobe.models.fitted import classes_of, is_estimator
from vprobe.records.identity import FileMark
from vprobe.usercode import load_callable

_NEVER_WEIGHTS = (*ESTIMATOR_SUFFIXES, ".json", ".txt", ".py")
_SOMETIMES_WEIGHTS = (".pkl", ".pickle", ".model", ".bin")
_REMEDY = "give --model FILE.py:CALLABLE, a function from the file's path to the fitted estimator."


def read_model_file(
    path: Path, loader: str | None, arguments: dict[str, Any] | None, weights: str | None, trust_code: bool
) -> Checkpoint:
    """A checkpoint of torch's, or else the estimator that `loader` makes of the file, as its `estimator`."""
    suffix = path.suffix.lower()
    if suffix in _NEVER_WEIGHTS and loader is not None:
        return _loaded(path, loader, arguments or {})
    if suffix in ESTIMATOR_SUFFIXES:
        raise InputError(f"{path}: vprobe opens no saved estimator, since that may run code. To measure it, {_REMEDY}")
    try:
        return read_checkpoint(path, weights, trust_code)
    except InputError as error:
        if suffix not in _SOMETIMES_WEIGHTS:
            raise
        if loader is None:
            raise InputError(f"{error} If it is an estimator, {_REMEDY}") from error
        if inspect.isclass(load_callable(loader)):
            raise
    return _loaded(path, loader, arguments or {})


def _loaded(path: Path, loader: str, arguments: dict[str, Any]) -> Checkpoint:
    function = load_callable(loader)
    open_parameters = [name for name in inspect.signature(function).parameters if name not in arguments]
    takes_path = bool(open_parameters) and path.suffix != ".py"
    mark = FileMark.of(path)
    with as_input_error(f"{path}: {loader} cannot load it", "Check the file and that function.", Exception):
        fitted = function(**arguments, **{open_parameters[0]: str(path)}) if takes_path else function(**arguments)
    if isinstance(fitted, nn.Module):
        raise InputError(f"{path}: no weights for the network of {loader} can be read here. Give its checkpoint.")
    if not is_estimator(fitted) and not callable(fitted):
        raise InputError(f"{path}: {loader} gives a {type(fitted).__name__}. It must give a fitted estimator.")
    entries = {"classes": classes_of(fitted), "is_loaded_by_path": takes_path}
    return Checkpoint(path, {}, entries=entries, hparams=_hparams_of(fitted), estimator=fitted, files=[mark])


def _hparams_of(fitted: Any) -> dict[str, Any]:
    """The plain settings of a pipeline's last step."""
    last = fitted.steps[-1][1] if hasattr(fitted, "named_steps") else fitted
    settings = last.get_params(deep=False) if hasattr(last, "get_params") else {}
    plain = {name: value for name, value in settings.items() if isinstance(value, int | float | str) and value == value}
    return {"estimator": type(last).__name__} | plain
