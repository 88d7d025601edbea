import copy
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from tests.made import as_tensor, json_lines
from vprobe import Record
from vprobe.data.reader import DataReader
from vprobe.inputs.preprocess import Preprocess
from zoo.feed import Feed, mixed, raw_data
from zoo.spec import RunSpec
from zoo.training import Trainer

CPU = torch.device("cpu")
HALF = Preprocess((0.5,), (0.5,))
BASE = 'data = "digits"\ntrain_size = 65\nbatch_size = 32\nmax_epochs = 3\nstop_loss = 0\nmeasures = ["entropy"]\n'


def test_training_follows_a_plain_loop():
    spec = RunSpec(
        "digits", 50, width=4, z_dim=4, batch_size=50, max_epochs=4, optimizer="sgd", lr=0.1, precision="float32"
    )
    data = raw_data(spec, DataReader())
    trainer, x = Trainer(spec, data, CPU), as_tensor(data.train, torch.arange(50), HALF)
    twin = copy.deepcopy(trainer.model).double()
    optimizer = torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.01 ** (1 / 4))
    while not trainer.finished:
        trainer.train_epoch()
        optimizer.zero_grad()
        (loss := functional.cross_entropy(twin(x.double()), data.train.labels)).backward()
        optimizer.step(), schedule.step()
        assert trainer.loss == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(trainer.model.double().state_dict(), twin.state_dict(), atol=1e-4, rtol=0)


def test_augmented_images_are_crops_and_flips_of_their_own_example():
    split = raw_data(RunSpec("digits", 200), DataReader()).train
    torch.manual_seed(0)
    [(x, _, rows)] = Feed(split, HALF, RunSpec(augmentation="crop-flip"), CPU).epoch(200)
    padded = functional.pad(as_tensor(split, rows, HALF), (1, 1, 1, 1), value=-1)
    crops = [padded[:, :, top : top + 8, left : left + 8] for top in range(3) for left in range(3)]
    matches = torch.stack([(x - crop).abs().amax((1, 2, 3)) < 1e-5 for crop in crops + [c.flip(3) for c in crops]])
    assert matches.any(0).all() and matches.any(1).all()


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_a_mixed_input_holds_each_class_in_its_labels_share(kind):
    torch.manual_seed(0)
    labels = torch.arange(3)
    images = functional.one_hot(labels).float()[:, :, None, None].expand(-1, -1, 16, 16)
    inputs, shares = mixed(images, labels, RunSpec(**{kind: 5.0}), 3)
    torch.testing.assert_close(inputs.mean((2, 3)), shares)
    assert shares.max() < 1 and (inputs.unique().tolist() == [0, 1]) == (kind == "cutmix")


def test_label_smoothing_holds_confidence_at_its_target():
    spec = RunSpec("digits", 30, architecture="mlp", width=64, z_dim=32, label_smoothing=0.3, lr=0.01, stop_loss=0)
    data = raw_data(spec, DataReader())
    trainer = Trainer(spec, data, CPU)
    while not trainer.finished:
        trainer.train_epoch()
    confidence = trainer.model(as_tensor(data.train, torch.arange(30), HALF)).softmax(1).amax(1)
    assert confidence.mean().item() == pytest.approx(0.7 + 0.3 / 10, abs=0.02)


def test_randaugment_changes_training_batches_alone():
    split = raw_data(RunSpec("digits", 64), DataReader()).train
    feed = Feed(split, HALF, RunSpec(randaugment=15), CPU)
    for shuffle in (True, False):
        [(x, _, rows)] = feed.epoch(64, shuffle)
        assert torch.allclose(x, as_tensor(split, rows, HALF), atol=1e-5) != shuffle


def test_a_pretrained_run_starts_from_the_published_weights(require):
    require(os.environ.get("CI") == "true", "a download, which only CI=true allows")
    spec = RunSpec("digits", 20, architecture="timm/resnet18.a1_in1k", pretrained=True)
    data = raw_data(spec, DataReader())
    published = timm.create_model("resnet18.a1_in1k", pretrained=True)
    trainer = Trainer(spec, data, CPU)
    assert torch.equal(trainer.model.conv1.weight, published.conv1.weight)
    assert trainer.preprocess.mean == published.pretrained_cfg["mean"]


@pytest.mark.parametrize(
    "more",
    [
        "width = 4\nrandaugment = 9\nmixup = 0.2\ncutmix = 1.0\nlabel_smoothing = 0.1",
        'architecture = "test_vit"\ninput_size = 32\noptimizer = "adamw"\nweight_decay = 0.1',
        'width = 4\nlabel_noise = 0.2\naugmentation = "flip"\nstop_on = "eval"\nprecision = "bfloat16"',
        'architecture = "resnet8"\nwidth = 2\nz_dim = 4\nregularizer = "vib"\nbeta = 0.1',
        'architecture = "mlp"\nwidth = 8\nz_dim = 4\nregularizer = "dib"\nbeta = 1\n'
        'setting = "two-stage"\n[heads.bad]\ngamma = 0.1',
    ],
)
def test_a_zoo_checkpoint_describes_itself(cli, more):
    Path("g.toml").write_text(BASE + more)
    cli("zoo", "train", "--grid", "g.toml")
    [checkpoint] = Path("results").glob("*/checkpoint.pt")
    own = json.loads(checkpoint.with_name("record.json").read_text())
    assert torch.load(checkpoint, weights_only=True)["hparams"] == own["hparams"]
    [again] = json_lines(cli("measure", checkpoint, "--measures", "entropy", "--json", "--out", "again"))
    assert (again["train"], again["test"], again["data"]["train_size"]) == (own["train"], own["test"], 65)


def test_the_vib_term_is_beta_times_the_divergence_from_a_standard_normal():
    spec = RunSpec("digits", 50, architecture="mlp", width=8, z_dim=4, regularizer="vib", beta=0.3, precision="float32")
    trainer = Trainer(spec, raw_data(spec, DataReader()), CPU)
    [(x, labels, rows)] = trainer.feed.epoch(50)
    expected = kl_divergence(Normal(*trainer.network.encode(x)), Normal(0, 1)).sum(1).mean()
    assert trainer._forward(x, labels, rows)[1].item() == pytest.approx(0.3 * expected.item(), rel=1e-5)
    free = Trainer(replace(spec, beta=0.0), raw_data(spec, DataReader()), CPU)
    for each in (trainer, free) * 30:
        each.train_epoch()
    bound, unbound = (each.network.encode(x)[1].log().mean() for each in (trainer, free))
    assert bound > unbound + 0.05


def test_the_second_stage_keeps_the_encoder_and_fits_a_new_head(cli):
    Path("g.toml").write_text(BASE + 'architecture = "mlp"\nwidth = 32\n[sweep]\nsetting = ["joint", "two-stage"]')
    cli("zoo", "train", "--grid", "g.toml")
    saved = [torch.load(path, weights_only=True) for path in Path("results").glob("*/checkpoint.pt")]
    joint, staged = sorted(saved, key=lambda checkpoint: checkpoint["hparams"]["setting"])
    for name, weight in joint["state_dict"].items():
        assert torch.equal(weight, staged["state_dict"][name]) == name.startswith("encoder."), name
    before, after = (Record.load(f"results/{each['run']['id']}/record.json").train for each in (joint, staged))
    assert before.accuracy < 0.6 and after.accuracy == 1 and after.loss < 0.05


def test_dib_learns_under_a_grids_defaults():
    spec = RunSpec("digits", 200, architecture="mlp", width=64, max_epochs=5, regularizer="dib", beta=10.0)
    trainer = Trainer(spec, raw_data(spec, DataReader()), CPU)
    while not trainer.finished:
        trainer.train_epoch()
    assert trainer.loss < 2.3
