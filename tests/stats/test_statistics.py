import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, kendalltau

import vprobe
from tests.made import record
from vprobe.records.estimate import Estimate
from vprobe.stats import kendall
from vprobe.stats.design import Design
from vprobe.stats.intervals import by_percentiles, resampling_weights
from vprobe.tables.model import ModelRow

COLUMNS = {
    "train_accuracy": "train_accuracy_toagg",
    "test_accuracy": "test_accuracy_toagg",
    "train_loss": "-train_loglike_toagg",
    "test_loss": "-test_loglike_toagg",
    "V": "-train_d_H_Q_xCz_toagg",
}
REFERENCE = {
    "V": (0.4527, 0.4008, 0.240, 1.69),
    "V-": (0.3795, 0.3636, 0.206),
    "V+": (0.4603, 0.3998, 0.219),
    "train_y_pred_ent_toagg": (0.4213, -0.0768, 0.238, 2.48),
    "train_path_norm_toagg": (0.2910, 0.4304, 0.294, 4.07),
    "train_var_grad_toagg": (0.2585, 0.1501, 0.157, 2.83),
    "train_sharp_mag_toagg": (0.3240, 0.2280, 0.362, 2.68),
}


def test_the_papers_sweep_gives_every_reference_value(shared):
    columns = COLUMNS | {"V-": "-train_d_H_Qm_xCz_toagg", "V+": "-train_d_H_Qp_xCz_toagg"}
    options = {"hparams": "datasize,lr,dropout,encoder,zdim", "measures": list(REFERENCE), "by": "dropout"}
    result = vprobe.correlate(shared / "tables/nin-sweep.csv", max_train_loss=0.01, columns=columns, **options)
    content = result.to_dict()
    assert content["models"] == 517
    for name, expected in REFERENCE.items():
        found = result.table.loc[name, ["tau_accuracy", "tau_loglik", "psi_accuracy", "cmi_accuracy"]]
        assert tuple(map(round, found, (4, 4, 3, 2)))[: len(expected)] == expected
    dropout = content["hyperparameters"]["dropout"]
    assert (round(dropout["tau_accuracy"], 4), round(dropout["tau_loglik"], 4)) == (0.7354, 0.2788)
    for name, expected in {"V": [0.07, 0.15, -0.20], "train_sharp_mag_toagg": [0.69, 0.54, 0.17]}.items():
        assert [round(group["measures"][name]["tau_accuracy"], 2) for group in content["groups"].values()] == expected
    assert "dropout explains most of it" in " ".join(result.summary)


def test_the_authors_second_sweep(shared):
    options = {"hparams": "datasize,lr,dropout,encoder", "measures": "V", "by": "dropout", "columns": COLUMNS}
    content = vprobe.correlate(shared / "tables/nin-sweep-2.csv", max_train_loss=0.01, **options).to_dict()
    taus = [round(part["measures"]["V"]["tau_accuracy"], 2) for part in (content, *content["groups"].values())]
    assert content["models"] == 335 and taus == [0.48, 0.10, 0.42, 0.49]


@pytest.mark.parametrize(
    ("limit", "expected"), [(0.02, [0.666, 0.496, 0.460, 0.616, -0.054]), (0.01, [0.669, 0.483, 0.466, 0.647, -0.027])]
)
def test_table_four(shared, limit, expected):
    files = [shared / f"tables/one-axis-{axis}.csv" for axis in ("weight-decay", "z-dim", "vib", "lr", "dropout")]
    groups = vprobe.correlate(files, max_train_loss=limit, columns=COLUMNS, measures="V", by="source").to_dict()[
        "groups"
    ]
    assert [round(group["measures"]["V"]["tau_loglik"], 3) for group in groups.values()] == expected


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 3)), min_size=2, max_size=30))
def test_weighted_tau_is_scipys_on_the_repeated_rows(rows):
    x, y, counts = np.array(rows).T
    found = kendall.weighted_tau(x, y, counts[:, None].astype(np.float32))
    np.testing.assert_allclose(found, kendalltau(x.repeat(counts), y.repeat(counts))[0], atol=1e-9)


def test_tau_across_blocks():
    x, noise = np.random.default_rng(0).normal(size=(2, 1300)).round(1)
    assert kendall.tau(x, x + noise) == pytest.approx(kendalltau(x, x + noise)[0])


def frame(gap, **columns):
    return pd.DataFrame({"train_accuracy": 1.0, "test_accuracy": 0.7 - gap / 50, **columns})


@pytest.mark.parametrize("seeds", [1, 4])
def test_intervals_cover_the_truth_about_95_times_in_100(seeds):
    random, truth, covered = np.random.default_rng(0), 2 / np.pi * np.arcsin(0.6), 0
    design = Design([ModelRow("", hparams={"config": i // seeds, "seed": i % seeds}) for i in range(40 * seeds)], None)
    weights = resampling_weights(design.clusters, 0)
    for _ in range(200):
        pairs = random.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 40).repeat(seeds, 0)
        x, y = (pairs + random.normal(0, 0.02, pairs.shape)).T
        low, high = by_percentiles(kendall.weighted_tau(x, y, weights), len(x)).interval
        covered += low <= truth <= high
    assert 0.91 <= covered / 200 <= 0.985


def test_a_measure_that_tracks_one_hyperparameter_is_exposed():
    random, (a, b, c, d) = np.random.default_rng(0), np.array(list(itertools.product(range(4), repeat=4))).T
    gap = 2 * a + 0.3 * (b + c + d) + random.normal(0, 0.05, 256)
    table = frame(
        gap, a=a, b=b, c=c, d=d, tracker=a + random.normal(0, 0.1, 256), honest=gap + random.normal(0, 0.1, 256)
    )
    result = vprobe.correlate(table, hparams="a,b,c,d")
    tracker, honest = result.table.loc["tracker"], result.table.loc["honest"]
    assert tracker.tau_accuracy > 0.7 and tracker.psi_accuracy < 0.35 and tracker.cmi_accuracy < 5
    assert honest.psi_accuracy > 0.9 and honest.cmi_accuracy > 30 and tracker.behind_accuracy_low > 0
    assert "is real" in result.summary[1]


def test_the_noise_ceiling_is_what_a_perfect_predictor_scores():
    random = np.random.default_rng(0)
    truth = random.normal(0.3, 0.02, 600)
    table = pd.DataFrame(
        {"train_accuracy": 1.0, "test_accuracy": random.binomial(1000, 1 - truth) / 1000, "oracle": truth}
    )
    result = vprobe.correlate(table, test_size=1000)
    assert result.overall.ceiling.value == pytest.approx(result.table.tau_accuracy["oracle"], abs=0.04)


def test_undefined_statistics_have_reasons():
    records = [
        record(i, i / 50, {"flat": 1.0, "m": i, "few": i if i < 2 else None}, {"a": i, "b": i}) for i in range(6)
    ]
    measures = vprobe.correlate(records).to_dict()["measures"]
    assert (
        measures["flat"]["tau_accuracy"] is None
        and "same for every model" in measures["flat"]["reasons"]["tau_accuracy"]
    )
    assert measures["few"]["reasons"]["tau_loglik"] == "it needs 3 models"
    assert measures["m"]["psi_accuracy"] is None and "no two models" in measures["m"]["reasons"]["psi_accuracy"]


def test_settings_are_kept_apart_and_a_model_counts_once():
    records = [
        record(i, i / 50, {"m": Estimate(sign * i, settings={"width": width})})
        for i in range(6)
        for sign, width in ((1, 8), (-1, 9))
    ]
    result = vprobe.correlate(records + records)
    assert result.table.tau_accuracy.to_dict() == pytest.approx({"m [width=8]": 1, "m [width=9]": -1})
    assert result.to_dict()["models"] == 6


def test_reports_and_help_never_import_torch(tmp_path):
    for i in range(5):
        record(i, i / 50, {"gap_score": i}).save(tmp_path / f"{i}.json")
    commands = [
        ["--help"],
        ["zoo", "train", "--help"],
        ["rank", str(tmp_path)],
        ["correlate", str(tmp_path), "--out", f"{tmp_path}/r.html"],
    ]
    code = f"""import sys
from vprobe.cli import main
for command in {json.dumps(commands)}:
    try: main(command)
    except SystemExit as stop: assert not stop.code
print('torch' in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.endswith(
        "False\n"
    )


def test_rank_puts_a_model_that_hardly_fits_last_and_marks_ties():
    scores = {"unfit": (0.01, 0.3), "best": (0.2, 1.0), "close": (0.205, 1.0), "worse": (0.4, 1.0)}
    records = [
        record(name, 0.1, {"gap_score": Estimate(value, 0.004), "m": value}, accuracy=fit)
        for name, (value, fit) in scores.items()
    ]
    for by in ("m", "gap_score"):
        ranked = vprobe.rank(records, by)
        assert [entry.checkpoint[5:-3] for entry in ranked] == ["best", "close", "worse", "unfit"]
    assert [entry.tied_with for entry in ranked] == [[2], [1], [], []]


@pytest.mark.parametrize("runs", [2, 6])
def test_the_epochs_of_a_run_are_resampled_together(runs):
    records = [record(i, i / 99, {"m": i % 7}, {"lr": i // 4, "epoch": i % 4}) for i in range(4 * runs)]
    result = vprobe.correlate(records)
    assert len(set(result.overall.design.clusters)) == {2: 8, 6: 6}[runs]
    assert ("too narrow" in " ".join(result.overall.notes)) == (runs == 2)


def test_a_missing_value_hides_no_earlier_one():
    records = [record(i, i / 50, {"m": value}) for i in range(4) for value in (Estimate(reason="no --init"), i, None)]
    assert vprobe.correlate(records).table.n["m"] == 4


def test_no_interval_has_no_width():
    gaps = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
    hparams = [{"a": place % 2, "b": place // 2} for place in range(8)]
    records = [record(n, gap, {"perfect": gap, "twin": 2 * gap}, hparams[n]) for n, gap in enumerate(gaps)]
    row = vprobe.correlate(records, reference="twin").to_dict()["measures"]["perfect"]
    lows = {key: value for key, value in row.items() if key.endswith("_low") and value is not None}
    assert all(value < row[key.replace("_low", "_high")] for key, value in lows.items())
    assert row["psi_accuracy_low"] == pytest.approx(2 * binomtest(7, 7).proportion_ci().low - 1)
    assert 0 < row["tau_accuracy_low"] < 0.9


@pytest.mark.parametrize(("seeds", "unknown"), [(1, []), (2, []), (2, ["seed"])])
def test_the_order_of_the_rows_changes_no_statistic(seeds, unknown):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(itertools.product(range(5), range(6), range(seeds)), columns=["depth", "width", "seed"])
    table = table.drop(columns=unknown).assign(train_accuracy=1.0)
    table["test_accuracy"] = generator.uniform(0.5, 0.9, len(table))
    table["mine"] = generator.normal(-table.test_accuracy, 0.1)
    first, second = (
        vprobe.correlate(rows, measures=["mine"], hparams=["depth", "width"], test_size=500)
        for rows in (table, table.sample(frac=1, random_state=0))
    )
    assert first.table.filter(regex="^(tau|psi).*low").loc["mine"].notna().any()
    pd.testing.assert_frame_equal(first.table, second.table)
    assert first.overall.ceiling.value == second.overall.ceiling.value > 0.5


def test_a_measure_whose_best_value_is_shared_loses_the_mean_of_those_models():
    table = pd.DataFrame({"test_accuracy": [0.6, 0.8, 0.9, 0.5, 0.4], "coarse": [1, 1, 2, 3, 3], "train_accuracy": 1.0})
    for rows in table, table[::-1]:
        assert vprobe.correlate(rows).table.regret["coarse"] == pytest.approx(0.9 - (0.6 + 0.8) / 2)
