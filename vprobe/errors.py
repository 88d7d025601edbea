"""The errors that a user's input can cause, the wording that they share, and how they differ from a machine's fault."""

import errno
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from pickle import UnpicklingError
from typing import Annotated, Any

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What readers of binary formats raise on a damaged file.
DAMAGE = (OSError, ValueError, EOFError, RuntimeError, LookupError, TypeError, UnpicklingError)
# The driver's and NVIDIA's libraries' failures reach Python as plain RuntimeErrors. A bad argument is no failure.
_GPU_FAULT = re.compile(
    "CUDA (driver|unknown error|initialization)|NVIDIA driver|No CUDA GPUs|cudaGetDeviceCount"
    "|CU(BLAS|DNN|SOLVER)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|NOT_INITIALIZED|MAPPING_ERROR|ALLOC_FAILED)"
)


class InputError(ValueError):
    """A file or value cannot be used. The message names it, the cause and the remedy."""


class UsageError(InputError):
    """An option or argument is wrong, whatever the files hold."""


class NotApplicable(Exception):
    """A measure has no meaning for this model or data. The message is recorded as the reason."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the CPU's or the GPU's memory ran out. torch reports the former as a plain RuntimeError."""
    on_gpu = "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError)
    return on_gpu or isinstance(error, MemoryError) or "can't allocate memory" in str(error)


def is_machine_fault(error: BaseException) -> bool:
    """Whether the disk or the GPU failed, so that no input is to blame and no later job would fare better."""
    return is_gpu_fault(error) or (isinstance(error, OSError) and error.errno in (*DISK_FULL, errno.EROFS))


def is_gpu_fault(error: BaseException) -> bool:
    """Whether the GPU is missing or has failed."""
    if "torch" not in sys.modules or not isinstance(error, RuntimeError):
        return False
    return isinstance(error, sys.modules["torch"].AcceleratorError) or bool(_GPU_FAULT.search(str(error)))


@contextmanager
def explained(
    what: str, remedy: str, *kinds: type[BaseException], blame: type[Exception] = InputError
) -> Iterator[None]:
    """Turn errors of these `kinds` into "WHAT (CAUSE). REMEDY". A fault of the machine passes through."""
    try:
        yield
    except kinds as error:
        if isinstance(error, InputError) or is_out_of_memory(error) or is_machine_fault(error):
            raise
        raise blame(f"{what} ({brief(error)}). {remedy}") from error


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Make sure that an input's error begins with the input's name."""
    try:
        yield
    except InputError as error:
        if isinstance(error, UsageError) or str(error).startswith((str(origin), str(Path(str(origin))))):
            raise
        raise InputError(f"{origin}: {error}") from error


def validated(name: str, value: Any, kind: Any, **limits: Any) -> Any:
    """A setting's value, if it has the type `kind` and meets pydantic's `limits`, such as gt=0."""
    from pydantic import Field, TypeAdapter, ValidationError

    try:
        return TypeAdapter(Annotated[kind, Field(**limits)]).validate_python(value, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        state = "is out of range" if first["type"].startswith(("greater", "less", "finite")) else "is not valid"
        raise UsageError(f"{name} = {value!r} {state}. {first['msg']}.") from error


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among `known`, with the nearest ones."""
    names = sorted(known)
    close = get_close_matches(name.lower(), names, n=3, cutoff=0.6)
    if close:
        return f"unknown {kind} {name!r}. Did you mean {' or '.join(map(repr, close))}?"
    return f"unknown {kind} {name!r}. " + (f"Choose from {listed(names, 30)}." if names else "There are none.")


def listed(items: Iterable[object], most: int = 4) -> str:
    """The first few items and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def brief(error: BaseException) -> str:
    """One line about an exception from someone else's code."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__
