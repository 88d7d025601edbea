import copy

import pytest
import torch
from torch import nn

import vprobe
from tests.made import blobs
from vprobe.data.split import ArraySource, Split
from vprobe.heads import new_head_fit
from vprobe.measures.subject import Subject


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
    assert (torch.autograd.grad(stepped(features, y, torch.arange(12)), features)[0] - through).norm() > 0.1 * through.norm()


def test_heads_learn_in_training_mode_only_and_scale_cannot_fool_them():
    x, y = blobs(30)
    dib, rows = vprobe.DIB(6, y), torch.arange(30)
    before = dib.heads.clone()
    assert copy.deepcopy(dib)(x * 1000, y, rows).item() == pytest.approx(copy.deepcopy(dib)(x, y, rows).item(), rel=1e-3)
    dib.eval()(x, y, rows)
    assert torch.equal(dib.heads, before)
    first = dib.train()(x, y, rows)
    assert dib(x, y, rows) > first


@pytest.mark.parametrize("method", ["unrolled", "reversal"])
def test_a_fresh_probe_finds_less_after_training_with_it(method):
    x, y = blobs(120, 10)
    found = []
    for beta in (0, 5):
        torch.manual_seed(0)
        encoder, head = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 4)), nn.Linear(4, 3)
        dib, optimizer = vprobe.DIB(4, y, beta, width=16, method=method), torch.optim.Adam([*encoder.parameters(), *head.parameters()], 0.01)
        for _ in range(150):
            optimizer.zero_grad()
            z = encoder(x)
            (nn.functional.cross_entropy(head(z), y) + dib(z, y, torch.arange(120))).backward()
            optimizer.step()
        assert (head(z).argmax(1) == y).all()
        found.append(vprobe.v_minimality(z, y, width=16, depth=1).value)
    assert found[1] < 0.9 * found[0]


def test_the_worst_head_is_bad_only_where_it_can_tell_test_from_training_examples():
    def gaps(spread):
        parts = (blobs(60, 20, spread=spread, seed=seed) for seed in (0, 1))
        train, test = (Subject(None, Split.of(ArraySource(x), y), torch.device("cpu")) for x, y in parts)
        fits = [new_head_fit(train, test, width=32, gamma=gamma) for gamma in (0, 0.1)]
        return [fit.train.accuracy - fit.test.accuracy for fit in fits]

    assert gaps(0) == [0, 0]
    ordinary, worst = gaps(1)
    assert ordinary < 0.05 and worst > 0.5
