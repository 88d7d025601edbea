import copy
import math

import pytest
import torch
from torch import nn

import vprobe
from tests.made import blobs
from vprobe.data.examples import Examples
from vprobe.inputs.tensors import Array
from vprobe.measures.subject import Subject
from vprobe.probes.stack import Layers
from vprobe.training.heads import NewHead, new_head_fit


def test_the_gradient_through_the_unrolled_steps_matches_finite_differences():
    x, y = blobs(12, 4)
    dib = vprobe.DIB(4, y, beta=3, width=5, steps=5).double()

    def term(features):
        return copy.deepcopy(dib)(features, y, torch.arange(12))

    features = x.double().requires_grad_()
    assert term(features) > 0.1
    assert torch.autograd.gradcheck(term, features)
    # The control: holding the stepped heads fixed gives another gradient.
    stepped = copy.deepcopy(dib)
    through = torch.autograd.grad(stepped(features, y, torch.arange(12)), features)[0]
    stepped.method = "reversal"
    assert (
        torch.autograd.grad(stepped(features, y, torch.arange(12)), features)[0] - through
    ).norm() > 0.1 * through.norm()


def test_heads_learn_in_training_mode_only_and_scale_cannot_fool_them():
    x, y = blobs(30)
    dib, rows = vprobe.DIB(6, y), torch.arange(30)
    before = dib.heads.clone()
    assert copy.deepcopy(dib)(x * 1000, y, rows).item() == pytest.approx(
        copy.deepcopy(dib)(x, y, rows).item(), rel=1e-3
    )
    dib.eval()(x, y, rows)
    assert torch.equal(dib.heads, before)
    first = dib.train()(x, y, rows)
    assert dib(x, y, rows) > first


def test_reversal_steps_the_heads_down_the_loss_that_the_encoder_climbs():
    x, y = blobs(27)
    dib, rows = vprobe.DIB(6, y, beta=2, depth=0, method="reversal", lr=0.3), torch.arange(27)
    for _ in range(5):
        dib(x, y, rows)
    features, heads = x.clone().requires_grad_(), dib.heads.clone().requires_grad_()
    logits = nn.functional.batch_norm(features, None, None, training=True) @ heads[:36].view(2, 3, 6).mT
    loss = nn.functional.cross_entropy((logits + heads[36:].view(2, 1, 3)).mT, dib.targets)
    to_features, to_heads = torch.autograd.grad(loss, (features, heads))
    torch.testing.assert_close(torch.autograd.grad(dib(features, y, rows), features)[0], -2 * to_features)
    torch.testing.assert_close(dib.heads, heads - 0.3 * 2 * to_heads)


def test_heads_under_adam_take_torchs_own_steps():
    x, y = blobs(27)
    dib, rows = vprobe.DIB(6, y, depth=0, lr=0.03, optimizer="adam"), torch.arange(27)
    heads, z = dib.heads.clone().requires_grad_(), nn.functional.batch_norm(x, None, None, training=True)
    optimizer = torch.optim.Adam([heads], 0.03)
    for _ in range(10):
        logits = z @ heads[:36].view(2, 3, 6).mT + heads[36:].view(2, 1, 3)
        optimizer.zero_grad()
        (2 * nn.functional.cross_entropy(logits.mT, dib.targets)).backward()
        optimizer.step()
    for _ in range(2):
        dib(x.requires_grad_(), y, rows).backward()
    torch.testing.assert_close(dib.heads, heads.detach(), atol=1e-4, rtol=0)


class Sampling(nn.Linear):
    def forward(self, x):
        return x + torch.randn_like(x) if self.training else x


def test_probes_cannot_memorize_a_gaussian_encoders_noise():
    """Within a class, the features differ by far less than the noise, so there is next to nothing to find."""
    x, y = blobs(150, 32, spread=0.05)
    model = nn.Sequential(Sampling(1, 1), nn.Linear(32, 3))
    settings = {"v_minimality": {"width": 32, "depth": 1, "repeats": 1}}
    estimate = vprobe.measure(model, (x, y), measures="v_minimality", settings=settings).measures["v_minimality"]
    assert 0 <= estimate.value < 0.02 and estimate.details["noisy"]


def test_the_papers_search_shows_the_test_loss_rising_while_the_training_set_stays_fitted():
    parts = (blobs(60, 20, spread=4, seed=seed) for seed in (0, 1))
    train, test = (Subject(None, Examples.of(Array(x), y), torch.device("cpu")) for x, y in parts)
    ordinary, worst = (new_head_fit(train, test, NewHead(32, 1, gamma, steps=200, lr=0.01)) for gamma in (0, 0.02))
    losses = [test.loss for _, test in worst.search]
    assert len(losses) == 10 and losses == sorted(losses) and losses[-1] == worst.test.loss > 2 * ordinary.test.loss
    assert worst.train.accuracy == 1


def test_a_fresh_probe_finds_less_after_training_with_it():
    x, y = blobs(120, 10, spread=2.5)
    found = []
    for beta in (0, 5):
        torch.manual_seed(0)
        encoder, head = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 8)), nn.Linear(8, 3)
        dib, optimizer = (
            vprobe.DIB(8, y, beta, width=16),
            torch.optim.Adam([*encoder.parameters(), *head.parameters()], 0.01),
        )
        for _ in range(150):
            optimizer.zero_grad()
            z = encoder(x)
            (nn.functional.cross_entropy(head(z), y) + dib(z, y, torch.arange(120))).backward()
            optimizer.step()
        assert (head(z).argmax(1) == y).all()
        found.append(vprobe.v_minimality(z, y, width=16, depth=1).value)
    assert found[1] < 0.9 * found[0]


def test_heads_do_not_overshoot_on_many_features():
    y, rows = torch.arange(64) % 4, torch.arange(64)
    x = blobs(64, 2, 4)[0] @ torch.randn(2, 1024, generator=torch.Generator().manual_seed(0))
    losses = []
    # The control's rate is so high that, scaled down for 1,024 features, it is the default.
    for lr in (0.5, 0.5 * 1024 / 24):
        dib = vprobe.DIB(1024, y, lr=lr)
        dib(x, y, rows)
        layers = Layers(dib.heads, len(dib.targets), dib.sizes)
        parts = [*layers.weights, *layers.biases]
        losses.append(float(dib._losses(parts, dib.norm(x), dib.targets, dib.weights).mean()))
    assert losses[0] < math.log(4) and not losses[1] < 2 * math.log(4)


def test_noise_that_the_heads_memorized_counts_for_nothing_on_a_second_draw():
    generator = torch.Generator().manual_seed(0)
    (first, second), y, rows = torch.randn(2, 16, 24, generator=generator), torch.arange(16) % 4, torch.arange(16)
    assert vprobe.DIB(24, y, beta=1)(first, y, rows) > 0.5
    assert vprobe.DIB(24, y, beta=1)(first, y, rows, redrawn=second) < 0.05


def test_each_class_counts_alike():
    y = torch.tensor([0] * 14 + [1] * 2)
    x, dib = blobs(16, 8)[0], vprobe.DIB(8, y, beta=1, depth=0)
    for _ in range(5):
        dib(x, y, torch.arange(16))
    layers = Layers(dib.eval().heads, len(dib.targets), dib.sizes)
    logits = layers.weights[0] @ dib.norm(x).T + layers.biases[0]
    gains = dib.baseline - nn.functional.cross_entropy(logits, dib.targets, reduction="none")
    expected = ((gains[:, :14].mean(1) + gains[:, 14:].mean(1)) / 2).clamp_min(0).mean()
    assert expected > 0.05 and dib(x, y, torch.arange(16)).item() == pytest.approx(expected.item(), rel=1e-5)


def test_the_worst_head_is_bad_only_where_it_can_tell_test_from_training_examples():
    def gaps(spread):
        parts = (blobs(60, 20, spread=spread, seed=seed) for seed in (0, 1))
        train, test = (Subject(None, Examples.of(Array(x), y), torch.device("cpu")) for x, y in parts)
        fits = [new_head_fit(train, test, NewHead(32, gamma=gamma)) for gamma in (0, 0.1)]
        return [fit.train.accuracy - fit.test.accuracy for fit in fits]

    assert gaps(0) == [0, 0]
    ordinary, worst = gaps(4)
    assert worst > ordinary + 0.3
