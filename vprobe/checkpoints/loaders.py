"""The user's loader: a --model FILE.py:CALLABLE that takes the path of a file or a folder, and returns its model."""

import inspect
from pathlib import Path
from typing import Any

from torch import nn

from vprobe.checkpoints.exported import sealed_if_exported
from vprobe.errors import InputError, as_input_error, naming
from vprobe.models.fitted import is_estimator
from vprobe.models.sealed import Sealed
from vprobe.usercode import load_callable

# An argument of one of these names asks for a path.
OF_A_FOLDER = ("folder", "directory", "model_dir")
OF_A_PATH = (*OF_A_FOLDER, "path", "file", "filename", "model_path", "checkpoint_path")


class Loader:
    """The callable of --model, which may be a loader, or may build a network that vprobe then puts weights in.

    Attributes:
        parameter: The first of its parameters that --model-args leaves open, which gets the path; or "" for none.
        asks_for_path: Whether that parameter has no default, and has the name of a path.
        may_take_path: Whether it asks for one, or is a function that cannot be called without some argument.
    """

    def __init__(self, reference: str, arguments: dict[str, Any] | None) -> None:
        self.reference = reference
        self._arguments = arguments or {}
        self._function = load_callable(reference)
        parameters = inspect.signature(self._function).parameters.values()
        named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        first = next((each for each in named if each.name not in self._arguments), None)
        needs_argument = first is not None and first.default is first.empty
        self.parameter = first.name if first else ""
        self.is_class = inspect.isclass(self._function)
        self.asks_for_path = needs_argument and self.parameter in OF_A_PATH
        self.may_take_path = self.asks_for_path or (needs_argument and not self.is_class)

    def load(self, path: Path) -> Any:
        """The module, the estimator or the function in a file; or None, where the loader leaves the file to vprobe."""
        by_name = dict(self._arguments)
        if self.parameter and path.suffix != ".py":
            by_name[self.parameter] = str(path)
        remedy = "Check the file and that function."
        if self.parameter and not self.asks_for_path:
            remedy += (
                f" vprobe gave the file's path to its argument `{self.parameter}`. If the function only builds a "
                "network, set that argument with --model-args."
            )
        with as_input_error(f"{path}: {self.reference} cannot load it", remedy, Exception):
            model = self._function(**by_name)
        with naming(str(path)):
            model = sealed_if_exported(model)
        if isinstance(model, nn.Module) and not isinstance(model, Sealed) and not self.asks_for_path:
            raise InputError(
                f"{path}: this is not a PyTorch checkpoint for the network that {self.reference} builds. Give a "
                "checkpoint, and any arguments of that function with --model-args. If the function loads this file "
                "itself, name its argument `path`."
            )
        if model is not None and not is_estimator(model) and not callable(model):
            raise InputError(
                f"{path}: {self.reference} gives a {type(model).__name__}. It must give a torch module, "
                "a fitted estimator, or a function from inputs to logits or probabilities."
            )
        return model
