"""Atomic writes, text, strict JSON, and hashes that name files."""

import codecs
import hashlib
import json
import math
import os
import re
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vprobe.errors import InputError, UsageError, explained


def write_atomically(path: Path, content: str | bytes | memoryview) -> None:
    """Leave either the old file or the whole new one, whenever the process dies or the disk fills."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def check_suffix(path: Path, suffixes: Sequence[str]) -> str:
    """The format that an output file's name asks for."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{path}: vprobe does not write this format here. End the name in {', '.join(suffixes)}.")
    return path.suffix.lower()


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a BOM, or else Windows' Western code page."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    # JSON's detector reads the BOM or the pattern of zero bytes, and suits any text that starts in ASCII.
    for encoding in (json.detect_encoding(raw), "cp1252"):
        try:
            text = codecs.decode(raw, encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return re.sub("\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))
    raise InputError(f"{path}: not a text file. Save it as UTF-8.")


def parse_json(text: str, origin: object) -> Any:
    """Parse JSON, refusing a key that stands twice, since one of its values would be lost."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(content := dict(pairs)) < len(pairs):
            raise ValueError("a key stands twice")
        return content

    with explained(f"{origin}: damaged JSON", "Restore the file, or make it again.", ValueError, RecursionError):
        return json.loads(text, object_pairs_hook=unique)


def jsonable(value: Any) -> Any:
    """`value` in strict JSON's types: NaN becomes null, and whatever JSON lacks becomes text."""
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
    """The hash of a file's bytes."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(value: object, length: int = 12) -> str:
    """A short hash of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


def is_hidden(path: Path, root: Path) -> bool:
    """Whether `path` lies in something that an editor, a notebook or an archiver left under `root`."""
    return any(part.startswith((".", "__MACOSX", "~$")) for part in path.relative_to(root).parts)
