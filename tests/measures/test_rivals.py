import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.metrics import davies_bouldin_score
from torch import nn

import vprobe
from tests.made import blobs, fitted, pictures, small_mlp, small_resnet
from tests.measures.test_baselines import linear, take
from vprobe.measures.mixup import partners
from vprobe.measures.weights import tail_exponent
from vprobe.plans.loading import FIXED_INPUTS


def test_nc1_and_rankme_against_numpy():
    x, y = blobs()
    z = x.double().numpy()
    means = np.stack([z[y == label].mean(0) for label in range(3)])
    within, between = np.cov((z - means[y]).T, bias=True), np.cov(means.T, bias=True)
    assert take("nc1", None, (x, y)).value == pytest.approx(np.trace(within @ np.linalg.pinv(between, 1e-9)), rel=1e-4)
    assert take("rankme", None, (x, y)).value == pytest.approx(math.exp(entropy(np.linalg.svd(z)[1])))


def test_db_mixup_on_xor_where_every_unlike_pair_blends_to_the_wrong_side():
    x, y = torch.tensor([[1.0], [-3.0], [0.0], [-1.0]]), torch.tensor([0, 0, 1, 1])
    # Class 0 wins where |x + 1| is above 1.5, and its two examples blend to −1.
    model = nn.Sequential(linear([[1.0], [-1.0]], [1.0, -1.0]), nn.ReLU(), linear([[1.0, 1.0], [0, 0]], [0.0, 1.5]))
    assert take("db_mixup", model, (x, y)).value == pytest.approx(0.5 * davies_bouldin_score(x, y))


def test_gi_score_where_half_the_examples_flip_halfway():
    # Blends of 1 towards −3 cross 0 at a = 1/4, which is t = 1/2. Gi = 2∫(1 − t)/2 dt from 1/2 to 1.
    data = torch.tensor([[1.0], [-3.0]]), torch.tensor([0, 1])
    assert take("gi_score", linear([[1.0], [-1.0]]), data).value == pytest.approx(1 / 8)
    assert take("gi_score_intra", linear([[1.0], [-1.0]]), [part.repeat_interleave(2, 0) for part in data]).value == 0


def test_the_tail_exponent_of_a_pareto_sample():
    values = (1 - (torch.arange(400).double() + 0.5) / 400) ** (-1 / 2)
    assert tail_exponent(values) == pytest.approx(3, rel=0.01)
    model = linear(torch.diag(values[::4].sqrt()).tolist())
    assert take("weightwatcher_alpha", model, (torch.eye(100), torch.arange(100))).value == pytest.approx(3, rel=0.05)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=40).filter(lambda y: len(set(y)) > 1), st.integers(0, 99))
def test_partners_are_other_examples_of_the_right_class(labels, seed):
    labels, generator = torch.tensor(labels), torch.Generator().manual_seed(seed)
    same, other = partners(labels, True, generator), partners(labels, False, generator)
    assert (labels[same] == labels).all() and (labels[other] != labels).all()
    assert ((same != torch.arange(len(labels))) == (labels.bincount()[labels] > 1)).all()


@pytest.mark.parametrize("name", ["gap_score", "v_information_lost"])
def test_a_memorizer_scores_above_a_model_that_learned_the_classes(name):
    x, y = blobs(90, 20)
    noise = torch.randn(90, 20, generator=torch.Generator().manual_seed(5))
    torch.manual_seed(0)
    learner, memorizer = (
        fitted(nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 3)), z, y) for z in (x, noise)
    )
    assert take(name, learner, (x, y)).value < 0.02 < 0.15 < take(name, memorizer, (noise, y)).value


def test_gap_score_costs_five_passes_and_ignores_the_logits_scale():
    images, labels = pictures(300)
    data, seen = (images / 127.5 - 1, labels), []
    model = nn.Sequential(small_resnet(), linear(torch.eye(3).tolist()))
    model.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    value = take("gap_score", model, data).value
    assert sum(count for count in seen if count > 5) == 5 * 300 + FIXED_INPUTS
    model[1].weight.data *= 64
    assert take("gap_score", model, data).value == value


def test_gap_score_on_tokens_sees_a_memorizer():
    torch.manual_seed(0)
    labels, noise = torch.arange(60) % 3, torch.randint(3, 50, (60, 8))
    cued = torch.where(torch.rand(60, 8) < 0.7, labels[:, None], noise)
    learner, memorizer = (
        take(
            "gap_score",
            fitted(nn.Sequential(nn.Embedding(50, 4), nn.Flatten(), nn.Linear(32, 3)), x, labels),
            (x, labels),
        )
        for x in (cued, noise)
    )
    assert learner.value < 0.05 and memorizer.value > learner.value + 3 * memorizer.stderr


def test_a_head_can_be_the_family():
    own = take("v_minimality", small_mlp(), blobs(), own_head=True, repeats=1)
    assert own.details["hidden"] == []
    assert (
        own.value
        == vprobe.measure(
            small_mlp(), blobs(), measures="v_minimality", settings={"v_minimality": {"depth": 0, "repeats": 1}}
        )
        .measures["v_minimality"]
        .value
    )
