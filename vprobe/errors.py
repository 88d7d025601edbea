"""The errors that a user's input can cause, the wording that they share, and how they differ from a machine's fault."""

import errno
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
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
_HUB_FAILURES = {
    "GatedRepoError": "the model is gated. Ask for access on its page, and log in with `hf auth login`.",
    "RepositoryNotFoundError": "the Hub has no such model, or it is private. Check the name, or log in.",
    "RevisionNotFoundError": "the model has no such revision. Check what follows the @.",
    "HTTP 429": "the Hub's rate limit is reached. Wait a few minutes, or log in.",
    r"HTTP 5\d\d": "the Hub is failing. Try again later.",
    "OfflineModeIsEnabled": "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that variable.",
    "ConnectionError|TransportError|Timeout": "there is no connection to the Hub. Check the network and any proxy.",
}


class InputError(ValueError):
    """A file or value cannot be used. The message names it, the cause and the remedy."""


class UsageError(InputError):
    """An option or argument is wrong, whatever the files hold."""


class QuestionsError(InputError):
    """The file of `ask` cannot be used. No model is to blame, so it ends the whole call."""


class NoData(UsageError):
    """A checkpoint needs --data. Others in the same call may describe their own."""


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
def as_input_error(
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
        is_named = str(error).startswith((str(origin), str(Path(str(origin)))))
        if is_named or isinstance(error, UsageError | QuestionsError):
            raise
        raise InputError(f"{origin}: {error}") from error


@contextmanager
def blaming(name: str, on_error: Callable[[InputError], None] | None = None) -> Iterator[None]:
    """Turn any failure with one input into an error that names it, and give that to `on_error` or raise it.

    Wrong usage and a fault of the machine end the whole call. What a user's code prints goes to standard error.
    """
    try:
        with naming(name), redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        is_fatal = isinstance(error, UsageError | QuestionsError | OSError) and not isinstance(error, NoData)
        if is_fatal or is_machine_fault(error):
            raise
        if isinstance(error, InputError):
            blamed = error
        elif is_out_of_memory(error):
            blamed = InputError(
                f"{name}: out of memory ({brief(error)}). Use --quick, a smaller --batch-size or another --device."
            )
        else:
            blamed = InputError(
                f"{name}: it cannot be measured ({brief(error)}). Look at it with `vprobe inspect`. If that shows "
                "nothing wrong, report this as a bug."
            )
        if on_error is None:
            raise blamed from (error.__cause__ if blamed is error else error)
        on_error(blamed)


@contextmanager
def hub_failures_explained(what: str) -> Iterator[None]:
    """Give a failure of the Hugging Face Hub its own cause. Its clients wrap that in more general errors."""
    try:
        yield
    except Exception as error:
        link: BaseException | None = error
        while link is not None:
            status = getattr(getattr(link, "response", None), "status_code", None)
            signs = [kind.__name__ for kind in type(link).__mro__] + [f"HTTP {status}"]
            for pattern, cause in _HUB_FAILURES.items():
                if any(re.fullmatch(pattern, sign) for sign in signs):
                    raise InputError(f"{what}: {cause}") from error
            link = link.__cause__ or link.__context__
        raise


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


def check_known(kind: str, *names: str, among: Collection[str], blame: type[InputError] = UsageError) -> None:
    """Refuse the first of these names that is not `among` the known ones."""
    for name in names:
        if name not in among:
            raise blame(unknown(kind, name, among))


def listed(items: Iterable[object], most: int = 4) -> str:
    """The first few items and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def brief(error: BaseException) -> str:
    """One line about an exception from someone else's code."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__
