"""Who opens a model's file: vprobe, ONNX Runtime, torch.export, or the user's loader."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from vprobe.checkpoints.contents import ESTIMATOR_SUFFIXES, OTHER_SUFFIXES, SUFFIXES, Checkpoint, read_checkpoint
from vprobe.checkpoints.exported import read_exported
from vprobe.checkpoints.hparams import hparams_in
from vprobe.checkpoints.hub import config_beside
from vprobe.checkpoints.loaders import Loader
from vprobe.checkpoints.onnx_files import read_onnx
from vprobe.errors import InputError, naming
from vprobe.files import is_hidden
from vprobe.models.fitted import classes_of
from vprobe.records.identity import FileMark

_OF_GRAPHS = (".onnx", ".pt2")
_NEVER_WEIGHTS = (*ESTIMATOR_SUFFIXES, *OTHER_SUFFIXES, ".json", ".txt", ".py")
_SOMETIMES_WEIGHTS = (".pkl", ".pickle", ".model", ".bin")
_REMEDY = "give --model FILE.py:CALLABLE, a function from the file's path to the"


def read_model_file(
    path: Path, code: str | None, arguments: dict[str, Any] | None, weights: str | None, trust_code: bool
) -> Checkpoint:
    """What a file or a folder holds. `code` and `arguments` are --model and --model-args."""
    if code is None:
        return _read(path, weights, trust_code)
    loader = Loader(code, arguments)
    is_for_loader, checkpoint = _choose_reader(path, loader, weights, trust_code)
    if checkpoint is not None:
        return checkpoint
    model = loader.load(path) if is_for_loader else None
    if model is None:
        return replace(_read(path, weights, trust_code), ignores_code=True)
    files = sorted(file for file in path.rglob("*") if file.is_file() and not is_hidden(file, path))
    return _holding(model, path, files or [path], is_loaded_by_path=bool(loader.parameter) and path.suffix != ".py")


def _choose_reader(path: Path, loader: Loader, weights: str | None, trust_code: bool) -> tuple[bool, Checkpoint | None]:
    """Whether the user's code gets the path; or else the checkpoint, if that code builds a network for its weights."""
    suffix = path.suffix.lower()
    if suffix in _NEVER_WEIGHTS:
        return True, None
    if suffix in _OF_GRAPHS:
        return loader.may_take_path, None
    try:
        checkpoint = read_checkpoint(path, weights, trust_code)
    except InputError:
        if suffix in _SOMETIMES_WEIGHTS and not loader.is_class:
            return True, None
        # A damaged checkpoint does not go to the code that builds its network.
        if loader.asks_for_path or (loader.may_take_path and suffix not in SUFFIXES):
            return True, None
        raise
    is_saved = loader.parameter in {*checkpoint.model_args, *hparams_in(checkpoint.entries)}
    return (True, None) if loader.asks_for_path and not is_saved else (False, checkpoint)


def _read(path: Path, weights: str | None, trust_code: bool) -> Checkpoint:
    """A file that is opened without any code of the user's."""
    suffix = path.suffix.lower()
    if suffix in _OF_GRAPHS and path.is_file():
        with naming(str(path)):
            model, files = read_onnx(path) if suffix == ".onnx" else (read_exported(path, trust_code), [path])
        return _holding(model, path, files)
    if suffix in ESTIMATOR_SUFFIXES:
        cause = "vprobe opens no saved estimator, since that may run code"
        raise InputError(f"{path}: {cause}. To measure it, {_REMEDY} fitted estimator.")
    if suffix in OTHER_SUFFIXES:
        raise InputError(f"{path}: a model of another framework. To run it, {_REMEDY} model.")
    try:
        return read_checkpoint(path, weights, trust_code)
    except InputError as error:
        if suffix in _SOMETIMES_WEIGHTS:
            raise InputError(f"{error} If it is an estimator, {_REMEDY} fitted estimator.") from error
        raise


def _holding(model: Any, path: Path, files: list[Path], **entries: Any) -> Checkpoint:
    """The checkpoint of a model that is ready to run."""
    marks = list(map(FileMark.of, files))
    if isinstance(model, nn.Module):
        return Checkpoint(
            path, {}, entries=entries, config=config_beside(path), module=model, files=marks, is_built=True
        )
    entries["classes"] = classes_of(model)
    return Checkpoint(path, {}, entries=entries, hparams=_hparams_of(model), estimator=model, files=marks)


def _hparams_of(fitted: Any) -> dict[str, Any]:
    """The plain settings of a pipeline's last step."""
    last = fitted.steps[-1][1] if hasattr(fitted, "named_steps") else fitted
    settings = last.get_params(deep=False) if hasattr(last, "get_params") else {}
    plain = {name: value for name, value in settings.items() if isinstance(value, int | float | str) and value == value}
    return {"estimator": type(last).__name__} | plain
