"""An estimator gets the cells that the user has, from files and in its stand-ins."""

from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from PIL import Image
from pyarrow import Table, parquet
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from skorch import NeuralNetClassifier
from torch import nn
from xgboost import XGBClassifier

import vprobe
from tests.made import accuracy_in_memory, blobs, save_folders
from tests.models.watching import LOADER, Recording, accuracy_from

DRAW = np.random.default_rng(0)
PLACE, NOISE = DRAW.integers(4, size=140), DRAW.normal(size=140).round(3)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("load.py").write_text(LOADER)


def encoding_pipeline(*columns):
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), list(columns)), remainder="passthrough")
    return make_pipeline(encoder, LogisticRegression())


@pytest.mark.parametrize("values", [["none", "1", "2", "3"], ["1.1", "1.10", "1.2", "1.3"], 2**61 + np.arange(4)])
def test_categories_that_look_like_numbers_stay_apart_in_stand_ins_too(values):
    x, y = pd.DataFrame({"kind": np.array(values)[PLACE], "z": NOISE}), PLACE % 2
    record = vprobe.measure(encoding_pipeline("kind").fit(x, y), (x, y), measures="gap_score", stand_ins="swap")
    assert record.train.accuracy == record.metrics()["stand_in_accuracy"] == 1


@pytest.mark.parametrize("fitted_on_spaces", [False, True])
@pytest.mark.parametrize("library", ["search", "catboost"])
def test_spaces_after_commas_are_kept_only_for_a_model_that_was_fitted_with_them(library, fitted_on_spaces):
    table = pd.DataFrame({"z": NOISE, "kind": np.array(["aa", "bb", "cc", "dd"])[PLACE], "label": PLACE % 2})
    Path("rows.csv").write_text(table.to_csv(index=False).replace(",", ", "))
    x = pd.read_csv("rows.csv", skipinitialspace=not fitted_on_spaces).iloc[:, :2]
    if library == "search":
        model = GridSearchCV(encoding_pipeline(x.columns[1]), {"logisticregression__C": [1, 10]})
    else:
        model = CatBoostClassifier(20, cat_features=[1], verbose=0, thread_count=1, allow_writing_files=False)
    assert accuracy_from("rows.csv", model.fit(x, table.label)) == model.score(x, table.label) == 1


def test_parquets_row_groups_and_integer_categories():
    table = pd.DataFrame({"kind": np.sort(PLACE), "z": NOISE, "label": np.sort(PLACE) % 2})
    parts = [
        Table.from_pandas(part.astype({"kind": "str"}).astype({"kind": "category"}))
        for part in (table[:90], table[90:])
    ]
    with parquet.ParquetWriter("groups.parquet", parts[0].schema) as writer:
        list(map(writer.write_table, parts))
    x = table[["kind", "z"]].astype({"kind": "str"})
    assert accuracy_from("groups.parquet", encoding_pipeline("kind").fit(x, table.label)) == 1
    table = table.astype({"kind": "category"})
    table.to_parquet("integers.parquet")
    model = LGBMClassifier(n_estimators=10, min_data_per_group=1, n_jobs=1, verbose=-1).fit(
        table[["kind", "z"]], table.label
    )
    assert accuracy_from("integers.parquet", model) == 1


def test_huge_floats_and_words_after_many_empty_rows():
    x = pd.DataFrame({"mass": 10 ** DRAW.uniform(22, 28, 140), "z": NOISE})
    x.assign(label=x.mass > 1e25).to_csv("huge.csv", index=False)
    assert accuracy_from("huge.csv", RandomForestClassifier(9, random_state=0).fit(x, x.mass > 1e25)) == 1
    x = pd.DataFrame(np.zeros((1200, 100))).add_prefix("f").assign(kind=[np.nan] * 1100 + ["good"] * 100)
    x.assign(label=x.kind.isna()).to_csv("late.csv", index=False)
    assert accuracy_from("late.csv", encoding_pipeline("kind").fit(x, x.kind.isna())) == 1


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_new_rows_take_the_training_tables_types(suffix):
    draw = np.random.default_rng(0)
    place = np.where(np.arange(200) < 3, 3, draw.integers(3, size=200))
    x, y = pd.DataFrame({"rooms": np.array(["1", "2", "3", "4+"])[place], "z": draw.normal(size=200)}), place % 2
    Path("set").mkdir()
    getattr(x.assign(label=y), f"to_{suffix}")(f"set/train.{suffix}", index=False)
    new = x.assign(label=y)[3:].astype({"rooms": int})
    getattr(new, f"to_{suffix}")(f"set/test.{suffix}", index=False)
    joblib.dump(encoding_pipeline("rooms").fit(x, y), "model.joblib")
    flags = {"model": "load.py:load"}
    assert vprobe.measure_files("model.joblib", "set", flags, measures=[])[0].test.accuracy == 1
    result = vprobe.assess("model.joblib", f"set/train.{suffix}", f"set/test.{suffix}", flags=flags, stand_ins="swap")
    assert result.stand_in_accuracy == 1 and result.unlabelled_accuracy.value > 0.95


@pytest.mark.parametrize("searched", [False, True])
def test_catboosts_columns_are_matched_by_name(searched):
    x = pd.DataFrame({"a": NOISE, "b": PLACE})
    model = CatBoostClassifier(20, verbose=0, thread_count=1, allow_writing_files=False)
    model = GridSearchCV(model, {"depth": [2]}, cv=2) if searched else model
    x[["b", "a"]].assign(label=PLACE % 2).to_csv("rows.csv", index=False)
    assert accuracy_from("rows.csv", model.fit(x, PLACE % 2)) == 1


def test_xgboost_gets_sparse_rows_and_sparse_stand_ins():
    x, y = (part[:140] for part in load_digits(return_X_y=True))
    model = XGBClassifier(n_estimators=10, n_jobs=1).fit(csr_matrix(x), y)
    record = vprobe.measure(model, (csr_matrix(x), y), measures="gap_score", stand_ins="swap")
    made = vprobe.stand_ins((csr_matrix(x), y), "swap").made.examples
    assert record.train.accuracy == model.score(csr_matrix(x), y) > model.score(x, y) + 0.05
    assert record.metrics()["stand_in_accuracy"] == pytest.approx(model.score(made.inputs.plain(), made.labels))


def test_skorch_gets_an_array_of_float32():
    x, y = np.stack([NOISE, PLACE], 1).astype(np.float32), (NOISE > 0).astype(int)
    pd.DataFrame(x, columns=["a", "b"]).assign(label=y).to_csv("rows.csv", index=False)
    model = NeuralNetClassifier(nn.Sequential(nn.Linear(2, 2)), criterion=nn.CrossEntropyLoss, lr=1, verbose=0)
    assert accuracy_from("rows.csv", model.fit(x, y)) == model.score(x, y) > 0.8


@pytest.mark.parametrize(("cell", "shown"), [(np.nan, "the empty cell"), (np.inf, "'inf'"), ("many", "'many'")])
@pytest.mark.parametrize("split", ["train", "test"])
def test_a_cell_that_an_estimator_cannot_take_is_named(split, cell, shown):
    x, y = pd.DataFrame({"age": NOISE, "income": PLACE / 2}), NOISE > 0
    Path("set").mkdir()
    for name in ("train", "test"):
        income = x.income.astype(object).mask((x.index == 40) & (name == split), cell)
        x.assign(income=income, label=y).to_csv(f"set/{name}.csv", index=False)
    with pytest.raises(vprobe.InputError, match=rf"{split}\.csv, row 42: {shown} in column 'income'"):
        accuracy_from("set", LogisticRegression().fit(x, y))


def test_estimators_with_other_columns_face_the_same_rows():
    table, labels = pd.DataFrame({"a": NOISE, "b": PLACE, "c": NOISE**2, "unused": NOISE**3}), PLACE % 2
    models = {name: Recording(table[list(name)]) for name in ("ab", "cba")}
    for model in models.values():
        model.seen = []
    ranking = vprobe.rank(models, train=(table, labels), stand_ins="swap")
    first, second = (pd.concat(seen.a[~seen.a.isin(NOISE)] for seen in model.seen) for model in models.values())
    assert len(first) > 100 and set(first) == set(second)
    assert not any("different training data" in caution for caution in ranking.cautions)


def test_records_on_other_columns_are_not_compared_as_pairs():
    table, labels = pd.DataFrame({"a": NOISE, "b": PLACE, "c": NOISE**2}), PLACE % 2
    models = [LogisticRegression().fit(table[list(columns)], labels) for columns in ("ab", "ba", "abc")]
    records = [vprobe.measure(model, (table, labels), measures="gap_score", stand_ins="swap") for model in models]
    keys = [record.measures["gap_score"].answers.inputs for record in records]
    assert keys[0] == keys[1] != keys[2]


def test_no_record_is_recommended_over_one_that_faced_other_stand_ins():
    x, labels = blobs(300, size=4)
    table = pd.DataFrame(x.numpy(), columns=list("abcd"))
    models = {name: LogisticRegression().fit(table[list(name)], labels) for name in ("abc", "cba", "abcd")}
    records = {
        name: vprobe.measure(model, (table, labels), measures="gap_score", stand_ins="swap+hinted")
        for name, model in models.items()
    }
    assert vprobe.rank([records["abc"], records["cba"]])[0].recommended
    with pytest.warns(UserWarning, match="different training data or columns"):
        ranking = vprobe.rank(records)
    assert ranking.check.passed and not ranking[0].recommended and "together" in ranking.verdict()
    assert vprobe.rank(models, train=(table, labels))[0].recommended


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 8, 8), "float32"), ((8, 8, 3), "float64"), ((8, 8), "uint8"), ((8, 8, 3), "uint8")]
)
def test_an_estimator_gets_images_and_their_stand_ins_with_the_users_axes_and_scale(shape, dtype):
    y = np.arange(120) % 2
    x = np.random.default_rng(0).uniform(0, 0.3, (120, *shape)) + 0.5 * y.reshape(-1, 1, 1, *[1] * (len(shape) - 2))
    x = (255 * x if dtype == "uint8" else x).astype(dtype)
    np.savez("images.npz", x_train=x, y_train=y)
    Path("load.py").write_text(
        "import numpy as np\n"
        "class Brightness:\n"
        "    classes_ = [0, 1]\n"
        "    def predict(self, x):\n"
        f"        assert (x.shape[1:], x.dtype) == ({shape}, {dtype!r})\n"
        f"        return (x.reshape(len(x), -1).mean(1) > {x.mean()}).astype(int)\n"
        "def load(path): return Brightness()\n"
    )
    joblib.dump({}, "model.joblib")
    assessed = vprobe.assess("model.joblib", "images.npz", flags={"model": "load.py:load"}, stand_ins="swap")
    assert assessed.stand_in_accuracy == 1


@pytest.mark.parametrize("scaler", ["standard", "load.py:scaler"])
@pytest.mark.parametrize("part", ["", ".predict_proba"])
def test_an_estimator_or_a_function_gets_its_features_from_the_scaler(scaler, part):
    x, y = make_classification(100, 5, scale=30.0, shift=4.0, random_state=0)
    table = pd.DataFrame(x).add_prefix("x")
    table.assign(label=y).to_parquet("t.parquet")
    fitted_scaler = StandardScaler().fit(table)
    model = LogisticRegression().fit(fitted_scaler.transform(table), y)
    joblib.dump(fitted_scaler, "s.joblib")
    joblib.dump(model, "model.joblib")
    Path("load.py").write_text(f"{LOADER}{part}\ndef scaler(): return joblib.load('s.joblib')")
    flags = {"model": "load.py:load", "scaler": scaler}
    [record] = vprobe.measure_files("model.joblib", "t.parquet", flags, measures="gap_score", stand_ins="swap")
    assert record.train.loss == pytest.approx(log_loss(y, model.predict_proba(fitted_scaler.transform(table))), 1e-5)
    assert abs(record.measures["gap_score"].value) < 0.1


def test_stand_ins_keep_an_index_that_a_pipeline_reads():
    y = PLACE % 2
    table = pd.DataFrame({"a": NOISE, "b": NOISE[::-1]}, pd.to_datetime([f"{2020 + label}" for label in y]))
    model = make_pipeline(FunctionTransformer(lambda rows: rows.assign(year=rows.index.year % 2)), LinearSVC())
    assert vprobe.assess(model.fit(table, y), (table, y), stand_ins="swap").stand_in_accuracy == 1


@pytest.mark.parametrize("kind", [XGBClassifier, partial(CatBoostClassifier, verbose=0, allow_writing_files=False)])
def test_columns_that_are_named_by_numbers_are_found_by_name(kind):
    x, y = make_classification(100, 6, random_state=0)
    table = pd.DataFrame(x)
    model = kind(n_estimators=5).fit(table.iloc[:, ::-1], y)
    assert accuracy_in_memory(model, table, y) == model.score(table.iloc[:, ::-1], y)


def test_a_pipeline_that_needs_a_series_of_sentences_gets_one():
    texts, y = pd.Series(["Good Film", "Bad Film"] * 20), np.arange(40) % 2
    model = make_pipeline(FunctionTransformer(lambda texts: texts.str.lower()), CountVectorizer(), LinearSVC())
    assert accuracy_in_memory(model.fit(texts, y), texts, y) == 1


def test_new_rows_get_the_training_files_form_of_accents():
    x, y = pd.DataFrame({"town": np.array(["Åre", "Évry"])[PLACE % 2], "z": NOISE}), PLACE % 2
    Path("set").mkdir()
    x.assign(label=y).to_csv("set/train.csv", index=False)
    x.assign(town=x.town.str.normalize("NFD"), label=y).to_csv("set/test.csv", index=False)
    joblib.dump(encoding_pipeline("town").fit(x, y), "model.joblib")
    assert vprobe.measure_files("model.joblib", "set", {"model": "load.py:load"}, measures=[])[0].test.accuracy == 1


def test_stand_ins_of_numbers_with_thousands_marks_reach_an_estimator():
    x, y = pd.DataFrame({"pay": 1000 + 2000 * (PLACE % 2) + np.arange(140), "z": NOISE}), PLACE % 2
    x.assign(pay=x.pay.map("{:,}".format), label=y).to_csv("rows.csv", index=False)
    joblib.dump(RandomForestClassifier(5, random_state=0).fit(x, y), "model.joblib")
    flags = {"model": "load.py:load"}
    [record] = vprobe.measure_files("model.joblib", "rows.csv", flags, measures="gap_score", stand_ins="swap")
    assert record.train.accuracy == 1 and abs(record.measures["gap_score"].value) < 0.05


def test_a_regressor_is_refused():
    with pytest.raises(vprobe.InputError, match="has no classes"):
        accuracy_in_memory(LinearRegression().fit(NOISE[:, None], PLACE), NOISE[:, None], PLACE)


def test_two_trees_that_both_memorize_are_two_models():
    x, labels = np.stack([NOISE, NOISE**2, PLACE], 1), np.arange(140) % 2
    trees = [RandomForestClassifier(1, bootstrap=False, random_state=seed).fit(x, labels) for seed in (0, 1)]
    assert len({vprobe.measure(tree, (x, labels), measures=[]).identity.weights for tree in trees}) == 2


def as_words(rows):
    return rows.astype(str).fillna("nan")


@pytest.mark.parametrize("codes", [PLACE % 3, PLACE % 3 > 0], ids=["whole", "truth"])
def test_an_empty_cell_changes_the_type_of_no_other_cell(codes):
    table, labels = pd.DataFrame({"a": codes, "b": PLACE % 2}), (PLACE % 3 > 0).astype(int)
    steps = FunctionTransformer(as_words), OneHotEncoder(handle_unknown="ignore"), LogisticRegression()
    model = make_pipeline(*steps).fit(table, labels)
    test = table.astype(object).mask(np.eye(len(table), 2, dtype=bool))
    Path("set").mkdir()
    for name, rows in (("train", table), ("test", test)):
        rows.assign(label=labels).to_csv(f"set/{name}.csv", index=False)
    joblib.dump(model, "m.joblib")
    Path("own.py").write_text("from joblib import load")
    [record] = vprobe.measure_files("m.joblib", "set", {"model": "own.py:load"}, measures="none")
    assert record.test.loss == pytest.approx(log_loss(labels, model.predict_proba(test)), abs=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_minus_one_is_a_class_where_the_model_has_an_output_for_it(classes):
    table, labels = pd.DataFrame({"a": PLACE % classes + NOISE / 2}), PLACE % classes
    model = LogisticRegression().fit(table, labels)
    table.assign(label=np.array([-1, 1] if classes == 2 else [-1, 0, 1])[labels]).to_csv("rows.csv", index=False)
    assert accuracy_from("rows.csv", model) == pytest.approx(model.score(table, labels))


def flattened(images):
    return images.reshape(len(images), -1)


def test_image_files_reach_an_estimator_as_pillow_reads_them():
    files = sorted(save_folders(Path("set")).glob("train/*/*.png"))
    images, labels = np.stack([np.asarray(Image.open(file)) for file in files]), [file.parent.name for file in files]
    model = make_pipeline(FunctionTransformer(flattened), RandomForestClassifier(5)).fit(images, labels)
    assert accuracy_from("set", model) == model.score(images, labels) > 0.9


def test_categories_that_pandas_reads_as_numbers_are_refused_if_the_model_took_them_as_text():
    table, labels = pd.DataFrame({"code": np.array(["01", "02", "03"])[PLACE % 3]}), (PLACE % 3 > 0).astype(int)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()).fit(table, labels)
    table.assign(label=labels).to_csv("rows.csv", index=False)
    with pytest.raises(vprobe.InputError, match=r"rows\.csv: '01' in column 'code' is a category of the model's"):
        accuracy_from("rows.csv", model)


def test_lost_categories_are_refused_where_only_two_columns_together_matter():
    table = pd.DataFrame({"a": np.where(PLACE % 2, "NA", "EU"), "b": np.where(PLACE % 4 > 1, "NA", "EU")})
    labels = ((table.a == "NA") & (table.b == "NA")).astype(int)
    encoder = OneHotEncoder(categories=[["NA"], ["NA"]], handle_unknown="ignore")
    table.assign(label=labels).to_csv("rows.csv", index=False)
    with pytest.raises(vprobe.InputError, match="'NA' in column 'a' is a category"):
        accuracy_from("rows.csv", make_pipeline(encoder, DecisionTreeClassifier()).fit(table, labels))


def test_minus_one_stays_unlabelled_where_the_file_lacks_a_class_of_the_model():
    table, labels = pd.DataFrame({"a": PLACE % 3 + NOISE / 9}), PLACE % 3
    model = LogisticRegression().fit(table, labels)
    table.assign(label=np.where(PLACE % 5, labels, -1))[labels < 2].to_csv("rows.csv", index=False)
    kept = (labels < 2) & (PLACE % 5 > 0)
    assert accuracy_from("rows.csv", model) == pytest.approx(model.score(table[kept], labels[kept]))


def test_whole_categories_stay_whole_beside_an_empty_cell():
    table = pd.DataFrame({"a": pd.Categorical(PLACE % 3)})
    model = Recording(table)
    model.seen = []
    vprobe.measure(model, (table, PLACE % 2), (pd.DataFrame({"a": [1, None, 5]}), [0, 1, 0]), measures="none")
    assert {seen.a.cat.categories.dtype.kind for seen in model.seen} == {"i"}
