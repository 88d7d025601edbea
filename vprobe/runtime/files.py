"""Atomic writes, text in any common encoding, and hashes that name files."""

import codecs
import hashlib
import json
import os
import re
import uuid
from pathlib import Path

from vprobe.errors import InputError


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


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(value: object, length: int = 12) -> str:
    """A short hash of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


def is_hidden(path: Path, root: Path) -> bool:
    """Whether `path` lies in something that an editor, a notebook or an archiver left under `root`."""
    return any(part.startswith((".", "__MACOSX", "~$")) for part in path.relative_to(root).parts)
