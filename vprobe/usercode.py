"""Python files that the user names, and hashes that change when the code in them, or behind them, does."""

import builtins
import importlib.util
import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from vprobe.errors import InputError, UsageError, as_input_error, unknown
from vprobe.files import digest, file_sha256

# The start of the name that each of the user's files gets as a module.
USER_MODULE = "_vprobe_user"
# Installed packages and vprobe itself are not the user's code.
_INSTALLED = Path(sysconfig.get_path("stdlib")), Path(__file__).parent, Path(__file__).parent.with_name("zoo")
_IMPORT_LINE = re.compile(r"^[^#\n]*import(?:\s*\([^)]*\)|.*)", re.MULTILINE)
_COMPUTED_IMPORT = re.compile(r"""(import_module|__import__)\((?!["'][\w.]+["']\))""")


def import_file(path: Path) -> ModuleType:
    """Run a file, once until the user's code is edited. It imports the modules beside it as a script would."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.suffix != ".py":
        raise InputError(f"{path}: not a Python file. Its name must end in .py.")
    file = path.resolve()
    # Last on the path, the folder hides nothing from installed packages.
    sys.path[:] = dict.fromkeys([*sys.path, str(file.parent)])
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    _forget_edited()
    name = _private_name(file)
    if name not in sys.modules:
        importlib.invalidate_caches()
        loader = _Loader(name, str(file))
        spec = importlib.util.spec_from_file_location(name, file, loader=loader, submodule_search_locations=None)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        what = f"{path}: importing it failed"
        remedy = "Fix that, and keep script code under `if __name__ == '__main__':`."
        try:
            with as_input_error(what, remedy, Exception, SystemExit), redirect_stdout(sys.stderr):
                loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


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
    """A file, and those of the user's modules, loaded by now or lying beside it, that it names in an import.

    The same goes for each of those in turn. So a module that only a plugin or another project uses is left out.
    """
    files = [path.resolve()]
    modules = _modules_seen_from(files[0].parent)
    for file in files:
        text = file.read_text(encoding="utf-8", errors="replace")
        words = set(re.findall(r"\w+", " ".join(_IMPORT_LINE.findall(text))))
        # A relative import does not name the packages that the file is in.
        words.update(part for name in modules if modules[name] == file for part in name.split("."))
        named = {found for name, found in modules.items() if words.issuperset(name.split("."))}
        if _COMPUTED_IMPORT.search(text):
            named |= {found for found in modules.values() if found.is_relative_to(file.parent)}
        files += sorted(named.difference(files))
    return files


def files_of_classes(classes: Iterable[type]) -> list[Path]:
    """The user's files behind any of these classes."""
    files = {_users_file(sys.modules.get(kind.__module__)) for kind in set(classes)}
    return [behind for file in sorted(filter(None, files)) for behind in files_behind(file)]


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


class _Loader(SourceFileLoader):
    """Runs one of the user's files from its source, since Python's bytecode misses an edit within the same second."""

    source = b""

    def exec_module(self, module: ModuleType) -> None:
        self.source = self.get_data(self.path)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.import_as_script}
        exec(self.source_to_code(self.source, self.path), vars(module))

    def folder(self) -> Path:
        """The folder that holds the module, or its outermost package."""
        packages = [part for part in self.name.split(".")[:-1] if not part.startswith(USER_MODULE)]
        return Path(self.path).parents[len(packages) + self.is_package(self.name)]

    def import_as_script(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """The file's `import` statement. A module of its folder whose name is taken is loaded under a private one."""
        folder, top = self.folder(), name.partition(".")[0]
        own = None if level else _module_in(folder, top)
        if own is None or own == _usual_file(top):
            return builtins.__import__(name, globals, locals, fromlist, level)
        package = _private_name(folder)
        sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(folder)]
        module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{package}.{top}"]


class _Finder:
    """Python's usual search for a module, with `_Loader` for the user's files."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, SourceFileLoader) and _is_users(Path(spec.loader.path)):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def _forget_edited() -> None:
    """After an edit of any of the user's modules, all are loaded anew, since they hold parts of each other."""
    loaders = [_attribute(module, "__loader__") for module in list(sys.modules.values())]
    own = [loader for loader in loaders if isinstance(loader, _Loader)]
    if all(Path(loader.path).is_file() and loader.get_data(loader.path) == loader.source for loader in own):
        return
    for loader in own:
        sys.modules.pop(loader.name, None)
        package, _, child = loader.name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(child, None)


def _modules_seen_from(folder: Path) -> dict[str, Path]:
    """The user's files, by the names that a script in this folder imports them by. Its own take precedence."""
    found, package = {}, _private_name(folder)
    for full_name, module in list(sys.modules.items()):
        name = full_name.removeprefix(f"{package}.")
        file = _users_file(module)
        if file is None or name.startswith((USER_MODULE, "__")):
            continue
        if file.is_relative_to(folder) or not _module_in(folder, name.partition(".")[0]):
            found[name] = file
    return found | {file.stem: file.resolve() for file in folder.glob("*.py") if file.is_file()}


def _private_name(path: Path) -> str:
    return f"{USER_MODULE}_{digest(path)}"


def _module_in(folder: Path, name: str) -> Path | None:
    candidates = folder / name / "__init__.py", folder / f"{name}.py"
    return next((file.resolve() for file in candidates if file.is_file()), None)


def _usual_file(name: str) -> Path | None:
    """The file that Python's own `import` gives for this name."""
    spec = _attribute(sys.modules[name], "__spec__") if name in sys.modules else importlib.util.find_spec(name)
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _users_file(module: object) -> Path | None:
    file = Path(_attribute(module, "__file__") or "")
    return file.resolve() if file.suffix == ".py" and _is_users(file) and file.is_file() else None


def _attribute(module: object, name: str) -> Any:
    """`getattr` would wake the modules that load lazily."""
    return getattr(module, "__dict__", {}).get(name)


def _is_users(path: Path) -> bool:
    return not {"site-packages", "dist-packages"} & set(path.parts) and not any(map(path.is_relative_to, _INSTALLED))
