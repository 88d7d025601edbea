import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

from tests.made import json_lines
from zoo.training import Trainer

GRID = """data = "digits"
train_size = 200
architecture = "mlp"
width = 16
z_dim = 8
dropout = 0.1
augmentation = "crop"
max_epochs = 60
stop_loss = 0
measures = ["entropy"]
[sweep]
seed = [0, 1, 2, 3]
"""
TRAIN = "zoo", "train", "--grid", "g.toml"


def records(folder):
    """The weights, and all of each record that does not depend on paths or times."""
    found = {}
    for path in Path(folder).glob("*/record.json"):
        found[path.parent.name] = record = json.loads(path.read_text())
        del record["checkpoint"]["path"], record["run"]["seconds"], record["measures"]["entropy"]["seconds"]
        del record["checkpoint"]["sha256"], record["identity"]["weights"], record["origin"]
        weights = torch.load(path.with_name("checkpoint.pt"), weights_only=True)["state_dict"]
        record["weights"] = {name: value.tolist() for name, value in weights.items()}
    return found


def start(*options):
    line = [sys.executable, "-m", "vprobe", *TRAIN, *options]
    # A background job ignores Ctrl-C, and its children would inherit that.
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=heed_interrupts)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    (folder / "g.toml").write_text(GRID)
    subprocess.run([sys.executable, "-m", "vprobe", *TRAIN], cwd=folder, check=True)
    return records(folder / "results")


@pytest.fixture(autouse=True)
def grid(cli):
    Path("g.toml").write_text(GRID)


@pytest.fixture
def epochs(monkeypatch):
    """The run and the epoch of each epoch trained in this process."""
    seen, train_epoch = [], Trainer.train_epoch
    monkeypatch.setattr(
        Trainer, "train_epoch", lambda self: seen.append((self.spec.id, self.epochs)) or train_epoch(self)
    )
    return seen


@pytest.mark.slow
def test_kills_at_random_moments_change_nothing(cli, undisturbed, epochs):
    chance = random.Random(0)
    for sign in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        process, began = start(), time.time()
        wait_until(
            lambda began=began: any(p.stat().st_mtime > began for p in Path("results").glob("*/resume.state")), process
        )
        time.sleep(chance.uniform(0, 0.1))
        process.send_signal(sign)
        assert "Traceback" not in process.communicate()[1] and process.returncode != 0
    [status] = json_lines(cli("zoo", "status", "--json"))
    assert status["running"] == 0 and status["done"] + status["pending"] == 4 and status["seconds_left"] > 0
    cli(*TRAIN)
    assert records("results") == undisturbed and len(epochs) < 240


@pytest.mark.parametrize("writes", [0, 1, 4])
def test_a_full_disk_stops_the_sweep_and_loses_nothing(cli, undisturbed, monkeypatch, writes):
    left = iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            os.ftruncate(descriptor, 7)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "Free some space" in cli(*TRAIN, status=1).stderr
    cli(*TRAIN)
    assert records("results") == undisturbed


@pytest.mark.slow
def test_two_processes_never_train_the_same_run(cli, undisturbed, epochs):
    other = start()
    wait_until(lambda: list(Path("results").glob("*/resume.state")), other)
    other.send_signal(signal.SIGSTOP)
    [held] = [path.parent.name for path in Path("results").glob("*/resume.state")]
    assert json_lines(cli("zoo", "status", "--json"))[0]["running"] == 1
    with subprocess.Popen([sys.executable, "-c", RELEASE, str(other.pid)]):
        cli(*TRAIN)
    other.communicate()
    assert other.returncode == 0 and records("results") == undisturbed
    assert {run for run, _ in epochs} == undisturbed.keys() - {held}


RELEASE = """import glob, os, signal, sys, time
while len(glob.glob("results/*/record.json")) < 3: time.sleep(0.02)
os.kill(int(sys.argv[1]), signal.SIGCONT)"""


def test_shards_train_each_run_once(cli, undisturbed, epochs):
    for shard in range(3):
        cli(*TRAIN, "--shard", f"{shard}/3", "--out", f"shard{shard}")
    assert sorted(epochs) == [(run, epoch) for run in sorted(undisturbed) for epoch in range(60)]
    cli(*TRAIN, "--shard", "3/3", status=2)


def test_records_alone_carry_a_sweep_on_and_widening_trains_only_the_new(cli, epochs):
    cli(*TRAIN, "--no-measure")
    cli(*TRAIN, "--drop-weights")
    assert len(epochs) == 240 and not list(Path("results").glob("*/*.pt"))
    shutil.copytree("results", "elsewhere", ignore=shutil.ignore_patterns("*.yaml", "*.lock"))
    Path("g.toml").write_text(GRID.replace("3]", "3, 4]"))
    cli(*TRAIN, "--out", "elsewhere")
    assert len(epochs) == 300
    assert "5 models kept" in cli("correlate", "elsewhere").stdout


def test_failures_are_recorded_and_can_be_retried(cli, monkeypatch):
    Path("g.toml").write_text(GRID.replace("seed = [0, 1, 2, 3]", "lr = [1e18, 1e-3, 2e-3]"))
    train_epoch = Trainer.train_epoch
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "train_epoch", lambda self: bytearray(2**62) if self.spec.lr == 1e-3 else train_epoch(self)
        )
        cli(*TRAIN, status=1)
    [status] = json_lines(cli("zoo", "status", "--json"))
    assert status["done"] == 1 and sorted(cause[:8] for cause in status["failures"].values()) == [
        "diverged",
        "out of m",
    ]
    assert "1 done, 2 failed" in cli(*TRAIN, status=1).stdout
    assert "2 done, 1 failed" in cli(*TRAIN, "--retry-failed", status=1).stdout


def kill_a_claim_holder(process, among):
    wait_until(lambda: list(Path("results").glob("*/resume.state")), process)
    while process.poll() is None:
        for candidate in among.children(recursive=True):
            try:
                if any(file.path.endswith("claim.lock") for file in candidate.open_files()):
                    return candidate.kill()
            except psutil.Error:
                continue
    pytest.fail("the sweep ended before a worker could be killed")


def test_a_local_worker_dies_and_no_run_is_lost(undisturbed):
    process = start("--workers", "2")
    kill_a_claim_holder(process, psutil.Process(process.pid))
    assert "4 done" in process.communicate()[0] and records("results") == undisturbed


@pytest.mark.slow
def test_a_worker_of_a_two_node_ray_cluster_dies_and_no_run_is_lost(undisturbed, monkeypatch):
    # With clusters across machines turned off, Ray binds to loopback and never asks for a route to the outside.
    for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
        monkeypatch.setenv(name, "0")
    # Without this file, Ray asks cloud providers' metadata addresses which cloud it is on.
    Path("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(
                num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=10**8, include_dashboard=False
            )
        assert cluster.address.startswith("127.0.0.1:")
        process = start("--ray", cluster.address)
        kill_a_claim_holder(process, psutil.Process())
        assert "4 done" in process.communicate()[0] and records("results") == undisturbed
        line = [sys.executable, "-m", "vprobe", "measure", "results", "--measures", "entropy", "--out", "again"]
        subprocess.run([*line, "--ray", cluster.address], check=True)
        assert len(list(Path("again").glob("*.json"))) == 4
    finally:
        cluster.shutdown()
