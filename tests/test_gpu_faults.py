"""What goes wrong on a GPU, brought about by hand where there is none."""

import errno
import fcntl
import pickle
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch import nn

import vprobe
from tests.made import blobs, save_npz, small_resnet
from vprobe.probes import fitter
from vprobe.runtime import parallel
from zoo.training import Trainer

GRID = """data = "digits"
train_size = 100
architecture = "mlp"
width = 8
z_dim = 8
max_epochs = 5
stop_loss = 0
measures = ["entropy"]
"""
TRAIN = "zoo", "train", "--grid", "g.toml"
FAULTS = [
    torch.AcceleratorError("CUDA error: unspecified launch failure"),
    RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    RuntimeError("No CUDA GPUs are available"),
    RuntimeError("Found no NVIDIA driver on your system."),
]


class Rounding(nn.Conv1d):
    """Its weights keep three digits, or fewer, unless the convolutions are told to use all of float32."""

    def forward(self, x):
        is_exact = torch.backends.cudnn.conv.fp32_precision == "ieee"
        return self._conv_forward(x, self.weight if is_exact else self.weight.bfloat16().float(), self.bias)


def test_tf32_changes_no_measure_and_the_users_choice_is_put_back(monkeypatch):
    def measured(convolution):
        torch.manual_seed(0)
        layers = nn.Unflatten(1, (1, 6)), convolution(1, 4, 3), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(16, 3)
        model = nn.Sequential(*layers)
        record = vprobe.measure(model.eval(), blobs(), measures="path_norm,spectral_product,frobenius_product,entropy")
        return record.environment["model_precision"], {name: e.value for name, e in record.measures.items()}

    # After this, reading torch.backends.cudnn.allow_tf32 raises.
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    assert measured(Rounding) == measured(nn.Conv1d)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_a_model_may_read_the_older_switches(request):
    class Reading(nn.Linear):
        def forward(self, x):
            with torch.backends.cudnn.flags(enabled=False):
                assert not torch.backends.cuda.matmul.allow_tf32
                return super().forward(x)

    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    assert vprobe.measure(Reading(6, 3), blobs(), measures="entropy").measures["entropy"].value > 0
    assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32


def test_a_failed_capture_restores_the_stream_and_is_local_to_its_thread(monkeypatch):
    usual, modes = Mock(), []
    current = [usual]

    @contextmanager
    def graph(_, stream, capture_error_mode="global"):
        modes.append(capture_error_mode)
        current.append(stream)
        yield
        raise RuntimeError("operation failed due to a previous error during capture")

    calls = {"Stream": Mock, "CUDAGraph": Mock, "graph": graph, "set_stream": current.append}
    for name, call in (calls | {"current_stream": lambda: current[-1]}).items():
        monkeypatch.setattr(torch.cuda, name, call)
    with pytest.raises(RuntimeError, match="during capture"):
        fitter._capture(lambda: None)
    assert modes == ["thread_local"] and current[-1] is usual


@pytest.mark.parametrize("fault", FAULTS, ids=str)
@pytest.mark.parametrize("where", ["train_epoch", "restore"])
def test_a_fault_of_the_gpu_stops_the_sweep_and_loses_nothing(cli, monkeypatch, fault, where):
    Path("g.toml").write_text(GRID)
    train_epoch = Trainer.train_epoch

    def interrupted(trainer):
        if trainer.epochs:
            raise KeyboardInterrupt
        train_epoch(trainer)

    with monkeypatch.context() as broken:
        broken.setattr(Trainer, "train_epoch", interrupted)
        cli(*TRAIN, status=130)
        [resume] = Path("results").glob("*/resume.state")
        saved = resume.read_bytes()
        broken.setattr(Trainer, where, Mock(side_effect=pickle.loads(pickle.dumps(fault))))
        assert "the GPU failed" in cli(*TRAIN, status=1).stderr
    assert resume.read_bytes() == saved and not resume.with_name("failure.yaml").exists()
    assert "going on from epoch 1" in cli(*TRAIN).stderr


def test_a_fault_of_the_gpu_is_no_measures_failure(cli, monkeypatch):
    torch.save(small_resnet().state_dict(), "m.pt")
    monkeypatch.setattr(torch.autograd, "grad", Mock(side_effect=FAULTS[2]))
    line = "measure", "m.pt", "--data", save_npz("data.npz"), "--measures", "entropy,sharpness"
    assert "the GPU failed" in cli(*line, status=1).stderr
    assert list(vprobe.Record.load(next(Path("results").glob("*.json"))).measures) == ["entropy"]


def test_a_worker_whose_gpu_is_missing_raises_and_is_not_taken_for_dead(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises((RuntimeError, AttributeError), match=r"(?i)cuda|nvidia"):
        list(parallel.Processes(2).run(abs, [1, 2]))


def test_a_folder_without_locks_is_refused(cli, monkeypatch):
    Path("g.toml").write_text(GRID)
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented")))
    assert "has no locks" in cli(*TRAIN, status=1).stderr
    assert not list(Path("results").iterdir())


def test_apples_gpus_are_refused_with_the_cause(cli):
    assert "float64" in cli("measure", "m.pt", "--device", "mps", status=2).stderr
