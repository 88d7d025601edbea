"""The fixture that measures a small project's checkpoints."""

import sys

import pytest

from tests.made import json_lines
from tests.pipeline import project


@pytest.fixture
def measure(cli, monkeypatch, own_registry):
    monkeypatch.setattr(sys, "path", sys.path[:])
    project.create()

    def run(*options, of="ck/a.pt", measures="entropy", data="d.npz"):
        return json_lines(
            cli("measure", of, "--data", data, *project.MODEL, "--measures", measures, "--json", *options)
        )

    yield run
    for name in ("blocks", "helper", "deep"):
        sys.modules.pop(name, None)
