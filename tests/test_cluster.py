"""Ray: a mock for what needs GPUs or several machines, and the real one on this machine's loopback address."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tests.made import json_lines
from vprobe import InputError
from vprobe.runtime import cluster
from vprobe.runtime.parallel import Processes

GRID = 'data = "digits"\ntrain_size = 50\narchitecture = "mlp"\nwidth = 8\nz_dim = 8\nmax_epochs = 1\nmeasures = []'


class Lost(Exception):
    pass


@pytest.fixture
def ray(monkeypatch):
    done = SimpleNamespace(replay=lambda: "done")
    mock = Mock(cluster_resources=lambda: {"CPU": 1}, wait=lambda pending: (pending[:1], []), get=lambda _: done)
    mock.exceptions = SimpleNamespace(
        RayTaskError=(), WorkerCrashedError=OSError, OutOfMemoryError=OSError, RayError=Lost
    )
    mock.options = mock.remote.return_value.return_value.options
    mock.options.return_value.remote = lambda *_: object()
    monkeypatch.setitem(sys.modules, "ray", mock)
    return mock


def test_a_cluster_that_has_no_gpu_yet_is_asked_for_one(ray):
    assert list(Processes(2, "head:6379", "cuda").run(abs, [1])) == [(1, "done")]
    assert ray.options.call_args.kwargs == {"num_gpus": 0.5}


@pytest.mark.parametrize(("device", "calls_of_a_worker"), [("cuda", 1), ("cpu", 0)])
def test_only_a_job_on_a_gpu_gets_a_new_worker(ray, device, calls_of_a_worker):
    tasks = {0: Mock(), 1: Mock()}
    ray.remote = lambda max_calls, **_: lambda function: tasks[max_calls]
    list(Processes(1, "head:6379", device).run(abs, [1]))
    assert [calls for calls, task in tasks.items() if task.options.called] == [calls_of_a_worker]


def test_a_local_cluster_does_not_wait_for_a_gpu_that_the_machine_lacks(ray, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match="--device cpu"):
        list(Processes(1, "local", "cuda").run(abs, [1]))


def test_gpus_that_join_later_are_used(ray, monkeypatch):
    monkeypatch.setattr(cluster, "WAITING_JOBS", 0)
    ray.cluster_resources = Mock(side_effect=[{"CPU": 1}, {"CPU": 1}, {"CPU": 1, "GPU": 1}])
    list(Processes(1, "head:6379").run(abs, [1, 2]))
    assert [call.kwargs["num_gpus"] for call in ray.options.call_args_list] == [0, 1]


def test_a_lost_nodes_run_stays_pending(cli, ray):
    Path("g.toml").write_text(GRID)
    ray.get = Mock(side_effect=Lost)
    assert "0 failed, 1 pending" in cli("zoo", "train", "--grid", "g.toml", "--ray", "head:6379", status=1).stdout
    assert json_lines(cli("zoo", "status", "--json"))[0]["pending"] == 1
    assert "1 done" in cli("zoo", "train", "--grid", "g.toml").stdout


LOOKS_AROUND = """
import psutil
from vprobe.runtime.parallel import Processes

for _, result in Processes(1, "local", "cpu").run(abs, [-3]):
    processes = psutil.Process().children(recursive=True)
    assert result == 3 and not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)
    sockets = [socket for process in processes for socket in process.net_connections()]
    addresses = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, addresses
"""


def test_a_local_cluster_stays_on_the_machine(tmp_path):
    # Should Ray's API server start after all, this file keeps it from asking the metadata addresses.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", LOOKS_AROUND], check=True, cwd=tmp_path, env=environment, timeout=120)
