"""Imports run one way, as docs/reference/architecture.md draws it. Those inside functions count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
BASE = ["errors", "notes", "redaction", "files", "cache", "text_table", "usercode", "runtime", "records"]
READING = [*BASE, "tables", "stats", "report"]
MEASURING = [
    *BASE,
    "inputs",
    "data",
    "models",
    "checkpoints",
    "plans",
    "probes",
    "standins",
    "groups",
    "measures",
    "assessment",
    "training",
]
MAY_IMPORT = {name: set(chain[:place]) for chain in (READING, MEASURING) for place, name in enumerate(chain)}
MAY_IMPORT["inputs"].add("tables")  # Numbers in cells are read in one way.
MAY_IMPORT["data"].add("tables")
MAY_IMPORT["groups"].add("tables")
MAY_IMPORT["plans"].add("tables")  # So are the runs that checkpoints belong to.
MAY_IMPORT["asking"] = {*READING, *MEASURING}
MAY_IMPORT["pipeline"] = {*READING, *MEASURING, "asking"}
MAY_IMPORT["callbacks"] = MAY_IMPORT["cli"] = {*READING, *MEASURING, "asking", "pipeline"}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): set(imports_of(file))
    for package in ("vprobe", "zoo")
    for file in (ROOT / package).rglob("*.py")
}


def test_each_package_imports_only_those_before_it():
    for module, imported in MODULES.items():
        top, package, *_ = module.split(".")
        if top == "vprobe" and not package.startswith("__"):
            used = {name.split(".")[1] for name in imported if name.startswith("vprobe.")} - {package, "__version__"}
            assert used <= MAY_IMPORT[package], module
            assert "zoo" not in {name.partition(".")[0] for name in imported}, module


KINDS = {"Array", "SparseArray", "Fields", "Images", "Rows", "Texts", "Tensors", "Normalized", "WordCoding"}


def test_only_the_kinds_and_the_readers_test_which_kind_of_input_they_have():
    testing = set()
    for file in (*ROOT.glob("vprobe/**/*.py"), *ROOT.glob("zoo/*.py")):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            is_test = isinstance(node, ast.Call) and getattr(node.func, "id", None) == "isinstance"
            if is_test and KINDS & {name.id for name in ast.walk(node.args[1]) if isinstance(name, ast.Name)}:
                testing.add(file.relative_to(ROOT).as_posix())
    others = {file for file in testing if not file.startswith(("vprobe/inputs/", "vprobe/data/"))}
    assert len(testing) > 3 and others == {"vprobe/standins/tokens.py"}


def test_no_modules_import_each_other():
    graph = {module: imported & MODULES.keys() for module, imported in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)
