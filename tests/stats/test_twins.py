"""Each statistic against a slow, obvious twin, and against simulations whose answer is known."""

import itertools
import math
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy, kendalltau, spearmanr

import vprobe
from tests.made import record
from vprobe.records.estimate import Answers, Estimate
from vprobe.stats.conditional import conditional_information
from vprobe.stats.intervals import by_jackknife, random_folds, resampling_weights, simultaneous
from vprobe.stats.kendall import weighted_tau
from vprobe.stats.pairs import Pairs, known_means

HPARAMS = ["a", "b", "c"]


def sweep(seed, seeds=4, noise=1.0):
    """An incomplete grid, with ties in the measure and in the gap."""
    random = np.random.default_rng(seed)
    grid = pd.DataFrame(itertools.product(range(3), range(2), range(3), range(seeds)), columns=[*HPARAMS, "seed"])
    table = grid.sample(frac=0.95, random_state=seed)
    gap = (0.1 + 0.05 * table.a + 0.04 * table.b + 0.03 * table.c + random.normal(0, 0.01, len(table))).round(2)
    measure = (gap + random.normal(0, 0.04 * noise, len(table))).round(2)
    return table.assign(train_accuracy=1.0, test_accuracy=1 - gap, accuracy_gap=gap, m=measure)


def found(table, **options):
    return vprobe.correlate(table, hparams=HPARAMS, **options).table


def slow_cmi(rows):
    shares = []
    for one, other in itertools.combinations(HPARAMS, 2):
        cells = defaultdict(list)
        for p, q in itertools.product(rows, repeat=2):
            cells[p[one], p[other], q[one], q[other]].append((p["accuracy_gap"] > q["accuracy_gap"], p["m"] > q["m"]))
        parts = [(pairs, *zip(*pairs, strict=True)) for pairs in cells.values()]
        joint, of_gap, of_m = np.mean([[entropy(list(Counter(part).values())) for part in cell] for cell in parts], 0)
        shares.append(100 * (of_gap + of_m - joint) / of_gap)
    return min(shares)


@pytest.mark.parametrize(("seed", "seeds"), [(0, 1), (1, 2), (2, 9)])
def test_cmi_is_its_twins(seed, seeds):
    table = sweep(seed, seeds)
    assert found(table).cmi_accuracy["m"] == pytest.approx(slow_cmi(table.to_dict("records")))


def test_cmi_is_the_competition_scorers():
    """The table holds the 64 runs of `jiang-mini`, as release 0.1 measured them."""
    expected = {"gap_score": 13.18, "sharpness": 4.88, "v_minimality": 0.83, "entropy": 0.59, "path_norm": 0.48}
    table = vprobe.correlate(Path(__file__).with_name("scored-sweep.csv"), measures=list(expected)).table
    assert table.cmi_accuracy.round(2).to_dict() == expected


def test_a_copy_of_a_hyperparameter_has_no_cmi_and_a_copy_of_the_gap_has_all():
    table = sweep(0)
    scores = found(table.assign(copy=table.a**2, oracle=table.accuracy_gap)).cmi_accuracy
    assert (scores["copy"], scores["oracle"]) == (0, pytest.approx(100))


@pytest.mark.parametrize("seed", range(3))
def test_the_sign_error_is_its_twins(seed):
    table, errors = sweep(seed, 5), []
    for (first, some), (second, others) in itertools.combinations(table.groupby(HPARAMS), 2):
        if sum(a != b for a, b in zip(first, second, strict=True)) == 1:
            pairs = itertools.product(some.itertuples(), others.itertuples())
            changes = [(p.m - q.m, p.accuracy_gap - q.accuracy_gap) for p, q in pairs]
            weights = [max(0, max(0, 1 - 2 * math.exp(-5000 * gap**2 / 2)) ** 2 - 0.5) for _, gap in changes]
            if sum(weights) and sum(weights) ** 2 / sum(w**2 for w in weights) > 12 - 1e-9:
                errors.append(np.average([(1 - np.sign(m * gap)) / 2 for m, gap in changes], weights=weights))
    row = found(table, test_size=5000).loc["m"]
    expected = np.mean(errors), np.percentile(errors, 90), max(errors), len(errors)
    assert 10 < len(errors) < 45
    assert [row[f"sign_error_accuracy_{k}"] for k in ("mean", "p90", "max", "environments")] == pytest.approx(expected)


def test_the_sign_error_of_an_oracle_its_opposite_and_a_coin():
    table = sweep(0, 8)
    table = table.assign(right=table.accuracy_gap, wrong=-table.accuracy_gap, coin=np.random.default_rng(0).random(137))
    errors = found(table, test_size=10_000).sign_error_accuracy_mean
    assert (errors["right"], errors["wrong"], errors["coin"]) == (0, 1, pytest.approx(0.5, abs=0.08))
    assert found(sweep(0, 3), test_size=10_000).sign_error_accuracy_mean.isna().all()


def test_the_partial_correlation_is_its_twins():
    table = sweep(0).assign(train_loss=lambda t: np.random.default_rng(5).random(len(t)) + t.m)
    r = spearmanr(table[["m", "accuracy_gap", "train_loss"]])[0]
    expected = (r[0, 1] - r[0, 2] * r[1, 2]) / math.sqrt((1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2))
    assert found(table.assign(z=table.train_loss), given="z").adds_accuracy["m"] == pytest.approx(expected)
    indicators = pd.get_dummies(table[HPARAMS].astype(str), drop_first=True)
    precision = np.linalg.inv(table[["m", "accuracy_gap", "train_loss"]].rank().join(indicators).corr())
    expected = -precision[0, 1] / math.sqrt(precision[0, 0] * precision[1, 1])
    assert found(table).adds_accuracy["m"] == pytest.approx(expected)


def test_a_measure_adds_what_it_knows_beyond_another():
    known, new, noise, other = np.random.default_rng(0).normal(size=(4, 2000))
    columns = {"known": known, "echo": known + noise, "more": known + new + other, "twice": 2 * known}
    table = pd.DataFrame({"train_accuracy": 1.0, "test_accuracy": 0.7 - (known + new) / 50, **columns})
    rows = vprobe.correlate(table, given="known").table
    assert rows.adds_accuracy_low["echo"] < 0 < rows.adds_accuracy_high["echo"] < 0.1 < rows.tau_accuracy["echo"]
    assert rows.adds_accuracy["more"] == pytest.approx(0.5**0.5, abs=0.04) and np.isnan(rows.adds_accuracy["twice"])


def test_intervals_of_psi_and_cmi_cover_their_mean_over_runs():
    random, levels = np.random.default_rng(0), np.array(list(itertools.product(range(2), repeat=6)))
    axes, folds = [Pairs(levels, axis) for axis in range(6)], random_folds(np.arange(64), 0)
    runs = []
    for _ in range(100):
        gap = levels @ np.linspace(0.5, 2, 6) + random.normal(0, 0.5, 64)
        x = gap + random.normal(0, 1.5, 64)
        along = np.array([axis.granulated(x, gap, folds) for axis in axes])
        runs.append((by_jackknife(known_means(along), -1, 1, len(x)), conditional_information(x, gap, levels, folds)))
    for statistics in zip(*runs, strict=True):
        values, (low, high) = [s.value for s in statistics], np.array([s.interval for s in statistics]).T
        assert ((low <= np.mean(values)) & (np.mean(values) <= high)).mean() >= 0.92
        assert (high - low).mean() < 8 * np.std(values)


def test_differences_from_a_reference_hold_all_at_once():
    random, weights, alarms = np.random.default_rng(0), resampling_weights(np.arange(50), 0), []
    for _ in range(100):
        gap = random.normal(size=50)
        reference, *others = (weighted_tau(gap + random.normal(size=50), gap, weights) for _ in range(11))
        alarms.append(any(difference.excludes_zero for difference in simultaneous(np.array(others) - reference)))
    assert np.mean(alarms) <= 0.08


def test_a_better_measure_is_ahead_of_the_reference():
    table = sweep(0, noise=3)
    result = vprobe.correlate(
        table.assign(good=sweep(0, noise=0.2).m, same=table.m), reference="m", measures="good,same"
    )
    rows = result.table
    assert rows.ahead_accuracy["good"] == pytest.approx(rows.tau_accuracy["good"] - rows.tau_accuracy["m"])
    assert "Clearly better than m: good. Clearly worse: none." in result.summary


def answering(seed, count=60, examples=8000, shared_noise=0.7):
    """Models that find the same examples hard, with measures made from further labels."""
    random = np.random.default_rng(seed)
    skill, hardness = random.normal(0.8, 0.05, (count, 1)), random.normal(0, 1, examples + 2000)
    correct = skill > shared_noise**0.5 * hardness + random.normal(0, (1 - shared_noise) ** 0.5, (count, len(hardness)))
    records = []
    for at, (test, spare) in enumerate(zip(*np.split(correct, [examples], 1), strict=True)):
        measures = {str(n): 1 - spare[:n].mean() for n in (300, 1500)} | {
            "oracle": -skill[at, 0],
            "wrong": skill[at, 0],
        }
        records.append(record(at, 1 - test.mean(), measures))
        records[-1].test_answers, records[-1].data.test_size = Answers.of(test, "test"), examples
    return records, correct[:, :examples]


def test_a_measure_made_from_n_labels_is_worth_about_n():
    results = [vprobe.correlate(answering(seed)[0]) for seed in range(6)]
    for labels in (300, 1500):
        worths = [result.table.labels_worth_accuracy[str(labels)] for result in results]
        assert np.exp(np.log(worths).mean()) == pytest.approx(labels, rel=0.25)
    assert results[0].table.labels_worth_accuracy_bound[["oracle", "wrong"]].tolist() == ["over", "under"]
    assert "as well as over 4,000 held-out labels would" in " ".join(results[0].summary)


def test_at_its_worth_the_labels_of_a_slow_twin_do_as_well_as_the_measure():
    (records, correct), random = answering(0), np.random.default_rng(1)
    worth, taus = int(vprobe.correlate(records).table.labels_worth_accuracy["300"]), []
    for _ in range(200):
        judges, others = np.split(random.permutation(8000), 2)
        guesses = [r.measures["300"].value for r in records], -correct[:, others[:worth]].mean(1)
        taus.append([kendalltau(guess, -correct[:, judges].mean(1))[0] for guess in guesses])
    of_measure, of_labels = np.mean(taus, 0)
    assert of_labels == pytest.approx(of_measure, abs=0.02)


def test_the_ceiling_knows_that_models_err_together():
    results = [vprobe.correlate(answering(seed, 150, 1000, 0.95)[0], measures="oracle") for seed in range(3)]
    reached = np.mean([result.table.tau_accuracy["oracle"] for result in results])
    assert np.mean([result.overall.ceiling.value for result in results]) == pytest.approx(reached, abs=0.04)


def test_the_order_of_very_many_records_changes_no_worth():
    records, _ = answering(0, 210, 2000)
    first, second = (vprobe.correlate(each, measures="300") for each in (records, records[::-1]))
    assert first.overall.ceiling_is_from_answers
    assert first.overall.ceiling.value == second.overall.ceiling.value
    assert first.table.labels_worth_accuracy["300"] == second.table.labels_worth_accuracy["300"]


def test_records_without_answers_have_no_worth():
    records, _ = answering(0, 6)
    records[0].test_answers = None
    measure = vprobe.correlate(records).to_dict()["measures"]["300"]
    assert measure["labels_worth_accuracy"] is None and "older records" in measure["reasons"]["labels_worth_accuracy"]


def test_against_test_accuracy_a_drop_is_taken_from_training_accuracy():
    gaps, fits = np.random.default_rng(0).random((2, 12)) / 10
    drops = [{"drop": Estimate(gap, accuracy_drop=True), "plain": gap} for gap in gaps]
    result = vprobe.correlate(
        [record(i, gaps[i], drops[i], accuracy=1 - fits[i]) for i in range(12)], target="test_accuracy"
    )
    assert result.table.tau_test_accuracy.tolist() == pytest.approx([1, kendalltau(gaps, gaps + fits)[0]])
    assert result.summary[0].startswith("drop leads on the test error")
