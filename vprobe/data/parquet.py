"""Parquet in Hugging Face's layout: train-*.parquet and test-*.parquet, with images or vectors and a label."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from vprobe.data.folders import files_by_split
from vprobe.data.images import SpooledImages
from vprobe.data.labels import Part, assemble
from vprobe.data.split import ArraySource, Data, check_size
from vprobe.errors import DAMAGE, InputError, explained, listed

LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class", "y")


def holds_images_or_vectors(file: Path) -> bool:
    """Otherwise it is a table of numbers or text."""
    with explained(f"{file}: unreadable Parquet", "Fetch or write it again.", pa.ArrowException, *DAMAGE):
        return any(_is_image(column.type) or pa.types.is_nested(column.type) for column in parquet.read_schema(file))


def read_parquet(root: Path, files: list[Path], label: str | None = None) -> Data:
    """One file, or a folder whose files have their split in their path."""
    train, tests = ([root], []) if root.is_file() else files_by_split(root, files)
    return assemble(str(root), _read(train, label), (_read(group, label) for group in tests))


def _read(files: list[Path], named: str | None) -> Part:
    images = SpooledImages()
    vectors: list[np.ndarray] = []
    labels: list[Any] = []
    for file in files:
        with explained(f"{file}: unreadable Parquet", "Fetch or write it again.", pa.ArrowException, *DAMAGE):
            table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            check_size(len(labels) + table.metadata.num_rows, file)
            inputs, label = _columns(table.schema_arrow, file, named)
            images.begin(file)
            for batch in table.iter_batches(64, columns=[inputs, label], use_threads=False):
                labels += batch[label].to_pylist()
                cells = batch[inputs].to_pylist()
                if _is_image(batch[inputs].type):
                    for cell in cells:
                        images.append(_encoded(cell, file))
                else:
                    vectors.append(np.array(cells, dtype=np.float32))
    if len({part.shape[1:] for part in vectors}) > 1:
        raise InputError(f"{files[0]}: its vectors differ in length. Store vectors of one length.")
    return ArraySource(np.concatenate(vectors)) if vectors else images, labels


def _encoded(cell: Any, file: Path) -> bytes:
    if isinstance(cell, dict):
        return cell["bytes"] or (file.parent / (cell.get("path") or "")).read_bytes()
    return cell or b""


def _is_image(kind: Any) -> bool:
    holds_bytes = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return bool(holds_bytes or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _columns(schema: Any, file: Path, named: str | None) -> tuple[str, str]:
    images = [column.name for column in schema if _is_image(column.type)]
    inputs = images or [column.name for column in schema if pa.types.is_nested(column.type)]
    labels = [
        name
        for wanted in ([named.lower()] if named else LABEL_COLUMNS)
        for name in schema.names
        if name.lower() == wanted
    ]
    if len(inputs) != 1 or not labels:
        raise InputError(
            f"{file}: expected one column of images or vectors and one named 'label', "
            f"but it has {listed(schema.names, 8)}. Use --label, or --data FILE.py:CALLABLE."
        )
    return inputs[0], labels[0]
