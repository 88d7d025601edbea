"""Copies, categories, overlap and imbalance; and the self-check."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics
from torch import nn
from torch.utils.data import TensorDataset

import vprobe
from tests.made import blobs, fitted, json_lines
from tests.pipeline import project
from tests.text.tiny import reviews
from vprobe.data.objects import as_data
from vprobe.groups.duplicates import smote_rows_in
from vprobe.groups.grouping import grouping_of
from vprobe.inputs.base import Preparation
from vprobe.notes import Caution
from vprobe.standins import fitting
from vprobe.standins.scoring import Tally


def network(inputs, width, classes):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, classes))


def overlapping(count, seed=0, share=0.5):
    """Two unit Gaussians whose means are 2 apart."""
    generator = torch.Generator().manual_seed(seed)
    labels = (torch.rand(count, generator=generator) < share).long()
    return torch.randn(count, 4, generator=generator) + labels[:, None], labels


def pool_of(data):
    return grouping_of(as_data(data).train, Preparation(), None, [], 0).pool


@given(st.integers(0, 99), st.integers(2, 6))
def test_metrics_are_those_of_scikit_learn(seed, classes):
    labels, predictions = torch.randint(classes, (2, 200), generator=torch.Generator().manual_seed(seed))
    expected = {
        "accuracy": metrics.accuracy_score(labels, predictions),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predictions),
        "macro_f1": metrics.f1_score(labels, predictions, average="macro"),
    }
    for form in (labels, torch.eye(classes)[labels]):
        tally = Tally.of(predictions, form, classes + 1)
        assert tally.metrics() == pytest.approx(expected)
        assert (
            tally.by_class()["recall"][:classes].tolist()
            == metrics.recall_score(labels, predictions, average=None).tolist()
        )
        assert tally.pseudo_values()["accuracy"].mean().item() == pytest.approx(expected["accuracy"])


@pytest.mark.parametrize("jitter", [0, 0.01, 0.7])
@pytest.mark.parametrize("oversampled", [False, True])
def test_copies_and_near_copies_count_once(jitter, oversampled):
    x, y = blobs(120, 20, spread=6)
    again = ((y == 0) | (not oversampled)).nonzero()[:, 0].repeat(3)
    copied = torch.cat([x, x[again] + jitter * torch.randn(len(again), 20)]), torch.cat([y, y[again]])
    model = fitted(network(20, 64, 3), x, y, 200)
    plain, found = (
        vprobe.measure(model, rows, measures="gap_score").measures["gap_score"] for rows in ((x, y), copied)
    )
    assert len(pool_of(copied).sample) == 120
    assert found.value == pytest.approx(plain.value, abs=0.06) and plain.value > 0.08


def test_rows_that_smote_blended_are_left_out():
    x, y = blobs(600, 8, classes=2, spread=3)
    x, y = (part[(y == 1) | (torch.arange(600) < 80)] for part in (x, y))
    rare, generator = x[y == 0], torch.Generator().manual_seed(0)
    own, place = (torch.randint(high, (300,), generator=generator) for high in (len(rare), 5))
    neighbours = rare[torch.cdist(rare, rare).argsort(1)[own, 1 + place]]
    blends = rare[own].lerp(neighbours, torch.rand(300, 1, generator=generator))
    sample = pool_of((torch.cat([x, blends]), torch.cat([y, torch.zeros(300).long()]))).sample
    assert sorted(sample.rows.tolist()) == list(range(340))


def test_rows_that_lie_on_lines_by_nature_all_stay():
    along = torch.rand(300, 1, generator=torch.Generator().manual_seed(0))
    grid = torch.cartesian_prod(*[torch.arange(6.0)] * 3)
    for x, y in ((along * torch.arange(1.0, 5), along[:, 0] > 0.5), (grid, grid.sum(1) > 2)):
        assert not smote_rows_in(grouping_of(as_data((x, y.long())).train, Preparation(), "none", [], 0).sample).any()


def test_repeated_sentences_count_once():
    assert len(pool_of(pd.concat([reviews()] * 3)).sample) == len(pool_of(reviews()).sample) > 80


def test_rows_that_are_equal_by_nature_keep_their_weight_and_are_not_each_others_neighbours():
    x, y = overlapping(1500)
    pool = pool_of((x.round(), y))
    assert len(pool) == 1500 and len(pool.groups.unique()) == len(x.round().unique(dim=0))
    assert (pool.groups[pool.neighbours(torch.arange(1500), 10)] != pool.groups).all()


@pytest.mark.parametrize("noise", [0, 0.15])
def test_a_few_columns_of_categories_repeat_by_chance(noise):
    torch.manual_seed(0)
    codes = torch.randint(6, (2000, 3))
    assert len(pool_of((codes.float(), ((codes[:, 0] > 2) ^ (torch.rand(2000) < noise)).long())).sample) == 2000


def test_a_teacher_knows_no_class_that_the_data_lacks():
    x, y = overlapping(100)
    assert (vprobe.stand_ins((x, 2 * y), "swap+teacher").made.probabilities[:, 1] == 0).all()


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.out = nn.Embedding(30, 3), nn.Linear(3 * 3 + 2, 2)

    def forward(self, codes, numbers):
        return self.out(torch.cat([self.table(codes).flatten(1), numbers], 1))


def test_codes_and_numbers_give_one_value_in_any_form_and_codes_are_never_averaged():
    torch.manual_seed(0)
    codes, numbers, model = 10 * torch.randint(3, (120, 3)), torch.randn(120, 2), TwoInputs()
    y = (numbers[:, 0] > 0).long()
    forms = [
        ({"codes": codes, "numbers": numbers}, y),
        ({"numbers": numbers, "codes": codes}, y),
        ((codes, numbers), y),
    ]
    forms += [
        TensorDataset(codes, numbers, y),
        [((c, n), label) for c, n, label in zip(codes, numbers, y, strict=True)],
    ]
    assert len({vprobe.measure(model, form, measures="gap_score").metrics()["gap_score"] for form in forms}) == 1
    for recipe in ("swap", "near"):
        made = vprobe.stand_ins(forms[1], recipe).made.examples.inputs.read(torch.arange(480)).fields
        assert set(made["codes"].flatten().tolist()) == {0, 10, 20} and not torch.isin(made["numbers"], numbers).all()


def test_where_classes_overlap_stand_in_accuracy_is_near_the_real_one():
    train, test = overlapping(600), overlapping(20_000, 1)
    models = [fitted(network(4, 128, 2), *train, steps) for steps in (10, 900)]
    records = [vprobe.measure(model, train, test, "gap_score", stand_ins="swap+teacher") for model in models]
    assert records[0].test.accuracy == pytest.approx(norm.cdf(1), abs=0.015)
    for model, record in zip(models, records, strict=True):
        assert record.metrics()["stand_in_accuracy"] == pytest.approx(record.test.accuracy, abs=0.04)
        assert vprobe.assess(model, train).accuracy.value == pytest.approx(record.test.accuracy, abs=0.04)
    assert vprobe.rank(dict(enumerate(models)), train=train)[0].checkpoint == "0"
    ranking = vprobe.rank(records)
    assert ranking[0].checkpoint == "Sequential no. 1" and ranking[0].recommended and ranking.check.tau > 0.5
    answers = records[1].measures["gap_score"].answers
    assert answers.by_example().mean() == pytest.approx(ranking[1].stand_in_accuracy, abs=1e-3)


def test_the_metric_decides_among_thresholds(cli):
    train = overlapping(800, share=0.08)
    # With the priors' log odds, the best rule for accuracy; without them, the best for balanced accuracy.
    for name, shift in {"plain": np.log(0.08 / 0.92), "balanced": 0}.items():
        model = nn.Linear(4, 2)
        model.weight.data = torch.tensor([[0.0] * 4, [1.0] * 4])
        model.bias.data = torch.tensor([0, shift - 2.0]).float()
        record = vprobe.measure(model, train, measures="gap_score")
        record.checkpoint.path = name
        record.save(f"results/{name}.json")
    first, second = json_lines(cli("rank", "results", "--metric", "balanced_accuracy", "--json"))
    assert (first["checkpoint"], first["tied_with"]) == ("balanced", [])
    assert first["stand_in_balanced_accuracy"] == pytest.approx(norm.cdf(1), abs=0.05)
    assert second["stand_in_accuracy"] > first["stand_in_accuracy"]
    shown = cli("rank", "results").stdout
    assert "stand-in balanced accuracy" in shown and "Recommended: plain" in shown and "Self-check passed" in shown
    assert len(record.measures["gap_score"].details["by_class"]["recall"]) == 2


def test_stand_ins_that_are_the_examples_themselves_fail_the_check(cli):
    train = overlapping(600)
    model = fitted(network(4, 16, 2), *train)
    record = vprobe.measure(model, train, measures="gap_score", stand_ins=lambda x, y: x + 1e-3)
    with pytest.warns(Caution, match=r"or which is best\. .*--validation"):
        ranking = vprobe.rank(record)
    assert not ranking.check.passed and ranking.check.tau < 0 < ranking.check.bias and not ranking[0].recommended
    record.save("results/record.json")
    assert "No model is recommended" in cli("rank", "results").stdout


def test_the_check_is_kept_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("VPROBE_CACHE_DIR", str(tmp_path))
    first = vprobe.stand_ins(blobs(160), "swap").check
    monkeypatch.setattr(fitting, "SelfCheck", None)
    assert vprobe.stand_ins(blobs(160), "swap").check == first and first.pilots > 20


def test_examples_that_are_left_over_are_offered_and_give_their_own_accuracy(cli):
    project.create()
    line = "measure", "ck", "--data", "d.npz", *project.MODEL, "--train-size", 30, "--measures", "gap_score", "--json"
    cli(*line)
    assert "15 real examples were not trained on" in cli("rank", "results").stdout
    [found, *_] = json_lines(cli(*line, "--stand-ins", "held-out"))
    model, (x, y) = network(6, 8, 3), blobs(45, spread=3)
    model.load_state_dict(torch.load("ck/a.pt"))
    real = (model(x[30:]).argmax(1) == y[30:]).double().mean().item()
    assert found["measures"]["gap_score"]["details"]["stand_in_accuracy"] == pytest.approx(real)
    assert "15 validation examples, which are real" in cli("rank", "results").stdout
