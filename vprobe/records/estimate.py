"""One measure's result for one model."""

import base64
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainSerializer, model_serializer

from vprobe.errors import check_known
from vprobe.files import jsonable
from vprobe.notes import Note
from vprobe.records.check import Check

METRIC_NAMES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1"}
METRICS = tuple(METRIC_NAMES)
# Each metric's key in an estimate's details.
ON_STAND_INS = {metric: f"stand_in_{metric}" for metric in METRICS}
STAND_IN_ACCURACY = ON_STAND_INS["accuracy"]
# Names with values of any type, such as a user's NumPy scalars, which are stored as JSON's nearest.
Entries = Annotated[dict[str, Any], PlainSerializer(jsonable)]
Number = Annotated[float | None, PlainSerializer(jsonable)]


def check_metric(name: str) -> None:
    """Refuse a name that is no metric's."""
    check_known("metric", name, among=METRICS)


@dataclass(frozen=True)
class Answers:
    """Which inputs a model got right, in a compact form. `by_example` unpacks it.

    Attributes:
        packed: The answers, packed as bits and written in base 64.
        count: The number of inputs.
        inputs: A hash of the inputs. Two models' answers can be compared one by one if this is equal.
        copies: For stand-ins, how many were made from each training example.
        packed_sources: For stand-ins, the rows of those training examples, packed.
        bits: 1 if an answer is right or wrong. 8 if labels are probabilities, and it is the probability of being right.
    """

    packed: str
    count: int
    inputs: str
    copies: int = 1
    packed_sources: str | None = None
    bits: Literal[1, 8] = 1

    @classmethod
    def of(cls, correct: Any, inputs: str, copies: int = 1, sources: Any = None) -> "Answers":
        """Pack a flat array of booleans or of probabilities. `sources` holds row numbers, in rising order."""
        correct = np.asarray(correct)
        bits: Literal[1, 8] = 8 if (correct % 1).any() else 1
        stored = np.packbits(correct > 0) if bits == 1 else (255 * correct).round().astype(np.uint8)
        rows = None
        if sources is not None:
            # The steps between rows are small, so all their bytes but the first are runs of zeros.
            steps = np.diff(np.asarray(sources), prepend=0).astype("<u4").view(np.uint8).reshape(-1, 4)
            rows = base64.b64encode(zlib.compress(steps.tobytes("F"))).decode()
        return cls(base64.b64encode(stored.data).decode(), len(correct), inputs, copies, rows, bits)

    def __post_init__(self) -> None:
        is_whole = len(base64.b64decode(self.packed, validate=True)) == (self.count * self.bits + 7) // 8
        if not is_whole or min(self.count, self.copies) < 1 or self.count % self.copies:
            raise ValueError(f"they are not {self.count} answers")

    @property
    def sources(self) -> np.ndarray | None:
        """The row of each entry of `by_example`, in the training data or in a ready-made set of stand-ins."""
        if self.packed_sources is None:
            return None
        steps = np.frombuffer(zlib.decompress(base64.b64decode(self.packed_sources)), np.uint8).reshape(4, -1)
        return np.frombuffer(steps.tobytes("F"), "<u4").cumsum(dtype=np.int64)

    def by_example(self) -> np.ndarray:
        """The share of each example's copies that the model got right, in the order of `sources`."""
        stored = np.frombuffer(base64.b64decode(self.packed), np.uint8)
        correct = np.unpackbits(stored, count=self.count) if self.bits == 1 else stored / 255
        return correct.reshape(self.copies, -1).mean(0, dtype=np.float32)


@dataclass(frozen=True, repr=False)
class Estimate:
    """A measure's value, or the reason why it has none. `dataclasses.replace` makes a changed copy.

    Attributes:
        value: The measure. Larger predicts a larger gap, unless `larger_is_better`.
        stderr: Its standard error.
        settings: The settings that were used, with the formula's `version`.
        seconds: The time taken, without the one pass over the training set that all measures share.
        reason: Why there is no value.
        notes: Warnings about the value.
        details: What else the measure found.
        asked: The settings as requested, where they differ from those used.
        samples: The number of independent values behind `stderr`.
        larger_is_better: Whether a larger value predicts a smaller gap.
        accuracy_drop: Whether the value is the training accuracy minus an estimate of test accuracy.
        answers: Which stand-ins the model got right.
        checks: The self-check of those stand-ins, in each metric.
        jackknife: For each metric, its jackknife pseudo-values, which `rank` uses for its paired t-tests.
        scores: Each training example's share of the value. They are not stored.
        seed: The seed of its record. Only `correlate` and `rank` fill it in.
        status: "failed" where the measure raised an error. Otherwise it follows from `value`.
    """

    value: Number = None
    stderr: Number = None
    settings: Entries = field(default_factory=dict)
    seconds: float | None = None
    reason: str | None = None
    notes: list[Note] = field(default_factory=list)
    details: Entries = field(default_factory=dict)
    asked: Entries = field(default_factory=dict)
    samples: int | None = None
    larger_is_better: bool = False
    accuracy_drop: bool = False
    answers: Answers | None = field(default=None, repr=False)
    checks: dict[str, Check] = field(default_factory=dict, repr=False)
    jackknife: dict[str, list[float]] = field(default_factory=dict, repr=False)
    scores: Annotated[list[float] | None, Field(exclude=True)] = field(default=None, repr=False, compare=False)
    seed: Annotated[int | None, Field(exclude=True)] = field(default=None, repr=False, compare=False)
    status: Literal["measured", "not_applicable", "failed"] = "measured"

    def __post_init__(self) -> None:
        if self.status != "failed":
            object.__setattr__(self, "status", "not_applicable" if self.value is None else "measured")

    @classmethod
    def mean_of(cls, samples: Any, **fields: Any) -> "Estimate":
        """The mean of independent values, with its standard error.

        Args:
            samples: A tensor, an array or a list.
            **fields: Any other attributes of the estimate.
        """
        values = samples.flatten().tolist() if hasattr(samples, "tolist") else list(samples)
        count = len(values)
        mean = sum(values) / count
        squares = sum((value - mean) ** 2 for value in values)
        stderr = math.sqrt(squares / (count - 1) / count) if count > 1 else None
        return cls(mean, stderr, samples=count, **fields)

    @property
    def warnings(self) -> list[str]:
        """The text of each note about the value."""
        return [note.text for note in self.notes]

    @property
    def comparable_settings(self) -> dict[str, Any]:
        """The settings that must agree for values to be pooled. A precision that the machine chose counts as "auto"."""
        return self.settings | {"precision": "auto"} if self.asked.get("precision") == "auto" else self.settings

    @property
    def recipe(self) -> str:
        """The estimate's stand-ins as --stand-ins names them, or "" if it has none."""
        return "+".join(filter(None, [self.settings.get("stand_ins"), self.settings.get("labels")]))

    def cells(self) -> tuple[str, str]:
        """The value and its error, as text."""
        value = "n/a" if self.value is None else f"{self.value:z.4g}"
        return value, f"± {self.stderr:.2g}" if self.stderr else ""

    def __repr__(self) -> str:
        return "; ".join(filter(None, [" ".join(self.cells()).strip(), self.reason, *self.warnings]))

    @model_serializer(mode="wrap")
    def _without_empty_fields(self, serialize: Callable[["Estimate"], dict[str, Any]]) -> dict[str, Any]:
        content = serialize(self) | {"warnings": self.warnings, "status": "failed" if self.status == "failed" else None}
        return {key: item for key, item in content.items() if item or key in ("value", "stderr", "settings", "seconds")}
