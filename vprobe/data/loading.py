"""What --data names: a data set, a path or the user's code."""

import multiprocessing
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from vprobe.data import arrays, folders, objects
from vprobe.data.examples import Data, NamedColumns
from vprobe.data.labels import assemble
from vprobe.data.named import NAMED, load_named
from vprobe.errors import InputError, UsageError, as_input_error, naming, unknown
from vprobe.files import is_hidden, uncompressed_name
from vprobe.notes import collected_notes
from vprobe.tables.formats import SUFFIXES
from vprobe.usercode import load_callable

_TRAINING_TABLE = re.compile(r"(.*[^a-z])?train(ing)?([^a-z]*|_data|_set)")


def known_name(name: str) -> str | None:
    """The named set that `name` spells, unless it is another spelling and also a path."""
    spellings = {re.sub(r"[-_ ]", "", known): known for known in NAMED}
    if name in NAMED or not Path(name).exists():
        return spellings.get(re.sub(r"[-_ ]", "", name.lower()))
    return None


def load_data(name: str, data_dir: str | Path | None = None, columns: NamedColumns | None = None) -> Data:
    """Read a named set, a path, or FILE.py:CALLABLE. `columns` are those that the user names of a table."""
    columns = columns or NamedColumns()
    check_data_name(name)
    path = Path(name).expanduser()
    known = known_name(name)
    tables = [] if known or ".py:" in name else _tables_at(path)
    if not tables and (columns.label or columns.text or columns.drop):
        raise UsageError(f"--label, --text and --drop name a table's columns, and {name} is no table. Leave them out.")
    # Standard output is for results, and a download or the user's code may print.
    with collected_notes() as notes, redirect_stdout(sys.stderr):
        if tables:
            from vprobe.data.table import read_table_data  # It imports pandas, which other data does without.

            data = read_table_data(path, tables, columns)
        elif known:
            data = load_named(known, data_dir)
        else:
            data = _from_callable(name) if ".py:" in name else _from_path(path)
    return replace(data, notes=tuple(notes))


def check_data_name(name: str) -> None:
    """Refuse, without reading anything, what is neither a named set, nor a path, nor code."""
    path = Path(name).expanduser()
    if known_name(name) or ".py:" in name or path.exists():
        return
    if len(path.parts) > 1 or path.suffix:
        raise InputError(f"{name}: no such file or folder. Check the path given as data.")
    raise UsageError(f"{unknown('data set', name, NAMED)} A path works too.")


def _from_path(path: Path) -> Data:
    if path.is_dir():
        if binary := arrays.cifar_binary_folder(path):
            return arrays.read_cifar_binary(binary)
        if holds_cifar(path):
            return load_named("cifar10", path.parent if path.name == "cifar-10-batches-py" else path)
        return folders.read_folders(path)
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path)
    kinds = "a folder, a table (.csv, .xlsx, .json or .parquet), .npz or FILE.py:CALLABLE"
    raise InputError(f"{path}: not a kind of data that vprobe reads. Give {kinds}.")


def holds_cifar(folder: Path) -> bool:
    """Whether a folder is, or holds, one of CIFAR's releases."""
    is_python_release = folder.name == "cifar-10-batches-py" or (folder / "cifar-10-batches-py").is_dir()
    return is_python_release or arrays.cifar_binary_folder(folder) is not None


def _tables_at(path: Path) -> list[Path]:
    """A table, or a folder's tables, unless it also has class folders of images, which go first."""
    if not path.is_dir():
        return [path] if is_table_file(path) else []
    nested = (file for pattern in ("*", "*/*", "*/*/*") for file in path.glob(pattern + ".parquet"))
    if found := sorted(file for file in nested if not is_hidden(file, path)):
        return found
    tables = sorted(file for file in path.iterdir() if is_table_file(file) and not is_hidden(file, path))
    tables = [file for file in tables if not _is_packed_copy(file)]
    training = [file for file in map(uncompressed_name, tables) if _TRAINING_TABLE.fullmatch(file.stem.lower())]
    if not training or holds_cifar(path):
        return []
    has_classes = any(child.is_dir() for name in folders.TRAIN_NAMES for child in (path / name).glob("[!.]*"))
    may_be_listing = all(file.suffix.lower() in (".txt", ".json") for file in training)
    return [] if has_classes or (may_be_listing and any(map(Path.is_dir, path.iterdir()))) else tables


def is_table_file(file: Path) -> bool:
    """Whether a file has the name of a table."""
    return uncompressed_name(file).suffix.lower() in SUFFIXES and file.is_file()


def _is_packed_copy(file: Path) -> bool:
    """Whether a file is another form of one beside it, as train.csv.gz and train.xlsx are of train.csv."""
    plain = file.with_suffix(".csv") if file.suffix.lower() == ".xlsx" else uncompressed_name(file)
    return plain != file and plain.is_file()


def _from_callable(reference: str) -> Data:
    with splits_from(reference) as (train, *tests):
        training, roles = objects.as_part(train, "training")
        others = [objects.as_part(test, "test")[0] for test in tests]
    return replace(assemble(reference, training, others), label_names=objects.label_names_of(train), roles=roles)


@contextmanager
def splits_from(reference: str) -> Iterator[list[Any]]:
    """The splits that FILE.py:CALLABLE returns, alone, as (train, test) or in a dict. Errors meanwhile name it."""
    function = load_callable(reference)
    failing = as_input_error(f"{reference}: it failed", "Fix it and run again.", Exception)
    with failing, naming(reference), redirect_stdout(sys.stderr):
        given = objects.with_lists(function())
        if isinstance(given, Mapping) and "train" in given:
            splits = [given[name] for name in ("train", *folders.TEST_NAMES) if name in given]
        else:
            has_two = isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[0], str)
            splits = list(given) if has_two and not objects.is_pair(given) else [given]
        yield [_without_spawned_workers(split) for split in splits if split is not None]


def _without_spawned_workers(given: Any) -> Any:
    """A loader that reads in this process, where its workers could not import the classes of the user's file."""
    if isinstance(given, DataLoader) and given.num_workers:
        contexts = multiprocessing, given.multiprocessing_context or multiprocessing
        if any(context.get_start_method() != "fork" for context in contexts):
            given.num_workers = given.timeout = 0
    return given
