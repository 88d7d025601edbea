"""A run's records do not depend on the order of its checkpoints, on the workers, or on which are given."""

import shutil
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import vprobe
from tests.made import fitted, pictures
from vprobe.inputs.preprocess import NORMALIZATIONS, Preprocess
from vprobe.models.architectures import build

EPOCHS = (0, 2, 10, 40, 150)
RUNS = {"a": "imagenet", "b": "half"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs of one network in one folder, with different normalizations. Their labels can only be memorized."""
    folder = tmp_path_factory.mktemp("runs")
    torch.manual_seed(0)
    images, labels = pictures(150)[0], torch.randperm(150) % 3
    np.savez(folder / "data.npz", x_train=images, y_train=labels)
    for run, normalization in RUNS.items():
        x = Preprocess().normalized(NORMALIZATIONS[normalization]).normalize(images)
        model = build("resnet8", 3, width=4)
        for epoch, steps in zip(EPOCHS, np.diff([0, *EPOCHS]), strict=True):
            torch.save(fitted(model.train(), x, labels, steps).state_dict(), folder / f"{run}-epoch{epoch}.pt")
    return folder


def measured(folder, names, workers=1, **flags):
    """Records by name, without what tells the time, and the errors."""
    errors = []
    with tempfile.TemporaryDirectory() as out:
        options = {"measures": "gap_score", "out": out, "workers": workers, "on_error": errors.append}
        records = vprobe.measure_files([folder / name for name in names], folder / "data.npz", flags, **options)
    found = {}
    for record in records:
        estimate = replace(record.measures["gap_score"], seconds=0)
        found[record.checkpoint.path] = record.identity, record.data, record.train, estimate
    return found, errors


NAMES = [f"{run}-epoch{epoch}.pt" for run in RUNS for epoch in EPOCHS]


@pytest.fixture(scope="module")
def truth(runs):
    """The records with each run's real normalization given."""
    found = {}
    for run, normalization in RUNS.items():
        found |= measured(runs, [name for name in NAMES if name.startswith(run)], normalize=normalization)[0]
    assert len(found) == len(NAMES)
    return found


@settings(max_examples=6)
@given(names=st.permutations(NAMES), workers=st.just(1))
@example(names=NAMES[::-1], workers=2)
def test_any_order_gives_the_true_records(runs, truth, names, workers):
    assert measured(runs, names, workers) == (truth, [])


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_alone_is_right_or_refused_with_a_flag(runs, truth, name):
    found, errors = measured(runs, [name])
    assert (
        found.items() <= truth.items() if found else any(flag in str(errors[0]) for flag in ("--normalize", "--arch"))
    )
    assert found or not name.endswith("150.pt")


def test_two_runs_under_one_name_keep_their_own_normalizations_and_best_joins_its_run(runs, tmp_path):
    for old, new in {"a-epoch150": "epoch1", "b-epoch150": "epoch2", "b-epoch0": "best"}.items():
        shutil.copy(runs / f"{old}.pt", tmp_path / f"{new}.pt")
    means = [plan.preprocessing.mean for plan in vprobe.resolve(tmp_path, runs / "data.npz")]
    assert means == [NORMALIZATIONS[name][0] for name in ("half", "imagenet", "half")]


def test_a_member_with_a_normalization_on_no_list_is_refused_alone(runs, tmp_path):
    torch.manual_seed(0)
    data = np.load(runs / "data.npz")
    x, y = (torch.tensor(data["x_train"]) / 255 - 0.3) / 0.7, torch.tensor(data["y_train"])
    torch.save(fitted(build("resnet8", 3, width=4), x, y, 150).state_dict(), tmp_path / "epoch1.pt")
    shutil.copy(runs / "b-epoch150.pt", tmp_path / "epoch2.pt")
    errors = []
    [plan] = vprobe.resolve(tmp_path, runs / "data.npz", on_error=errors.append)
    [error] = map(str, errors)
    assert plan.name.endswith("epoch2.pt") and "epoch1.pt" in error and "--normalize" in error
