"""Python files that the user names on the command line."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from vprobe.errors import InputError, UsageError, brief, unknown
from vprobe.runtime.files import digest, file_sha256


def import_file(path: Path) -> ModuleType:
    """Run a file once. Its folder joins the import path, as it does for a script."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    name = f"_vprobe_user_{digest([path.resolve(), file_sha256(path)])}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InputError(f"{path}: not a Python file. Its name must end in .py.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.resolve().parent) not in sys.path:
        sys.path.append(str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise InputError(
            f"{path}: importing it failed ({brief(error)}). "
            "Fix that, and keep script code under `if __name__ == '__main__':`."
        ) from error
    return module


def load_callable(reference: str) -> Callable[..., Any]:
    """The callable in a reference of the form FILE.py:CALLABLE."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise UsageError(f"{reference!r} is not of the form FILE.py:CALLABLE, such as nets.py:Net.")
    members = {key: value for key, value in vars(import_file(Path(file))).items() if callable(value)}
    if name not in members:
        raise InputError(f"{file}: {unknown('callable', name, members)}")
    return members[name]


def code_sha256(reference: str) -> str:
    """The hash of the file in a FILE.py:CALLABLE reference, so that editing it counts as a new setting."""
    load_callable(reference)
    return file_sha256(Path(reference.rpartition(":")[0]))
