"""One function, written in many ways: every registered measure gives the plain form's value, or a reason."""

import copy
import warnings
from functools import cache

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import vprobe
from tests.made import blobs, fitted
from vprobe.measures.registry import requested

LAYERS = 0, 3, 5


def data(outputs):
    return blobs(60, 12, max(outputs, 2), spread=2)


@cache
def plain(outputs):
    """A third of the weights are 0, for pruning, and the layers' spectral norms are 1, for spectral normalization."""
    torch.manual_seed(0)
    layers = nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, outputs)
    model = nn.Sequential(*layers)
    for place in LAYERS:
        prune.random_unstructured(model[place], "weight", 0.3)
    fitted(Finished(model, lambda z: nn.functional.pad(z, (int(outputs == 1), 0))), *data(outputs))
    for place in LAYERS:
        prune.remove(model[place], "weight")
    model[3].weight.data /= (norm := torch.linalg.matrix_norm(model[3].weight, 2).item())
    model[3].bias.data /= norm
    model[5].weight.data *= norm
    return model


class Finished(nn.Module):
    def __init__(self, body, finish):
        super().__init__()
        self.body, self.finish = body, finish

    def forward(self, x):
        return self.finish(self.body(x))


class Rewired(nn.Module):
    """`forward(self, x)` is given, and may use layers that the plain model lacks."""

    def __init__(self, body, forward):
        super().__init__()
        self.spare, self.body, self.norm, self.wiring = nn.Linear(12, 40), body, nn.LayerNorm(40), forward

    def forward(self, x):
        return self.wiring(self, x)


class Lora(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.down, self.up = nn.Linear(layer.in_features, 2, False), nn.Linear(2, layer.out_features, False)
        self.base = layer
        layer.weight.data -= 4 * (self.up.weight @ self.down.weight).detach()

    def forward(self, x):
        return self.base(x) + 4 * self.up(self.down(x))


def each_layer(change, places=LAYERS):
    def write(model):
        for place in places:
            model[place] = change(model[place])
        return model

    return write


def weight_normalized(apply):
    def change(layer):
        with warnings.catch_warnings(action="ignore"):
            apply(layer)
        (layer.weight_v if hasattr(layer, "weight_v") else layer.parametrizations.weight.original1).data *= 3
        return layer

    return change


def spectrally_normalized(apply):
    def change(layer):
        layer.weight.data *= 5
        apply(layer.train(), n_power_iterations=500)(torch.zeros(1, 16))
        return layer.eval()

    return change


def pruned(layer):
    mask = layer.weight != 0
    layer.weight.data += 7 * ~mask
    return prune.custom_from_mask(layer, "weight", mask)


def frozen_backbone(self, x):
    with torch.no_grad():
        z = self.body[:5](x)
    return self.body[5](z)


def auxiliary(self, x):
    z = self.body[:5](x)
    return self.body[5](z), self.spare(z)


WAYS = {
    "weight_norm": each_layer(weight_normalized(parametrizations.weight_norm)),
    "older weight_norm": each_layer(weight_normalized(nn.utils.weight_norm)),
    "spectral_norm": each_layer(spectrally_normalized(parametrizations.spectral_norm), [3]),
    "older spectral_norm": each_layer(spectrally_normalized(nn.utils.spectral_norm), [3]),
    "pruned": each_layer(pruned),
    "LoRA": each_layer(Lora),
    "nested": lambda model: nn.Sequential(nn.Identity(), nn.Sequential(model)),
    "DataParallel": nn.DataParallel,
    "float64": lambda model: model.double(),
    "unused layers": lambda model: Rewired(model, lambda self, x: self.body(x)),
    "an auxiliary output": lambda model: Rewired(model, auxiliary),
    "x.float()": lambda model: Rewired(model, lambda self, x: self.body(x.float())),
    "squeeze()": lambda model: Finished(model, torch.squeeze),
    "a dict": lambda model: Finished(model, lambda z: {"logits": z}),
    "sigmoid": lambda model: Finished(model, torch.sigmoid),
    "sigmoid, then squeeze": lambda model: Finished(model, lambda z: z.sigmoid().squeeze(1)),
    "softmax": lambda model: Finished(model, nn.Softmax(1)),
    "log_softmax": lambda model: Finished(model, nn.LogSoftmax(1)),
    "softmax, then log": lambda model: Finished(model, lambda z: z.softmax(1).log()),
    "after another branch": lambda model: Rewired(model, lambda self, x: (self.spare(x), self.body(x))),
    "TorchScript": lambda model: torch.jit.trace(model, torch.zeros(2, 12)),
    "no_grad": lambda model: Rewired(model, frozen_backbone),
    "detach": lambda model: Rewired(model, lambda self, x: self.body[5](self.body[:5](x).detach())),
}
WITH_ONE_OUTPUT = ["sigmoid", "sigmoid, then squeeze", "squeeze()"]
REASONS = {"no_grad": "hides its gradient", "detach": "hides its gradient", "TorchScript": "TorchScript"}


def estimates(model, outputs):
    """Probes magnify rounding step by step, so those of every measure that has them are kept small and short."""
    small = {"width": 4, "repeats": 1, "epochs": 10, "rounds": 2}
    from_start = ("_init", "_distance", "dz_pac_bayes_magnitude")
    chosen = requested(name for name in vprobe.available_measures() if not name.endswith(from_start))
    settings = {each.name: {key: small[key] for key in small.keys() & each.defaults.keys()} for each in chosen}
    return vprobe.measure(model, data(outputs), measures=list(settings), settings=settings).measures


@cache
def expected(outputs):
    return estimates(plain(outputs), outputs)


@pytest.mark.parametrize(("way", "outputs"), [(way, 3) for way in WAYS] + [(way, 1) for way in WITH_ONE_OUTPUT])
def test_every_measure_gives_the_same_value_or_a_reason(way, outputs):
    model = WAYS[way](copy.deepcopy(plain(outputs)))
    found = estimates(model, outputs)
    for name, wanted in expected(outputs).items():
        assert wanted.status == "measured", (name, wanted.reason)
        if found[name].status == "not_applicable":
            assert REASONS[way] in found[name].reason
        elif way == "TorchScript" and "pac_bayes" in name:
            assert "BatchNorms could not be folded" in found[name].warnings[0]
        else:
            slack = 0.02 if name.startswith("v_") else 1e-9
            assert found[name].value == pytest.approx(wanted.value, rel=0.01, abs=slack), (name, found[name].reason)
    again = vprobe.measure(model, data(outputs), measures="entropy").measures
    assert again["entropy"].value == found["entropy"].value, "the user's model was changed"


def test_autocast_around_the_call_changes_nothing_and_inside_the_model_little():
    def in_bfloat16(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.body(x)

    with torch.autocast("cpu", torch.bfloat16):
        around = estimates(plain(3), 3)
    assert {name: e.value for name, e in around.items()} == {name: e.value for name, e in expected(3).items()}
    inside = estimates(Rewired(plain(3), in_bfloat16), 3)
    assert {name: estimate.reason for name, estimate in inside.items() if estimate.reason} == {}
    assert inside["entropy"].value == pytest.approx(expected(3)["entropy"].value, rel=0.05)


def test_a_recurrent_layers_matrices_count_and_have_no_product():
    torch.manual_seed(0)
    model = Rewired(nn.LSTM(12, 16), lambda self, x: self.spare(self.body(x[None])[0][0, :, :12])[:, :3])
    found = vprobe.measure(model, data(3), measures="weightwatcher_alpha,spectral_product,path_norm").measures
    assert found["weightwatcher_alpha"].details["layers"] == 3
    assert "recurrent" in found["spectral_product"].reason and "recurrent" in found["path_norm"].reason
