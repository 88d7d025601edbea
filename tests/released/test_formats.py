"""Files as format 1 stores them. The samples are never rewritten: a new format gets new ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.made import is_within, json_lines
from vprobe import Record, assess

SAMPLES = Path(__file__).parents[1] / "samples"
SAMPLE, ZOO = SAMPLES / "zoo-1", SAMPLES / "zoo-2"
RECORDS = sorted([*SAMPLES.glob("zoo-*/**/record.json"), *SAMPLES.glob("results-[23]/records/*.json")])


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: str(path.relative_to(SAMPLES)))
def test_a_record_opens_whole(path):
    assert is_within(json.loads(path.read_text()), json.loads(Record.load(path).to_json()))


def test_a_file_of_questions_gives_its_estimate_again():
    def model(table):
        return np.stack([0 * table["size"], table["size"]], 1)

    train = pd.DataFrame({"size": np.arange(-10, 10) / 3 + 0.1, "colour": ["red", "blue"] * 10})
    new, filled = (SAMPLES / "questions-1" / name for name in ("new.csv", "questions.csv"))
    result = assess(model, (train, (train["size"] > 0).astype(int)), new, validation=filled)
    # The model errs on a stratum of 3 in the first round, and on one of 4 in the second. Those have 7 and 8 shares.
    assert result.accuracy.value == pytest.approx(1 - (7 * 3 + 8 * (1 + 4)) / 15 / 24)
    assert result.asked.labels == 10 and "unlabelled_changed" not in [note.code for note in result.notes]


def test_a_checkpoint_gives_its_record_again(cli):
    [path] = SAMPLE.glob("*/checkpoint.pt")
    [again] = json_lines(cli("measure", path, "--measures", "entropy", "--json"))
    stored = json.loads(path.with_name("record.json").read_text())
    assert again["test"] == pytest.approx(stored["test"], rel=1e-4) and again["hparams"] == stored["hparams"]


def test_a_zoo_folder_goes_on(cli):
    shutil.copytree(SAMPLE, "results")
    [status] = json_lines(cli("zoo", "status", "--json"))
    assert [status[state] for state in ("done", "failed", "pending")] == [1, 1, 1]
    Path("grid.toml").write_text((SAMPLE / "grid.toml").read_text().replace('"v_minimality_minus", ', ""))
    result = cli("zoo", "train", "--grid", "grid.toml", status=1)
    assert "1 to do" in result.stderr and "going on from epoch 1" in result.stderr and "2 done" in result.stdout
    [path] = SAMPLE.glob("*/record.json")
    assert (Path("results") / path.relative_to(SAMPLE)).read_text() == path.read_text()


def test_a_zoo_takes_a_mended_measure_again_and_keeps_the_stored_value_beside_it(cli):
    shutil.copytree(SAMPLE, "results")
    assert "2 done" in cli("zoo", "train", "--grid", SAMPLE / "grid.toml", status=1).stdout
    [path] = SAMPLE.glob("*/record.json")
    [kept] = Path("results", path.parent.name).glob("record.*.json")
    assert is_within(json.loads(path.read_text()), json.loads(kept.read_text()))
    before, after = Record.load(path), Record.load(kept.with_name("record.json"))
    assert [record.measures.pop("v_minimality_minus").settings["version"] for record in (before, after)] == [1, 2]
    assert (after.run, after.test, after.measures) == (before.run, before.test, before.measures)


def test_a_zoo_record_gains_its_test_answers_with_a_new_measure(cli):
    shutil.copytree(SAMPLE, "results")
    Path("grid.toml").write_text((SAMPLE / "grid.toml").read_text().replace('"entropy"', '"entropy", "path_norm"'))
    cli("zoo", "train", "--grid", "grid.toml", status=1)
    [path] = SAMPLE.glob("*/record.json")
    before, after = Record.load(path), Record.load(Path("results") / path.relative_to(SAMPLE))
    assert after.test == before.test and after.measures["entropy"] == before.measures["entropy"]
    assert after.test_answers.by_example().mean() == pytest.approx(before.test.accuracy)


def test_a_card_still_describes_its_checkpoint(cli):
    checkpoint = SAMPLES / "results-2/trained.pt"
    [again] = json_lines(cli("measure", checkpoint, "--train-size", 100, "--measures", "entropy", "--json"))
    stored = Record.load(next(SAMPLES.glob("results-2/records/trained-*.json")))
    assert again["test"] == pytest.approx(vars(stored.test), rel=1e-4) and again["hparams"]["steps"] == 100


def dib_grid():
    Path("dib.toml").write_text((ZOO / "dib.toml").read_text().partition("[sweep]")[0])
    return "dib.toml"


def assert_same_weights(first, second):
    weights = [torch.load(folder / "checkpoint.pt", weights_only=True)["state_dict"] for folder in (first, second)]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("has_weights", [True, False])
def test_finished_runs_stay_done_with_their_values(cli, has_weights):
    shutil.copytree(ZOO, "results", ignore=None if has_weights else shutil.ignore_patterns("*.pt"))
    [status] = json_lines(cli("zoo", "status", "--json"))
    assert (status["done"], status["pending"]) == (3, 1)
    for grid in (ZOO / "finished.toml", dib_grid()):
        assert "1 done" in cli("zoo", "train", "--grid", grid).stdout
    assert len(list(Path("results").glob("*/"))) == 4
    for path in ZOO.rglob("record.json"):
        # A measure whose formula was mended is taken again, and the earlier record is kept beside the new one.
        now = [Record.load(file) for file in ("results" / path.parent.relative_to(ZOO)).glob("record*.json")]
        assert Record.load(path).measures in [record.measures for record in now]


def test_an_unfinished_run_goes_on_to_the_weights_of_an_undisturbed_one(cli):
    shutil.copytree(ZOO, "results")
    assert "going on from epoch 1" in cli("zoo", "train", "--grid", ZOO / "unfinished.toml").stderr
    [run] = json_lines(cli("zoo", "train", "--grid", ZOO / "unfinished.toml", "--out", "anew", "--json"))
    assert_same_weights(Path("results", run["id"]), Path("anew", run["id"]))


def test_a_new_dib_run_is_the_stored_one_of_revision_2_and_never_pools_with_revision_1(cli):
    stored = {Record.load(path).hparams["dib_revision"]: path for path in ZOO.glob("*/record.json") if is_dib(path)}
    shutil.copytree(stored[1].parent, Path("results", stored[1].parent.name))
    [run] = json_lines(cli("zoo", "train", "--grid", dib_grid(), "--json"))
    assert run["id"] == stored[2].parent.name and run["hparams"] == Record.load(stored[2]).hparams
    again = Record.load(Path("results", run["id"], "record.json"))
    losses = {revision: Record.load(path).train.loss for revision, path in stored.items()}
    assert abs(again.train.loss - losses[2]) < abs(losses[1] - losses[2]) / 5
    cli("zoo", "summary", "results", "--by", "beta", "--out", "means.csv")
    assert [line.split(",")[1:3] for line in Path("means.csv").read_text().split()[1:]] == [["1", "1"], ["2", "1"]]


def is_dib(path):
    return Record.load(path).hparams["regularizer"] == "dib"


def test_a_zoo_of_images_and_of_a_table_keeps_its_values_and_gains_a_measure(cli):
    shutil.copytree(SAMPLES / "zoo-3", ".", dirs_exist_ok=True)
    before = {path: Record.load(path) for path in Path().glob("*/record.json")}
    [status] = json_lines(cli("zoo", "status", ".", "--json"))
    assert (len(before), status["done"], status["pending"]) == (2, 2, 2)
    assert "2 runs, 0 to do" in cli("zoo", "train", "--grid", "finished.toml", "--out", ".").stderr
    Path("wider.toml").write_text(Path("finished.toml").read_text().replace('"entropy"', '"entropy", "nc1"'))
    assert "2 done" in cli("zoo", "train", "--grid", "wider.toml", "--out", ".").stdout
    for path, stored in before.items():
        now = Record.load(path)
        assert now.measures.pop("nc1").value is not None
        assert (now.measures, now.train, now.test, now.run) == (stored.measures, stored.train, stored.test, stored.run)
    assert set(Path().glob("*/record*.json")) == set(before)


def test_unfinished_runs_on_images_and_on_a_table_go_on_to_the_weights_of_undisturbed_ones(cli):
    shutil.copytree(SAMPLES / "zoo-3", ".", dirs_exist_ok=True)
    assert cli("zoo", "train", "--grid", "unfinished.toml", "--out", ".").stderr.count("going on from epoch 1") == 2
    runs = json_lines(cli("zoo", "train", "--grid", "unfinished.toml", "--out", "anew", "--no-measure", "--json"))
    assert len(runs) == 2
    for run in runs:
        assert_same_weights(Path(run["id"]), Path("anew", run["id"]))


@pytest.mark.parametrize("grid", ["finished.toml", "unfinished.toml"])
def test_a_zoo_still_notices_a_changed_cell_in_its_table(cli, grid):
    shutil.copytree(SAMPLES / "zoo-3", ".", dirs_exist_ok=True)
    header, first, *rest = Path("animals.csv").read_text().splitlines()
    Path("animals.csv").write_text("\n".join([header, "9," + first.partition(",")[2], *rest]))
    assert "another --out" in cli("zoo", "train", "--grid", grid, "--out", ".", status=1).stderr


@pytest.mark.parametrize("name", ["trained", "untrained"])
def test_a_card_of_a_table_gives_its_record_again_and_the_stored_values_stay(cli, name):
    shutil.copytree(SAMPLES / "results-3", ".", dirs_exist_ok=True)
    [path] = Path("records").glob(f"{name}-*.json")
    stored = Record.load(path)
    options = "--trust-code", "--measures", "entropy,path_norm", "--json"
    [anew] = json_lines(cli("measure", f"{name}.pt", *options, "--out", "anew"))
    assert anew["train"] == pytest.approx(vars(stored.train), rel=1e-4)
    assert anew["test"] == pytest.approx(vars(stored.test), rel=1e-4)
    assert anew["hparams"]["steps"] == stored.hparams["steps"]
    assert [note["code"] for note in anew["notes"]] == [note.code for note in stored.notes]
    for measure in ("entropy", "path_norm"):
        assert anew["measures"][measure]["value"] == pytest.approx(stored.measures[measure].value, rel=1e-4)
    cli("measure", f"{name}.pt", *options, "--out", "records")
    assert stored.measures in [Record.load(file).measures for file in Path("records").glob("*.json")]


def test_records_with_notes_and_self_checks_rank(cli):
    best, worst = json_lines(cli("rank", SAMPLES / "results-3/records", "--json"))
    assert (best["checkpoint"], best["stand_in_accuracy"]) == ("trained.pt", pytest.approx(0.8167, abs=1e-4))
    assert "near_chance" in [note["code"] for note in worst["notes"]]
