import copy
import json
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

import vprobe
from tests.made import blobs, small_mlp
from vprobe.measures.registry import requested

NARROW = {name: {"width": 4, "repeats": 1} for name in ("v_minimality", "v_minimality_noiseless", "v_sufficiency")}


def test_measuring_leaves_the_model_and_the_random_state_alone_and_measures_ignore_each_other():
    model = small_mlp(0.3).train()
    model[0].weight.grad, model[4].bias.requires_grad = torch.ones(16, 6), False
    weights, states = (
        copy.deepcopy(model.state_dict()),
        (torch.get_rng_state(), random.getstate(), np.random.get_state()[2]),
    )
    record = vprobe.measure(model, blobs(), blobs(seed=1), "all", settings=NARROW)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert all(module.training for module in model.modules()) and not model[4].bias.requires_grad
    assert model[0].weight.grad.eq(1).all() and model[4].weight.grad is None
    assert torch.equal(torch.get_rng_state(), states[0]) and (random.getstate(), np.random.get_state()[2]) == states[1:]
    assert {name: e.reason for name, e in record.measures.items() if e.reason} == {
        "weightwatcher_alpha": "no layer has 10 singular values to fit"
    }
    with torch.no_grad():
        backwards = vprobe.measure(
            model, blobs(), None, [entry.name for entry in requested("all")][::-1], settings=NARROW
        )
    assert {k: e.value for k, e in backwards.measures.items()} == {k: e.value for k, e in record.measures.items()}
    assert json.loads(backwards.to_json())["test"] is None
    assert record.measures["v_minimality"].value < record.measures["v_minimality_noiseless"].value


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

    assert "second pass" in vprobe.measure(small_mlp(), DataLoader(Noisy()), measures=[]).warnings[0]


def test_quick_takes_a_balanced_sample_and_is_marked():
    x, y = blobs(9000)
    y[::2] = 0
    seen = []
    vprobe.register_measure("class_sizes")(lambda subject: seen.append(subject.labels.bincount().tolist()) or 0)
    try:
        record = vprobe.measure(small_mlp(), (x, y), measures="class_sizes", quick=True)
    finally:
        del vprobe.measures.registry._measures["class_sizes"]
    assert seen == [[2000, 1500, 1500]]
    assert record.quick and record.measures["class_sizes"].settings["quick"] and record.data.train_size == 9000


def test_the_papers_protocol_draws_fresh_features_each_epoch():
    model, modes = small_mlp(0.3), []
    model[3].register_forward_hook(lambda module, *_: modes.append(module.training))
    settings = {"v_minimality": {"protocol": "paper", "epochs": 7, "repeats": 1, "width": 4}}
    assert (
        vprobe.measure(model, blobs(), measures="v_minimality", settings=settings).measures["v_minimality"].value >= 0
    )
    assert sum(modes) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": ["sharpnes"]}, "Did you mean 'sharpness'"),
        ({"settings": {"sharpness": {"stepz": 1}}}, "Did you mean 'steps'"),
        ({"settings": {"sharpness": {"steps": 0}}}, "positive"),
        ({"head": "0"}, "its output is not the model's"),
        ({"device": "cuda:99"}, "no device"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(vprobe.InputError, match=message):
        vprobe.measure(small_mlp(), blobs(), **options)
