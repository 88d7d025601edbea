"""Parquet in Hugging Face's layout: train-*.parquet and test-*.parquet, with images or vectors and a label."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from vprobe.data.folders import TEST_NAMES, TRAIN_NAMES
from vprobe.data.images import SpooledImages
from vprobe.data.labels import Part, assemble
from vprobe.data.split import ArraySource, Data, check_size
from vprobe.errors import DAMAGE, InputError, explained, listed
from vprobe.runtime.files import is_hidden

LABEL_COLUMNS = ("label", "labels", "fine_label", "target", "class", "y")


def parquet_files(root: Path) -> list[Path]:
    """A folder's Parquet files, looking as deep as Hugging Face nests them."""
    found = (file for pattern in ("*", "*/*", "*/*/*") for file in root.glob(pattern + ".parquet"))
    return sorted(file for file in found if not is_hidden(file, root))


def read_parquet(root: Path) -> Data:
    """One file, or a folder whose files have their split in their path."""
    if root.is_file():
        return assemble(str(root), _read([root]), None)
    files = parquet_files(root)

    def of_split(name: str) -> list[Path]:
        return [file for file in files if name in re.split(r"[^a-z]+", str(file.relative_to(root)).lower())]

    train, test = (next(filter(None, map(of_split, names)), []) for names in (TRAIN_NAMES, TEST_NAMES))
    if not train:
        raise InputError(f"{root}: no Parquet file has 'train' in its name. Name the training files train*.parquet.")
    if len({file.parent for file in train}) > 1:
        raise InputError(f"{root}: training files lie in several folders. Point --data at one of them.")
    return assemble(str(root), _read(train), _read(test) if test else None)


def _read(files: list[Path]) -> Part:
    shards = re.search(r"-of-(\d+)", files[0].name)
    if shards and int(shards[1]) != len(files):
        raise InputError(f"{files[0].parent}: found {len(files)} of {int(shards[1])} shards. Fetch the missing ones.")
    images = SpooledImages()
    vectors: list[np.ndarray] = []
    labels: list[Any] = []
    for file in files:
        with explained(f"{file}: unreadable Parquet", "Fetch or write it again.", pa.ArrowException, *DAMAGE):
            table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            check_size(len(labels) + table.metadata.num_rows, file)
            inputs, label = _columns(table.schema_arrow, file)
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


def _columns(schema: Any, file: Path) -> tuple[str, str]:
    images = [column.name for column in schema if _is_image(column.type)]
    inputs = images or [column.name for column in schema if pa.types.is_nested(column.type)]
    labels = [name for wanted in LABEL_COLUMNS for name in schema.names if name.lower() == wanted]
    if len(inputs) != 1 or not labels:
        raise InputError(
            f"{file}: expected one column of images or vectors and one named 'label', "
            f"but it has {listed(schema.names, 8)}. Rename them, or use --data FILE.py:CALLABLE."
        )
    return inputs[0], labels[0]
