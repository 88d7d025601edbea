"""Tables as experiment trackers, pandas and Excel write them give the clean table's result."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vprobe


@pytest.fixture
def clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gap, noise, fit = np.random.default_rng(0).random((3, 12)).round(3)
    columns = {"train_accuracy": 1 - fit / 200, "test_accuracy": 0.9 - gap / 5, "sharp": 1 + gap + noise}
    return pd.DataFrame({"name": [f"run-{i}" for i in range(12)], **columns})


def assert_same(source, clean, **options):
    found, expected = (vprobe.correlate(source, **options), vprobe.correlate(clean))
    assert found.table.tau_accuracy.to_dict() == pytest.approx(expected.table.tau_accuracy.to_dict())
    assert found.to_dict()["models"] == 12
    return " ".join(found.to_dict()["notes"])


def test_test_results_and_bookkeeping_are_measures_only_by_name(clean):
    leaks = dict.fromkeys(("val/error", "best_val_acc", "valF1", "gen_gap", "best_acc"), 1 - clean.test_accuracy)
    export = clean.assign(Runtime=range(12), _step=range(12), epoch=99, Created="2026-01-02T10:00:00.000Z", **leaks)
    assert "'best_val_acc'" in assert_same(export, clean)
    assert list(vprobe.correlate(export, measures="Runtime,valF1").table.index) == ["Runtime", "valF1"]


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("sign", [None, "", "-"])
def test_error_rates(clean, scale, sign):
    names = ("train_error", "val/err") if sign is None else ("err_a", "err_b")
    errors = scale * (1 - clean[["train_accuracy", "test_accuracy"]].set_axis(names, axis=1))
    columns = None if sign is None else {"train_accuracy": f"{sign}err_a", "test_accuracy": f"{sign}err_b"}
    assert "error rate" in assert_same(errors.assign(sharp=clean.sharp), clean, columns=columns)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", None])
@pytest.mark.parametrize("index_name", ["name", None])
def test_rows_of_means_are_left_out(clean, suffix, index_name):
    table = clean.set_index("name")
    source = table = pd.concat([table, table.describe()]).rename_axis(index_name)
    if suffix:
        getattr(table, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(source := f"t.{suffix}")
    assert "count, mean, std" in assert_same(source, clean)


def test_a_run_that_is_called_max_stays(clean):
    clean.loc[11, "name"] = "max"
    assert assert_same(clean, clean.drop(columns="name")) == ""


@pytest.mark.parametrize("form", ["tensor({})", "tensor([{}], device='cuda:0', grad_fn=<Mean>)", "np.float32({})"])
def test_printed_tensors_are_numbers(clean, form):
    assert_same(clean.assign(sharp=clean.sharp.map(form.format)), clean)


def test_a_column_that_cannot_be_read_is_named(clean):
    assert "'flat'" in assert_same(clean.assign(flat=clean.sharp.map("{:.2f} ± 0.1".format)), clean)


def test_a_workbook_with_a_title_and_other_sheets(clean):
    def save(second):
        with pd.ExcelWriter("t.xlsx") as book:
            second.to_excel(book, sheet_name="other", index=False)
            pd.DataFrame([["My sweep"]]).to_excel(book, sheet_name="runs", header=False, index=False)
            clean.to_excel(book, sheet_name="runs", startrow=2, startcol=1, index=False)

    save(pd.DataFrame({"to": ["do"], "by": ["Friday"]}))
    assert_same("t.xlsx", clean)
    save(clean)
    with pytest.raises(vprobe.InputError, match=r"several sheets hold models \(other, runs\)"):
        vprobe.correlate("t.xlsx")
    clean.to_csv("t.xlsx")
    with pytest.raises(vprobe.InputError, match="not a readable workbook"):
        vprobe.correlate("t.xlsx")


def test_a_small_error_beside_percentages_is_ambiguous(clean):
    table = clean.assign(train_error=100 * (1 - clean.pop("train_accuracy")), test_accuracy=100 * clean.test_accuracy)
    with pytest.raises(vprobe.InputError, match="may be a fraction or a percentage"):
        vprobe.correlate(table)


def test_test_accuracy_alone_is_enough_for_that_target(clean):
    alone = vprobe.correlate(clean.drop(columns="train_accuracy"), target="test_accuracy")
    assert alone.table.tau_test_accuracy["sharp"] == vprobe.correlate(clean).table.tau_test_accuracy["sharp"]
    for suffix in ("md", "html", "json"):
        alone.save(f"report.{suffix}")


@pytest.mark.parametrize("label", ["AVG.", "mean (n=12)", "Mean ± std", "All"])
def test_other_names_of_a_closing_row(clean, label):
    assert_same(pd.concat([clean, clean[:1].assign(name=label, sharp=9)]), clean)


def test_merged_cells_and_keras_names(clean):
    table = clean.assign(lr=[0.1] * 6 + [0.2] * 6).set_index(["lr", "name"])
    table.rename(columns={"train_accuracy": "accuracy", "test_accuracy": "val_accuracy"}).to_excel("t.xlsx")
    assert assert_same("t.xlsx", clean, hparams="lr") == ""


def test_a_header_may_say_percent(clean):
    table = pd.DataFrame({"Train error (%)": 0.07, "Test error (%)": 1 - clean.test_accuracy, "m": clean.sharp})
    assert vprobe.correlate(table).overall.column("train_accuracy")[0] == pytest.approx(0.9993)


def test_a_direction_is_read_or_refused(clean):
    assert_same(clean.assign(sharp=-clean.sharp, sharp_larger_is_better="yes"), clean)
    with pytest.raises(vprobe.InputError, match="neither True nor False"):
        vprobe.correlate(clean.assign(sharp_larger_is_better="sure"))


def test_optunas_trials(clean):
    own = {"number": range(12), "value": clean.test_accuracy, "params_lr": [0.1, 0.2] * 6, "state": "COMPLETE"}
    attributes = clean.drop(columns="name").assign(best_epoch=range(12)).add_prefix("user_attrs_")
    result = vprobe.correlate(attributes.assign(**own, system_attrs_completed_rung_0=clean.test_accuracy))
    assert result.table.tau_accuracy.to_dict() == {
        "user_attrs_sharp": vprobe.correlate(clean).table.tau_accuracy.iloc[0]
    }
    assert list(result.to_dict()["hyperparameters"]) == ["lr"]


def test_compressed_files_and_json_with_a_list_of_runs(clean):
    clean.to_csv("t.csv.gz")
    Path("t.json").write_text(json.dumps({"sweep": "a", "runs": clean.to_dict("records")}))
    for file in ("t.csv.gz", "t.json"):
        assert assert_same(file, clean) == ""
