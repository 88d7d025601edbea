import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.stats import entropy, norm
from torch import nn

import vprobe
from tests.made import blobs, small_mlp
from vprobe.measures import sharpness


def linear(weight, bias=None):
    weight = torch.tensor(weight, dtype=torch.float32)
    layer = nn.Linear(weight.shape[1], len(weight), bias=bias is not None)
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": torch.tensor(bias)}))
    return layer


def take(name, model, data, **settings):
    return vprobe.measure(model, data, measures=[name], settings={name: settings}).measures[name]


SIGNS = torch.tensor([[1.0], [-1.0]]), torch.tensor([0, 1])


def test_entropy():
    model = linear([[math.log(3)], [0.0]])
    assert take("entropy", model, SIGNS).value == pytest.approx(entropy([0.75, 0.25]))


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.ReLU6(), nn.GELU(), nn.Tanh()])
def test_path_norm_with_batch_norm_folded(activation):
    batch_norm = nn.BatchNorm1d(1, eps=1e-12)
    batch_norm.running_mean[0], batch_norm.running_var[0], batch_norm.bias.data[0] = 5, 4, 1
    model = nn.Sequential(
        linear([[6.0]], [1.0]), batch_norm, activation, linear([[2.0], [-1.0]], [0.0, 3.0]), nn.LogSoftmax(1)
    )
    # Folded, the first layer has weight 3 and bias −1, so the sum is (9 + 1)·(4 + 1) + 9.
    assert take("path_norm", model, SIGNS).value == pytest.approx(math.sqrt(59))


def test_path_norm_beyond_the_range_of_float64():
    model = nn.Sequential(*(linear([[1e10, -1e10], [1e10, -1e10]]) for _ in range(20)))
    data = torch.zeros(2, 2), SIGNS[1]
    assert math.log10(take("path_norm", model, data).value) == pytest.approx((21 * math.log10(2) + 400) / 2)


def test_path_norm_declines_layer_norm_and_the_others_go_on():
    record = vprobe.measure(
        nn.Sequential(nn.Linear(6, 4), nn.LayerNorm(4), nn.Linear(4, 3)), blobs(), measures="path_norm,entropy"
    )
    assert (record.measures["path_norm"].value, record.measures["path_norm"].reason) == (
        None,
        "LayerNorm layers have no path norm",
    )
    assert record.measures["entropy"].value > 0


def test_gradient_variance_of_a_linear_model_exactly_and_by_sampling():
    x, y = blobs(1500, spread=2)
    torch.manual_seed(0)
    model = nn.Linear(6, 3, bias=False)
    residuals = model(x).detach().double().softmax(1) - torch.eye(3)[y]
    expected = np.var((residuals[:, :, None] * x[:, None, :]).numpy(), axis=0).mean() / 32
    assert take("gradient_variance", model, (x, y), batch_size=32, examples=1500).value == pytest.approx(
        expected, rel=1e-5
    )
    sampled = take("gradient_variance", model, (x, y), batch_size=32)
    assert abs(sampled.value - expected) < 3 * sampled.stderr < 0.3 * expected


def test_sharpness_where_the_worst_direction_is_known():
    def loss(alpha):
        return math.log1p(math.exp(-(3 - alpha * (2.001 + 1.001))))

    alpha = brentq(lambda alpha: loss(alpha) - loss(0) - 0.1, 0, 1)
    assert take("sharpness", linear([[2.0], [-1.0]]), SIGNS).value == pytest.approx(1 / alpha, rel=2e-3)


def test_sampled_sharpness_is_near_that_of_whole_batches():
    data = blobs(3000)
    sampled, whole = (
        take("sharpness", small_mlp(), data),
        take("sharpness", small_mlp(), data, batch_size=3000, examples=3000, searches=1),
    )
    assert sampled.value == pytest.approx(whole.value, rel=0.15)


@pytest.mark.parametrize(("name", "deviation"), [("pac_bayes", math.sqrt(2)), ("pac_bayes_magnitude", math.sqrt(5))])
def test_flatness_where_the_margin_is_gaussian(name, deviation):
    # The margin is 3 plus noise of deviation σ·`deviation`, and must fall below 0 one time in ten.
    sigma = 3 / norm.ppf(0.9) / deviation
    assert take(name, linear([[2.0], [-1.0]]), SIGNS, samples=1000).value == pytest.approx(sigma**-2, rel=0.2)


def test_norm_products():
    model = nn.Sequential(linear([[3.0], [4.0]]), linear([[2.0, 0.0], [0.0, -1.0]]))
    assert take("spectral_product", model, SIGNS).value == pytest.approx(math.log(25 * 4 / 10**2), abs=1e-6)
    assert take("frobenius_product", model, SIGNS).value == pytest.approx(math.log(25 * 5 / 10**2))
    assert "misclassified" in take("spectral_product", model, (SIGNS[0], 1 - SIGNS[1])).reason


def test_normalized_margin_of_a_linear_model_is_the_distance_over_the_spread():
    data = torch.tensor([[1.0, 1], [3, -1], [-1, 1], [-3, -1]]), torch.tensor([0, 0, 1, 1])
    assert take("normalized_margin", linear([[7.0, 0], [0, 0]]), data).value == pytest.approx(
        -math.log(2 / math.sqrt(6))
    )


def test_normalized_margin_leaves_out_a_dead_branch():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.dead, self.head = nn.Sequential(*(linear([[0, 0], [0, 0]]) for _ in "ab")), linear([[7.0, 0], [0, 0]])

        def forward(self, x):
            return self.head(x + self.dead(x))

    data = torch.tensor([[1.0, 1], [3, -1], [-1, 1], [-3, -1]]), torch.tensor([0, 0, 1, 1])
    assert take("normalized_margin", Residual(), data).value == pytest.approx(-math.log(2 / math.sqrt(6)))


def test_no_search_for_sharpness_starts_from_another(monkeypatch):
    starts, ascend = [], sharpness._ascend
    monkeypatch.setattr(sharpness, "_ascend", lambda *given: starts.append(ascend(*given)[1]) or ascend(*given))
    # On whole batches nothing is drawn, so independent searches are identical.
    assert take("sharpness", small_mlp(), blobs(), steps=3).stderr == pytest.approx(0, abs=1e-4)
    assert len(starts) == 3 and len(set(starts)) == 1
