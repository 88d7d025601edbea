"""Arrays on disk: NumPy's .npz, and CIFAR's binary release."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from vprobe.data.examples import Data, check_size
from vprobe.data.labels import Part, assemble
from vprobe.errors import DAMAGE, InputError, as_input_error, listed
from vprobe.files import protect
from vprobe.inputs.base import Inputs
from vprobe.inputs.image_stores import ImageArray
from vprobe.inputs.images import Images
from vprobe.inputs.tensors import Array

INPUT_NAMES = ("x", "images", "inputs", "data", "features", "embeddings", "z")
LABEL_NAMES = ("y", "labels", "targets", "label", "target")
TEST_SPLITS = ("test", "val", "valid", "validation")
MAP_ABOVE_BYTES = 1 << 28
CIFAR_PIXELS = 3 * 32 * 32


def read_npz(path: Path) -> Data:
    """The splits in arrays called x_train and y_train (or train_images, features, labels, …), x_test and so on."""
    with _opened(path) as archive:
        train = _npz_part(archive, path, ("train", ""))
        test = _npz_part(archive, path, TEST_SPLITS)
        held = [name.removesuffix(".npy") for name in archive.namelist()]
    if train is None:
        raise InputError(f"{path}: no training arrays among {listed(held, 8)}. Name them x_train and y_train.")
    return assemble(str(path), train, [test])


def read_npz_inputs(path: Path) -> Inputs:
    """The inputs alone: the array x, or else a test split's, or the only one."""
    with _opened(path) as archive:
        members = archive.namelist()
        names = (_member(archive, split, INPUT_NAMES) for split in ("", *TEST_SPLITS, "train"))
        name = next(filter(None, names), members[0] if len(members) == 1 else None)
        if name is None:
            raise InputError(f"{path}: no inputs among {listed(members, 8)}. Name their array x.")
        return _inputs(archive, name, path, "unlabelled")


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    protect(path)
    remedy = "Save plain arrays again with numpy.savez."
    unreadable = as_input_error(f"{path}: unreadable .npz", remedy, zipfile.BadZipFile, zlib.error, *DAMAGE)
    with unreadable, zipfile.ZipFile(path) as archive:
        yield archive


def _member(archive: zipfile.ZipFile, split: str, kinds: tuple[str, ...]) -> str | None:
    members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
    forms = (form.strip("_") for kind in kinds for form in (f"{kind}_{split}", f"{split}_{kind}"))
    return next((members[form] for form in forms if form in members), None)


def _npz_part(archive: zipfile.ZipFile, path: Path, splits: tuple[str, ...]) -> Part | None:
    for split in splits:
        inputs_name, labels_name = _member(archive, split, INPUT_NAMES), _member(archive, split, LABEL_NAMES)
        if inputs_name and labels_name:
            inputs, labels = _inputs(archive, inputs_name, path, splits[0]), _array(archive, labels_name, path)
            if labels.shape[:1] != (len(inputs),):
                shapes = f"{inputs_name} has {len(inputs)} rows, and {labels_name} has shape {labels.shape}"
                raise InputError(f"{path}: {shapes}. Store a label for each example.")
            return inputs, labels
        if inputs_name or labels_name:
            raise InputError(
                f"{path}: {inputs_name or labels_name} has no matching array. Store both inputs and labels, such as "
                "x_test and y_test."
            )
    return None


def _require_finite(inputs: np.ndarray, origin: str, split: str) -> None:
    for start in range(0, len(inputs), 1024):
        is_finite = np.isfinite(inputs[start : start + 1024]).all(axis=tuple(range(1, inputs.ndim)))
        if not is_finite.all():
            raise InputError(
                f"{origin}, the {split} split, has NaN or infinity in row {start + is_finite.argmin()}, counting "
                "from 0. Fill it in as the model saw it, or remove the example."
            )


def _array(archive: zipfile.ZipFile, name: str, path: Path) -> np.ndarray:
    with archive.open(name) as stream:
        version = np.lib.format.read_magic(stream)
        header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = header(stream)
        check_size(shape[0] if shape else 1, path)
        if np.prod(shape, dtype=float) * dtype.itemsize > archive.getinfo(name).file_size:
            raise ValueError(f"{name} is shorter than its header says")
        if archive.getinfo(name).file_size < MAP_ABOVE_BYTES or dtype.hasobject:
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)
        with tempfile.TemporaryFile() as spool:
            shutil.copyfileobj(stream, spool)
            spool.flush()
            return np.memmap(spool, dtype, "r", shape=shape, order="F" if fortran else "C")


def _inputs(archive: zipfile.ZipFile, name: str, path: Path, split: str) -> Inputs:
    """An array as raw images, if it has their shape and holds bytes or floats within [0, 1]. Else it stays as it is."""
    inputs = _array(archive, name, path)
    if inputs.ndim < 2 or inputs.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: {name} is {inputs.dtype} of shape {inputs.shape}. Store an array of numbers, with a row for "
            "each input."
        )
    if inputs.dtype.kind == "f":
        _require_finite(inputs, f"{path}: {name.removesuffix('.npy')}", split)
    first = inputs[:256]
    raw = inputs.dtype == np.uint8 or (inputs.dtype.kind == "f" and first.min() >= 0 and first.max() <= 1)
    held_as = np.empty_like(inputs[:0], subok=False)
    if inputs.ndim == 3 and inputs.dtype == np.uint8:
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and inputs.shape[1] not in (1, 3) and inputs.shape[3] in (1, 3, 4):
        inputs = inputs[..., :3].transpose(0, 3, 1, 2)
    are_images = raw and inputs.ndim == 4 and inputs.shape[1] in (1, 3)
    return Images(ImageArray(inputs), held_as=held_as) if are_images else Array(inputs)


def cifar_binary_folder(root: Path) -> Path | None:
    """The folder at or under `root` that holds CIFAR's .bin files, if any."""
    folders = (root, root / "cifar-10-batches-bin", root / "cifar-100-binary")
    return next((f for f in folders if any(f.glob("data_batch_*.bin")) or (f / "train.bin").is_file()), None)


def read_cifar_binary(folder: Path) -> Data:
    """CIFAR's binary release. A row is a label byte, or for CIFAR-100 two, and then the pixels."""
    if (folder / "train.bin").is_file():
        train, test, label_bytes = [folder / "train.bin"], folder / "test.bin", 2
    else:
        train, test, label_bytes = [folder / f"data_batch_{i}.bin" for i in range(1, 6)], folder / "test_batch.bin", 1

    def read(files: list[Path]) -> Part:
        width = label_bytes + CIFAR_PIXELS
        for file in files:
            if not file.is_file() or file.stat().st_size % width or not file.stat().st_size:
                raise InputError(f"{file}: missing, or not made of {width}-byte rows. Unpack the archive again.")
        rows = np.concatenate([np.fromfile(file, np.uint8) for file in files]).reshape(-1, width)
        return Images(ImageArray(rows[:, label_bytes:].reshape(-1, 3, 32, 32))), rows[:, label_bytes - 1]

    return assemble(str(folder), read(train), [read([test])] if test.is_file() else [])
