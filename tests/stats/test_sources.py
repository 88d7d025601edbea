import json
from pathlib import Path

import pandas as pd
import pytest

import vprobe
from tests.made import record
from vprobe.errors import InputError

CLEAN = "train_accuracy,test_accuracy,train_loss,test_loss,lr,m\n" + "".join(
    f"0.99,{0.9 - i / 40:.3f},0.01,{0.3 + i * i % 5 / 10:.1f},{0.1 + i % 2 / 10:.1f},{1 + i * 3 % 7 / 8:.3f}\n"
    for i in range(8)
)


def rewritten(change):
    table = pd.read_csv(pd.io.common.StringIO(CLEAN))
    return change(table)


SAVINGS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "quoted decimal commas": rewritten(
        lambda t: t.map(lambda v: str(v).replace(".", ",")).to_csv(index=False)
    ).encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "title and empty rows": ("sep=,\nRésumé of runs,,,\n\n" + CLEAN.replace("\n", "\n,,,,,\n")).encode("cp1252"),
    "other case and punctuation": CLEAN.replace(
        "train_accuracy,test_accuracy,train_loss,test_loss,lr", "Train Accuracy,testAccuracy,train/loss,TEST_LOSS,LR"
    ).encode(),
    "percentages": rewritten(
        lambda t: t.assign(
            train_accuracy=99, test_accuracy=(100 * t.test_accuracy).round(1).astype(str) + " %"
        ).to_csv()
    ).encode(),
    "failed runs": (CLEAN + ",,,,0.1,\nNaN,#N/A,,,0.2,\n").encode(),
    "twice over": (CLEAN + CLEAN).encode(),
    "json lines": rewritten(lambda t: t.to_json(orient="records", lines=True)).encode(),
    "parquet": rewritten(lambda t: t.to_parquet()),
}


def table_of(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    return vprobe.correlate(tmp_path / "t.csv", hparams=["lr"]).table


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_way_of_saving_gives_the_clean_result(tmp_path, saving):
    pd.testing.assert_frame_equal(table_of(tmp_path, SAVINGS[saving]), table_of(tmp_path, CLEAN.encode()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN[:-15], "row 9: it has"),
        (CLEAN.replace("0.875", "0,875"), "row 3: it has 7 cells"),
        (CLEAN.replace("0.875", "87.5"), "neither all fractions"),
        (CLEAN.replace("1.375", "oops"), "'oops' in column 'm'"),
        (CLEAN.replace(",0.01,", ",-0.01,"), "log-likelihood"),
        (CLEAN.replace(",m", ",lr"), "two different columns"),
        (CLEAN.replace("test_accuracy", "val_acc").replace(",m", ",eval_acc"), "'val_acc', 'eval_acc' may be results"),
        (CLEAN.replace("1.375", '"1.375').replace("1.750", '1.750"'), "stray quote"),
        ("a,b\n1,2\n", "Its columns are 'a', 'b'"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        table_of(tmp_path, text.encode())


def saved_records():
    for i in range(6):
        record(f"m{i}", i / 50, {"m": i}, {"lr": i % 2}).save(f"results/{i}.json")


def test_a_users_measure_is_joined_by_checkpoint_and_the_model_table_reads_back(cli):
    saved_records()
    Path("own.csv").write_text("Checkpoint;mine\n" + "".join(f"m{i}.pt;{-i}\n" for i in range(7)))
    assert "m6.pt" in cli("correlate", "results", "own.csv", "--out", "a.json", "--models", "models.csv").stderr
    cli("correlate", "models.csv", "--out", "b.json")
    first, second = (json.loads(Path(name).read_text()) for name in ("a.json", "b.json"))
    assert first["measures"]["mine"]["tau_accuracy"] == pytest.approx(-1)
    assert first["measures"] == second["measures"]


def test_damaged_and_newer_records_are_named_and_the_rest_is_used(cli):
    saved_records()
    Path("results/0.json").write_text(Path("results/0.json").read_text()[:90])
    Path("results/1.json").write_text(Path("results/1.json").read_text().replace('"format": 1', '"format": 2'))
    Path("results/2.json").write_bytes(Path("results/2.json").read_text().encode("utf-16"))
    result = cli("correlate", "results", status=1)
    assert "0.json: damaged" in result.stderr and "1.json: record format 2 is newer" in result.stderr
    assert "4 models kept" in result.stdout


@pytest.mark.parametrize(
    ("values", "doubt"),
    [(["sgd", "SGD.", "adam"], "look alike"), ([0.1, "about 0.1", 0.2], "mixes numbers"), ([0.1, "0.1", 0.2], None)],
)
def test_a_value_spelled_two_ways_is_one_level_or_is_pointed_out(values, doubt):
    result = vprobe.correlate([record(i, i / 50, {"m": i}, {"h": values[i % 3]}) for i in range(9)])
    assert doubt in result.overall.notes[0] if doubt else len(set(result.overall.design.values["h"])) == 2
