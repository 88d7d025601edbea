"""The record of one measured checkpoint, and its JSON form."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError, computed_field

from vprobe.errors import InputError, as_input_error
from vprobe.files import parse_json, read_text, write_atomically
from vprobe.notes import Note
from vprobe.records.estimate import ON_STAND_INS, Answers, Entries, Estimate
from vprobe.records.identity import Identity, Origin
from vprobe.records.upgrade import upgrade
from vprobe.redaction import without_secrets
from vprobe.text_table import Table

FORMAT = 1
# The name of data that was given as Python objects.
IN_MEMORY = "the data"


class NewerFormat(InputError):
    """A record from a later release. Unlike a damaged one, it must never be overwritten."""


@dataclass
class Fit:
    """Mean cross-entropy in nats, and the share of examples classified correctly."""

    loss: float = field(metadata={"ge": 0, "allow_inf_nan": False})
    accuracy: float = field(metadata={"ge": 0, "le": 1})


@dataclass
class HeadFit:
    """How a new head, trained on the frozen encoder, does on the training and the test data."""

    train: Fit
    test: Fit
    settings: dict[str, Any] | None = None
    search: list[tuple[Fit, Fit]] = field(default_factory=list)  # Both fits during the paper's search by Adam.


@dataclass
class CheckpointInfo:
    """What a record says of its model."""

    path: str | None = None
    sha256: str | None = None
    architecture: str | None = None
    weights: str | None = None  # The key of the weights in the file.
    head: str | None = None
    representation_size: int | None = None
    choices: list[str] = field(default_factory=list)  # What was guessed about the model, as sentences.


@dataclass
class DataInfo:
    """What a record says of its data."""

    name: str | None = None
    train_size: int | None = None
    test_size: int | None = None
    classes: int | None = None
    fingerprint: str | None = None  # A hash of the content, before preprocessing.
    preprocess: dict[str, Any] | None = None
    left_over: int = 0  # Examples of the training file that the model was not trained on.


@dataclass
class RunInfo:
    """How a zoo's training run ended."""

    id: str
    epochs: int
    final_loss: float
    stop_loss: float
    converged: bool | None  # None for a run with no stopping loss.
    seconds: float
    precision: str = "float32"


@dataclass(repr=False)
class Record:
    """All that was measured of one model. Its attributes are the keys of its JSON file."""

    format: int = FORMAT
    checkpoint: CheckpointInfo = field(default_factory=CheckpointInfo)
    data: DataInfo = field(default_factory=DataInfo)
    hparams: Entries = field(default_factory=dict)
    train: Fit | None = None
    test: Fit | None = None
    measures: dict[str, Estimate] = field(default_factory=dict)
    quick: bool = False
    seed: int = 0
    run: RunInfo | None = None
    heads: dict[str, HeadFit] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    identity: Identity | None = None
    origin: Origin | None = None
    train_answers: Answers | None = field(default=None, repr=False)
    test_answers: Answers | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.hparams = without_secrets(self.hparams)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        """The text of each note about the whole record."""
        return [note.text for note in self.notes]

    def metrics(self) -> dict[str, float]:
        """The record's numbers by name, for a logger: losses, accuracies, measures and scores on stand-ins."""
        found: dict[str, float] = {}
        for split, fit in (("train", self.train), ("test", self.test)):
            if fit is not None:
                found |= {f"{split}_loss": fit.loss, f"{split}_accuracy": fit.accuracy}
        for name, estimate in self.measures.items():
            if estimate.value is not None:
                found[name] = estimate.value
            found |= {key: estimate.details[key] for key in ON_STAND_INS.values() if key in estimate.details}
        return found

    def __repr__(self) -> str:
        return str(self._table())

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        rows = [[name, f"{value:.4g}", "", ""] for name, value in self.metrics().items() if name not in self.measures]
        for name, estimate in self.measures.items():
            rows.append([name, *estimate.cells(), "; ".join(filter(None, [estimate.reason, *estimate.warnings]))])
        title = self.checkpoint.path or self.checkpoint.architecture or "stored embeddings"
        return Table(title, ["", "value", "standard error", "note"], rows, self.warnings)

    def to_json(self, indent: int | None = None) -> str:
        """The record as strict JSON, with no NaN.

        Args:
            indent: Spaces for each level. Without it, all stands on one line.
        """
        return json.dumps(_SCHEMA.dump_python(self, warnings=False), indent=indent, allow_nan=False)

    def save(self, path: str | Path) -> None:
        """Write the record, whole or not at all.

        Args:
            path: A JSON file. Its folder is made if need be.
        """
        write_atomically(Path(path), self.to_json(indent=1) + "\n", is_update=_holds_record(Path(path)))

    @classmethod
    def load(cls, path: str | Path) -> "Record":
        """Read a record.

        Args:
            path: A file of this release or an earlier one.
        """
        return cls.from_dict(parse_json(read_text(Path(path)), path), path)

    @classmethod
    def from_dict(cls, content: Any, origin: object) -> "Record":
        """Build a record from parsed JSON of any release. `origin` is the name that an error gives it."""
        remedy = "Restore the file, or measure again."
        if not is_record(content):
            raise InputError(f"{origin}: not a vprobe record: it lacks 'format' or 'measures'. Measure again.")
        if isinstance(content["format"], int | float) and content["format"] > FORMAT:
            raise NewerFormat(f"{origin}: record format {content['format']} is newer than this vprobe. Upgrade it.")
        with as_input_error(f"{origin}: damaged JSON", remedy, AttributeError, TypeError):
            content = upgrade(content)
        try:
            return _SCHEMA.validate_python(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise InputError(f"{origin}: damaged JSON ({place}: {first['msg']}). {remedy}") from error


_SCHEMA = TypeAdapter(Record)


def _holds_record(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return is_record(json.loads(path.read_bytes()))
    return False


def is_record(content: Any) -> bool:
    """Whether parsed JSON claims to be a record."""
    return isinstance(content, dict) and "format" in content and "measures" in content
