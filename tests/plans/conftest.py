import pytest
import torch

from tests.made import json_lines, save_npz


@pytest.fixture
def measure(cli):
    save_npz("data.npz")

    def run(content, *options, data="data.npz", status=0):
        if content is not None:
            torch.save(content, "m.pt")
        result = cli("measure", "m.pt", "--data", data, "--measures", "none", "--json", *options, status=status)
        return result.stderr if status else json_lines(result)[0]

    return run
