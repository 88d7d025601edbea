"""The first stored records: they open, and their values come again. The samples are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import vprobe
from tests.made import SAMPLES, as_tensor, blobs, is_within, json_lines, small_mlp

SAMPLE = SAMPLES / "results-1"
DIGITS = "--data", "digits", "--train-size", 200
MODELS = {
    "mlp": ("--model", "nets.py:mlp", "--normalize", "half"),
    # Its record was made with this normalization, a wrong guess.
    "gaussian": ("--model", "nets.py:gaussian", "--normalize", "fashion-mnist"),
    "resnet": (),
}


def computed_today(stored):
    return {name: old for name, old in stored["measures"].items() if name not in ("gap_score", "v_information_lost")}


def assert_alike(found, stored):
    """Searches and probes magnify rounding, which differs between machines, so they agree within their errors."""
    assert found["train"] == pytest.approx(stored["train"], rel=1e-3)
    assert found["test"] == pytest.approx(stored["test"], rel=1e-3)
    for name, old in computed_today(stored).items():
        searched = name.startswith(("v_m", "v_d", "v_s", "sharpness", "pac_bayes"))
        slack = 0.05 * abs(old["value"] or 0) + 3 * (old["stderr"] or 0) if searched else 0
        assert found["measures"][name]["value"] == pytest.approx(old["value"], rel=2e-3, abs=slack + 1e-9), name


@pytest.mark.parametrize("name", MODELS)
def test_values_are_unchanged_and_old_records_join_new_ones(cli, without_bfloat16, name):
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True)
    [path] = Path("records").glob(f"{name}-*.json")
    before = vprobe.correlate("records").table
    stored = json.loads(path.read_text())
    options = (
        *DIGITS,
        "--measures",
        ",".join(computed_today(stored)),
        "--probe-width",
        8,
    )
    [found] = json_lines(cli("measure", f"{name}.pt", *MODELS[name], *options, "--out", "records", "--json"))
    assert_alike(found, stored)
    assert is_within(stored["data"], found["data"]) and json.loads(path.read_text()) == stored
    assert vprobe.correlate("records").table.n["entropy"] == before.n["entropy"]


def test_no_normalization_is_guessed_where_larger_inputs_have_a_lower_loss(cli):
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True)
    line = "measure", "gaussian.pt", "--model", "nets.py:gaussian", *DIGITS, "--measures", "entropy"
    assert "Give --normalize," in cli(*line, status=1).stderr


@pytest.mark.slow
def test_resnet_20_has_its_values(cli, shared):
    checkpoint = shared / "checkpoints/resnet20-12fca82f.th"
    options = "--data", shared / "cifar10", "--quick", "--json"
    [found] = json_lines(cli("measure", checkpoint, *options))
    assert_alike(found, json.loads((SAMPLES / "resnet20-quick-1.json").read_text()))


def test_old_records_open_whole_and_rank_and_correlate_as_they_did():
    for path in (SAMPLE / "records").iterdir():
        assert is_within(json.loads(path.read_text()), json.loads(vprobe.Record.load(path).to_json()))
    expected = json.loads((SAMPLE / "statistics.json").read_text())
    for by, order in expected["ranks"].items():
        assert [entry.checkpoint for entry in vprobe.rank(SAMPLE / "records", by)] == order
    taus = vprobe.correlate(SAMPLE / "records").table.tau_accuracy.dropna()
    assert taus.to_dict() == pytest.approx(expected["taus"])


def test_the_two_formulas_of_gap_score_are_never_pooled(cli):
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True)
    options = (
        *DIGITS,
        "--measures",
        "gap_score",
        "--stand-ins",
        "swap",
        "--out",
        "records",
    )
    cli("measure", "mlp.pt", *MODELS["mlp"], *options)
    counts = vprobe.correlate("records", measures="gap_score").table.n.to_dict()
    assert counts == {
        "gap_score [examples=5000, stand_ins=alterations, version=0]": len(list((SAMPLE / "records").iterdir())),
        "gap_score [examples=15000, stand_ins=swap, version=5]": 1,
    }


def test_the_probes_options_are_keywords():
    options = {"width": 4, "depth": 1, "protocol": "paper", "epochs": 2, "precision": "float32", "device": "cpu"}
    options |= {"nuisance": "random", "per_class": True}
    (x, y), estimate = blobs(), vprobe.v_minimality(*blobs(), 2, 1, **options)
    assert estimate.settings.items() >= {"hidden": [4], "epochs": 2, "repeats": 2, "per_class": True}.items()
    assert vprobe.v_minimality_many([x], y, 2, 1, **options)[0].value == estimate.value
    assert vprobe.v_sufficiency(x, y, 2, 1, **options).settings["hidden"] == [4]


def test_a_plugin_gets_tensors_and_may_fill_in_its_estimate(own_registry):
    @vprobe.register_measure(quick={"scale": 1.0})
    def largest_logit(subject, generator, *, scale=2.0):
        model, sample = subject.model(), subject.sample(200, generator)
        logits = torch.cat([model(x * 1) for _, x in subject.batches(sample, 7)])
        torch.testing.assert_close(logits, subject.logits[sample])
        torch.testing.assert_close(subject.classifier.logits(as_tensor(subject.train, sample)), logits)
        notes = [vprobe.Note("mine", "made up")]
        return vprobe.Estimate.mean_of(scale * logits.amax(1), details={"examples": len(subject)}, notes=notes)

    found = vprobe.measure(small_mlp(), blobs(), measures="largest_logit").measures["largest_logit"]
    assert found.value == pytest.approx(2 * small_mlp()(blobs()[0]).amax(1).mean().item())
    assert (found.details, found.warnings, found.settings["scale"]) == ({"examples": 120}, ["made up"], 2.0)
