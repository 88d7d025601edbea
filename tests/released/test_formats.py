"""Files as format 1 stores them. The samples are never rewritten: a new format gets new ones."""

import json
import shutil
from pathlib import Path

import pytest

from tests.made import is_within, json_lines
from vprobe import Record

SAMPLE = Path(__file__).parents[1] / "samples/zoo-1"


def test_a_record_opens_whole():
    [path] = SAMPLE.glob("*/record.json")
    assert is_within(json.loads(path.read_text()), json.loads(Record.load(path).to_json()))


def test_a_checkpoint_gives_its_record_again(cli):
    [path] = SAMPLE.glob("*/checkpoint.pt")
    [again] = json_lines(cli("measure", path, "--measures", "entropy", "--json"))
    stored = json.loads(path.with_name("record.json").read_text())
    assert again["test"] == pytest.approx(stored["test"], rel=1e-4) and again["hparams"] == stored["hparams"]


def test_a_zoo_folder_goes_on(cli):
    shutil.copytree(SAMPLE, "results")
    [status] = json_lines(cli("zoo", "status", "--json"))
    assert [status[state] for state in ("done", "failed", "pending")] == [1, 1, 1]
    result = cli("zoo", "train", "--grid", SAMPLE / "grid.toml", status=1)
    assert "1 to do" in result.stderr and "going on from epoch 1" in result.stderr and "2 done" in result.stdout


def test_a_zoo_record_gains_its_test_answers_with_a_new_measure(cli):
    shutil.copytree(SAMPLE, "results")
    Path("grid.toml").write_text((SAMPLE / "grid.toml").read_text().replace('"entropy"', '"entropy", "path_norm"'))
    cli("zoo", "train", "--grid", "grid.toml", status=1)
    [path] = SAMPLE.glob("*/record.json")
    before, after = Record.load(path), Record.load(Path("results") / path.relative_to(SAMPLE))
    assert after.test == before.test and after.measures["entropy"] == before.measures["entropy"]
    assert after.test_answers.by_example().mean() == pytest.approx(before.test.accuracy)
