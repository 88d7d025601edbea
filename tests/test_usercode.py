"""A user's file imports as it does when run as a script, and its edits are noticed."""

import importlib
import sys

import pytest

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
    text = f"import {name} as own\nfrom parts import inner\ndef later():\n import {name}\n return {name}"
    nets = import_file(path := write("nets.py", text))
    assert nets.own.SIZE == nets.inner.SIZE == 3 and nets.later() is nets.own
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
