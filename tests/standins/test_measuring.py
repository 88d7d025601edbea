"""gap_score on stand-ins: ours, a user's function, and a ready-made set."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import vprobe
from tests.made import (
    as_tensor,
    blobs,
    fitted,
    image_data,
    json_lines,
    pictures,
    save_folders,
    save_npz,
    small_mlp,
    small_resnet,
)
from tests.text import tiny
from vprobe.groups.grouping import grouping_of
from vprobe.inputs.base import Preparation
from vprobe.inputs.preprocess import Preprocess
from vprobe.records.estimate import Answers
from vprobe.standins.fitting import StandInFitter


def gap_score(model, data, **options):
    return vprobe.measure(model, data, measures="gap_score", **options).measures["gap_score"]


def test_the_value_is_training_accuracy_less_accuracy_on_what_the_preview_shows():
    x, y = blobs(spread=3)
    made, model = vprobe.stand_ins((x, y)).made.examples, small_mlp()
    correct = (model(as_tensor(made, torch.arange(480))).argmax(1) == made.labels).double()
    record = vprobe.measure(model, (x, y), measures="gap_score")
    found = record.measures["gap_score"]
    assert record.metrics()["stand_in_accuracy"] == pytest.approx(correct.mean().item())
    assert found.value == pytest.approx(record.train.accuracy - correct.mean().item())
    assert found.stderr == pytest.approx(correct.view(4, 120).mean(0).std().item() / 120**0.5)
    assert found.settings == {"examples": 15000, "stand_ins": "swap", "version": 5}


@pytest.mark.parametrize(
    "options", [{}, {"settings": {"gap_score": {"examples": 50}}}, {"stand_ins": lambda x, y: 2 * x}]
)
def test_each_answer_names_its_source(options):
    labels = torch.randint(3, (140,), generator=torch.Generator().manual_seed(0))
    x = 20 * torch.eye(6)[labels] + blobs(140)[0].sin()
    model = nn.Linear(6, 3, bias=False)
    model.weight.data = torch.eye(3, 6) * torch.tensor([[1], [-1], [1]])
    answers = gap_score(model, (x, labels), **options).answers
    assert answers.by_example().tolist() == (labels[answers.sources] != 1).tolist()
    assert "settings" in options or answers.sources.tolist() == list(range(140))


def test_answers_to_a_ready_made_set_are_in_its_order():
    model, (x, y) = small_mlp(), blobs(200, spread=3, seed=4)
    assert (
        gap_score(model, blobs(), stand_ins=(x, y)).answers.by_example().tolist() == (model(x).argmax(1) == y).tolist()
    )


def test_source_rows_are_stored_in_under_a_byte_each():
    rows = np.sort(np.random.default_rng(0).choice(50_000, 15_000))
    answers = Answers.of(np.ones(15_000, bool), "inputs", sources=rows)
    assert answers.sources.tolist() == rows.tolist() and len(answers.packed_sources) < 15_000


class StepsPooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.out = nn.Sequential(nn.Linear(12, 96), nn.ReLU()), nn.Linear(96, 3)

    def forward(self, x, mask):
        return self.out((self.steps(x) * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True))


def sequences_of_vectors(count):
    labels, mask = torch.arange(count) % 3, torch.arange(10) < torch.randint(4, 11, (count, 1))
    return {
        "x": (torch.randn(count, 10, 12) + 0.6 * torch.eye(12)[labels, None]) * mask[:, :, None],
        "mask": mask,
    }, labels


class AsFloats(nn.Sequential):
    def forward(self, x):
        assert x.dtype == torch.uint8
        return super().forward(x.flatten(1) / 2 - 1)


def grids_of_counts(count):
    labels = torch.arange(count) % 3
    return {"x": torch.poisson(2 + (torch.arange(25) % 3 == labels[:, None]).float()).view(-1, 5, 5).byte()}, labels


@pytest.mark.parametrize(
    ("make", "network"),
    [
        (sequences_of_vectors, StepsPooled),
        (grids_of_counts, lambda: AsFloats(nn.Linear(25, 64), nn.ReLU(), nn.Linear(64, 3))),
    ],
)
def test_the_gap_is_found_on_sequences_of_vectors_and_on_whole_numbers(make, network):
    torch.manual_seed(0)
    (x, y), test, model = make(300), make(2000), network()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(**x), y).backward()
        optimizer.step()
    record = vprobe.measure(model, (x, y), test, "gap_score")
    gap = record.train.accuracy - record.test.accuracy
    assert gap > 0.15 and record.measures["gap_score"].value == pytest.approx(gap, abs=0.1)


def test_stand_ins_are_made_once_for_the_models_of_one_training_set(cli, monkeypatch):
    sizes, fit = [], StandInFitter.fit
    monkeypatch.setattr(StandInFitter, "fit", lambda own, *given: sizes.append(len(own.pool)) or fit(own, *given))
    cards = {"a": "preprocess: {mean: [0.5], std: [0.5]}", "b": "preprocess: {mean: [0.5], std: [0.2]}"}
    for name, card in (cards | {"c": f"{cards['a']}\ntrain_size: 30"}).items():
        torch.save(small_resnet().state_dict(), f"{name}.pt")
        Path(f"{name}.pt.vprobe.yaml").write_text(card)
    flags = "--data", save_npz("d.npz"), "--arch", "resnet8", "--input-size", 8, "--stand-ins", "band"
    assert len(json_lines(cli("rank", "a.pt", "b.pt", "c.pt", *flags, "--json"))) == 3
    assert sizes == [60, 30]


def test_models_with_other_preprocessing_face_the_same_images():
    train = image_data(*pictures(side=12)).train
    forms = Preprocess(), Preprocess((0.5,), (0.2,), size=8), Preprocess(size=40, crop=0.875, decoding=("bgr",))
    fitters = (StandInFitter(grouping_of(train, Preparation(form), None, [], 0).pool, 0) for form in forms)
    first, *others = (fitter.fit("band", 100).examples.fingerprint for fitter in fitters)
    assert others == [first, first]


def test_models_with_other_tokenizers_face_the_same_sentences():
    seen = {"words": set(), "letters": set()}
    for name, cut in {"words": str.split, "letters": list}.items():

        def tokenize(text, name=name, cut=cut):
            seen[name].add(text)
            return [len(part) % 20 for part in cut(text)]

        gap_score(nn.Sequential(nn.EmbeddingBag(20, 4), nn.Linear(4, 3)), tiny.reviews(), tokenizer=tokenize)
    assert seen["words"] == seen["letters"] and len(seen["words"]) > 4 * len(tiny.reviews())


def test_the_best_epoch_is_chosen_under_wrong_labels():
    (x, y), test = blobs(300, 20, spread=2.0), blobs(3000, 20, spread=2.0, seed=1)
    given = torch.where(torch.arange(300) % 10 < 3, (y + 1 + torch.arange(300) // 10 % 2) % 3, y)
    torch.manual_seed(0)
    model, records = nn.Sequential(nn.Linear(20, 128), nn.ReLU(), nn.Linear(128, 3)), []
    for step in (5, 20, 100, 400):
        records.append(vprobe.measure(fitted(model, x, given, step, 0.003), (x, given), test, "gap_score"))
    accuracies = {f"Sequential no. {place + 1}": record.test.accuracy for place, record in enumerate(records)}
    best = max(accuracies.values())
    assert accuracies[vprobe.rank(records)[0].checkpoint] > best - 0.02 and accuracies["Sequential no. 4"] < best - 0.15


def test_a_ready_made_set_gives_its_own_accuracy():
    model, ready = small_mlp(), blobs(200, spread=3, seed=4)
    found = gap_score(model, blobs(), stand_ins=ready)
    assert found.details["stand_in_accuracy"] == vprobe.measure(model, blobs(), ready, "none").test.accuracy < 0.95
    assert found.settings != gap_score(model, blobs(), stand_ins=blobs(200, seed=5)).settings


def test_a_function_that_changes_nothing_loses_nothing():
    assert gap_score(small_mlp(), blobs(spread=3), stand_ins=lambda x, y: x).value == pytest.approx(0)
    data = tiny.reviews(seed=3)
    found = gap_score(tiny.trained(), data, tokenizer=tiny.tokenizer(), stand_ins=lambda texts, y: texts)
    assert found.value == pytest.approx(0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda x, y: x[:1], "Return inputs of that shape"),
        (lambda x, y: x / 0, "NaN"),
        (lambda x: x, "generator of stand-ins failed"),
        (blobs(size=5), r"holds plain numbers of shape \(5,\)"),
        (blobs(classes=4), "classes that the training data lacks: 3"),
        ("band", "band stand-ins do not suit these inputs"),
        ("swop", "Did you mean 'swap'"),
    ],
)
def test_unusable_stand_ins_are_refused(given, message):
    with pytest.raises(vprobe.InputError, match=message):
        gap_score(small_mlp(), blobs(), stand_ins=given)


def test_changed_stand_ins_are_never_answered_from_a_record(cli):
    torch.save(small_resnet().state_dict(), "net.pt")
    options = "--data", save_npz("d.npz"), "--normalize", "half", "--measures", "gap_score", "--json"
    Path("own.py").write_text("def make(x, y): return x.roll(int(open('shift').read()), 1)")
    values = []
    for shift in "01":
        Path("shift").write_text(shift)
        [found] = json_lines(cli("measure", "net.pt", *options, "--stand-ins", "own.py:make"))
        values.append(found["measures"]["gap_score"]["value"])
    assert values[0] == pytest.approx(0) and values[1] > 0.2
    assert json_lines(cli("rank", "results", "--json"))[0]["value"] == values[1]


def test_a_folder_of_samples_is_matched_by_class_name(cli):
    torch.save(small_resnet().state_dict(), "net.pt")
    save_folders(Path("images"))
    for image in Path("images/val/ant").iterdir():
        image.unlink()
    Path("images/val/ant").rmdir()
    options = "--data", "images", "--normalize", "half", "--measures", "gap_score", "--stand-ins", "images/val"
    [found] = json_lines(cli("measure", "net.pt", *options, "--json"))
    assert found["measures"]["gap_score"]["details"]["stand_in_accuracy"] == found["test"]["accuracy"] > 0.9


def test_the_command_shows_a_picture_or_lines(cli):
    save_folders(Path("images"))
    assert "chosen" in cli("stand-ins", "--data", "images").stdout
    assert np.asarray(Image.open("stand-ins.png")).std() > 10
    tiny.reviews().to_csv("reviews.csv", index=False)
    assert cli("stand-ins", "--data", "reviews.csv").stdout.count("stand-in ") >= 6
    assert "not images" in cli("stand-ins", "--data", "reviews.csv", "--out", "a.png", status=1).stderr


def test_named_columns_are_matched_by_name():
    (x, y), (other, labels), model = blobs(), blobs(seed=1), small_mlp()
    train, other = (pd.DataFrame(part.numpy(), columns=list("abcdef")) for part in (x, other))
    straight, turned = (
        vprobe.measure(model, (train, y), (table[:60], labels[:60]), "gap_score", stand_ins=(table, labels)).metrics()
        for table in (other, other[list("fedcba")])
    )
    assert straight == turned


@pytest.mark.parametrize("given", [blobs(), blobs(seed=1), lambda inputs, labels: inputs])
def test_real_examples_are_no_stand_ins(given):
    [warning] = gap_score(small_mlp(), blobs(), test=blobs(seed=1), stand_ins=given).warnings
    assert "themselves" in warning


def test_one_hot_groups_stay_valid():
    codes = torch.randint(6, (300, 4), generator=torch.Generator().manual_seed(0))
    x = torch.cat([torch.randn(300, 1), torch.eye(6)[codes].flatten(1)[:, :-1]], 1)
    made = as_tensor(vprobe.stand_ins((x, codes[:, 0] % 3)).made.examples, torch.arange(1200))
    sums = [set(group.sum(1).tolist()) for group in made[:, 1:].split(6, 1)]
    assert sums == [{1}, {1}, {1}, {0, 1}]


def test_larger_pictures_are_brought_to_the_training_size(cli):
    np.savez(
        "big.npz",
        x_train=np.kron(pictures(seed=2)[0], np.ones((2, 2), "u1")).transpose(0, 2, 3, 1),
        y_train=pictures()[1],
    )
    torch.save(small_resnet().state_dict(), "net.pt")
    options = "--data", save_npz("data.npz"), "--measures", "gap_score", "--stand-ins", "big.npz", "--json"
    [found] = json_lines(cli("measure", "net.pt", *options))
    assert abs(found["measures"]["gap_score"]["value"]) < 0.1
