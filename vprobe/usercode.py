"""Python files that the user names, and hashes that change when the code in them, or behind them, does."""

import ast
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from vprobe.errors import InputError, UsageError, explained, unknown
from vprobe.files import digest, file_sha256

# The start of the name that each of the user's files gets as a module.
USER_MODULE = "_vprobe_user"
# Installed packages and vprobe itself are not the user's code.
_INSTALLED = Path(sysconfig.get_path("stdlib")), Path(__file__).parent
_imported: dict[Path, str] = {}


def import_file(path: Path) -> ModuleType:
    """Run a file once for each state of its code. Its folder joins the import path, as it does for a script."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    files = files_behind(path)
    name = f"{USER_MODULE}_{digest([path.resolve(), *map(file_sha256, files)])}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InputError(f"{path}: not a Python file. Its name must end in .py.")
    _forget_edited(files)
    sys.path[:] = dict.fromkeys([*sys.path, str(path.resolve().parent)])
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    remedy = "Fix that, and keep script code under `if __name__ == '__main__':`."
    try:
        with explained(f"{path}: importing it failed", remedy, Exception, SystemExit):
            spec.loader.exec_module(module)
    except InputError:
        del sys.modules[name]
        raise
    return module


def has_run_any_file() -> bool:
    """Whether this process has imported one of the user's."""
    return any(name.startswith(USER_MODULE) for name in list(sys.modules))


def load_callable(reference: str) -> Callable[..., Any]:
    """The callable in a reference of the form FILE.py:CALLABLE."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise UsageError(f"{reference!r} is not of the form FILE.py:CALLABLE, such as nets.py:Net.")
    members = {key: value for key, value in vars(import_file(Path(file))).items() if callable(value)}
    if name not in members:
        raise InputError(f"{file}: {unknown('callable', name, members)}")
    return members[name]


def files_behind(path: Path) -> list[Path]:
    """A file, and each of the user's that it imports, at any depth and even inside a function."""
    files = [path.resolve()]
    for file in files:
        files += [found for found in dict.fromkeys(_imported_by(file, files[0].parent)) if found not in files]
    return files


def files_of_classes(classes: Iterable[type]) -> list[Path]:
    """The user's files behind any of these classes."""
    files = {Path(getattr(sys.modules[kind.__module__], "__file__", "")) for kind in classes}
    return [behind for file in sorted(files) if file.is_file() and _is_users(file) for behind in files_behind(file)]


def code_digest(function: Callable[..., Any]) -> str:
    """A hash of a function's file and all behind it. In a script or a notebook, of it and the functions it calls."""
    function = inspect.unwrap(function)
    file = Path(function.__code__.co_filename)
    if function.__module__ != "__main__" and file.is_file():
        return digest([*map(file_sha256, files_behind(file))], 8)
    functions = [function]
    for known in functions:
        named = [known.__globals__.get(name) for name in known.__code__.co_names]
        functions += [f for f in named if inspect.isfunction(f) and f.__module__ == "__main__" and f not in functions]
    return digest([_source(known) for known in functions], 8)


def _source(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        return function.__code__.co_code.hex()


def _imported_by(file: Path, beside: Path) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return  # Importing it will say so.
    roots = [beside, beside.parent, *(Path(entry).resolve() for entry in sys.path)]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (found for alias in node.names for found in _module_files(alias.name, roots))
        elif isinstance(node, ast.ImportFrom):
            own = [file.parents[node.level - 1]] if node.level else roots
            yield from (
                found for alias in node.names for found in _module_files(f"{node.module or ''}.{alias.name}", own)
            )
        elif getattr(node, "attr", getattr(node, "id", None)) in ("import_module", "__import__"):
            # The name is known only at run time, so it may be any file nearby.
            yield from filter(_is_users, sorted([*file.parent.glob("*.py"), *file.parent.glob("*/*.py")]))


def _module_files(name: str, roots: list[Path]) -> Iterator[Path]:
    for root in filter(_is_users, roots):
        for part in filter(None, name.split(".")):
            root /= part
            yield from (
                file for file in (root.with_suffix(".py"), root / "__init__.py") if file.is_file() and _is_users(file)
            )


def _is_users(path: Path) -> bool:
    return not {"site-packages", "dist-packages"} & set(path.parts) and not any(map(path.is_relative_to, _INSTALLED))


def _forget_edited(files: list[Path]) -> None:
    """Python would go on using a module that was imported before an edit, or its bytecode of the same second."""
    hashes = {file: file_sha256(file) for file in files}
    if any(_imported.get(file, now) != now for file, now in hashes.items()):
        for name, module in list(sys.modules.items()):
            if Path(getattr(module, "__dict__", {}).get("__file__") or "") in hashes:
                del sys.modules[name]
    _imported.update(hashes)
    for file in files:
        with suppress(OSError):
            Path(importlib.util.cache_from_source(file)).unlink()
