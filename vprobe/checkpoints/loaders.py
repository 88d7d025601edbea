"""The user's loader: a --model FILE.py:CALLABLE that takes the path of a file or a folder, and returns its model."""

import inspect
import re
from pathlib import Path
from typing import Any

from torch import nn

from vprobe.checkpoints.exported import sealed_if_exported
from vprobe.errors import InputError, as_input_error, naming
from vprobe.models.fitted import is_estimator
from vprobe.usercode import load_callable

_OF_A_FOLDER = r"(\w+_)?(folder|dir|directory)"
_OF_A_PATH = re.compile(rf"{_OF_A_FOLDER}|(\w+_)?(file_?)?(path|file|filename|fname)|checkpoint|ckpt")


class Loader:
    """The callable of --model, which may be a loader, or may build a network that vprobe then puts weights in.

    Attributes:
        parameter: The first of its parameters that --model-args leaves open, which gets the path; or "" for none.
        needs_argument: Whether that parameter has no default.
    """

    def __init__(self, reference: str, arguments: dict[str, Any] | None) -> None:
        self.reference = reference
        self._arguments = arguments or {}
        self._function = load_callable(reference)
        parameters = inspect.signature(self._function).parameters.values()
        named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        first = next((each for each in named if each.name not in self._arguments), None)
        self.parameter = first.name if first else ""
        self.needs_argument = first is not None and first.default is first.empty

    @property
    def is_class(self) -> bool:
        """Whether it is a class, as the code of a network mostly is."""
        return inspect.isclass(self._function)

    @property
    def names_a_path(self) -> bool:
        """Whether its parameter has the name of a path, such as `path`, `file` or `model_dir`."""
        return bool(_OF_A_PATH.fullmatch(self.parameter.lower()))

    @property
    def seems_to_load(self) -> bool:
        """Whether it asks for a path, or is a function that cannot be called without one more argument."""
        return self.names_a_path or (self.needs_argument and not self.is_class)

    @property
    def names_a_folder(self) -> bool:
        """Whether it asks for a folder, which is then one model and is not searched for others."""
        return self.needs_argument and not self.is_class and bool(re.fullmatch(_OF_A_FOLDER, self.parameter.lower()))

    def load(self, path: Path) -> Any:
        """The module, the estimator or the function in a file; or None, where the loader leaves the file to vprobe."""
        by_name = dict(self._arguments)
        if self.parameter and path.suffix != ".py":
            by_name[self.parameter] = str(path)
        remedy = "Check the file and that function."
        if self.parameter and not self.names_a_path:
            remedy += f" It got the path as `{self.parameter}`: if it builds a network, set that with --model-args."
        with as_input_error(f"{path}: {self.reference} cannot load it", remedy, Exception):
            model = self._function(**by_name)
        with naming(str(path)):
            model = sealed_if_exported(model)
        if isinstance(model, nn.Module) and not (self.names_a_path or self.needs_argument):
            raise InputError(
                f"{path}: no weights for the network of {self.reference} can be read here. Give its checkpoint."
            )
        if model is not None and not is_estimator(model) and not callable(model):
            raise InputError(
                f"{path}: {self.reference} gives a {type(model).__name__}. It must give a torch module, "
                "a fitted estimator, or a function from inputs to logits or probabilities."
            )
        return model
