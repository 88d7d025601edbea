"""Import the Python files that the user names, and hash the code in them."""

import ast
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from vprobe.errors import InputError, UsageError, as_input_error, unknown
from vprobe.files import digest, file_sha256

# The start of the name that each of the user's files gets as a module.
USER_MODULE = "_vprobe_user"
_LIBRARIES = Path(sysconfig.get_path("stdlib")), Path(__file__).parent, Path(__file__).parent.with_name("zoo")
_IMPORT_LINE = re.compile(r"^[^#\n]*import(?:\s*\([^)]*\)|.*)", re.MULTILINE)
_COMPUTED_IMPORT = re.compile(r"""(import_module|__import__)\((?!["'][\w.]+["']\))""")
_STARTED = time.time()
# The hash of each of the user's files when it was imported.
_hashes: dict[Path, str] = {}


def load_callable(reference: str) -> Callable[..., Any]:
    """Import the callable that a reference of the form FILE.py:CALLABLE names."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise UsageError(f"{reference!r} is not of the form FILE.py:CALLABLE, such as nets.py:Net.")
    members = {key: value for key, value in vars(import_file(Path(file))).items() if callable(value)}
    if name not in members:
        raise InputError(f"{file}: {unknown('callable', name, members)}")
    return members[name]


def import_file(path: Path) -> ModuleType:
    """Run a file, once until the user's code is edited. Its folder joins the end of `sys.path`."""
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"{path}: no such Python file. Check the path, which must end in .py.")
    file = path.resolve()
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    _unload_edited(files_behind(file)[1:])
    name = f"{USER_MODULE}_{digest(file)}"
    try:
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(file)
            remedy = "Fix that, and keep script code under `if __name__ == '__main__':`."
            failure = as_input_error(f"{path}: importing it failed", remedy, Exception, SystemExit)
            with failure, redirect_stdout(sys.stderr), _neighbours_first(file):
                exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        _hashes.update({behind: file_sha256(behind) for behind in files_behind(file)})
    return sys.modules[name]


def _unload_edited(needed: list[Path]) -> None:
    """After any edit, unload all of the user's modules, since they hold parts of each other."""
    new = {file for file in needed if file not in _hashes}
    # The user's own program may have imported one of these before it was edited.
    stale = {file for file in new if file.stat().st_mtime > _STARTED}
    if any(not file.is_file() or file_sha256(file) != known for file, known in _hashes.items()):
        stale.update(_hashes)
        _hashes.clear()
    _unload({name.partition(".")[0] for name in list(sys.modules) if stale and users_file(name) in stale})
    for file in new | stale:
        with suppress(OSError):  # Python would trust its bytecode after an edit within the same second.
            Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()


def _unload(packages: set[str]) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages and not name.startswith("__")]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def _neighbours_first(file: Path) -> Iterator[None]:
    """While a file runs, the modules beside it go before any others of the same names, as they do for a script."""
    taken = _taken_names(file)
    hidden = _unload(taken)
    if taken:
        sys.path.insert(0, str(file.parent))
    try:
        yield
    finally:
        if taken:
            sys.path.remove(str(file.parent))
        _unload(taken)
        sys.modules.update(hidden)


def _taken_names(file: Path) -> set[str]:
    """The modules beside a file that `import` would find elsewhere. Refuse one that a function may import later."""
    folder, files, taken = file.parent, files_behind(file), set()
    beside = {Path(each.relative_to(folder).parts[0]).stem for each in files[1:] if each.is_relative_to(folder)}
    for spec in filter(None, map(importlib.util.find_spec, filter(str.isidentifier, beside))):
        other = Path([*(spec.submodule_search_locations or ()), str(spec.origin)][0])
        if other.parent.resolve() == folder:
            continue
        taken.add(spec.name)
        nodes = (node for each in files for node in ast.walk(ast.parse(each.read_bytes())))
        code = "\n".join(ast.unparse(node) for node in nodes if isinstance(node, ast.FunctionDef))
        is_unnamed = "from ." in code or _COMPUTED_IMPORT.search(code)
        if spec.name in _imported_words(code) or (is_unnamed and _is_users(other)):
            raise InputError(
                f"{file}: an import inside a function could get {other} in place of the `{spec.name}` beside this "
                "file. Move such imports to the top of their files, or rename that module."
            )
    return taken


def files_behind(path: Path) -> list[Path]:
    """A file, and the user's modules, beside it or loaded, that it names in an import, directly or through others."""
    files, folder = [path.resolve()], path.resolve().parent
    for file in files:
        code = file.read_text(encoding="utf-8", errors="replace")
        words = _imported_words(code)
        if _COMPUTED_IMPORT.search(code):
            files += sorted({*file.parent.glob("[!.]*.py"), *file.parent.glob("[!.]*/[!.]*.py")}.difference(files))
        # A relative import may start from any package above the file.
        roots = {folder, file.parent, *(above for above in file.parents if above.is_relative_to(folder))}
        elsewhere = (users_file(word) for word in words if not any(_files_named(folder, {word})))
        roots.update(loaded.parent for loaded in elsewhere if loaded)
        named = {each.resolve() for root in roots for each in _files_named(root, words)}
        files += sorted(each for each in named.difference(files) if _is_users(each) or each.parent == folder)
    return files


def _imported_words(code: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(_IMPORT_LINE.findall(code))))


def _files_named(folder: Path, words: set[str]) -> Iterator[Path]:
    """The modules under a folder whose dotted names consist of these words."""
    for word in words:
        yield from filter(os.path.isfile, (folder / f"{word}.py", folder / word / "__init__.py"))
        if os.path.isdir(folder / word):
            yield from _files_named(folder / word, words)


def users_file(module_name: str) -> Path | None:
    """The file of a loaded module, if it is the user's own."""
    # `getattr` would wake a module that loads lazily.
    file = Path(getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__") or "")
    return file.resolve() if file.suffix == ".py" and _is_users(file) else None


def _is_users(path: Path) -> bool:
    """Whether a path lies outside Python's library, the installed packages and vprobe."""
    return not {"site-packages", "dist-packages"} & set(path.parts) and not any(map(path.is_relative_to, _LIBRARIES))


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
