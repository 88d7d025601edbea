import copy
import json
import random
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import vprobe
from tests.made import blobs, fitted, small_mlp
from vprobe.measures.registry import requested
from vprobe.models.networks import mlp

NOISE = {"width": 32, "repeats": 1}
NARROW = {name: {"width": 4, "repeats": 1} for name in ("v_minimality", "v_minimality_noiseless", "v_sufficiency")}


def test_measuring_leaves_the_model_and_the_random_state_alone_and_measures_ignore_each_other():
    model, start = small_mlp(0.3).train(), small_mlp()
    model[0].weight.grad, model[4].bias.requires_grad = torch.ones(16, 6), False
    weights, states = (
        copy.deepcopy(model.state_dict()),
        (torch.get_rng_state(), random.getstate(), np.random.get_state()[2]),
    )
    record = vprobe.measure(model, blobs(), blobs(seed=1), "all", settings=NARROW, init=start)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert all(module.training for module in model.modules()) and not model[4].bias.requires_grad
    assert model[0].weight.grad.eq(1).all() and model[4].weight.grad is None
    assert torch.equal(torch.get_rng_state(), states[0]) and (random.getstate(), np.random.get_state()[2]) == states[1:]
    assert {name: e.reason for name, e in record.measures.items() if e.reason} == {
        "weightwatcher_alpha": "every layer has under 10 singular values, which is too few to fit a power law to"
    }
    with torch.no_grad():
        backwards = vprobe.measure(
            model, blobs(), None, [entry.name for entry in requested("all")][::-1], settings=NARROW, init=start
        )
    assert {k: e.value for k, e in backwards.measures.items()} == {k: e.value for k, e in record.measures.items()}
    assert json.loads(backwards.to_json())["test"] is None
    assert record.measures["v_minimality"].value < record.measures["v_minimality_noiseless"].value


def test_a_model_that_changes_its_own_weights_as_it_runs_is_left_alone():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 4, max_norm=0.5), nn.Flatten(), nn.Linear(8, 3))
    before = model[0].weight.clone()
    vprobe.measure(model, (torch.randint(9, (30, 2)), torch.arange(30) % 3), measures="entropy")
    assert torch.equal(model[0].weight, before)


class MergedInEvaluation(nn.Linear):
    """As loralib's layers are."""

    is_merged = False

    def train(self, mode=True):
        if not mode and not self.is_merged:
            self.weight.data += torch.eye(*self.weight.shape)
            self.is_merged = True
        return super().train(mode)


class ScaledForEachBatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.kernel = nn.Conv2d(3, 3, 3, 2, 1), nn.Parameter(torch.randn(3, 3, 3, 3))

    def forward(self, x):
        self.layer.weight.data = self.kernel * x.abs().max()
        return self.layer(x / x.abs().max()).flatten(1)


@pytest.mark.parametrize("make", [lambda: nn.Sequential(nn.Flatten(), MergedInEvaluation(12, 3)), ScaledForEachBatch])
def test_a_model_that_sets_its_own_weights_has_its_true_loss(make):
    torch.manual_seed(0)
    model, x, y = make(), torch.randn(60, 3, 2, 2), torch.arange(60) % 3
    record = vprobe.measure(model, (x, ["abc"[label] for label in y]), measures="entropy")
    assert record.train.loss == pytest.approx(nn.functional.cross_entropy(model.eval()(x), y).item(), rel=1e-4)


def test_pairs_datasets_and_loaders_give_one_result():
    x, y = blobs()
    forms = (
        (x, y),
        (x.numpy(), y.numpy()),
        TensorDataset(x, y),
        DataLoader(TensorDataset(x, y), 50, shuffle=True, drop_last=True),
    )
    records = [vprobe.measure(small_mlp(), form, form, "entropy") for form in forms]
    assert len({(r.measures["entropy"].value, r.test.loss, r.data.train_size) for r in records}) == 1
    assert records[0].test.loss == pytest.approx(torch.nn.functional.cross_entropy(small_mlp()(x), y).item(), rel=1e-4)


def test_a_loader_that_augments_is_warned_about():
    class Noisy(Dataset):
        def __len__(self):
            return 12

        def __getitem__(self, index):
            return torch.randn(6), index % 3

    assert "second pass" in " ".join(vprobe.measure(small_mlp(), DataLoader(Noisy()), measures=[]).warnings)


def test_quick_keeps_each_class_share_so_that_the_gap_is_the_full_one(own_registry):
    x, y = blobs(9000, classes=2, spread=9)
    y[torch.arange(9000) % 20 != 1] = 0
    model, seen = fitted(torch.nn.Linear(6, 2), x, y), []
    vprobe.register_measure("class_sizes")(lambda subject: seen.append(subject.labels.bincount().tolist()) or 0)
    full, quick = (vprobe.measure(model, (x, y), measures="class_sizes", quick=quick) for quick in (False, True))
    assert seen == [[8550, 450], [4750, 250]]
    assert quick.train.accuracy == pytest.approx(full.train.accuracy, abs=0.002)
    assert quick.quick and quick.measures["class_sizes"].settings["quick"] and quick.data.train_size == 9000


def test_always_naming_the_commonest_class_is_near_chance():
    x, y = blobs(400, classes=2, spread=0.1)
    y[torch.arange(400) % 20 != 1] = 0
    x[y == 1] += 5
    constant = torch.nn.Linear(6, 2)
    constant.bias.data = torch.tensor([99.0, -99.0])
    assert "NEAR CHANCE" in vprobe.measure(constant, (x, y), measures=[]).warnings[0]
    assert vprobe.measure(fitted(torch.nn.Linear(6, 2), x, y), (x, y), measures=[]).warnings == []


def test_the_papers_protocol_fits_on_fresh_noise_each_epoch_which_hides_the_examples():
    model, modes = small_mlp(0.3), []
    model[3].register_forward_hook(lambda module, *_: modes.append(module.training))
    names = "v_minimality", "v_minimality_noiseless"
    settings = {name: {"protocol": "paper", "epochs": 150, "repeats": 1, "width": 16} for name in names}
    noisy, noiseless = vprobe.measure(model, blobs(), measures=names, settings=settings).measures.values()
    assert sum(modes) == 1 + 150
    assert 0.01 < noisy.value < 0.7 * noiseless.value


@pytest.mark.parametrize(("layer", "changes"), [(torch.nn.Identity(), False), (torch.nn.BatchNorm1d(16), True)])
def test_the_papers_protocol_runs_an_encoder_again_only_where_training_mode_changes_its_features(layer, changes):
    model, modes = torch.nn.Sequential(torch.nn.Linear(6, 16), layer, torch.nn.ReLU(), torch.nn.Linear(16, 3)), []
    model[2].register_forward_hook(lambda module, *_: modes.append(module.training))
    names = "v_minimality", "v_minimality_noiseless"
    settings = {name: {"protocol": "paper", "epochs": 20, "repeats": 1, "width": 16} for name in names}
    usual, noiseless = vprobe.measure(model, blobs(), measures=names, settings=settings).measures.values()
    assert (sum(modes) >= 20) == changes
    assert (usual.value != noiseless.value) == changes


def test_probes_that_memorize_the_noise_give_a_reason_and_not_the_best_score():
    torch.manual_seed(0)
    layers = torch.nn.Linear(6, 128), torch.nn.Dropout(0.5), torch.nn.Linear(128, 3)
    data = blobs(120, spread=0.3)
    model = fitted(torch.nn.Sequential(*layers), *data)
    few, many = (
        vprobe.measure(model, data, measures="v_minimality", settings={"v_minimality": NOISE | {"draws": draws}})
        for draws in (1, 240)
    )
    assert few.measures["v_minimality"].value is None and "Raise `draws`" in few.measures["v_minimality"].reason
    assert many.measures["v_minimality"].value > 0


def test_estimates_are_frozen_and_say_what_was_really_used(own_registry):
    vprobe.register_measure("broken")(lambda subject: 1 / 0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 4), mlp([4, 5, 3]))
    settings = {"v_minimality": {"own_head": True, "repeats": 2}, "v_sufficiency": {"width": 2}}
    record = vprobe.measure(model, blobs(), measures=[*settings, "broken", "weightwatcher_alpha"], settings=settings)
    for measures in (record.measures, vprobe.Record.from_dict(json.loads(record.to_json()), "").measures):
        own, sufficiency, broken, _ = measures.values()
        assert [estimate.status for estimate in measures.values()] == ["measured"] * 2 + ["failed", "not_applicable"]
        assert (own.settings["width"], own.settings["depth"], own.samples) == (5, 1, 2)
        assert own.settings["precision"] == sufficiency.settings["precision"] == own.details["precision"] != "auto"
        assert sufficiency.larger_is_better and broken.reason == "ZeroDivisionError: division by zero"
        with pytest.raises(FrozenInstanceError):
            own.value = 0


@pytest.mark.parametrize("name", ["gap_score", "v_information_lost", "db_mixup", "gi_score_intra", "v_minimality"])
def test_one_example_a_class_gives_a_reason(name):
    record = vprobe.measure(small_mlp(), blobs(3), measures=name)
    assert "every class has one example" in record.measures[name].reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": ["sharpnes"]}, "Did you mean 'sharpness'"),
        ({"settings": {"sharpness": {"stepz": 1}}}, "Did you mean 'steps'"),
        ({"settings": {"sharpness": {"steps": 0}}}, "greater than 0"),
        ({"head": "0"}, "its output is not the model's"),
        ({"device": "cuda:99"}, "no device"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(vprobe.InputError, match=message):
        vprobe.measure(small_mlp(), blobs(), **options)
