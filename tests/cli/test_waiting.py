"""What is not done, so that a user does not wait for it. The benchmark `waiting` has the times."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.made import save_npz, small_resnet
from vprobe.checkpoints.catalogue import check_architecture
from vprobe.runtime import progress

SLOW = {"timm", "torchvision", "torch._dynamo", "scipy", "pandas", "sklearn", "matplotlib", "sympy"}
MEASURE = "measure", "m.pt", "--data"


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (("inspect", "m.pt"), 0),
        ((*MEASURE, "data.npz", "--quick"), 0),
        ((*MEASURE, "cifar10", "--arch", "resnet18", "--measures", "sharpnes"), 2),
        ((*MEASURE, "cifar11", "--arch", "resnet18"), 2),
    ],
)
def test_slow_libraries_are_not_imported_without_need(cli, line, status):
    torch.save(small_resnet().state_dict(), "m.pt")
    save_npz("data.npz")
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "vprobe", *line], capture_output=True, text=True)
    assert done.returncode == status, done.stderr[-500:]
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "torch.nn" in imported and not imported & SLOW


@pytest.mark.parametrize("name", ["resnet8", "torchvision/vgg11", "timm/resnet18.a1_in1k", "tv_resnet50"])
def test_known_architectures_pass_the_quick_check(name):
    assert check_architecture(name) is None


def test_a_log_gets_a_line_during_one_long_step(capsys, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0.01)
    with progress.showing():
        for item in progress.track("ab", "files", 2):
            with progress.stage("thinking"):
                while item == "a" and "working: files 0/2; thinking" not in capsys.readouterr().err:
                    time.sleep(0.01)
    assert not capsys.readouterr().out


def test_each_value_is_printed_before_the_next_is_begun(cli):
    torch.save(small_resnet().state_dict(), "m.pt")
    Path("stop.py").write_text("import vprobe\n@vprobe.register_measure\ndef stop(subject): raise KeyboardInterrupt")
    line = *MEASURE, save_npz("data.npz"), "--plugin", "stop.py", "--measures", "entropy,stop"
    assert "entropy = 0.0" in cli(*line, status=130).stderr


@pytest.fixture(autouse=True)
def _registry(own_registry):
    """The plugin above must not outlive its test."""
