"""Tables as pandas and Excel write them give the clean table's result. A tracker's own columns are asked about."""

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


@pytest.mark.parametrize(
    "name", ["val/error", "best_val_acc", "valF1", "gen_gap", "best_acc", "Runtime", "_step", "epoch", "params.lr"]
)
def test_a_result_or_bookkeeping_is_a_measure_only_by_name(clean, name):
    export = clean.assign(**{name: 1 - clean.test_accuracy})
    with pytest.raises(vprobe.InputError, match=f"'{name}' may be .* Of 'sharp', '{name}', .*--measures.*--hparams"):
        vprobe.correlate(export)
    assert_same(export, clean, measures="sharp")
    assert list(vprobe.correlate(export, measures=name).table.index) == [name]


@pytest.mark.parametrize("measures", [None, "sharp"])
@pytest.mark.parametrize(("train", "test"), [("accuracy", "val_accuracy"), ("metrics.train_acc", "eval/top1")])
def test_other_names_of_the_accuracies_are_asked_for(clean, train, test, measures):
    export = clean.rename(columns={"train_accuracy": train, "test_accuracy": test})
    with pytest.raises(vprobe.InputError, match=f"columns are 'name', '{train}', '{test}', 'sharp'.*--column"):
        vprobe.correlate(export, measures=measures)
    assert_same(export, clean, measures=measures, columns={"train_accuracy": train, "test_accuracy": test})


@pytest.mark.parametrize("sign", ["", "-"])
def test_an_error_rate_is_not_taken_for_an_accuracy(clean, sign):
    export = clean.assign(val_err=1 - clean.test_accuracy).drop(columns="test_accuracy")
    with pytest.raises(vprobe.InputError, match="'val_err' is an error rate"):
        vprobe.correlate(export, columns={"test_accuracy": f"{sign}val_err"})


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


def test_test_accuracy_alone_is_enough_for_that_target(clean):
    alone = vprobe.correlate(clean.drop(columns="train_accuracy"), target="test_accuracy")
    assert alone.table.tau_test_accuracy["sharp"] == vprobe.correlate(clean).table.tau_test_accuracy["sharp"]
    for suffix in ("md", "html", "json"):
        alone.save(f"report.{suffix}")


@pytest.mark.parametrize("label", ["AVG.", "mean (n=12)", "Mean ± std", "All"])
def test_other_names_of_a_closing_row(clean, label):
    assert_same(pd.concat([clean, clean[:1].assign(name=label, sharp=9)]), clean)


def test_merged_cells(clean):
    clean.assign(lr=[0.1] * 6 + [0.2] * 6).set_index(["lr", "name"]).to_excel("t.xlsx")
    assert assert_same("t.xlsx", clean, hparams="lr") == ""
    assert vprobe.correlate("t.xlsx", hparams="lr").overall.design.values == {"lr": [0.1] * 6 + [0.2] * 6}


def test_a_workbooks_number_among_text_with_decimal_commas(clean):
    clean.assign(sharp=[clean.sharp[0], *(f"{x:.4f}".replace(".", ",") for x in clean.sharp[1:])]).to_excel("t.xlsx")
    assert list(vprobe.correlate("t.xlsx").overall.measures[0].values) == pytest.approx(list(clean.sharp))


def test_a_direction_is_read_or_refused(clean):
    assert_same(clean.assign(sharp=-clean.sharp, sharp_larger_is_better="yes"), clean)
    with pytest.raises(vprobe.InputError, match="neither True nor False"):
        vprobe.correlate(clean.assign(sharp_larger_is_better="sure"))


def test_optunas_trials_are_read_once_their_columns_are_named(clean):
    own = {"number": range(12), "value": clean.test_accuracy, "params_lr": [0.1, 0.2] * 6, "state": "COMPLETE"}
    trials = clean[["train_accuracy", "sharp"]].add_prefix("user_attrs_").assign(**own)
    columns = {"train_accuracy": "user_attrs_train_accuracy", "test_accuracy": "value", "sharp": "user_attrs_sharp"}
    with pytest.raises(vprobe.InputError, match="Of 'sharp', 'number', 'params_lr', name the measures"):
        vprobe.correlate(trials, columns=columns)
    assert_same(trials, clean, columns=columns, measures="sharp", hparams="params_lr")


def test_compressed_files_and_json_with_a_list_of_runs(clean):
    clean.to_csv("t.csv.gz")
    Path("t.json").write_text(json.dumps({"sweep": "a", "runs": clean.to_dict("records")}))
    for file in ("t.csv.gz", "t.json"):
        assert assert_same(file, clean) == ""
