"""The record of one measured checkpoint, and its JSON form (docs/formats.md).

Plain dataclasses hold it, so that measuring needs no more than torch; pydantic checks what is read from disk.
"""

import json
import math
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from vprobe.errors import InputError
from vprobe.runtime.files import read_text, write_atomically

FORMAT = 1


class NewerFormat(InputError):
    """A record from a later release. Unlike a damaged one, it must never be overwritten."""


@dataclass
class Estimate:
    """A measure's value and standard error, or the reason why it has none.

    Values are comparable only where `settings` agree. `details` holds what was found along the way.
    """

    value: float | None = None
    stderr: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seconds: float | None = None
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def mean_of(cls, samples: Any) -> "Estimate":
        """The mean of a tensor, array or list of independent values, with its standard error."""
        values = samples.flatten().tolist() if hasattr(samples, "tolist") else list(samples)
        count = len(values)
        mean = sum(values) / count
        spread = sum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(spread / (count - 1) / count) if count > 1 else None)


@dataclass
class Fit:
    """Mean cross-entropy in nats, and the share of examples classified correctly."""

    loss: float
    accuracy: float


@dataclass
class HeadFit:
    """How a new head, trained on the frozen encoder, does on both splits."""

    train: Fit
    test: Fit


@dataclass
class CheckpointInfo:
    path: str | None = None
    sha256: str | None = None
    architecture: str | None = None
    weights: str | None = None
    head: str | None = None
    representation_size: int | None = None
    choices: list[str] = field(default_factory=list)


@dataclass
class DataInfo:
    name: str | None = None
    train_size: int | None = None
    test_size: int | None = None
    classes: int | None = None
    fingerprint: str | None = None
    preprocess: dict[str, Any] | None = None


@dataclass
class RunInfo:
    """How a zoo run ended. `converged` is None when it had no stopping loss."""

    id: str
    epochs: int
    final_loss: float
    stop_loss: float
    converged: bool | None
    seconds: float
    precision: str = "float32"


@dataclass
class Record:
    format: int = FORMAT
    checkpoint: CheckpointInfo = field(default_factory=CheckpointInfo)
    data: DataInfo = field(default_factory=DataInfo)
    hparams: dict[str, Any] = field(default_factory=dict)
    train: Fit | None = None
    test: Fit | None = None
    measures: dict[str, Estimate] = field(default_factory=dict)
    quick: bool = False
    seed: int = 0
    run: RunInfo | None = None
    heads: dict[str, HeadFit] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)

    def to_json(self, indent: int | None = None) -> str:
        content = asdict(self)
        for entry in content["measures"].values():
            for key in ("reason", "warnings", "details"):
                if not entry[key]:
                    del entry[key]
        return json.dumps(jsonable(content), indent=indent, allow_nan=False)

    def save(self, path: str | Path) -> None:
        write_atomically(Path(path), self.to_json(indent=1) + "\n")

    @classmethod
    def load(cls, path: str | Path) -> "Record":
        return cls.from_dict(parse_json(read_text(Path(path)), path), path)

    @classmethod
    def from_dict(cls, content: Any, origin: object) -> "Record":
        from pydantic import ValidationError

        if not is_record(content):
            raise InputError(f"{origin}: not a vprobe record: it lacks 'format' or 'measures'. Measure again.")
        if isinstance(content["format"], int | float) and content["format"] > FORMAT:
            raise NewerFormat(
                f"{origin}: record format {content['format']} is newer than this vprobe's {FORMAT}. Upgrade vprobe."
            )
        try:
            record: Record = _validator().validate_python(content)
        except ValidationError as error:
            first = error.errors()[0]
            raise _damaged(origin, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
        for fit in (record.train, record.test):
            if fit and not (0 <= fit.accuracy <= 1 and 0 <= fit.loss < math.inf):
                raise _damaged(origin, f"accuracy {fit.accuracy} or loss {fit.loss} is out of range")
        return record


def is_record(content: Any) -> bool:
    return isinstance(content, dict) and "format" in content and "measures" in content


def parse_json(text: str, origin: object) -> Any:
    """Parse JSON, refusing a key that stands twice, since one of its values would be lost."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content = dict(pairs)
        if len(content) < len(pairs):
            raise ValueError("a key stands twice")
        return content

    try:
        return json.loads(text, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise _damaged(origin, str(error) if text.strip() else "the file is empty") from error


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


def _damaged(origin: object, cause: str) -> InputError:
    return InputError(f"{origin}: damaged JSON ({cause}). Restore the file, or delete it and measure again.")


@cache
def _validator() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Record)
