"""`rank`, `assess`, `ask` and the callbacks on the pretend GPU, against the CPU."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch import nn

import vprobe
from tests.made import blobs, fitted, image_data, json_lines, pictures, save_folders, small_mlp, small_resnet
from tests.pretend import GPU, on_gpu, pretend_gpu
from vprobe.callbacks import lightning as for_lightning
from vprobe.callbacks import transformers as for_transformers
from vprobe.inputs.base import Preparation
from vprobe.inputs.preprocess import Preprocess
from vprobe.runtime import gpu_memory
from vprobe.standins.making import make
from vprobe.standins.sampling import pool_of

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch was built without CUDA")


def of_images():
    (x, y), (new, _) = pictures(180), pictures(90, seed=1)
    weak = fitted(nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), x / 127.5 - 1, y, steps=1, lr=0.005)
    return {"good": small_resnet(), "weak": weak}, (x / 127.5 - 1, y), new / 127.5 - 1


def of_rows():
    train = blobs(180, spread=2.0)
    return {"good": small_mlp(), "weak": fitted(nn.Linear(6, 3), *train, steps=5)}, train, blobs(90, seed=1)[0]


@pytest.mark.parametrize("case", [of_images, of_rows])
def test_rank_assess_and_ask_give_what_they_give_on_the_cpu(case):
    models, train, new = case()

    def results(device):
        ranking = vprobe.rank(models, train=train, device=device)
        found = vprobe.assess(models["good"], train, unlabelled=new, device=device)
        questions = vprobe.ask(models, new, 20, train=train, device=device)
        answered = vprobe.rank(
            models, train=train, validation=questions.answered([row % 3 for row in questions.rows]), device=device
        )
        numbers = [found.accuracy.value, found.unlabelled_accuracy.value, found.temperature, *found.label_doubt]
        numbers += [entry.stand_in_accuracy for entry in (*ranking, *answered)]
        return [*numbers, *questions.rows, *(each.recall for each in found.classes)]

    expected = results("cpu")
    with pretend_gpu() as pretence:
        assert results("cuda") == pytest.approx(expected, abs=1e-3)
    assert pretence.copies["up"]


def test_files_and_an_onnx_export_are_ranked_as_on_the_cpu(cli, monkeypatch):
    torch.save(small_resnet().state_dict(), "model.pt")
    torch.onnx.export(small_resnet(), (torch.zeros(2, 3, 8, 8),), "model.onnx", dynamo=False)
    line = "rank", "model.pt", "model.onnx", "--data", save_folders(Path("images"), 12, 180), "--json"
    flags = "--normalize", "half", "--input-size", 8, "--crop", 1, "--stand-ins", "moved,halves"
    with pretend_gpu():
        found = [row["stand_in_accuracy"] for row in json_lines(cli(*line, *flags, "--device", "cuda"))]
    monkeypatch.setenv("VPROBE_CACHE_DIR", "another cache")
    expected = [row["stand_in_accuracy"] for row in json_lines(cli(*line, *flags, "--device", "cpu"))]
    assert found == pytest.approx(expected, abs=0.01) and found[0] == found[1]


@pytest.mark.parametrize(("memory", "are_kept_there"), [(2**30, True), (4 * 200 * 192 - 1, False)])
def test_stand_ins_are_made_on_the_gpu_and_kept_there_if_they_fit(memory, are_kept_there):
    train = image_data(*pictures(50)).train
    pool = pool_of(train, train.inputs.coding(Preparation()))
    on_the_cpu = make(pool, "band,crop", 200, 0).examples.inputs.pixels(Preprocess())
    with pretend_gpu(memory) as pretence:
        inputs = make(pool, "band,crop", 200, 0).examples.inputs
        made = inputs.pixels(Preprocess(), GPU)
        pretence.copies["up"].clear()
        again = inputs.pixels(Preprocess(), GPU)
        assert on_gpu(made) and on_gpu(again) and not pretence.copies["down"]
        assert (made.numel() not in pretence.copies["up"]) == are_kept_there
        assert torch.equal(again.cpu(), on_the_cpu)


def after_an_epoch_of_lightning(model, train):
    """The trainer is on the GPU, and its averaged weights are on the CPU, as WeightAveraging(device="cpu") has them."""
    callback = for_lightning.MeasureCallback(train)
    trainer = Mock(callbacks=[callback], checkpoint_callbacks=[], current_epoch=0, global_step=1, world_size=1)
    trainer.strategy = SimpleNamespace(model=model, root_device=GPU)
    callback.on_train_start(trainer, Mock())
    callback.on_train_epoch_end(trainer, Mock())
    return callback


def after_an_evaluation_of_transformers(model, train):
    callback, state = for_transformers.MeasureCallback(train), Mock(epoch=1, global_step=1, log_history=[{}])
    arguments = SimpleNamespace(world_size=1, device=GPU)
    callback.on_log(arguments, state, None, {"eval_runtime": 1.0}, model=model, train_dataloader=None)
    return callback


@pytest.mark.parametrize("run", [after_an_epoch_of_lightning, after_an_evaluation_of_transformers])
def test_a_callback_measures_on_the_trainers_gpu_and_leaves_nothing_there(run, monkeypatch):
    models, train, _ = of_images()
    expected = vprobe.measure(models["good"], train, measures="gap_score", device="cpu").metrics()
    holders = []
    monkeypatch.setattr(
        gpu_memory._holders, "add", lambda each, add=gpu_memory._holders.add: holders.append(each) or add(each)
    )
    with pretend_gpu():
        [record] = run(models["good"], train).records
    assert record.environment["device"] == "pretend" and record.metrics() == pytest.approx(expected, abs=1e-3)
    assert {type(each).__name__ for each in holders} == {"GpuCopies", "OnDemand"}
    assert not any(
        getattr(each, "by_device", None) or on_gpu(getattr(each, "_kept", torch.empty(0))) for each in holders
    )
