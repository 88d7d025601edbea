import os
import random
import shutil
import tempfile
from pathlib import Path

# Small tensors gain nothing from threads, and the tests themselves run in parallel.
os.environ["OMP_NUM_THREADS"] = "1"
# The user's own cache is left alone.
os.environ.setdefault("VPROBE_CACHE_DIR", tempfile.mkdtemp(prefix="vprobe-tests-"))

import numpy as np
import pytest
import torch
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("repeatable")


def seed_everything():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def pytest_collectstart():
    """Seed what a test file draws as it is imported."""
    seed_everything()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Seed the fixtures of a module or a session, which are made before `seeded`."""
    seed_everything()


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers, whichever tests ran before it."""
    seed_everything()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name == "test_gpu.py":
            item.add_marker(pytest.mark.gpu)


@pytest.fixture(autouse=True, params=["cpu", "cuda"] if torch.cuda.is_available() else None)
def default_device(request, monkeypatch):
    """vprobe takes a GPU where it finds one. There every test runs twice: with it, and with it hidden."""
    if getattr(request, "param", None) == "cpu" and not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def require():
    """Skip a test for lack of something, except in CI, which must have it."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
        return present

    return check


@pytest.fixture(scope="session")
def shared(require):
    folder = Path(__file__).parents[2] / "shared"
    require((folder / "tables").is_dir(), "the reference material in ../shared")
    return folder


@pytest.fixture(scope="session")
def program(require):
    return lambda name: require(shutil.which(name), f"the program {name}")


@pytest.fixture
def page(program):
    """A tab of Chromium at a phone's width, with no network."""
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=quiet, chromium_sandbox=os.getuid() != 0
        )
        yield browser.new_context(offline=True, viewport={"width": 360, "height": 640}).new_page()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run vprobe in an empty folder, and insist on its exit status and on no traceback."""
    from click.testing import CliRunner

    from vprobe.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def without_bfloat16(monkeypatch):
    """Probes compute in float32, whatever the hardware."""
    monkeypatch.setattr("vprobe.runtime.hardware.has_bfloat16", lambda _: False)


@pytest.fixture
def own_registry(monkeypatch):
    """Measures that a test registers are gone after it."""
    from vprobe.measures import registry

    registry.available_measures()
    monkeypatch.setattr(registry, "_measures", dict(registry._measures))
