"""Each framework in each way of running it: the callback changes nothing, and gives the checkpoint's values."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import vprobe
from tests.loops import runs
from tests.text import tiny


def check(framework, kind, plain, watched, values):
    torch.testing.assert_close(plain, watched, rtol=0, atol=0)
    model = runs.network(framework, kind).float()
    model.load_state_dict(watched)
    model = model.merge_and_unload() if kind == "lora" else model
    data, tokenizer = (runs.X[runs.SEEN], runs.Y[runs.SEEN]), None
    if framework == "trainer":
        data, tokenizer = (list(runs.REVIEWS.text), tiny.numbers(runs.REVIEWS)), tiny.tokenizer()
    afterwards = vprobe.measure(model, data, tokenizer=tokenizer, **runs.WATCHED).metrics()
    assert values == pytest.approx(afterwards, rel=1e-4) and {"gap_score", "gradient_variance"} <= values.keys()


@pytest.mark.parametrize("kind", ["plain", "compiled", "mixed", "lora"])
@pytest.mark.parametrize("framework", ["lightning", "trainer"])
def test_in_one_process(framework, kind, tmp_path, monkeypatch):
    # The Trainer leaves its settings in the environment.
    monkeypatch.setattr(os, "environ", os.environ.copy())
    check(framework, kind, *runs.with_and_without(framework, kind, tmp_path))


@pytest.fixture(scope="module")
def of_two_processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    line = [sys.executable, "-m", "tests.loops.runs"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    processes = [
        subprocess.Popen([*line, rank, folder], cwd=Path(__file__).parents[2], env=environment) for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


@pytest.mark.parametrize("case", runs.IN_TWO_PROCESSES, ids=" ".join)
def test_in_two_processes(of_two_processes, case):
    first, second = (found[case] for found in of_two_processes)
    assert first[2] == second[2]
    check(*case, *first)
