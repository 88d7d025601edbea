"""Each estimator against an exact solver, or on probabilities that are right by construction."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from vprobe.assessment.accuracy import corrected
from vprobe.assessment.transport import matched_probabilities, shares_behind, under_other_shares
from vprobe.records.check import Check
from vprobe.standins.calibration import matching_temperature


@given(st.integers(0, 10**6), st.sampled_from([0.5, 3.0, 30.0]))
def test_the_transport_is_scipys_assignment(seed, scale):
    generator = torch.Generator().manual_seed(seed)
    logits = scale * (torch.randn(120, 4, generator=generator) + torch.randn(4, generator=generator))
    counts = torch.tensor([60, 0, 20, 40])
    places = logits.softmax(1).repeat_interleave(counts, 1)
    exact = places[linear_sum_assignment(places, maximize=True)].mean().item()
    assert matched_probabilities(logits.softmax(1), counts / 120).mean() == pytest.approx(exact, abs=0.004)


def gaussians(shares, count=20_000):
    """Labels, and the true logits under equal shares."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.multinomial(torch.tensor(shares), count, True, generator=generator)
    return labels, 1.5 * (1.5 * torch.eye(3)[labels] + torch.randn(count, 3, generator=generator))


@pytest.mark.parametrize("factor", [0.3, 1, 7])
def test_the_temperature_undoes_a_known_scaling(factor):
    labels, logits = gaussians([1.0, 1.0, 1.0])
    assert matching_temperature(factor * logits, logits.argmax(1) == labels) == pytest.approx(factor, rel=0.05)


def test_moved_shares_and_the_accuracy_under_them_are_found():
    labels, logits = gaussians([1.0, 1.0, 1.0])
    by_class = torch.stack([logits[labels == label].softmax(1).mean(0) for label in range(3)])
    labels, logits = gaussians([0.8, 0.15, 0.05])
    shares = shares_behind(logits.softmax(1), by_class)
    assert shares.tolist() == pytest.approx([0.8, 0.15, 0.05], abs=0.015)
    estimate = under_other_shares(logits.softmax(1), torch.ones(3) / 3, shares).mean()
    assert estimate == pytest.approx((logits.argmax(1) == labels).float().mean().item(), abs=0.01)


def test_the_pilots_bias_is_taken_off_or_else_widens_the_interval():
    def found(bias, spread):
        return corrected(0.6, Check(True, bias=bias, spread=spread, best_pilot=0.6), pytest.fail)

    assert found(0.05, 0) == pytest.approx((0.55, 0))
    assert found(0.05, 0.05)[0] == pytest.approx(0.575) and found(0.05, 0.05)[1] > found(0, 0.05)[1] > 0.05


def test_a_model_far_ahead_of_the_pilots_goes_by_its_second_drop():
    value, margin = corrected(0.8, Check(True, bias=0, spread=0.2, best_pilot=0.4), lambda: 0.15)
    assert (value, margin) == pytest.approx((0.9, 0.045))
