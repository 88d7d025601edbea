"""Imports run one way, as docs/reference/architecture.md draws it. Those inside functions count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
BASE = ["errors", "notes", "redaction", "files", "cache", "text_table", "usercode", "runtime", "records"]
READING = [*BASE, "tables", "stats", "report"]
MEASURING = [
    *BASE,
    "data",
    "models",
    "checkpoints",
    "plans",
    "probes",
    "standins",
    "measures",
    "assessment",
    "training",
]
MAY_IMPORT = {name: set(chain[:place]) for chain in (READING, MEASURING) for place, name in enumerate(chain)}
MAY_IMPORT["data"].add("tables")  # Numbers in cells are read in one way.
MAY_IMPORT["plans"].add("tables")  # So are the runs that checkpoints belong to.
MAY_IMPORT["pipeline"] = {*READING, *MEASURING}
MAY_IMPORT["callbacks"] = MAY_IMPORT["cli"] = {*READING, *MEASURING, "pipeline"}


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


def test_no_modules_import_each_other():
    graph = {module: imported & MODULES.keys() for module, imported in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)
