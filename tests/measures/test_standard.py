"""The field's standard measures against cases worked by hand or with dense matrices."""

import copy
import itertools
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import vprobe
from tests.made import SAMPLES, blobs, fitted, json_lines, pictures
from vprobe.checkpoints.contents import read_checkpoint
from vprobe.checkpoints.initial import from_seed
from vprobe.errors import NotApplicable
from vprobe.measures.k_variance import wasserstein


def values(model, data, measures, **options):
    return {name: e.value for name, e in vprobe.measure(model, data, measures=measures, **options).measures.items()}


def as_matrix(kernel, side):
    """A circular convolution, written out. Other layers are matrices already."""
    if kernel.ndim == 2:
        return kernel
    basis = torch.eye(kernel.shape[1] * side**2).double().view(-1, kernel.shape[1], side, side)
    return functional.conv2d(functional.pad(basis, [1] * 4, "circular"), kernel).flatten(1)


def folded_layers(model):
    convolution, norm, *_, linear = copy.deepcopy(model).double().requires_grad_(False)
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return [convolution.weight * scale.view(-1, 1, 1, 1), linear.weight]


def test_the_24_of_dziugaite():
    torch.manual_seed(0)
    images, y = pictures(side=4)
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)
    x, start = images / 127.5 - 1, nn.Sequential(*layers).eval()
    model = fitted(copy.deepcopy(start).train(), x, y)
    got = values(model, (x, y), "dziugaite,path_norm,pac_bayes,pac_bayes_magnitude", init=start)
    path, s2, m2 = got.pop("path_norm") ** 2, 1 / got.pop("pac_bayes"), 1 / got.pop("pac_bayes_magnitude")

    now = folded_layers(model)
    moved = [a - b for a, b in zip(now, folded_layers(start), strict=True)]
    F, D = (np.array([float((w**2).sum()) for w in part]) for part in (now, moved))
    S, SD = (np.array([np.linalg.norm(as_matrix(w, 4), 2) ** 2 for w in part]) for part in (now, moved))
    rows = zip(model(x).tolist(), y.tolist(), strict=True)
    g2 = np.percentile([row[label] - max(row[:label] + row[label + 1 :]) for row, label in rows], 10) ** 2
    changes, count = torch.cat([w.flatten() for w in moved]).numpy(), 4 * 27 + 3 * 64

    def plain(r2):
        return r2 / (4 * s2) + math.log(60 / s2**0.5) + 10

    def aware(r2):
        return np.log((1e-6 + (m2 + 1) * r2 / count) / (1e-6 + m2 * changes**2)).sum() / 4 + math.log(60 / m2**0.5) + 10

    expected = {"parameters": count, "inverse_margin": 1 / g2, "frobenius_over_spectral": (F / S).sum()}
    expected |= {"log_spectral_bound_init": S.prod() * (D / S).sum() / g2, "parameter_norm": F.sum()}
    expected |= {"log_spectral_bound": S.prod() * (F / S).sum() / g2, "frobenius_distance": D.sum()}
    for (kind, norms), (ending, divisor) in itertools.product(
        [("spectral", S), ("frobenius", F)], [("", 1), ("_over_margin", g2)]
    ):
        expected[f"log_{kind}_product{ending}"] = norms.prod() / divisor
        expected[f"log_{kind}_sum{ending}"] = 2 * (norms.prod() / divisor) ** 0.5
    expected |= {"spectral_distance": SD.sum(), "path_norm": path, "path_norm_over_margin": path / g2}
    expected |= {"pac_bayes_flatness": 1 / s2, "pac_bayes_init": plain(D.sum()), "pac_bayes": plain(F.sum())}
    expected |= {"pac_bayes_magnitude_flatness": 1 / m2, "pac_bayes_magnitude_init": aware(D.sum())}
    expected["pac_bayes_magnitude"] = aware(F.sum())
    roots = {name[3:]: math.exp(value) if "_log_" in name else value for name, value in got.items()}
    assert len(roots) == 24
    assert roots == pytest.approx({name: (value / 60) ** 0.5 for name, value in expected.items()}, rel=1e-4)


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_each_group_of_a_convolution_has_its_own_spectral_norm(kind):
    model = nn.Sequential(kind(2, 2, 2, groups=2, bias=False), nn.AdaptiveAvgPool1d(1), nn.Flatten())
    model[0].weight.data = torch.tensor([[[1.0, -2.0]], [[1.0, 1.0]]])
    [found] = values(model, (torch.randn(4, 2, 6), [0, 1, 0, 1]), "dz_log_spectral_product").values()
    assert found == pytest.approx(math.log(3 / 2))


@pytest.fixture(scope="module")
def curved():
    torch.manual_seed(0)
    x, y = blobs(600, spread=2)
    model = fitted(nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3)), x, y)
    named = dict(model.named_parameters())

    def loss(flat):
        parts = flat.split([weight.numel() for weight in named.values()])
        weights = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
        return functional.cross_entropy(torch.func.functional_call(model, weights, x.double()), y)

    return (
        model,
        (x, y),
        torch.autograd.functional.hessian(loss, nn.utils.parameters_to_vector(named.values()).double()),
    )


@pytest.mark.parametrize(("examples", "slack"), [(600, 0.005), (200, 0.25)])
def test_curvature_is_a_dense_hessians(curved, examples, slack):
    model, data, dense = curved
    settings = {"hessian_eigenvalue": {"examples": examples}, "hessian_trace": {"examples": examples, "rounds": 40}}
    top, trace = vprobe.measure(model, data, measures="curvature", settings=settings).measures.values()
    assert top.value == pytest.approx(float(torch.linalg.eigvalsh(dense)[-1]), rel=slack)
    assert abs(trace.value - float(dense.trace())) < 3 * trace.stderr < 0.15 * trace.value


def test_the_k_variance_margin_of_a_case_worked_by_hand():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[0].weight.data, model[1].weight.data = 2 * torch.eye(2), torch.tensor([[3.0, 0], [-3, 0]])
    x = torch.tensor([[1.0, 0], [4, 4], [-2, 0], [-2, 1], [-2 - 0.75**0.5, 0.5]])
    # At h = 2x the margins are 2, 8, 4, 4 and 5.7. One class's points are 10 apart, and the other's 2.
    expected = -4 / (0.4 * 10 + 0.6 * 2)
    assert values(model, (x, [0, 0, 1, 1, 1]), "kv_margin")["kv_margin"] == pytest.approx(expected)


def test_the_wasserstein_distance_is_the_best_of_all_matchings():
    a, b = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    best = min(float((a - b[list(order)]).norm(dim=1).mean()) for order in itertools.permutations(range(5)))
    assert wasserstein(a, b) == pytest.approx(best)


def test_init_may_lack_the_head_and_nothing_else():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 16))
    model = fitted(nn.Sequential(copy.deepcopy(body), nn.Linear(16, 3)), *blobs())
    record = vprobe.measure(model, blobs(), measures="dz_frobenius_distance", init=body)
    moved = sum((model[0][at].weight - body[at].weight).square().sum().item() for at in (0, 2))
    assert record.metrics()["dz_frobenius_distance"] == pytest.approx((moved / 120) ** 0.5)
    assert "but for 1.weight, 1.bias" in record.checkpoint.choices[-1]
    with pytest.raises(vprobe.InputError, match="only its head may differ"):
        vprobe.measure(model, blobs(), measures="entropy", init=nn.Sequential(nn.Linear(6, 8), nn.ReLU(), body[2]))
    assert "--init" in vprobe.measure(model, blobs(), measures="dz_pac_bayes_init").measures["dz_pac_bayes_init"].reason


def test_a_zoo_run_knows_its_start_and_another_init_is_never_stale(cli):
    shutil.copytree(SAMPLES / "zoo-1", "old")
    [old] = Path("old").glob("*/checkpoint.pt")
    grid = Path("old/grid.toml").read_text().partition("measures =")[0]
    Path("still.toml").write_text(grid + 'lr = 1e-12\nmeasures = ["dz_frobenius_distance"]')
    cli("zoo", "train", "--grid", "still.toml", "--out", "still")
    [still] = Path("still").glob("*/checkpoint.pt")
    assert json.loads(still.with_name("record.json").read_text())["measures"]["dz_frobenius_distance"]["value"] < 1e-6

    def distance(*flags):
        [record] = json_lines(cli("measure", old, "--measures", "dz_frobenius_distance", "--json", *flags))
        return record["measures"]["dz_frobenius_distance"]["value"]

    assert distance() == pytest.approx(distance("--init", still)) and distance("--init", old) == 0 < distance() < 0.1
    other = read_checkpoint(still)
    other.hparams["seed"] = 1
    with pytest.raises(NotApplicable, match="draws other initial weights"):
        from_seed(other)
