"""A table file gives the frame that pandas gives for the clean file, or an error that names the cause."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from vprobe.errors import InputError
from vprobe.notes import collected_notes
from vprobe.tables.cells import numbers_in
from vprobe.tables.files import read_tables

CLEAN = "a,b,n,kind\n" + "".join(f"{i / 8},{1000.5 * i},{i},{'xyz'[i % 3]}\n" for i in range(1, 7))
TABLE = pd.read_csv(io.StringIO(CLEAN))
HEADER, ROWS = CLEAN.split("\n", 1)
AWKWARD = pd.DataFrame(
    {
        " spaced ": [" a", "b ", " c ", "d"],
        "words": ["none", "NA", "None", "null"],
        "versions": ["1.1", "1.10", "007", "2"],
        "id": [1234567890123456789 + i for i in range(4)],
        "mass": [1e22, 2.5e25, 1e28, 3e19],
        "late": [None, None, "good", "bad"],
        "flag": [True, False, True, True],
        "lists": ["1,2", "3,4", "1,5", "2"],
        "lines": ["one\r\ntwo", 'a "b"', "#c", "d;e"],
    }
)


def workbook(table, **options):
    buffer = io.BytesIO()
    table.to_excel(buffer, index=False, **options)
    return buffer.getvalue()


@pytest.fixture
def stored(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        [table] = read_tables(tmp_path / name, **options)
        return table

    return read


def assert_same(table, expected):
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), expected)


@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        ("t.csv", AWKWARD.to_csv().encode(), pd.read_csv),
        ("t.csv", b"z, kind\n0.5, aa\n1.5, bb\n", pd.read_csv),
        ("t.csv", b'text\nso; it is\n#tag\n"yes, it is"\ntext\n', pd.read_csv),
        ("t.csv", b",text\n0,good\n1,bad\n", pd.read_csv),
        ("t.csv", b"a,b\n", pd.read_csv),
        ("t.parquet", AWKWARD.astype({"late": "category"}).to_parquet(row_group_size=1), pd.read_parquet),
        ("t.parquet", pd.DataFrame(np.eye(2)).to_parquet(), pd.read_parquet),
        ("t.xlsx", workbook(AWKWARD), pd.read_excel),
        ("t.json", AWKWARD.to_json(orient="records").encode(), pd.read_json),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_clean_file_is_read_as_pandas_reads_it(stored, name, content, read):
    table = stored(name, content)
    assert_same(table, read(io.BytesIO(content)))
    assert table.written(table.frame.columns).shape == table.frame.shape


SAVINGS = {
    "european.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "thousands.csv": TABLE.assign(b=TABLE.b.map("{:_}".format))
    .to_csv(index=False, sep=";")
    .translate(str.maketrans("._", ",.")),
    "title.csv": 'sep=,\n"Export\nof runs",,,\n# by me, today\n\n' + CLEAN.replace("\n", "\r\n,,,\r\n"),
    "empty columns.csv": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "rows end in commas.csv": HEADER + "\n" + ROWS.replace("\n", ",\n"),
    "header again.csv": CLEAN.replace("0.5,4002", f"\ufeff{HEADER}\n0.5,4002"),
    "remarks.csv": CLEAN + "# checked\nTotal,21\n\x1a",
    "column twice.csv": TABLE[["a", "b", "a", "n", "kind"]].to_csv(index=False),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "wide.tsv": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows.csv": ("Résumé\n" + CLEAN).encode("cp1252"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "rows.jsonl": TABLE.to_json(orient="records", lines=True),
    "named.json": json.dumps({"version": 1, "rows": TABLE.to_dict("records")}),
    "moved.xlsx": workbook(TABLE, startrow=2, startcol=1),
    "indexed.parquet": TABLE.set_index("a").to_parquet(),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_every_way_of_saving_gives_the_clean_frame(stored, name):
    with collected_notes():
        table = stored(name, SAVINGS[name])
    assert_same(table, TABLE)
    assert table.written(["kind", "n"]).values.tolist() == [["xyz"[i % 3], str(i)] for i in range(1, 7)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN[:-6], "row 7: it has 2 cells"),
        (CLEAN.replace("0.125", "0,125"), "row 2: it has 5 cells"),
        (CLEAN.replace("0.25", '"0.25'), "row 3: .*stray quote"),
        (CLEAN.replace(",n,", ",a,"), "two different columns are called 'a'"),
        ("\n", "no table"),
        ('[{"a": 1}, 2]'.replace("[", '{"rows": [') + "}", "row 2: not a JSON object"),
        (TABLE.to_parquet()[:-9], "unreadable Parquet"),
    ],
    ids=range(7),
)
def test_what_pandas_would_misread_is_refused(stored, content, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        stored("t.csv", content)


def test_rows_have_the_numbers_that_a_user_sees_and_their_text_as_written(stored):
    table = stored("t.csv", 'Title\nv,text\n007,"two\nlines"\n\n1.10,NA\n,x\n')
    assert table.written(["text", "v"]).T.to_dict("list") == {3: ["two\nlines", "007"], 6: ["NA", "1.10"], 7: ["x", ""]}
    assert list(stored("t.xlsx", workbook(TABLE, startrow=2)).frame.index) == [4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_far_down_are_checked_like_the_first(stored, end):
    start = "n,text\n" + "1,a\n" * 20_000
    rest = ' , \n\n2,"b\n3,c\n"\nn,text\n# note,\n4,é\n'
    with collected_notes():
        table = stored("t.csv", (start + rest).replace("\n", end).encode("cp1252"))
    assert table.written(["n", "text"])[20_000:].T.to_dict("list") == {
        20_004: ["2", f"b{end}3,c{end}"],
        20_009: ["4", "é"],
    }
    for row, count in (("5", 1), ("5,e,f", 3), ('"5,e"', 1)):
        with pytest.raises(InputError, match=f"row 20002: it has {count} cells"):
            stored("t.csv", f"{start}{row}\n6,g\n".replace("\n", end))


def test_bare_quotes_in_tsv_and_quotes_after_spaces(stored):
    texts = ['"Great" it is', '"open', 'closed"']
    assert list(stored("t.tsv", "text\tn\n" + "".join(f"{text}\t1\n" for text in texts)).frame.text) == texts
    assert list(stored("t.csv", 'n, text\n1, "a, b"\n2, c\n').frame.text) == ["a, b", "c"]


def test_parquets_integer_categories_unread_columns_and_whole_numbers_with_gaps(stored, tmp_path):
    frame = pd.DataFrame({"kind": pd.Categorical([3, None, 1], ordered=True), "image": [b"a", b"b", b"c"]})
    assert_same(stored("t.parquet", frame.to_parquet(), without=["image"]), frame[["kind"]])
    parquet.write_table(pa.table({"id": [2**62 + 1, None]}), tmp_path / "ids.parquet")
    assert read_tables(tmp_path / "ids.parquet")[0].written(["id"]).id.to_dict() == {1: str(2**62 + 1), 2: ""}


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "0.5"], [1234, 0.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["−1e-3", "1 234,5"], [-0.001, 1234.5]),
        (["12.5 %", None, ""], [0.125, np.nan, np.nan]),
        ([True, "FALSE", None], [1, 0, np.nan]),
        ([None, None], [np.nan, np.nan]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers):
    np.testing.assert_array_equal(numbers_in(pd.Series(cells), "t"), numbers)


def test_a_cell_that_is_no_number_or_may_be_two_is_named(stored):
    table = stored("t.csv", 'a,b,c\n"1,234",1,0.5\n999,high,1\n')
    with pytest.raises(InputError, match="t, row 3: 'high' in column 'b' is not a number"):
        numbers_in(table.frame.b, "t")
    with pytest.raises(InputError, match=r"row 2: '1,234' in column 'a' may have a decimal comma"):
        numbers_in(table.frame.a, "t")
    assert list(numbers_in(table.frame.a, "t", table.decimal)) == [1234, 999]
