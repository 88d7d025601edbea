"""Properties of random tables: an estimator gets their cells unchanged, and stand-ins keep their types."""

import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vprobe
from tests.models.watching import Recording, accuracy_from

ROWS = 12


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(elements, dtype):
    return st.lists(elements, min_size=ROWS, max_size=ROWS).map(lambda values: pd.Series(values, dtype=dtype))


WORDS = st.sampled_from(["none", "NA", "", " a", "a ", "1.1", "1.10", "007", "1,234", "12%", "é", "true"])
STORABLE = [
    cells(st.floats(), "float64"),
    cells(st.floats(width=32), "float32"),
    cells(st.integers(-(2**63), 2**63 - 1), "int64"),
    cells(st.integers(0, 2**64 - 1), "uint64"),
    cells(st.integers(-5, 5), "int8"),
    cells(st.booleans(), "bool"),
    cells(st.none() | st.integers(-(2**62), 2**62), "Int64"),
    cells(st.none() | st.booleans(), "boolean"),
    cells(st.none() | WORDS, "string"),
    cells(WORDS, "str"),
    cells(WORDS, "category"),
    cells(st.integers(0, 3), "category"),
    cells(st.sampled_from(["low", "high"]), pd.CategoricalDtype(["low", "mid", "high"], ordered=True)),
    cells(st.none() | st.sampled_from(pd.date_range("2024-01-01", periods=9).tolist()), "datetime64[ns]"),
]
ANYTHING = [*STORABLE, cells(st.none() | WORDS | st.integers() | st.lists(WORDS, max_size=2), object)]


def frames(columns):
    names = st.sampled_from(["a", "b c", " d", "text", "id", "Größe", "split x"])
    return st.dictionaries(names, st.one_of(columns), min_size=1, max_size=5).map(pd.DataFrame)


def assert_last_got(table):
    """The last pass is over the whole training set."""
    pd.testing.assert_frame_equal(Recording.seen[-1], table, check_exact=True)


@given(frames(ANYTHING), st.booleans())
def test_any_dataframe_reaches_an_estimator_and_a_function_unchanged(table, has_index):
    table, labels = table.set_axis(range(99, 99 - ROWS, -1)) if has_index else table, [0, 1] * (ROWS // 2)
    before = table.copy()
    for model in (Recording(table), Recording(table).predict_proba):
        vprobe.measure(model, (table, labels), measures=[])
        assert_last_got(before)
    pd.testing.assert_frame_equal(table, before)


@given(frames(STORABLE))
def test_any_dataframe_saved_as_parquet_reaches_an_estimator_unchanged(table):
    file = Path(tempfile.mkdtemp(dir=".")) / "rows.parquet"
    table.assign(label=[0, 1] * (ROWS // 2)).to_parquet(file, row_group_size=5)
    accuracy_from(file, Recording(table))
    assert_last_got(table)


@given(frames(ANYTHING))
def test_stand_ins_have_the_tables_types_and_invent_no_word(table):
    model, labels = Recording(table), [0, 1] * (ROWS // 2)
    record = vprobe.measure(model, (table, labels), measures="gap_score", stand_ins="swap")
    made = model.seen[-1]
    assert record.measures["gap_score"].status == "measured" and len(made) > ROWS and made.dtypes.equals(table.dtypes)
    for name in (name for name in table if table[name].dtype.kind not in "biuf"):
        assert set(map(repr, made[name])) <= set(map(repr, table[name]))
