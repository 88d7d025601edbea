"""Whatever happened in a folder before, its records say what a fresh folder's do."""

import json
import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import vprobe
from tests.pipeline import project
from vprobe.cli import main

NAMES = st.sampled_from("abc")


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.before, self.root = (Path.cwd(), sys.path[:]), Path(tempfile.mkdtemp())
        self.enter(tempfile.mkdtemp(dir=self.root))
        project.create()
        self.options, self.values_seen = {}, set()
        self.measure()

    def teardown(self):
        self.enter(self.before[0])
        shutil.rmtree(self.root)

    def enter(self, folder):
        """As a new process would, with nothing imported from the last folder."""
        os.chdir(folder)
        sys.path[:] = self.before[1]
        sys.modules.pop("blocks", None)

    def command(self, out, measures="gap_score,entropy"):
        options = [str(part) for pair in self.options.items() for part in pair]
        line = ["measure", "ck", "--data", "d.npz", *project.MODEL, "--measures", measures, "--out", out, *options]
        return CliRunner().invoke(main, line, catch_exceptions=False).exit_code

    @rule(name=NAMES, seed=st.integers(3, 5))
    def retrain(self, name, seed):
        project.train(name, seed + 3 * "abc".index(name))

    @rule(activation=st.sampled_from(["ReLU", "Tanh", "GELU"]))
    def edit_code(self, activation):
        project.write_code(activation)

    @rule(seed=st.integers(0, 2))
    def change_data(self, seed):
        project.write_data(seed)

    @rule(option=st.sampled_from([("--train-size", 30), ("--seed", 1), ("--set", "gap_score.examples=20")]))
    def toggle(self, option):
        if self.options.pop(option[0], None) is None:
            self.options.update([option])

    @rule(writes=st.integers(0, 6))
    def kill_while_measuring(self, writes):
        with patch("os.fsync", side_effect=[None] * writes + [KeyboardInterrupt] * 99):
            self.command("results")

    @rule(backwards=st.booleans())
    def copy_everything(self, backwards):
        """File times are lost, and the copy becomes the working folder."""
        copy = Path(tempfile.mkdtemp(dir=self.root))
        for file in sorted((file for file in Path().rglob("*") if file.is_file()), reverse=backwards):
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy / file)
        self.enter(copy)

    @rule()
    def measure(self):
        fresh = tempfile.mkdtemp(dir=self.root)
        assert self.command("results") == self.command(fresh) == 0
        with warnings.catch_warnings(action="ignore"):
            for by in ("gap_score", "entropy"):
                assert ranking("results", by) == ranking(fresh, by)
            expected, found = (vprobe.correlate(folder).to_dict() for folder in (fresh, "results"))
            titles = {by: vprobe.rank("results", by)[0].measure for by in expected["measures"]}
        assert found["models"] == expected["models"] == 3
        for name, scores in expected["measures"].items():
            for key in ("n", "tau_accuracy", "tau_loglik", "regret"):
                assert found["measures"][titles[name]][key] == scores[key]

    @invariant()
    def no_value_is_ever_lost(self):
        records = (json.loads(path.read_text()) for path in Path("results").glob("*.json"))
        values = {(name, found["value"]) for record in records for name, found in record["measures"].items()}
        assert self.values_seen <= values
        self.values_seen = values


def ranking(folder, by):
    return [(entry.checkpoint, entry.train_accuracy, entry.value, entry.tied_with) for entry in vprobe.rank(folder, by)]


TestFolder = pytest.mark.slow(Folder.TestCase)
TestFolder.settings = settings(max_examples=4, stateful_step_count=20)
