"""Each estimator against an exact solver, or on probabilities that are right by construction."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from vprobe.assessment.accuracy import interval
from vprobe.assessment.transport import matched_probabilities, shares_behind, under_other_shares
from vprobe.errors import NotApplicable
from vprobe.records.check import Pilots
from vprobe.records.fitted import Finding, Fitted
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
    accuracy = (logits.argmax(1) == labels).float().mean().item()
    assert matching_temperature(factor * logits, accuracy, len(labels)) == pytest.approx(factor, rel=0.05)


def test_moved_shares_and_the_accuracy_under_them_are_found():
    labels, logits = gaussians([1.0, 1.0, 1.0])
    by_class = torch.stack([logits[labels == label].softmax(1).mean(0) for label in range(3)])
    labels, logits = gaussians([0.8, 0.15, 0.05])
    shares = shares_behind(logits.softmax(1), by_class)
    assert shares.tolist() == pytest.approx([0.8, 0.15, 0.05], abs=0.015)
    estimate = under_other_shares(logits.softmax(1), torch.ones(3) / 3, shares).mean()
    assert estimate == pytest.approx((logits.argmax(1) == labels).float().mean().item(), abs=0.01)


FIT = Fitted(0.5, 0.1, {"tables": Finding("estimate", 0.2), "text": Finding("order")})


def test_a_share_of_the_pilots_bias_is_taken_off():
    pilots = Pilots(real=[0.3, 0.76], on_stand_ins=[0.36, 0.9], examples=10**9)
    found = interval(0.85, pilots, "tables", FIT)
    # An answer that is right four times in five has a deviation of 0.4.
    assert (found.value, found.margin) == pytest.approx((0.8, 0.2 * 0.4))
    assert interval(0.21, pilots, "tables", FIT).value == pytest.approx(0.16)
    assert interval(0.85, pilots, "tables", FIT, other_error=0.06).margin == pytest.approx(0.1)


@given(st.floats(0, 1), st.lists(st.tuples(st.floats(0.9, 1), st.floats(0, 1)), min_size=1, max_size=20))
def test_an_interval_holds_its_estimate_and_has_a_width(score, pairs):
    found = interval(score, Pilots(*map(list, zip(*pairs, strict=True)), 200), "tables", FIT)
    assert 0 <= found.low <= found.value <= found.high <= 1 and found.high - found.low > 0.001


def test_no_estimate_is_given_far_ahead_of_the_pilots_or_for_a_kind_that_has_none():
    pilots = Pilots([0.4, 0.5], [0.4, 0.5], 200)
    with pytest.raises(NotApplicable, match="far better"):
        interval(0.61, pilots, "tables", FIT)
    for kind in ("text", "graphs"):
        with pytest.raises(NotApplicable, match=f"known to hold for {kind}"):
            interval(0.5, pilots, kind, FIT)
