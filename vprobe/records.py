"""The record of one measured checkpoint, and its JSON form (docs/formats.md).

Plain dataclasses hold it, so that measuring needs no more than torch; pydantic checks what is read from disk.
"""

import base64
import json
import math
import os
from dataclasses import FrozenInstanceError, asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from vprobe.errors import InputError
from vprobe.runtime.files import file_sha256, jsonable, located, parse_json, read_text, write_atomically
from vprobe.runtime.table import Table

FORMAT = 1
STAND_IN_ACCURACY = "stand_in_accuracy"
# How a record's line on the preprocessing ends, if nothing in it was guessed.
AS_GIVEN = ": as given"


class NewerFormat(InputError):
    """A record from a later release. Unlike a damaged one, it must never be overwritten."""


@dataclass(frozen=True)
class Answers:
    """Which of `count` inputs a model got right, packed. Answers with one `inputs` hash can be compared one by one.

    Input i is one of `copies` that were made from example i mod (count / copies).
    """

    packed: str
    count: int
    inputs: str
    copies: int = 1

    @classmethod
    def of(cls, correct: Any, inputs: str, copies: int = 1) -> "Answers":
        """From a flat array of booleans."""
        import numpy as np

        return cls(base64.b64encode(np.packbits(np.asarray(correct)).data).decode(), len(correct), inputs, copies)

    def __post_init__(self) -> None:
        is_whole = len(base64.b64decode(self.packed, validate=True)) == (self.count + 7) // 8
        if not is_whole or min(self.count, self.copies) < 1 or self.count % self.copies:
            raise ValueError(f"they are not {self.count} answers")

    def by_example(self) -> Any:
        """An array of the share of each example's copies that the model got right."""
        import numpy as np

        correct = np.unpackbits(np.frombuffer(base64.b64decode(self.packed), np.uint8), count=self.count)
        return correct.reshape(self.copies, -1).mean(0, dtype=np.float32)


@dataclass
class Estimate:
    """A measure's value and standard error, or the reason why it has none. It is frozen once it has a `status`.

    Values are comparable only where `settings`, those really used, agree. docs/api.md explains each field.
    """

    value: float | None = None
    stderr: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seconds: float | None = None
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    asked: dict[str, Any] = field(default_factory=dict)
    samples: int | None = None
    larger_is_better: bool = False
    accuracy_drop: bool = False
    answers: Answers | None = field(default=None, repr=False)
    scores: list[float] | None = field(default=None, repr=False, compare=False)
    status: Literal["measured", "not_applicable", "failed"] | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if self.status is not None:
            raise FrozenInstanceError(f"{name} cannot be changed in a finished estimate. Use dataclasses.replace.")
        super().__setattr__(name, value)

    @classmethod
    def mean_of(cls, samples: Any, **fields: Any) -> "Estimate":
        """The mean of a tensor, array or list of independent values, with its standard error."""
        values = samples.flatten().tolist() if hasattr(samples, "tolist") else list(samples)
        count = len(values)
        mean = sum(values) / count
        spread = sum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(spread / (count - 1) / count) if count > 1 else None, samples=count, **fields)

    def finished(self, **changes: Any) -> "Estimate":
        """A frozen copy."""
        status = "failed" if self.status == "failed" else "not_applicable" if self.value is None else "measured"
        return replace(self, **changes, status=status)  # type: ignore[arg-type]

    def cells(self) -> tuple[str, str]:
        """The value and its error, as text."""
        return "n/a" if self.value is None else f"{self.value:.4g}", f"± {self.stderr:.2g}" if self.stderr else ""

    def to_dict(self) -> dict[str, Any]:
        """Its JSON form, without the scores, empty fields, or a status that the value implies."""
        content = vars(self) | {"scores": None, "status": self.status if self.status == "failed" else None}
        content["answers"] = self.answers and asdict(self.answers)
        return {key: item for key, item in content.items() if item or key in ("value", "stderr", "settings", "seconds")}


@dataclass(frozen=True)
class Identity:
    """Hashes of all that a record's numbers depend on, apart from each measure's own settings.

    `model` covers what gives the weights their meaning: code, arguments, and what the file states. `options` covers
    the flags that settle an architecture, a head or the preprocessing, whose outcome the record shows.
    """

    weights: str | None
    model: str
    train: str
    test: str | None
    options: str
    quick: bool
    seed: int

    def computation(self) -> "Identity":
        """What is left of it without the choices of how to measure."""
        return replace(self, options="", quick=False, seed=0)


@dataclass(frozen=True)
class FileMark:
    """A file as it was when it was read. `path` is from the record's folder."""

    path: str
    sha256: str
    size: int | None = None
    modified_ns: int | None = None

    @classmethod
    def of(cls, path: Path) -> "FileMark":
        """The file as it is now, by its full path."""
        status = path.stat()
        return cls(str(located(path)), file_sha256(path), status.st_size, status.st_mtime_ns)

    def seen_from(self, folder: Path) -> "FileMark":
        """The same by a relative path, which holds when a project is moved as a whole."""
        start = folder.resolve()
        return replace(self, path=os.path.relpath(self.path, start)) if Path(self.path).drive == start.drive else self

    def differs(self, folder: Path) -> bool | None:
        """Whether the file now has other content; None if it is not there. An untouched file is not read."""
        if not os.path.isfile(path := folder / self.path):
            return None
        touched = (path.stat().st_size, path.stat().st_mtime_ns) != (self.size, self.modified_ns)
        return touched and file_sha256(path) != self.sha256


@dataclass(frozen=True)
class Origin:
    """Where a record came from. `place` is a hash of the checkpoint's full path, and `time` its last use.

    `hparams` are those that were given with --hparam, which a later call keeps.
    """

    place: str
    time: str
    weights: list[FileMark]
    code: list[FileMark]
    hparams: dict[str, Any] = field(default_factory=dict)


@dataclass
class Fit:
    """Mean cross-entropy in nats, and the share of examples classified correctly."""

    loss: float = field(metadata={"ge": 0, "allow_inf_nan": False})
    accuracy: float = field(metadata={"ge": 0, "le": 1})


@dataclass
class HeadFit:
    """How a new head, trained on the frozen encoder, does on both splits. Release 0.1 stored no `settings`."""

    train: Fit
    test: Fit
    settings: dict[str, Any] | None = None


@dataclass
class CheckpointInfo:
    """The model. `weights` is their key in the file, and `choices` say what was guessed."""

    path: str | None = None
    sha256: str | None = None
    architecture: str | None = None
    weights: str | None = None
    head: str | None = None
    representation_size: int | None = None
    choices: list[str] = field(default_factory=list)


@dataclass
class DataInfo:
    """The data. `fingerprint` is a hash of its content, before preprocessing."""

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
    """All that was measured of one model. Release 0.1 stored no `identity`, `origin` or `test_answers`."""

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
    identity: Identity | None = None
    origin: Origin | None = None
    test_answers: Answers | None = field(default=None, repr=False)

    def metrics(self) -> dict[str, float]:
        """Its numbers by name, for a logger: the fits, each measure that has a value, and `stand_in_accuracy`."""
        fits = {"train": self.train, "test": self.test}
        found = {f"{split}_{kind}": value for split, fit in fits.items() if fit for kind, value in vars(fit).items()}
        for name, estimate in self.measures.items():
            found |= {} if estimate.value is None else {name: estimate.value}
            found |= {key: value for key, value in estimate.details.items() if key == STAND_IN_ACCURACY}
        return found

    def _repr_html_(self) -> str:
        rows = [[name, f"{value:.4g}", "", ""] for name, value in self.metrics().items() if name not in self.measures]
        for name, estimate in self.measures.items():
            rows.append([name, *estimate.cells(), "; ".join(filter(None, [estimate.reason, *estimate.warnings]))])
        title = self.checkpoint.path or self.checkpoint.architecture or "stored embeddings"
        return Table(title, ["", "value", "error", "note"], rows, self.warnings).html()

    def to_json(self, indent: int | None = None) -> str:
        """Strict JSON, with no NaN."""
        content = asdict(replace(self, measures={}))
        content["measures"] = {name: estimate.to_dict() for name, estimate in self.measures.items()}
        for part, key in [
            (content, "identity"),
            (content, "origin"),
            (content, "test_answers"),
            *((h, "settings") for h in content["heads"].values()),
        ]:
            if part[key] is None:
                del part[key]
        return json.dumps(jsonable(content), indent=indent, allow_nan=False)

    def save(self, path: str | Path) -> None:
        """Write the file whole or not at all."""
        write_atomically(Path(path), self.to_json(indent=1) + "\n")

    @classmethod
    def load(cls, path: str | Path) -> "Record":
        """Read a record of this release or an earlier one."""
        return cls.from_dict(parse_json(read_text(Path(path)), path), path)

    @classmethod
    def from_dict(cls, content: Any, origin: object) -> "Record":
        """Check parsed JSON. Errors name `origin`."""
        from pydantic import ValidationError

        if not is_record(content):
            raise InputError(f"{origin}: not a vprobe record: it lacks 'format' or 'measures'. Measure again.")
        if isinstance(content["format"], int | float) and content["format"] > FORMAT:
            raise NewerFormat(f"{origin}: record format {content['format']} is newer than this vprobe. Upgrade it.")
        try:
            record: Record = _validator().validate_python(content)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise InputError(f"{origin}: damaged JSON ({cause}). Restore the file, or measure again.") from error
        record.measures = {name: _with_status(estimate) for name, estimate in record.measures.items()}
        return record


def is_record(content: Any) -> bool:
    """Whether parsed JSON claims to be a record."""
    return isinstance(content, dict) and "format" in content and "measures" in content


def _with_status(stored: Estimate) -> Estimate:
    """Release 0.1 marked a failure by how its reason began."""
    if stored.reason and stored.reason.startswith("failed: "):
        return replace(stored, reason=stored.reason.removeprefix("failed: "), status="failed")
    return stored.finished()


@cache
def _validator() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Record)
