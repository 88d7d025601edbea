import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

import vprobe
from tests.made import blobs
from vprobe.probes.nuisances import class_means, surprise

SMALL = {"width": 8, "depth": 1}


def test_example_627_of_a_cifar_sized_class_gets_0_6_2_7():
    digits = vprobe.nuisances(torch.arange(50_000) % 10)
    assert digits.shape == (50_000, 4)
    assert digits[6273].tolist() == [0, 6, 2, 7]


@given(
    st.lists(st.sampled_from([0, 3, 7, 9]), min_size=2, max_size=80).filter(lambda y: len(set(y)) > 1), st.booleans()
)
def test_digits_number_each_class_with_as_few_places_as_possible(labels, shuffle):
    digits, base, labels = vprobe.nuisances(labels, shuffle).numpy(), len(set(labels)), np.array(labels)
    numbers = digits @ base ** np.arange(digits.shape[1])[::-1]
    for label in set(labels):
        assert sorted(numbers[labels == label]) == list(range((labels == label).sum()))
    assert digits.shape[1] == 1 or digits[:, 0].any()


def test_the_entropy_of_a_digit_is_taken_within_its_class():
    labels = torch.tensor([0] * 30 + [1] * 7 + [2] * 2)
    targets = vprobe.nuisances(labels).T
    expected = [[entropy(target[labels == y].bincount()) for y in range(3)] for target in targets]
    np.testing.assert_allclose(class_means(surprise(targets, labels), labels), expected, atol=1e-6)


@pytest.mark.parametrize("sizes", [[40, 40, 40], [100, 15, 4, 1]])
@pytest.mark.parametrize("options", [{}, {"per_class": True}, {"nuisance": "random"}])
def test_features_collapsed_to_their_class_give_zero(sizes, options):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    estimate = vprobe.v_minimality(5 * torch.eye(len(sizes))[labels], labels, repeats=1, **SMALL, **options)
    assert estimate.value == pytest.approx(0, abs=1e-6)
    assert estimate.warnings == []


@pytest.mark.parametrize(("classes", "each", "ceiling"), [(2, 64, math.log(2)), (100, 3, math.log(3))])
def test_memorizable_features_reach_the_ceiling_and_say_so(classes, each, ceiling):
    estimate = vprobe.v_minimality(*blobs(classes * each, 32, classes), repeats=1, width=64)
    assert estimate.details["ceiling"] == pytest.approx(ceiling)
    assert estimate.value == pytest.approx(ceiling, rel=0.01)
    assert estimate.warnings[0].startswith("saturated")


def test_scale_does_not_matter_and_order_only_within_the_error():
    x, y = blobs(600)
    first = vprobe.v_minimality(x, y, **SMALL)
    for scale in (1e-20, 1e20, torch.logspace(-4, 4, 6)):
        assert vprobe.v_minimality(x * scale, y, **SMALL).value == pytest.approx(first.value, abs=first.stderr)
    order = torch.randperm(600, generator=torch.Generator().manual_seed(0))
    other = vprobe.v_minimality(x[order], y[order], **SMALL)
    assert abs(other.value - first.value) < 3 * math.hypot(first.stderr, other.stderr) < first.value / 2


def test_a_seed_repeats_a_result_for_arrays_and_names_too():
    x, y = blobs()
    first = vprobe.v_minimality(x, y, **SMALL).value
    assert vprobe.v_minimality(x.numpy(), np.array(["a", "b", "c"])[y], **SMALL).value == first
    assert vprobe.v_minimality(x, y, seed=1, **SMALL).value != first


def test_wider_families_find_more_and_ours_finds_no_less_than_the_papers_schedule():
    x, y = blobs(600)
    narrow, wide = (vprobe.v_minimality(x, y, 1, width=width).value for width in (2, 32))
    assert 0 < narrow < vprobe.v_minimality(x, y, 1, width=32, protocol="paper").value < wide


def test_a_probe_that_cannot_learn_is_called_dead():
    x, y = blobs()
    estimate = vprobe.v_minimality(x * 1e-9, y, repeats=1, protocol="paper", **SMALL)
    assert estimate.value < 0.01
    assert estimate.warnings[0].startswith("dead probe")


def test_bfloat16_agrees_with_float32():
    single, half = (vprobe.v_minimality(*blobs(300), precision=name, **SMALL) for name in ("float32", "bfloat16"))
    assert half.details["precision"] == "bfloat16"
    assert half.value == pytest.approx(single.value, abs=2 * single.stderr)


def test_fitting_representations_together_changes_no_value():
    sets, labels = [blobs(size=size, seed=seed)[0] for seed, size in enumerate((6, 6, 4))], blobs()[1]
    together = vprobe.v_minimality_many(sets, labels, repeats=1, epochs=20, **SMALL)
    alone = [vprobe.v_minimality(x, labels, repeats=1, epochs=20, **SMALL) for x in sets]
    assert [e.value for e in together] == pytest.approx([e.value for e in alone], abs=1e-4)


def test_sufficiency_is_the_label_entropy_for_separate_classes_and_zero_for_constants():
    x, y = blobs(spread=0.1)
    assert vprobe.v_sufficiency(x, y, **SMALL).value == pytest.approx(math.log(3), abs=1e-3)
    assert vprobe.v_sufficiency(x * 0, y, **SMALL).value == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        ([[1.0], [math.nan]] * 2, [0, 1] * 2, "NaN"),
        ([[1.0]] * 3, [0, 1], "2 labels"),
        ([[1.0]] * 2, [4, 4], "two classes"),
    ],
)
def test_bad_embeddings_are_refused(features, labels, message):
    with pytest.raises(vprobe.InputError, match=message):
        vprobe.v_minimality(features, labels)
