"""Reading and writing files safely: atomic writes that spare the inputs, text, strict JSON and hashes."""

import bz2
import gzip
import hashlib
import json
import lzma
import math
import os
import shutil
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from vprobe.errors import InputError, UsageError, as_input_error

REPLACING_PAUSES = (0.01, 0.05, 0.2, 0.5, 1, 2)
DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# The files and folders that this process has read as inputs.
_inputs: set[str] = set()


def protect(path: Path) -> None:
    """Mark a file as an input, or all files under a folder, so that no output of this process replaces it."""
    _inputs.add(_key(path))


def unprotect(path: Path) -> None:
    """Let a file be replaced again, since it proved to be no input."""
    _inputs.discard(_key(path))


def _key(path: Path) -> str:
    return os.path.realpath(path).casefold()  # macOS and Windows ignore case.


def _refuse_input(path: Path) -> None:
    if path.exists() and any(_key(place) in _inputs for place in (path, *path.absolute().parents)):
        raise UsageError(f"{path}: an output file is also an input. Give it another name.")


def write_atomically(path: Path, content: str | bytes | memoryview, is_update: bool = False) -> None:
    """Write a file so that the old one or the whole new one is left, even if the process dies or the disk fills.

    The old file's permissions are kept. An input is refused, unless the content `is_update` of that very file.
    """
    if not is_update:
        _refuse_input(path)
        unprotect(path)  # An input of this name has been deleted, if there was one.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.touch(0o600 if path.exists() else 0o666)
        with partial.open("wb") as stream:
            stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        # There may be no old file, and not every system has groups or modes.
        with suppress(OSError, AttributeError):
            os.chown(partial, -1, path.stat().st_gid)
        with suppress(OSError):
            shutil.copymode(path, partial)
        _replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _replace(new: Path, path: Path) -> None:
    """Rename over a file, and retry, since Windows refuses while a reader or a virus scanner holds either."""
    for pause in REPLACING_PAUSES:
        with suppress(PermissionError):
            new.replace(path)
            return
        time.sleep(pause)
    new.replace(path)


def check_suffix(path: Path, suffixes: Sequence[str]) -> str:
    """The format that an output file's name asks for."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path}: vprobe does not write this format here. End the name in {', '.join(suffixes)}.")
    return path.suffix.lower()


def check_output(path: Path, suffixes: Sequence[str], inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, a file that could not be written, or that is one of the `inputs`."""
    check_suffix(path, suffixes)
    check_writable(path.parent)
    if path.exists() and any(path.resolve() == Path(str(given)).expanduser().resolve() for given in inputs):
        raise UsageError(f"{path}: an output file is also an input. Give it another name.")


def check_writable(folder: Path) -> None:
    """Refuse, before any work, a folder that cannot be written to. It is not made yet."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    with as_input_error(f"{folder}: nothing can be written there", "Choose another --out.", OSError):
        tempfile.TemporaryFile(dir=nearest).close()


def uncompressed_name(path: Path) -> Path:
    """A path without its suffix of compression: train.csv for train.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    """Open an input in UTF-8, UTF-16, UTF-32 or Windows' Western code page, compressed or not."""
    protect(path)
    opener = DECOMPRESSORS.get(path.suffix.lower(), open)
    damage = OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError
    with as_input_error(f"{path}: unreadable", "Check the path, and that it is whole UTF-8 text.", *damage):
        with opener(path, "rb") as stream:
            start = stream.read(1024)
            # JSON's detector reads the BOM or the pattern of zero bytes, and suits any text that starts in ASCII.
            encoding: str = json.detect_encoding(start)
            if encoding == "utf-8" and b"\0" in start:
                raise InputError(f"{path}: not a text file. Save it as UTF-8.")
            stream.seek(0)
            if encoding == "utf-8" and not _is_utf8(stream):
                encoding = "cp1252"
        with opener(path, "rt", encoding=encoding, newline=newline) as stream:
            yield stream


def _is_utf8(stream: BinaryIO) -> bool:
    blocks = iter(lambda: stream.read(1 << 16) + stream.readline(), b"")
    return all(block.isascii() or block.decode(errors="ignore").encode() == block for block in blocks)


def read_text(path: Path) -> str:
    """Read a whole text file, as `open_text` opens it."""
    with open_text(path) as stream:
        return stream.read().lstrip("\ufeff").rstrip("\x1a")


def parse_json(text: str, origin: object) -> Any:
    """Parse JSON, refusing a key that stands twice, since one of its values would be lost."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content = dict(pairs)
        if len(content) < len(pairs):
            raise ValueError("a key stands twice")
        return content

    with as_input_error(f"{origin}: damaged JSON", "Restore the file, or make it again.", ValueError, RecursionError):
        return json.loads(text, object_pairs_hook=unique)


def jsonable(value: Any) -> Any:
    """Convert a value to strict JSON's types: NaN becomes null, and whatever JSON lacks becomes text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def located(path: Path) -> Path:
    """The full path. A link at its end is not followed, since it may be pointed at other weights later."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def file_sha256(path: Path) -> str:
    """The hash of an input's bytes."""
    protect(path)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def joint_sha256(parts: Iterable[bytes | memoryview]) -> bytes:
    """The hash of these parts end to end, which need not all be in memory at once."""
    running = hashlib.sha256()
    for part in parts:
        running.update(part)
    return running.digest()


def digest(value: object, length: int = 12) -> str:
    """A short hash of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


def is_hidden(path: Path, root: Path) -> bool:
    """Whether `path` lies in something that an editor, a notebook or an archiver left under `root`."""
    return any(part.startswith((".", "__MACOSX", "~$")) for part in path.relative_to(root).parts)
