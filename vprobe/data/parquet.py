"""What Hugging Face's layout adds to a Parquet table: images in its cells, and the names of its classes."""

import json
import mmap
import tempfile
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow
from pyarrow import parquet, types

from vprobe.data.examples import check_size
from vprobe.errors import DAMAGE, as_input_error
from vprobe.tables.files import StoredTable, read_tables


def read_parquet(path: Path) -> StoredTable:
    """A Parquet file's table, in which each column of images is spooled. Too many rows are refused unread."""
    with as_input_error(f"{path}: unreadable Parquet", "Fetch or write it again.", pyarrow.ArrowException, *DAMAGE):
        file = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        check_size(file.metadata.num_rows, path)
        images = {field.name: _spooled(file, field.name, path) for field in file.schema_arrow if _is_image(field.type)}
    [table] = read_tables(path, without=list(images))
    # What pandas stored as the index is no column of the table that an estimator was fitted on.
    index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    frame = table.frame.drop(
        columns=[each if isinstance(each, str) else each["name"] for each in index], errors="ignore"
    )
    return replace(table, frame=frame.assign(**images))


def _is_image(kind: pyarrow.DataType) -> bool:
    is_mapping = types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_mapping or types.is_binary(kind) or types.is_large_binary(kind)


def _spooled(file: parquet.ParquetFile, name: str, path: Path) -> list[memoryview]:
    """A column's encoded images, in a temporary file, since they may not fit in memory.

    Each stored cell is bytes, or a mapping that holds its bytes or else its path.
    """
    cells = (
        cell for batch in file.iter_batches(64, columns=[name], use_threads=False) for cell in batch[0].to_pylist()
    )
    what = f"{path}: an image of column {name!r} is missing"
    with (
        as_input_error(what, "Restore it.", FileNotFoundError, TypeError, ValueError),
        tempfile.TemporaryFile() as spool,
    ):
        sizes = [spool.write(_bytes_in(cell, path.parent) if isinstance(cell, dict) else cell) for cell in cells]
        spool.flush()
        whole = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    return [whole[start:end] for start, end in pairwise([0, *accumulate(sizes)])]


def _bytes_in(cell: dict, folder: Path) -> bytes:
    return cell["bytes"] or (folder / cell["path"]).read_bytes()


def class_names_in(path: Path) -> tuple[str, ...]:
    """The names that a file's metadata gives the numbers of its one column of classes."""
    stored = json.loads((parquet.read_schema(path).metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features", {}).values()
    found = [feature["names"] for feature in features if isinstance(feature, dict) and "names" in feature]
    return tuple(found[0]) if len(found) == 1 else ()
