"""Read a checkpoint file without running code from it."""

import json
import pickle
import re
import warnings
import zipfile
import zlib
from collections import OrderedDict
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch

from vprobe.errors import DAMAGE, InputError, as_input_error, brief, is_out_of_memory

MOST_CLASSES = 300
_TORCH_MAGIC = b"l\xfc\x9cF\xf9 j\xa8P\x19"
ALLOW = "If you trust the file, add --trust-code. Or save the weights alone: torch.save(model.state_dict(), path)."
COPY_AGAIN = "Copy or download it again."


class Inert:
    """A placeholder for a class or function that a file names. It keeps what it is given and does nothing."""

    name = ""
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any) -> Any:
        """Keep the arguments here, since pickles build objects without `__init__`."""
        made = super().__new__(cls)
        made.args = args
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @property
    def is_module(self) -> bool:
        """Whether this is the placeholder of an nn.Module."""
        return isinstance(self.state, dict) and "_modules" in self.state

    def plain(self) -> Any:
        """The value of a Namespace, a path, a NumPy scalar or an enum member; for anything else, its class's name."""
        kind = self.name.rpartition(".")[2]
        try:
            if self.name.endswith("multiarray.scalar"):
                dtype = np.dtype(self.args[0].args[0]).newbyteorder(self.args[0].state[1])
                return np.frombuffer(self.args[1], dtype)[0].item()
            if self.name.startswith("pathlib"):
                return str(PurePosixPath(*self.args))
        except (AttributeError, LookupError, TypeError, ValueError):
            return kind
        if isinstance(self.state, dict) and not self.is_module:
            return self.state
        return self.args[0] if len(self.args) == 1 and isinstance(self.args[0], str | int | float) else kind


def read_file(path: Path, trust_code: bool = False) -> Any:
    """Load whatever a checkpoint file holds, with tensors on the CPU."""
    with path.open("rb") as stream:
        start = stream.read(1024)
    if start[8:9] == b"{":  # A length, and then a header in JSON.
        return _read_safetensors(path)
    refuse_failed_download(path)
    _refuse_impostors(path, start)
    unsafe_format = _unsafe_format(start)
    if unsafe_format and not trust_code:
        raise InputError(f"{path}: {unsafe_format}, which cannot be read without running code. {ALLOW}")
    is_script = start.startswith(b"PK") and _checked_archive(path)
    if is_script and not trust_code:
        raise InputError(f"{path}: a TorchScript archive, which holds code. {ALLOW}")
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as stream:
            if is_script:
                return torch.jit.load(stream, map_location="cpu")
            if trust_code:
                is_bare = start.startswith(b"\x80") and _TORCH_MAGIC not in start[:32]
                return pickle.load(stream) if is_bare else torch.load(stream, map_location="cpu", weights_only=False)
            return _with_placeholders(path, stream)
    except Exception as error:  # With --trust-code, the user's code runs here.
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        if isinstance(error, ImportError | AttributeError) and trust_code:
            raise InputError(f"{path}: {brief(error)}. Put the model's code on PYTHONPATH.") from error
        cut = isinstance(error, EOFError) or re.search("EOF|unpack|out of range|ran out", str(error), re.IGNORECASE)
        cause = "truncated" if cut else f"damaged ({type(error).__name__})"
        raise InputError(f"{path}: the file is {cause}. {COPY_AGAIN}") from error


def refuse_failed_download(path: Path) -> None:
    """Refuse an empty file, a Git LFS pointer or a web page."""
    with path.open("rb") as stream:
        start = stream.read(1024)
    if not start:
        raise InputError(f"{path}: the file is empty. {COPY_AGAIN}")
    text = start.lstrip(b"\xef\xbb\xbf \r\n\t").lower()
    if text.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the weights. Run `git lfs pull`.")
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head", b"<body")):
        raise InputError(f"{path}: an HTML page, probably a failed download. Download it again from the direct link.")


def _refuse_impostors(path: Path, start: bytes) -> None:
    if start.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"BZh")):
        raise InputError(f"{path}: a compressed archive. Unpack it first.")
    if len(start) < 16 and not start.isascii():
        raise InputError(f"{path}: the file is truncated. {COPY_AGAIN}")
    if not start.startswith((b"PK", b"\x80")) and not _unsafe_format(start):
        remedy = "Give a file written by torch.save, or a function that loads this one as --model FILE.py:CALLABLE."
        raise InputError(f"{path}: not a PyTorch or safetensors checkpoint. {remedy}")


def _unsafe_format(start: bytes) -> str | None:
    if start[257:262] == b"ustar":
        return "a tar archive, as torch's first format is"
    if start.startswith(b"L119547037146038801333356"):
        return "a pickle of protocol 0 or 1"
    is_pickle = start[:1] == b"\x80" and start[1] <= 5
    return "a plain pickle, not written by torch.save" if is_pickle and _TORCH_MAGIC not in start[:32] else None


def _reading(path: Path, *kinds: type[Exception]) -> AbstractContextManager[None]:
    return as_input_error(f"{path}: the file is truncated or damaged", COPY_AGAIN, *DAMAGE, *kinds)


def _checked_archive(path: Path) -> bool:
    """Whether a zip archive is TorchScript. Its checksums are tested too, since torch loads damaged weights."""
    with _reading(path, zipfile.BadZipFile, zlib.error), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        damaged = archive.testzip() if any(entry.CRC for entry in archive.infolist()) else None
    if damaged:
        raise InputError(f"{path}: the file is damaged: the checksum of {damaged!r} is wrong. {COPY_AGAIN}")
    if not any(name.endswith("data.pkl") for name in names):
        raise InputError(f"{path}: a zip archive, but not one written by torch.save. Give the checkpoint itself.")
    return any(name.endswith("/constants.pkl") for name in names)


def _read_safetensors(path: Path) -> dict[str, Any]:
    from safetensors import SafetensorError, safe_open

    with _reading(path, SafetensorError), safe_open(str(path), "pt") as stored:
        content: dict[str, Any] = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        metadata = stored.metadata() or {}
        described = {key: json.loads(metadata[key]) for key in ("hparams", "model_args") if key in metadata}
    return {"state_dict": content} | described if described else content


def _with_placeholders(path: Path, stream: Any) -> Any:
    """Load with torch's restricted reader, and give each class that it stops at a harmless placeholder."""
    placeholders: dict[str, Any] = {}
    for _ in range(MOST_CLASSES):
        stream.seek(0)
        try:
            with torch.serialization.safe_globals([(kind, name) for name, kind in placeholders.items()]):
                return torch.load(stream, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            _add_placeholder(path, error, placeholders)
    raise InputError(
        f"{path}: it holds objects of over {MOST_CLASSES} Python classes, which is too many to read safely. {ALLOW}"
    )


def _add_placeholder(path: Path, error: pickle.UnpicklingError, placeholders: dict[str, Any]) -> None:
    """Add the placeholder that torch's error asks for: an unknown class, or a container that is being filled."""
    blocked = re.search(r"GLOBAL (\S+) whose module \S+ is blocked", str(error))
    if blocked:
        raise InputError(f"{path}: loading it would call {blocked[1]}. Do not trust it; get another copy.")
    if "Unsupported operand" in str(error):
        raise InputError(f"{path}: it uses a pickle protocol that cannot be read safely, or is damaged. {ALLOW}")
    stranger = re.search(r"Unsupported global: GLOBAL (\S+)", str(error))
    name = stranger and (stranger[1] if "." in stranger[1] else f"builtins.{stranger[1]}")
    filled = re.search(r"Can only (SETITEM|append|extend).*Inert(\d+)", str(error))
    if name and name not in placeholders:
        placeholders[name] = type(f"Inert{len(placeholders)}", (Inert,), {"name": name})
    elif filled:
        container = OrderedDict if filled[1] == "SETITEM" else list
        placeholders[list(placeholders)[int(filled[2])]] = type("Container", (), {"__new__": lambda *_: container()})
    else:
        raise error
