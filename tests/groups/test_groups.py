"""Where examples come in groups, the answer is for new groups, or is withheld."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from torch import nn

import vprobe
from tests.made import blobs, fitted, json_lines, save_folders
from tests.released.test_stand_ins import LABELS, sentences
from vprobe.data.loading import load_data
from vprobe.data.objects import as_data
from vprobe.groups.grouping import grouping_of
from vprobe.groups.stated import stated_groups
from vprobe.inputs.base import Preparation

MARKERS = [f"marker{place}" for place in range(12)]


def visits(patients, each, seed=0, likeness=0.3):
    """A patient has one label, and readings that differ by `likeness` between visits."""
    random = np.random.default_rng(seed)
    label = np.arange(patients) % 2
    own = random.normal(size=(patients, 12)) + 0.45 * label[:, None]
    table = pd.DataFrame(own.repeat(each, 0) + likeness * random.normal(size=(patients * each, 12)), columns=MARKERS)
    return table.assign(patient=[f"P{seed}-{row // each}" for row in range(len(table))], label=label.repeat(each))


TRAIN, NEW = visits(160, 5), visits(4000, 1, seed=1)
NEAREST = KNeighborsClassifier(1).fit(TRAIN[MARKERS], TRAIN.label)


def groups_note(result):
    return next((note.text for note in result.notes if note.code == "groups"), None)


def test_an_estimator_is_judged_as_by_grouped_cross_validation_however_the_groups_are_told():
    results = [vprobe.assess(NEAREST, TRAIN, groups=given) for given in (None, "patient", "Patient", TRAIN.patient)]
    results.append(vprobe.assess(NEAREST, TRAIN.rename(columns={"patient": "k"})))
    results.append(vprobe.assess(NEAREST, (TRAIN[MARKERS], TRAIN.label), groups=torch.arange(800) // 5))
    [found] = {result.accuracy for result in results}
    theirs = cross_val_score(NEAREST, TRAIN[MARKERS], TRAIN.label, groups=TRAIN.patient, cv=GroupKFold(5)).mean()
    assert found.value == pytest.approx(theirs, abs=0.05)
    assert found.low < NEAREST.score(NEW[MARKERS], NEW.label) < found.high
    assert "160 groups, by column 'patient'" in groups_note(results[0]) and "--groups none" in groups_note(results[0])
    known = vprobe.assess(NEAREST, TRAIN, groups="none")
    assert known.accuracy.value > 0.97 and groups_note(known) is None


def test_the_model_that_recognizes_patients_does_not_come_first():
    dropping = make_column_transformer(("passthrough", MARKERS))
    models = {"nearest": NEAREST, "linear": make_pipeline(dropping, LogisticRegression(C=0.01))}
    models["linear"].fit(TRAIN.drop(columns="label"), TRAIN.label)
    ranking = vprobe.rank(models, train=TRAIN)
    assert ranking[0].checkpoint == "linear" and ranking[0].recommended
    assert vprobe.rank(models, train=TRAIN, groups="none")[0].checkpoint == "nearest"


def network_on(table):
    x, y = torch.tensor(table[MARKERS].to_numpy()).float(), torch.tensor(table.label.to_numpy())
    return fitted(nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 2)), x, y, 200), (x, y)


@pytest.mark.parametrize(("patients", "cause"), [(160, "points on new groups"), (30, "30 groups are too few")])
def test_a_network_gets_no_estimate_where_new_groups_cost_much_or_are_few(patients, cause):
    table = visits(patients, 5)
    model, train = network_on(table)
    result = vprobe.assess(model, train, train[0], groups=table.patient)
    assert (result.accuracy, result.unlabelled_accuracy, result.temperature) == (None, None, 1)
    assert cause in result.reason and "--validation" in str(result)
    ranking = vprobe.rank({"a": model}, train=train, groups=table.patient)
    assert not ranking[0].recommended and ranking[0].accuracy is None and cause in ranking.verdict()


def test_a_network_gets_an_estimate_where_groups_make_no_difference():
    train, test = blobs(900, 8, 4, spread=2.5), blobs(4000, 8, 4, spread=2.5, seed=1)
    model = fitted(nn.Linear(8, 4), *train)
    found = vprobe.assess(model, train, groups=np.arange(900) // 4).accuracy
    assert found.low < (model(test[0]).argmax(1) == test[1]).double().mean() < found.high


def test_validation_leaves_out_known_patients_and_counts_a_patient_once():
    new = visits(30, 5, seed=2)
    known = TRAIN[:50].assign(**{name: TRAIN[name][:50] + 0.3 for name in MARKERS})
    result = vprobe.assess(NEAREST, TRAIN, validation=pd.concat([new, known]))
    assert (result.examples, result.accuracy.value) == (150, pytest.approx(NEAREST.score(new[MARKERS], new.label)))
    as_independent = vprobe.assess(NEAREST, TRAIN, validation=new, groups="none").accuracy
    assert result.accuracy.high - result.accuracy.low > 1.4 * (as_independent.high - as_independent.low)


@pytest.fixture
def assessed(cli):
    joblib.dump(KNeighborsClassifier(1).fit(TRAIN[MARKERS].to_numpy(), TRAIN.label), "m.joblib")
    Path("load.py").write_text("import joblib\ndef load(path): return joblib.load(path)")
    TRAIN.to_csv("with.csv", index=False)
    TRAIN.drop(columns="patient").to_csv("without.csv", index=False)

    def assessed(data, groups, status=0):
        flags = "--model", "load.py:load", "--data", data, "--groups", groups, "--json"
        result = cli("assess", "m.joblib", *flags, status=status)
        return result.stderr if status else json_lines(result)[0]["accuracy"]

    return assessed


def test_the_flag_takes_a_column_or_a_file_in_its_usual_forms(assessed):
    expected = assessed("with.csv", "patient")
    TRAIN.patient.to_csv("header.csv", index=False)
    TRAIN.patient.to_csv("index.csv")
    np.savetxt("plain.txt", np.arange(800) // 5, "%d")
    np.save("array.npy", np.arange(800) // 5)
    TRAIN[["patient"]].assign(remark="").to_csv("more.csv", index=False)
    TRAIN.patient.mask(
        TRAIN.index % 2 == 0, TRAIN.patient.str.replace("P", "\N{FULLWIDTH LATIN CAPITAL LETTER P}")
    ).to_csv("wide.csv")
    for file in ("more.csv", "wide.csv", "header.csv", "index.csv", "plain.txt", "array.npy"):
        assert assessed("without.csv", file) == expected


def test_groups_that_do_not_fit_the_data_are_refused(assessed):
    TRAIN.patient[:700].to_csv("short.csv", index=False)
    assert "700 entries for 800 training examples" in assessed("without.csv", "short.csv", status=1)
    assert "--groups" in assessed("without.csv", "patient", status=1)
    TRAIN.assign(patient=TRAIN.patient.mask(TRAIN.index == 6)).to_csv("with.csv", index=False)
    assert "row 8" in assessed("with.csv", "patient", status=1)
    with pytest.raises(vprobe.InputError, match="one group"):
        vprobe.assess(NEAREST, TRAIN, groups=np.zeros(800))


def groups_in(data, unused=()):
    return grouping_of(data.train, Preparation(), None, list(unused), 0).train.groups


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("photo{own}_jpg.rf.{row:08x}", 40),
        ("IMG_{own}_aug{copy}", 40),
        ("clip{own}_{copy:03}", 40),
        ("IMG_{row}", None),
    ],
)
def test_the_stems_of_file_names_show_groups(tmp_path, name, count):
    random = np.random.default_rng(0)
    originals = random.integers(60, 200, size=(40, 8, 8, 3))
    for row in range(120):
        own, copy = divmod(row, 3)
        pixels = originals[own] if count else random.integers(60, 200, size=(8, 8, 3))
        file = tmp_path / f"class{own % 2}" / f"{name.format(own=own, row=row, copy=copy)}.png"
        file.parent.mkdir(exist_ok=True)
        Image.fromarray((pixels + random.integers(-50, 50, size=pixels.shape)).astype(np.uint8)).save(file)
    groups = groups_in(load_data(str(tmp_path)))
    assert (None if groups is None else len(groups.unique())) == count


@pytest.mark.parametrize(
    "load", [datasets.load_iris, datasets.load_wine, datasets.load_digits, datasets.load_breast_cancer]
)
def test_no_groups_are_invented_from_serial_numbers_or_categories(load):
    x, y = load(return_X_y=True, as_frame=True)
    random = np.random.default_rng(0)
    unused = {"id": range(len(y)), "region": random.integers(30, size=len(y)), "name_of_class": y.astype(str)}
    assert groups_in(as_data((x.assign(**unused), y), None, tuple(x)), unused) is None


def test_oversampled_rows_count_once_and_stay_in_one_fold():
    x, y = (part.numpy() for part in blobs(600, 8, 2, spread=4))
    x, y = (part[(y == 0) | (np.arange(600) < 120)] for part in (x, y))
    again = np.concatenate([np.arange(360), np.flatnonzero(y == 1).repeat(4)])
    plain, oversampled = (
        vprobe.assess(KNeighborsClassifier(1).fit(x[rows], y[rows]), (x[rows], y[rows]))
        for rows in (np.arange(360), again)
    )
    assert oversampled.examples == 360 and oversampled.accuracy.value == pytest.approx(plain.accuracy.value, abs=0.04)


def test_where_copies_may_have_been_missed_stand_ins_give_no_estimate():
    random = np.random.default_rng(0)
    labels = np.arange(300) % 3
    originals = [[f"w{word}" for word in (*random.integers(3, 200, 7), label)] for label in labels]
    texts = [" ".join(word for word in words if random.random() > 0.2) or "w0" for words in originals * 3]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, np.tile(labels, 3))
    folds, stand_ins = (
        vprobe.assess(model, (texts, np.tile(labels, 3)), evidence=each) for each in (None, "stand-ins")
    )
    assert "groups of copies" in groups_note(folds) and folds.accuracy.value == pytest.approx(0.8 + 0.2 / 3, abs=0.04)
    assert stand_ins.accuracy is None and "more near-copies than vprobe found" in stand_ins.reason


def census_like(count, seed=0):
    """Whole numbers, of which a fifth of the rows are a few common ones, and the rest are rare."""
    random = np.random.default_rng(seed)
    x = random.integers(9, size=(count, 7))
    x[: count // 5] = random.integers(2, size=(count // 5, 7)) * (np.arange(7) < 4)
    return x.astype(float), (x[:, 0] + x[:, 1] + 3 * random.normal(size=count) * (x[:, 6] > 0) > 9).astype(int)


@pytest.mark.parametrize("copied", ["all", "one class"])
def test_copies_are_told_from_the_natural_repeats_beside_them(copied):
    (x, y), test = census_like(1000), census_like(5000, 1)
    rows = np.concatenate([np.arange(1000), np.arange(1000) if copied == "all" else np.flatnonzero(y).repeat(2)])
    model = KNeighborsClassifier(1).fit(x[rows], y[rows])
    assert groups_note(vprobe.assess(KNeighborsClassifier(1).fit(x, y), (x, y))) is None
    found = vprobe.assess(model, (x[rows], y[rows])).accuracy
    assert found.low < model.score(*test) < found.high < 0.95


def test_rows_with_noise_added_and_sentences_in_another_case_are_copies():
    x, y = (part.numpy() for part in blobs(300, 6, 3, spread=3))
    noisy = np.concatenate([x + 0.1 * x.std(0) * np.random.normal(size=x.shape) for _ in range(4)])
    assert len(groups_in(as_data((noisy, np.tile(y, 4)))).unique()) == pytest.approx(300, rel=0.2)
    texts = [*sentences(), *(f"{text.title()}!" for text in sentences())]
    assert len(groups_in(as_data((texts, np.tile(LABELS, 2)))).unique()) == len(LABELS)


def test_smotes_rows_are_never_cross_validated():
    x, y = (part.numpy() for part in blobs(600, 8, classes=2, spread=3))
    x, y = (part[(y == 1) | (np.arange(600) < 80)] for part in (x.round(), y))
    rare, random = x[y == 0], np.random.default_rng(0)
    own = random.integers(40, size=260)
    near = np.linalg.norm(rare[:, None] - rare, axis=2).argsort(1)[own, random.integers(1, 6, 260)]
    train = np.concatenate([x, rare[own] + random.random((260, 1)) * (rare[near] - rare[own])]), np.append(y, [0] * 260)
    result = vprobe.assess(KNeighborsClassifier(1).fit(*train), train)
    assert result.evidence == "stand-ins" and "260 rows were blended" in str(result)


def test_an_id_in_the_index_shows_groups_and_one_among_the_inputs_is_named():
    indexed = TRAIN.set_index("patient")
    assert vprobe.assess(NEAREST, (indexed[MARKERS], indexed.label)).accuracy == vprobe.assess(NEAREST, TRAIN).accuracy
    table = TRAIN[MARKERS].assign(patient=np.arange(800) // 5, label=TRAIN.label)
    taking = LogisticRegression().fit(table.drop(columns="label"), table.label)
    assert "--groups patient" in str(vprobe.assess(taking, table))
    with pytest.raises(vprobe.InputError, match="another order than the rows"):
        vprobe.assess(NEAREST, TRAIN, groups=TRAIN.patient[::-1])


def test_an_id_is_found_in_a_table_that_is_far_larger_than_the_sample(monkeypatch):
    monkeypatch.setattr("vprobe.groups.grouping.MOST_STAND_INS", 60)
    assert len(groups_in(as_data(visits(2000, 2), None, tuple(MARKERS)), ["patient"]).unique()) == 2000


def test_a_validation_set_may_spell_the_column_otherwise_or_lack_it():
    mixed = pd.concat([visits(30, 5, seed=2), TRAIN[:50].assign(**{name: TRAIN[name][:50] + 0.3 for name in MARKERS})])
    assert vprobe.assess(NEAREST, TRAIN, validation=mixed.rename(columns={"patient": "Patient"})).examples == 150
    assert "groups of the validation examples are unknown" in str(
        vprobe.assess(NEAREST, TRAIN, validation=mixed.drop(columns="patient"))
    )


def test_a_file_may_list_images_with_their_groups_in_any_order(tmp_path):
    data = load_data(str(save_folders(tmp_path / "images")))
    files = [Path(name) for name in data.train.inputs.file_names()]
    listed = pd.DataFrame({"file": [f"{file.parent.name}/{file.name}" for file in files], "photo": np.arange(60) // 3})
    listed.sample(frac=1).to_csv(tmp_path / "groups.csv", index=False)
    assert stated_groups(tmp_path / "groups.csv", data.train.inputs).tolist() == listed.photo.astype(str).tolist()
    listed[1:].to_csv(tmp_path / "groups.csv", index=False)
    with pytest.raises(vprobe.InputError, match=f"lacks .*{files[0].name}"):
        stated_groups(tmp_path / "groups.csv", data.train.inputs)
