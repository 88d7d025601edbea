"""A value never outlives its cause."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import vprobe
from tests.made import SAMPLES, blobs, json_lines
from tests.pipeline import project
from vprobe.data.loading import load_data
from vprobe.measures import registry
from vprobe.models.architectures import build
from vprobe.notes import Caution

CONFIGURED = """import torch
class Act(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.options = {"function": getattr(torch, open("act.txt").read().lower())}
    def forward(self, x): return self.options["function"](x)
"""


def values(records):
    return [(r["train"], r["test"], {name: e["value"] for name, e in r["measures"].items()}) for r in records]


def test_only_a_files_present_weights_count_and_the_old_record_is_named(cli, measure):
    measure(of="ck", measures="gap_score")
    project.train("a", 9)
    assert [entry["checkpoint"] for entry in json_lines(cli("rank", "results", "--json"))].count("ck/a.pt") == 0
    [new] = measure(measures="gap_score")
    shutil.rmtree("ck")
    result = cli("rank", "results", "--json")
    [entry] = [entry for entry in json_lines(result) if entry["checkpoint"] == "ck/a.pt"]
    assert entry["value"] == new["measures"]["gap_score"]["value"]
    assert "is replaced" in result.stderr and len(list(Path("results").iterdir())) == 4


def test_a_released_record_of_overwritten_weights_is_left_out_too(cli):
    shutil.copytree(SAMPLES / "results-1", ".", dirs_exist_ok=True)
    [new] = json_lines(cli("measure", "resnet.pt", "--data", "digits", "--measures", "none", "--json"))
    [old] = Path("records").glob("resnet-*")
    old.rename(f"records/resnet-{new['origin']['place'][:6]}-0000000000.json")
    assert len(vprobe.rank("records")) == 5
    shutil.copy("mlp.pt", "resnet.pt")
    with pytest.warns(Caution, match="resnet.pt holds other weights now"):
        assert len(vprobe.rank("records")) == 4


@pytest.mark.parametrize(
    ("blocks", "file", "mended"),
    [
        ("from torch.nn import Tanh as Act", "blocks.py", "from torch.nn import ReLU as Act"),
        ("def Act():\n import deep\n return deep.Act()", "deep.py", "from torch.nn import ReLU as Act"),
        ("import importlib\nAct = importlib.import_module('deep').Act", "deep.py", "from torch.nn import ReLU as Act"),
        ("import torch\ndef Act(): return getattr(torch.nn, open('act.txt').read())()", "act.txt", "ReLU"),
        (CONFIGURED, "act.txt", "ReLU"),
    ],
)
def test_mending_anything_behind_the_model_replaces_its_values(cli, measure, blocks, file, mended):
    right = measure("--out", "right")
    Path("deep.py").write_text("from torch.nn import Tanh as Act")
    Path("act.txt").write_text("Tanh")
    Path("blocks.py").write_text(blocks)
    assert values(measure(measures="entropy,gap_score"))[0][:2] != values(right)[0][:2]
    Path(file).write_text(mended)
    assert "code has changed" in cli("rank", "results").stderr or file == "act.txt"
    assert values(measure()) == values(right)
    assert "no record has the measure 'gap_score'. They hold entropy" in cli("rank", "results", status=1).stderr


def test_mending_what_a_plugin_runs_replaces_its_value(cli, measure):
    Path("p.py").write_text(
        "import vprobe, helper\n@vprobe.register_measure\ndef mine(subject): return helper.number()"
    )
    for number in (1, 2):
        Path("helper.py").write_text(f"def number(): return {number}")
        assert measure("--plugin", "p.py", measures="mine")[0]["measures"]["mine"]["value"] == number
    [entry] = json_lines(cli("rank", "results", "--by", "mine", "--json"))
    assert (entry["measure"], entry["value"]) == ("mine", 2)
    assert {vprobe.Record.load(path).measures["mine"].value for path in Path("results").iterdir()} == {1, 2}


def test_a_plugin_that_now_fails_has_no_value_and_its_old_one_is_set_aside_once(cli, measure):
    line = "measure", "ck/a.pt", "--data", "d.npz", *project.MODEL, "--plugin", "p.py", "--measures", "mine"
    for result, status in (("1", 0), ("1 / 0", 1), ("1 / 0", 1)):
        Path("p.py").write_text(f"import vprobe\n@vprobe.register_measure\ndef mine(subject): return {result}")
        cli(*line, status=status)
    assert "ZeroDivisionError" in cli("rank", "results", "--by", "mine", status=1).stderr
    assert len(list(Path("results").iterdir())) == 2


def test_results_copied_beside_other_weights_of_the_same_name_still_count(cli, measure, monkeypatch):
    measure(of="ck")
    shutil.copytree("results", "other/results")
    shutil.copytree("ck", "other/ck")
    shutil.copy("ck/b.pt", "other/ck/a.pt")
    monkeypatch.chdir("other")
    result = cli("rank", "results", "--by", "entropy", "--json")
    assert len(json_lines(result)) == 3 and "has been moved" in result.stderr


def test_a_repointed_link_and_moved_results_show_only_present_weights(cli, measure):
    for name in "ab":
        Path("last.pt").unlink(missing_ok=True)
        Path("last.pt").symlink_to(f"ck/{name}.pt")
        [newest] = measure(of="last.pt")
    measure(of="ck/c.pt")
    shutil.move("results", "old/results")
    project.train("c", 9)
    [entry] = json_lines(cli("rank", "old", "--by", "entropy", "--json"))
    assert entry["value"] == newest["measures"]["entropy"]["value"]


def test_a_hyperparameter_that_shapes_the_model_is_part_of_it_and_no_other_is(cli):
    torch.manual_seed(0)
    torch.save(build("mlp", 10, (1, 8, 8), width=16, z_dim=8).state_dict(), "m.pt")
    line = "measure", "m.pt", "--arch", "mlp", "--data", "digits", "--train-size", 60, "--normalize", "half"
    line += "--measures", "v_minimality_minus", "--json"
    found = []
    for text in ("lr: 1", "lr: 2", "dropout: 0.3"):
        Path("hparams.yaml").write_text(text)
        found += [record["measures"]["v_minimality_minus"] for record in json_lines(cli(*line))]
    assert found[0] == found[1] and [estimate["details"]["noisy"] for estimate in found] == [False, False, True]


def test_one_changed_row_of_a_dataset_is_noticed(measure):
    code = "import torch\ndef load(): return torch.utils.data.TensorDataset(*torch.load('rows.pt'))"
    Path("rows.py").write_text(code)
    (x, y), found = blobs(300), []
    for _ in range(2):
        torch.save((x, y), "rows.pt")
        found += values(measure(data="rows.py:load"))
        x[1] = 0
    assert found[0] != found[1]


def test_one_changed_file_of_a_large_folder_is_noticed(tmp_path):
    for index in range(4200):
        (folder := tmp_path / str(index % 2)).mkdir(exist_ok=True)
        Image.new("L", (1, 1)).save(folder / f"{index:04}.bmp")
    before = load_data(str(tmp_path)).fingerprint
    Image.new("L", (1, 1), 9).save(tmp_path / "0/0002.bmp")
    assert load_data(str(tmp_path)).fingerprint != before


WAITS = """import time, vprobe
from pathlib import Path
def meet(subject, own):
    Path(own).touch()
    for _ in range(6000):
        if Path("first").exists() and Path("second").exists(): return 1
        time.sleep(0.02)
vprobe.register_measure("first")(lambda subject: meet(subject, "first"))
vprobe.register_measure("second")(lambda subject: meet(subject, "second"))
"""


def test_two_processes_at_once_keep_both_values(measure):
    Path("p.py").write_text(WAITS)
    line = [sys.executable, "-m", "vprobe", "measure", "ck/a.pt", "--data", "d.npz", *project.MODEL, "--plugin", "p.py"]
    processes = [subprocess.Popen([*line, "--measures", name]) for name in ("first", "second")]
    assert [process.wait() for process in processes] == [0, 0]
    [path] = Path("results").glob("*.json")
    assert json.loads(path.read_text())["measures"].keys() == {"first", "second"}


def test_a_mended_formula_is_measured_again_and_never_pooled(measure, monkeypatch):
    measure(of="ck")
    monkeypatch.setitem(registry._measures, "entropy", replace(*registry.requested("entropy"), version=7))
    [again] = measure()
    assert again["measures"]["entropy"]["settings"]["version"] == 7
    assert sorted(vprobe.correlate("results").table.n) == [1, 3]


def test_an_out_that_cannot_be_written_is_found_before_any_work(measure, cli):
    Path("taken").write_text("")
    message = cli("measure", "missing.pt", "--data", "d.npz", "--out", "taken/results", status=1).stderr
    assert "nothing can be written there" in message and "missing.pt" not in message


def test_a_cut_record_of_other_settings_is_set_aside(measure, cli):
    measure("--set", "gap_score.examples=20", measures="gap_score")
    [path] = Path("results").glob("*.json")
    path.write_text(path.read_text()[:200])
    measure(measures="gap_score")
    assert len(vprobe.rank("results")) == 1 and path.with_suffix(".damaged").exists()


INSTALLED = """import torch
class Act(torch.nn.Module):
    def forward(self, x): return torch.{}(x)
"""


def test_a_package_that_is_installed_anew_gives_what_a_cold_cache_does(measure, monkeypatch):
    package = Path("env/site-packages/mylib.py")
    package.parent.mkdir(parents=True)
    Path("blocks.py").write_text("from mylib import Act")
    monkeypatch.setenv("PYTHONPATH", str(package.parent.resolve()), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    script = f"""import vprobe, sys
flags = {{"model": "{project.MODEL[1]}", "scaler": "none"}}
[record] = vprobe.measure_files("ck/a.pt", "d.npz", flags, measures="entropy", out=sys.argv[1])
print(record.metrics(), vprobe.rank("ck/a.pt", train="d.npz", flags=flags)[0].score)
print(len(vprobe.rank(sys.argv[1], "entropy")))
"""

    def results(function, place):
        package.write_text(INSTALLED.format(function))
        monkeypatch.setenv("VPROBE_CACHE_DIR", f"{place}-cache")
        return subprocess.run([sys.executable, "-c", script, place], capture_output=True, check=True).stdout

    assert results("neg", "warm") != results("relu", "warm") == results("relu", "cold")
    assert len(list(Path("warm").glob("*.json"))) == 2


def test_rows_that_are_added_beyond_the_training_size_are_offered_at_once(cli, measure):
    arrays = dict(np.load("d.npz"))
    line = "ck/a.pt", "--data", "d.npz", *project.MODEL, "--train-size", 30
    for rows in (30, 45):
        np.savez("d.npz", **{name: array[:rows] if "train" in name else array for name, array in arrays.items()})
        shown, [stored] = cli("rank", *line).stdout, measure("--train-size", 30)
        assert ("15 real examples were not trained on" in shown) == (rows == 45)
        assert stored["data"]["left_over"] == rows - 30


def test_an_id_that_float32_cannot_tell_from_another_is_noticed(cli):
    Path("load.py").write_text("import joblib\ndef load(path): return joblib.load(path)")
    table = pd.DataFrame({"shop": 2**61 + np.arange(2000) % 2, "label": np.arange(2000) % 2})
    joblib.dump(make_pipeline(OneHotEncoder(), LogisticRegression()).fit(table[["shop"]], table.label), "m.joblib")
    for wrong in (0, 1):
        table.loc[0, "shop"] += wrong
        table.to_csv("t.csv", index=False)
        [found] = vprobe.measure_files("m.joblib", "t.csv", {"model": "load.py:load"}, measures=[])
        assert found.train.accuracy == 1 - wrong / 2000
