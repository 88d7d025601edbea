"""The GPU path without a GPU: on torch's fake tensors, which raise on any read that would wait, and on our own."""

from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import vprobe
from benchmarks import gpu
from tests.made import (
    blobs,
    fitted,
    image_data,
    json_lines,
    pictures,
    save_folders,
    save_npz,
    small_mlp,
    small_resnet,
)
from tests.pretend import pretend_gpu
from vprobe.inputs.base import Preparation
from vprobe.inputs.preprocess import Preprocess
from vprobe.models.architectures import build
from vprobe.probes.family import Family
from vprobe.probes.information import Features, Probing, probe_losses
from zoo.spec import RunSpec
from zoo.training import Trainer

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch was built without CUDA")


@pytest.mark.parametrize("draws", [0, 2])
@pytest.mark.parametrize(("protocol", "precision"), [("fast", "float32"), ("fast", "bfloat16"), ("paper", "float32")])
def test_probes_are_fitted_and_scored_without_leaving_the_device(protocol, precision, draws):
    targets = torch.randint(3, (4, 300))
    with FakeTensorMode(allow_non_fake_inputs=True):
        noisy = torch.empty(2, draws, 300, 5, device="cuda:0") if draws else None
        features = Features(torch.empty(2, 300, 5, device="cuda:0"), noisy)
        losses = probe_losses(features, targets, 3, Probing(Family((8, 8)), protocol, 2, precision=precision))
    assert (losses.shape, losses.device.type) == ((2, 4, 300), "cuda")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x.clone(), x.cpu()]),
        lambda x: x[1:].exp().numpy(),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.normal_(generator=torch.Generator()),
        lambda x: nn.LSTM(3, 2).cuda().eval()(x[None])[0].sum().backward(),
    ],
)
def test_the_pretend_gpu_raises_where_a_real_one_does(mistake):
    with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match=r"device|cudnn"):
        mistake(torch.ones(3, device="cuda"))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.head = nn.Embedding(9, 4), nn.LSTM(4, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, tokens):
        return self.head(self.lstm(self.table(tokens))[0][:, -1])


def images():
    pixels, labels = pictures()
    return small_resnet(), (pixels / 127.5 - 1, labels), build("resnet8", 3, width=4)


def vectors():
    return small_mlp(dropout=0.2), blobs(), small_mlp()


def tokens():
    torch.manual_seed(0)
    labels = torch.arange(60) % 3
    sequences = 3 * labels[:, None] + torch.randint(3, (60, 5))
    return fitted(Reader(), sequences, labels, lr=0.1), (sequences, labels), Reader()


@pytest.mark.parametrize("case", [images, vectors, tokens])
def test_every_measure_gives_what_it_gives_on_the_cpu(without_bfloat16, case):
    model, data, start = case()
    names = vprobe.available_measures()
    few = {"width": 8, "epochs": 30, "repeats": 1}
    settings = {name: few for name in names if name.startswith("v_minimality")}
    settings |= {name: {"width": 8, "repeats": 1} for name in ("v_sufficiency", "v_description_length")}
    settings |= {"sharpness": {"batch_size": 16, "examples": 32, "steps": 3}, "gradient_variance": {"examples": 32}}
    expected = vprobe.measure(model, data, data, names, device="cpu", init=start, settings=settings)
    with pretend_gpu():
        on_gpu = data[0].cuda(), data[1].cuda()
        found = vprobe.measure(model, on_gpu, data, names, device="cuda", init=start, settings=settings)
    assert found.environment["device"] == "pretend" and found.test == expected.test
    assert expected.measures["sharpness"].value > 0
    for name, estimate in expected.measures.items():
        assert found.measures[name].reason == estimate.reason, name
        # These draw their noise on the device.
        is_drawn = "pac_bayes" in name or "flatness" in name or name == "hessian_trace"
        if estimate.value is not None:
            assert found.measures[name].value == pytest.approx(estimate.value, rel=3 if is_drawn else 1e-3), name


@pytest.mark.parametrize("data", [save_npz, save_folders])
def test_a_checkpoint_is_recognized_and_measured(cli, tmp_path, data):
    torch.save(small_resnet().state_dict(), "model.pt")
    line = "measure", "model.pt", "--data", data(tmp_path / "data.npz"), "--measures", "gap_score", "--json"
    [expected] = json_lines(cli(*line, "--worst-case", "--device", "cpu", "--out", "cpu"))
    with pretend_gpu():
        [found] = json_lines(cli(*line, "--worst-case", "--device", "cuda"))
    assert found["environment"]["device"] == "pretend"
    assert (found["test"], found["data"], found["heads"]) == (expected["test"], expected["data"], expected["heads"])


@pytest.mark.parametrize(
    "recipe",
    [
        {"augmentation": "crop-flip", "dropout": 0.1, "stop_on": "eval"},
        {"mixup": 0.2, "cutmix": 1.0, "optimizer": "sgd"},
        {"regularizer": "dib", "beta": 0.1},
        {"regularizer": "vib", "beta": 0.01},
    ],
)
def test_training_lowers_the_loss(recipe):
    pixels, labels = pictures()
    data = image_data(pixels, labels)
    with pretend_gpu():
        spec = RunSpec(width=8, z_dim=8, lr=0.02, batch_size=20, normalize="none", **recipe)
        trainer = Trainer(spec, data, torch.device("cuda"))
        losses = [trainer.train_epoch() or trainer.loss for _ in range(5)]
        assert all(weight.is_cuda for weight in trainer.model.parameters())
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_images_go_to_the_gpu_once_and_are_resized_there(interpolation):
    pixels, labels = pictures()
    split = Preparation(Preprocess(size=14, interpolation=interpolation)).applied_to(
        image_data(pixels, labels).train.inputs
    )
    with pretend_gpu() as pretence:
        passes = [torch.cat([x.values for x in split.batches(10, torch.device("cuda"))]) for _ in range(2)]
    assert [size for size in pretence.copies["up"] if size > 10] == [pixels.numel()] and not pretence.copies["down"]
    torch.testing.assert_close(passes[0], split.read(torch.arange(60)).values, atol=2.01 / 255, rtol=0)


def test_weight_noise_is_drawn_on_the_gpu():
    model = small_mlp()
    with pretend_gpu() as pretence:
        record = vprobe.measure(model, blobs(), measures="pac_bayes,hessian_trace", device="cuda")
    assert all(estimate.value for estimate in record.measures.values())
    assert sum(weight.numel() for weight in model.parameters()) not in pretence.copies["up"]
    assert sum(weight.numel() for weight in model.parameters()) - 32 not in pretence.copies["up"]  # BatchNorm folded.


def test_noisy_draws_count_against_the_memory():
    with pretend_gpu(memory=5 * 2 * 120 * 16 * 4):
        found = vprobe.measure(small_mlp(0.2), blobs(), measures="v_minimality,rankme", device="cuda").measures
    assert "4 noisy draws" in found["v_minimality"].reason and found["rankme"].value
    assert found["v_minimality"].status == "failed"


def test_the_gpu_benchmark_runs():
    spec = RunSpec(width=8, z_dim=8, lr=0.02, batch_size=20)
    with pretend_gpu(), patch.multiple(torch.cuda, reset_peak_memory_stats=int, max_memory_allocated=int):
        tables = gpu.default_measures(spec, 60), gpu.training({"small": spec}, 60)
    assert [len(table.rows) for table in tables] == [7, 1]
