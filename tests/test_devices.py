"""Memory that runs out, GPUs that cannot be used, and what the zoo's trainer does for a GPU. No GPU is needed."""

import operator
import os
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch import nn

import vprobe
from tests.made import blobs, image_data, pictures, small_mlp
from tests.pretend import pretend_gpu
from vprobe.files import write_atomically
from vprobe.inputs.batch import Batch
from vprobe.inputs.preprocess import Preprocess
from vprobe.models.batching import BatchSize
from vprobe.notes import Caution
from vprobe.runtime import devices, parallel
from zoo import training
from zoo.feed import Feed
from zoo.spec import RunSpec

CPU = torch.device("cpu")
DATA = image_data(pictures()[0], pictures()[1])
SPEC = RunSpec(architecture="mlp", width=8, depth=1, z_dim=8, lr=0.01, lr_decay=1, precision="float32")
SIZES = []


class Cramped(nn.Module):
    def forward(self, x):
        SIZES.append(len(x))
        if len(x) > (8 if torch.is_grad_enabled() else 20):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x


def test_batches_are_halved_until_they_fit_and_the_values_stay():
    def values(first, **options):
        model = nn.Sequential(first, small_mlp())
        return vprobe.measure(model, blobs(), measures="gap_score,entropy,hessian_eigenvalue", **options).metrics()

    assert values(Cramped()) == pytest.approx(values(nn.Identity()), rel=1e-3) and max(SIZES) > 20
    SIZES.clear()
    assert "hessian_eigenvalue" in values(Cramped(), batch_size=6) and 6 in SIZES and 120 not in SIZES


def test_a_gpus_batch_follows_its_free_memory():
    def size(memory):
        with pretend_gpu(memory):
            return BatchSize.suiting(nn.Identity(), Batch.of(torch.ones(2, 3, device="cuda")), 2 * 10**6).examples

    assert [size(memory) for memory in (2**20, 2**31, 2**33, 2**40)] == [1, 32, 128, 1024]


def old_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old. Please update", stacklevel=1)
    return False


@pytest.mark.parametrize("cause", ["too old", "cannot use"])
def test_a_gpu_that_cannot_be_used_is_an_error_unless_the_cpu_is_asked_for(cli, monkeypatch, cause):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", old_driver if cause == "too old" else lambda: False)
    monkeypatch.setattr(devices, "_has_nvidia_gpu", lambda: cause == "cannot use")
    assert cause in cli("rank", "m.pt", "--data", "digits", status=1).stderr
    assert "device: the CPU" in cli("rank", "m.pt", "--data", "digits", "--device", "cpu", status=1).stderr


def test_the_parent_of_gpu_workers_leaves_its_own_work_to_another_process(monkeypatch):
    monkeypatch.setattr(parallel.Processes, "own_device", lambda _: torch.device("cuda"))
    assert (
        parallel.Processes(1).prepare(os.getpid)
        == os.getpid()
        != parallel.Processes(2, device="cpu").prepare(os.getpid)
    )


def test_a_set_that_is_too_large_for_the_gpu_stays_on_the_host():
    batches = []
    for memory in (2**30, 1000):
        with pretend_gpu(memory):
            feed = Feed(DATA.train, Preprocess(), SPEC, torch.device("cuda"))
            x, *_ = next(feed.epoch(8, shuffle=False))
            assert x.is_cuda and feed.stored.is_cuda == (memory > 1000)
            batches.append(x.cpu())
    assert torch.equal(*batches)


def test_float32_training_has_no_tf32_and_tunes_its_convolutions():
    trainer, seen = training.Trainer(SPEC, DATA, CPU), set()
    flags = operator.attrgetter("conv.fp32_precision", "benchmark")
    trainer.model.register_forward_hook(lambda *_: seen.add(flags(torch.backends.cudnn)))
    trainer.train_epoch()
    assert seen == {("ieee", True)} and flags(torch.backends.cudnn) == ("tf32", False)


def test_a_gpu_without_bfloat16_trains_in_float16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert training._precision("auto", torch.device("cuda")) == torch.float16
    trainer = training.Trainer(replace(SPEC, precision="float16"), DATA, CPU)
    for _ in range(40):
        trainer.train_epoch()
    assert (
        trainer.loss < 0.5 and trainer.run_info().precision == "float16" and trainer.snapshot()["scaler"]["scale"] > 1
    )


def test_training_goes_on_where_compiling_fails(monkeypatch):
    plain = training.Trainer(SPEC, DATA, CPU)
    monkeypatch.setattr(training.Trainer, "_is_worth_compiling", lambda _: True)
    monkeypatch.setattr(training, "_compiled", lambda model: torch.compile(model, backend=lambda *_: 1 / 0))
    compiled = training.Trainer(SPEC, DATA, CPU)
    with pytest.warns(Caution, match="torch.compile is not used"):
        compiled.train_epoch()
    plain.train_epoch()
    assert compiled.loss == plain.loss


def test_a_file_that_is_held_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace_file = Mock(side_effect=[PermissionError, PermissionError, None]), Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: refusals() or replace_file(*paths))
    write_atomically(tmp_path / "a", "text")
    assert (tmp_path / "a").read_text() == "text"
