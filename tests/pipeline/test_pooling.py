"""Each model counts once, and values that cannot be compared are not pooled."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vprobe
from tests.made import blobs, json_lines, record, small_mlp
from tests.pipeline import project


def test_files_of_one_name_in_two_folders_are_two_models(cli, measure, monkeypatch):
    for name in "ab":
        shutil.copytree(".", f"../{Path.cwd().name}-{name}", ignore=shutil.ignore_patterns("results"))
    home = Path.cwd()
    for name in "ab":
        monkeypatch.chdir(f"{home}-{name}")
        shutil.copy(f"ck/{name}.pt", "best.pt")
        measure("--out", home / "results", of="best.pt")
    assert len(vprobe.rank(home / "results", "entropy")) == 2


def test_different_test_sets_are_pointed_out():
    records = [vprobe.measure(small_mlp(), blobs(), blobs(seed=seed), "entropy") for seed in (1, 2)]
    assert any("2 different test sets" in note for note in vprobe.correlate(records).overall.notes)


def test_stored_embeddings_count_once_beside_their_released_record(cli):
    project.write_data()
    [new] = json_lines(cli("measure", "d.npz", "--measures", "rankme", "--json"))
    Path("results/old.json").write_text(json.dumps({k: v for k, v in new.items() if k not in ("identity", "origin")}))
    assert len(json_lines(cli("rank", "results", "--by", "rankme", "--json"))) == 1


def test_one_data_set_by_two_paths_counts_each_model_once(cli, measure):
    shutil.copy("d.npz", "copy.npz")
    measure(of="ck")
    measure(of="ck", data="copy.npz", measures="gap_score")
    result = vprobe.correlate("results")
    assert result.table.n.to_dict() == {"entropy": 3, "gap_score": 3} and len(result.overall.models) == 3
    assert not any("data sets" in note for note in result.overall.notes)


def test_different_training_sets_are_pointed_out_unless_a_hyperparameter_says_so(cli, measure):
    measure("--train-size", 30)
    measure(of="ck/b.pt")
    assert "different training data" in cli("rank", "results", "--by", "entropy").stderr
    assert "2 different data sets" in cli("correlate", "results").stderr

    def notes(sizes, seeds, named):
        sets = [blobs(size, seed=seed) for size, seed in zip(sizes, seeds, strict=True)]
        hparams = [{"n": len(y)} if named else {} for _, y in sets]
        records = [
            vprobe.measure(small_mlp(), s, blobs(), "entropy", hparams=h) for s, h in zip(sets, hparams, strict=True)
        ]
        return any("data sets" in note for note in vprobe.correlate(records).overall.notes)

    assert [notes((30, 60), (0, 0), False), notes((30, 60), (0, 0), True), notes((30, 30), (0, 1), True)] == [1, 0, 1]


def test_a_plugins_direction_reaches_rank_correlate_and_the_model_table(cli, measure):
    Path("p.py").write_text(
        "import vprobe\n@vprobe.register_measure(larger_is_better=True)\n"
        "def good(subject): return -subject.losses.mean()\n"
        "@vprobe.register_measure\ndef bad(subject): return subject.losses.mean()"
    )
    measure("--plugin", "p.py", of="ck", measures="good,bad")
    cli("correlate", "results", "--models", "models.csv")
    for source in ("results", "models.csv"):
        table = vprobe.correlate(source).table
        assert list(table.index) == ["good", "bad"] and table.tau_loglik["good"] == table.tau_loglik["bad"] != 0
        good, bad = ([entry.checkpoint for entry in vprobe.rank(source, by)] for by in ("good", "bad"))
        assert good == bad


def test_auto_precision_on_two_machines_gives_one_column(monkeypatch):
    records = []
    for index in range(2):
        monkeypatch.setattr("vprobe.runtime.hardware.has_bfloat16", lambda _, index=index: bool(index))
        [estimate] = vprobe.measure(None, blobs(30), measures="v_minimality_minus").measures.values()
        records.append(record(index, 0.1, {"v": estimate}))
    assert list(vprobe.correlate(records).table.index) == ["v"]


@pytest.mark.parametrize("repeats", [3, 30])
def test_ties_follow_welchs_t_test(repeats):
    from scipy.stats import ttest_ind

    samples = np.random.default_rng(0).normal(
        np.arange(12)[:, None] / 8, np.linspace(0.5, 2, 12)[:, None], (12, repeats)
    )
    ranked = vprobe.rank([record(i, 0.1, {"m": vprobe.Estimate.mean_of(row)}) for i, row in enumerate(samples)], "m")
    rows = samples[samples.mean(1).argsort()]
    for entry, own in zip(ranked, rows, strict=True):
        chances = [ttest_ind(own, other, equal_var=False).pvalue for other in rows]
        assert entry.tied_with == [place for place, p in enumerate(chances, 1) if p > 0.05 / 66 and place != entry.rank]
