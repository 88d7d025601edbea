"""A user's file imports as it does when run as a script, and its edits are noticed."""

import importlib
import os
import py_compile
import sys

import pytest

from vprobe import InputError
from vprobe.usercode import code_digest, files_behind, import_file


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    before = set(sys.modules)

    def save(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    yield save
    for name in set(sys.modules) - before:
        if str(tmp_path) in repr(sys.modules[name]):
            del sys.modules[name]


def names_behind(path):
    return sorted(file.relative_to(path.parent).as_posix() for file in files_behind(path))


@pytest.mark.parametrize("is_loaded", [True, False])
@pytest.mark.parametrize("name", ["zoo", "tabnanny"])
def test_a_module_beside_the_file_wins_and_the_installed_one_still_works(write, monkeypatch, name, is_loaded):
    installed = importlib.import_module(name).__file__
    if not is_loaded:
        monkeypatch.delitem(sys.modules, name)
    write(f"{name}.py", "SIZE = 3")
    write("parts/__init__.py", "")
    write("parts/inner.py", f"from {name} import SIZE")
    nets = import_file(path := write("nets.py", f"import {name} as own\nfrom parts import inner"))
    assert nets.own.SIZE == nets.inner.SIZE == 3
    assert importlib.import_module(name).__file__ == installed
    assert names_behind(path) == ["nets.py", "parts/__init__.py", "parts/inner.py", f"{name}.py"]


def test_a_package_beside_the_file_wins_too(write):
    write("zoo/__init__.py", "")
    write("zoo/spec.py", "from .sizes import SIZE")
    write("zoo/sizes.py", "SIZE = 3")
    path = write("nets.py", "import zoo.spec")
    assert import_file(path).zoo.spec.SIZE == 3 and "zoo/sizes.py" in names_behind(path)


def test_what_else_was_loaded_changes_neither_a_files_modules_nor_their_list(write):
    write("b/extra.py", "")
    import_file(write("b/plugin.py", "import extra"))
    for project in "ab":
        write(f"{project}/pieces.py", f"NAME = {project!r}")
        path = write(f"{project}/nets.py", "from pieces import NAME\nextra = 1")
        assert project == import_file(path).NAME and names_behind(path) == ["nets.py", "pieces.py"]


def test_an_edit_reaches_every_file_that_imports_it(write):
    paths = [write(name, "from space import sizes") for name in ("nets.py", "plugin.py")]
    for size in (1, 2, 1):
        write("space/sizes.py", f"SIZE = {size}")
        assert [import_file(path).sizes.SIZE for path in paths] == [size, size]
    assert import_file(paths[0]) is import_file(paths[0])


def test_a_module_that_a_function_will_import_is_part_of_its_code(write):
    path, digests = write("plugin.py", "def mine():\n import later_on"), set()
    for size in (1, 2):
        write("later_on.py", f"SIZE = {size}")
        digests.add(code_digest(import_file(path).mine))
    assert len(digests) == 2


def test_the_process_keeps_its_import_machinery_and_a_patched_builtin_reaches_every_module(write, monkeypatch):
    before = sys.meta_path[:], sys.path_hooks[:], sys.path[:]
    for name in ("reader", "unrelated"):
        write(f"{name}.py", "def read(): return open('x')")
    nets = import_file(path := write("nets.py", "import reader\ndef read(): return open('x')"))
    assert (sys.meta_path, sys.path_hooks, sys.path) == (*before[:2], [*before[2], str(path.parent)])
    modules = nets, nets.reader, importlib.import_module("unrelated")
    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", lambda name: "patched")
        assert [module.read() for module in modules] == ["patched"] * 3


@pytest.mark.parametrize("module", ["pieces", "space.pieces"])
def test_two_projects_in_turn_each_get_their_own_module_of_one_name(write, module):
    for project in "ab":
        write(f"{project}/{module.replace('.', '/')}.py", f"NAME = {project!r}")
    first = import_file(write("a/nets.py", f"def name():\n import {module}\n return {module}.NAME"))
    second = import_file(write("b/nets.py", f"from {module} import NAME"))
    assert (second.NAME, first.name()) == ("b", "a")


@pytest.mark.parametrize("line", ["import pieces", "__import__(name)", "import tabnanny"])
def test_an_import_that_a_function_would_get_from_elsewhere_is_refused(write, line):
    for name in ("a/pieces.py", "b/pieces.py", "b/tabnanny.py"):
        write(name, "")
    import_file(write("a/nets.py", "import pieces"))
    with pytest.raises(InputError, match="Move such imports to the top"):
        import_file(write("b/nets.py", f"def later(name):\n {line}"))


def test_a_module_that_was_imported_before_its_edit_is_not_served_stale(write):
    helper = write("sizes.py", "SIZE = 1")
    sys.path.append(str(helper.parent))
    importlib.invalidate_caches()
    assert importlib.import_module("sizes").SIZE == 1
    write("sizes.py", "SIZE = 2")
    assert import_file(write("nets.py", "from sizes import SIZE")).SIZE == 2


def test_bytecode_of_the_same_size_and_time_is_not_trusted(write):
    os.utime(helper := write("sizes.py", "SIZE = 1"), (1e9, 1e9))
    py_compile.compile(helper)
    os.utime(write("sizes.py", "SIZE = 2"), (1e9, 1e9))
    assert import_file(write("nets.py", "from sizes import SIZE")).SIZE == 2


def test_an_edit_is_noticed_in_a_folder_that_the_file_puts_on_the_path(write):
    source = write("src/layers.py", "").parent
    path = write("run/nets.py", f"import sys\nsys.path.append({str(source)!r})\nfrom layers import SIZE")
    for size in (1, 2):
        write("src/layers.py", f"SIZE = {size}")
        assert size == import_file(path).SIZE and source / "layers.py" in files_behind(path)
