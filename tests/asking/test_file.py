"""The file of questions, from `vprobe ask` to `rank` and `assess`, as people return it."""

import shlex
import shutil
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from tests.made import blobs, json_lines

NAMES = np.array(["Ant", "bée hive", "=cat"])
FLAGS = "--data", "train.csv", "--model", "load.py:load", "--drop", "id,prediction"


def table_of(count, seed):
    x, y = blobs(count, 3, 3, spread=2, seed=seed)
    table = pd.DataFrame(x.numpy().astype(float).round(2), columns=["a", "b", "Label"])
    return table.assign(id=[f"{seed}{at:04}".zfill(6) for at in range(count)], prediction=0, kind=NAMES[y])


TRAIN, NEW = table_of(200, 0), table_of(500, 1)


@cache
def models():
    inputs = TRAIN[["a", "b", "Label"]]
    one_column = make_pipeline(make_column_transformer(("passthrough", ["b"])), LogisticRegression())
    return {
        "linear": LogisticRegression().fit(inputs, TRAIN.kind),
        "near": KNeighborsClassifier(9).fit(inputs, TRAIN.kind),
        "late": one_column.fit(inputs[["b"]], TRAIN.kind),
    }


def is_right(name):
    return models()[name].predict(NEW[models()[name].feature_names_in_]) == NEW.kind.to_numpy()


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def filled(path):
    table = read(path)
    return table.assign(label=NEW.kind.to_numpy()[table.asked_row.astype(int)])


@pytest.fixture
def ask(cli):
    Path("models").mkdir()
    for name, model in models().items():
        joblib.dump(model, "late.joblib" if name == "late" else f"models/{name}.joblib")
    Path("load.py").write_text("import joblib\ndef load(path): return joblib.load(path)")
    TRAIN.to_csv("train.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    return lambda *more, status=0: cli("ask", "models", *FLAGS, "--label", "kind", *more, status=status)


@pytest.fixture
def table(ask):
    ask("--unlabelled", "new.csv", "--count", 60, "--out", "q.csv")
    return filled("q.csv")


@pytest.fixture
def judged(cli):
    def judged(file, *more, status=0, models="models"):
        if isinstance(file, pd.DataFrame):
            file.to_csv("filled.csv", index=False)
            file = "filled.csv"
        result = cli("rank", models, *FLAGS, "--label", "kind", "--validation", file, "--json", *more, status=status)
        return result.stderr if status else json_lines(result)

    return judged


def by_hand(table, name):
    """The mean of the hits, each weighted by the size of its stratum."""
    sizes = [int(code.split("-")[5], 16) for code in table.vprobe_code]
    return np.average(is_right(name)[table.asked_row.astype(int)], weights=sizes)


def codes_of(entry):
    return [note["code"] for note in entry["notes"]]


def test_the_file_shows_inputs_and_ids_as_written_and_no_answer(table):
    asked = read("q.csv")
    assert list(asked) == ["asked_row", "label", "a", "b", "data_Label", "id", "vprobe_code", "vprobe_source"]
    assert (asked.label == "").all() and asked.asked_row.nunique() == 60
    assert asked.id.tolist() == NEW.id[asked.asked_row.astype(int)].tolist() and asked.id[0].startswith("01")


def test_rank_and_assess_give_the_weighted_mean_also_for_a_model_that_came_later(cli, table, judged):
    for entry in [*judged(table), *judged(table, models="late.joblib")]:
        name, accuracy = Path(entry["checkpoint"]).stem, entry["accuracy"]
        assert accuracy["value"] == entry["unlabelled_accuracy"] == pytest.approx(by_hand(table, name))
        assert (entry["evidence"], entry["asked"]["labels"], entry["asked"]["inputs"]) == ("validation", 60, 500)
    result = cli("assess", "late.joblib", *FLAGS, "--label", "kind", "--validation", "filled.csv", "--json")
    [assessed] = json_lines(result)
    assert (assessed["accuracy"], assessed["asked"], assessed["examples"]) == (accuracy, entry["asked"], 60)


def test_the_file_as_people_return_it(table, judged):
    expected = judged(table)
    Path("Downloads").mkdir()
    messy = table.sort_values("label").assign(notes="hard, é").iloc[:, ::-1]
    messy = messy.assign(label=" " + messy.label.str.upper().str.replace(" ", "_")).rename(columns=str.title)
    messy.to_csv("Downloads/a.csv", sep=";", index=False, encoding="cp1252", lineterminator="\r\n")
    table.assign(label="'" + table.label).to_csv("b.tsv", sep="\t", encoding="utf-16")
    table.assign(label=table.label.str.replace("=", "'="), asked_row=table.asked_row.astype(float)).to_excel("c.xlsx")
    twice = pd.concat([table, table[:5], table[5:9].assign(label="")])
    for file in ("Downloads/a.csv", "b.tsv", "c.xlsx", twice, table.drop(columns=["a", "id"])):
        assert judged(file) == expected


def test_a_partly_filled_file(table, judged):
    [whole, _], [stopped, _] = judged(table), judged(table.assign(label=table.label.where(table.index < 40)))
    assert (stopped["asked"]["labels"], stopped["notes"]) == (40, []) and judged(table[:40])[0] == stopped
    assert stopped["accuracy"]["value"] == pytest.approx(by_hand(table[:40], Path(stopped["checkpoint"]).stem))
    [skipped, _] = judged(table.assign(label=table.label.where(table.index % 6 > 0)))
    widths = [each["accuracy"]["high"] - each["accuracy"]["low"] for each in (whole, skipped)]
    assert codes_of(skipped) == ["skipped_questions"] and widths[1] > widths[0] + 0.1


def test_an_input_of_no_class_counts_as_wrong(table, judged):
    [entry] = judged(table.assign(label=table.label.where(table.index >= 10, "No class")), models="late.joblib")
    sizes = np.array([int(code.split("-")[5], 16) for code in table.vprobe_code])
    assert entry["accuracy"]["value"] == pytest.approx(by_hand(table[10:], "late") * sizes[10:].sum() / 500)
    largest = pd.Series(sizes[10:]).groupby(table.label[10:].to_numpy()).sum().max()
    assert entry["baseline"] == pytest.approx(largest / 500, abs=0.01)
    assert f"{sizes[:10].sum() / 500:.1%} of the inputs are of no known class" in entry["notes"][0]["text"]


def test_labels_that_no_model_can_match_get_a_note(table, judged):
    others = dict(zip(NAMES, np.roll(NAMES, 1), strict=True))
    assert [codes_of(entry) for entry in judged(table.assign(label=table.label.map(others)))] == [
        ["doubtful_labels"]
    ] * 2


def test_what_is_wrong_with_a_file_is_said_once_with_its_row(ask, table, judged):
    ask("--unlabelled", "new.csv", "--count", 60, "--seed", 1, "--out", "other.csv")
    other_label = next(name for name in NAMES if name != table.label[0])
    for file, message in [
        (table.assign(label=table.label.where(table.index != 3, "wasp")), "row 5: the label 'wasp' is not one of"),
        (table[:0], "a header and no questions"),
        (table.assign(label=""), "round 1 has no label"),
        (table.assign(label="no-class"), "every label is no-class"),
        (table.assign(vprobe_code=table.vprobe_code[::-1].to_numpy()), "row 2: its vprobe_code is not the one"),
        (table.assign(vprobe_code=table.vprobe_code.str[:30]), "row 2: its vprobe_code is not the one"),
        (table.drop(columns=["vprobe_code", "vprobe_source"]), "lacks a column that `ask` wrote"),
        (
            pd.concat([table, table[:1].assign(label=other_label)]),
            "row 62: an earlier row gives this input another label",
        ),
        (table.assign(label=table.label[::-1].to_numpy(), b=table.b[::-1].to_numpy()), "'b' was sorted without"),
        (NEW.iloc[table.asked_row.astype(int)].sort_index(), "those that `ask` wrote to q.csv"),
        (pd.concat([table, filled("other.csv")]), "separate calls"),
    ]:
        said = judged(file, status=1)
        assert message in said and said.count("error: ") == said.count("error: filled.csv") == 1


def test_a_returned_file_cannot_name_code_to_run(table, judged):
    Path("theirs.py").write_text("open('ran', 'w')\ndef data(): return []")
    assert "--unlabelled" in judged(table.assign(vprobe_source="theirs.py:data"), status=1)
    assert not Path("ran").exists()


def test_unlabelled_data_that_has_moved_or_changed(ask, table, judged):
    [expected, _] = judged(table)
    Path("new.csv").rename("moved.csv")
    assert "--unlabelled" in judged(table, status=1)
    assert judged(table, "--unlabelled", "moved.csv")[0] == expected
    NEW.drop(columns="kind").assign(checked=1).to_csv("new.csv", index=False)
    assert judged(table)[0] == expected
    pd.concat([table_of(30, 2), NEW[::-1]]).to_csv("new.csv", index=False)
    [entry, _] = judged(table)
    assert (entry["accuracy"], codes_of(entry)) == (expected["accuracy"], ["unlabelled_changed"])
    assert "has changed" in ask("--out", "filled.csv", status=1).stderr
    NEW.drop(int(table.asked_row[7])).to_csv("new.csv", index=False)
    assert "row 9: the unlabelled data has changed" in judged(table, status=1)


def test_a_second_round_keeps_the_first_and_asks_only_for_new_inputs(ask, table, judged):
    first = table.assign(notes="mine")
    first.to_csv("q.csv", sep=";", index=False)
    ask("--validation", "q.csv", "--count", 40, "--out", "both.csv")
    ask("--unlabelled", "new.csv", "--count", 40, "--out", "q.csv")
    both = read("q.csv")
    assert both.equals(read("both.csv")) and both.asked_row.nunique() == 100
    assert both[:60].replace("'=cat", "=cat").equals(first) and (both.label[60:] == "").all()
    [unfilled, _] = judged("q.csv")
    assert (unfilled["accuracy"], codes_of(unfilled)) == (judged(table)[0]["accuracy"], ["empty_round"])
    assert "Fill it in first" in ask("--out", "q.csv", status=1).stderr
    [entry] = judged(filled("q.csv"), models="late.joblib")
    assert (
        entry["asked"]["labels"] == 100
        and entry["accuracy"]["low"] < is_right("late").mean() < entry["accuracy"]["high"]
    )
    assert "round 1 has no label" in judged(filled("q.csv")[60:], status=1)


def test_labels_and_other_files_are_never_overwritten(ask, table):
    ask("--unlabelled", "new.csv", "--count", 30, "--out", "q.csv")
    table.to_csv("first.csv", index=False)
    Path("titled.csv").write_text("Labelled on Monday\n" + table.to_csv(index=False))
    ask("--validation", "first.csv", "--out", "both.csv")
    read("both.csv").assign(label=[*table.label, "-", *[""] * 99]).to_csv("both.csv", index=False)
    read("q.csv").assign(mine="+").to_csv("aside.csv", index=False)
    shutil.copy("train.csv", "unrelated.csv")
    for out, more in [
        ("both.csv", ("--validation", "first.csv")),
        ("aside.csv", ()),
        ("unrelated.csv", ()),
        ("titled.csv", ()),
    ]:
        before = Path(out).read_bytes()
        assert "another name" in ask("--unlabelled", "new.csv", "--count", 60, "--out", out, *more, status=2).stderr
        assert Path(out).read_bytes() == before


def test_a_tie_and_a_withheld_answer_end_with_a_command_that_runs(cli, table):
    flags = *FLAGS, "--label", "kind"
    table.to_csv("q.csv", index=False)
    *_, verdict, last = cli("rank", "models", *flags, "--validation", "q.csv").stdout.splitlines()
    cli(*shlex.split(last.partition("vprobe ")[2]))
    assert f"About {len(read('q-more.csv')) - 60} more labels" in verdict
    for command in (["rank", "models"], ["assess", "late.joblib"]):
        assert "vprobe ask" not in cli(*command, *flags).stdout
        assert "--unlabelled new.csv" in cli(*command, *flags, "--unlabelled", "new.csv").stdout.splitlines()[-1]
        last = cli(*command, *flags, "--train-size", 50, "--evidence", "stand-ins").stdout.splitlines()[-1]
        assert "--drop id,prediction --train-size 50" in last
        cli(*shlex.split(last.partition("vprobe ")[2].replace("NEW_INPUTS", "new.csv")))
        Path("questions.csv").unlink()


def test_a_broken_checkpoint_is_reported_and_the_others_serve(ask, table):
    Path("models/broken.joblib").write_text("")
    assert "broken.joblib" in ask("--unlabelled", "new.csv", "--count", 60, "--out", "b.csv", status=1).stderr
    assert read("b.csv").equals(read("q.csv"))
