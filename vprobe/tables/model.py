"""One trained model, as the statistics see it, whether it came from records or from a table's row."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from vprobe.files import digest
from vprobe.notes import MEASURED_WRONGLY, Note
from vprobe.records.estimate import Answers, Estimate
from vprobe.records.record import Record

FITS = ("train_accuracy", "test_accuracy", "train_loss", "test_loss")
SEEDS = ("seed", "random_seed", "run", "trial", "repeat", "repetition", "replicate")
# The attributes of an estimate that a table holds in columns beside the measure's.
TRAITS = ("larger_is_better", "accuracy_drop")


@dataclass(frozen=True)
class Question:
    """The options of `correlate`, whose docstring describes them."""

    hparams: Sequence[str] | None = None
    measures: Sequence[str] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    by: str | None = None
    max_train_loss: float | None = None
    test_size: int | None = None
    seed: int = 0
    target: str | None = None
    reference: str | None = None
    given: str | None = None


class Target(NamedTuple):
    """A thing to predict, of which more is worse: its `column` for `ModelRow.number`, and its `title` for readers."""

    column: str
    title: str


TEST_ACCURACY = "test_accuracy"
GAPS = {
    "accuracy": Target("accuracy_gap", "accuracy gap"),
    "loglik": Target("loglik_gap", "log-likelihood gap"),
    "worst_case": Target("worst_case_gap", "worst-case gap"),
}
TARGETS = GAPS | {TEST_ACCURACY: Target("test_error", "test error")}
IN_ACCURACY = ("accuracy", TEST_ACCURACY)


@dataclass
class ModelRow:
    """What is known of one trained model: its fits, hyperparameters and measures.

    `keys` are the names by which a table's row may be joined to it; a row that `joins` has only measures to add.
    A measure has an estimate for each of its settings and seeds, the newest first.
    """

    name: str
    source: str = ""
    keys: dict[str, str] = field(default_factory=dict)
    fits: dict[str, float] = field(default_factory=dict)
    hparams: dict[str, Any] = field(default_factory=dict)
    measures: dict[str, list[Estimate]] = field(default_factory=dict)
    other: dict[str, Any] = field(default_factory=dict)
    converged: bool | None = None
    test_size: int | None = None
    quick: bool = False
    train_size: int | None = None
    left_over: int = 0
    training_set: str | None = None
    test_set: str | None = None
    data_fingerprint: str | None = None
    train_answers: Answers | None = None
    test_answers: Answers | None = None
    notes: list[Note] = field(default_factory=list)
    joins: bool = False

    @classmethod
    def of(cls, record: Record, name: str, source: str) -> "ModelRow":
        """The model that a record describes. It is called `name` if the record names no checkpoint."""
        about, data = record.checkpoint, record.data
        keys = {"sha256": about.sha256, "run": record.run and record.run.id, "checkpoint": about.path}
        model = cls(about.path or name, source, {kind: key for kind, key in keys.items() if key}, quick=record.quick)
        fits = {"train": record.train, "test": record.test}
        for head, fit in record.heads.items():
            fits |= {f"{head}_train": fit.train, f"{head}_test": fit.test}
        model.fits = {
            f"{split}_{kind}": value for split, fit in fits.items() if fit for kind, value in vars(fit).items()
        }
        model.hparams = dict(record.hparams)
        model.other = {"data": data.name, "architecture": about.architecture}
        model.measures = {measure: [replace(found, seed=record.seed)] for measure, found in record.measures.items()}
        model.converged = record.run.converged if record.run else None
        model.train_answers, model.test_answers = record.train_answers, record.test_answers
        model.notes = list(record.notes)
        if record.identity:
            model.training_set, model.test_set = record.identity.train, record.identity.test
        model.left_over = data.left_over
        model.train_size, model.test_size, model.data_fingerprint = data.train_size, data.test_size, data.fingerprint
        return model

    @property
    def is_measured_wrongly(self) -> bool:
        """Whether its notes say that its numbers are probably not its real ones."""
        return any(note.code in MEASURED_WRONGLY for note in self.notes)

    def absorb(self, older: "ModelRow") -> None:
        """Take what an older record of the same computation adds. Full fits beat quick ones."""
        self.fits = self.fits | older.fits if self.quick and not older.quick else older.fits | self.fits
        self.test_answers = self.test_answers or older.test_answers
        self.quick, self.keys = self.quick and older.quick, older.keys | self.keys
        for name, [estimate] in older.measures.items():
            known = self.measures.setdefault(name, [])
            # A plugin's new code replaces its old values, as a new setting does not.
            same = [own for own in known if _without_code(own) == _without_code(estimate)]
            if same and same[0].settings != estimate.settings:
                continue
            rival = next((own for own in same if own.seed == estimate.seed), None)
            if rival is None or (rival.value is None and estimate.value is not None):
                known[:] = [*(own for own in known if own is not rival), estimate]

    def number(self, column: str) -> float:
        """A fit or a gap, of the model or of one of its new heads; NaN where it is not known."""
        if column.endswith("loglik_gap"):
            prefix = column.removesuffix("loglik_gap")
            return round(self.number(f"{prefix}test_loss") - self.number(f"{prefix}train_loss"), 12)
        if column.endswith("_gap"):
            prefix = column.removesuffix("gap").removesuffix("accuracy_")
            # Rounding keeps equal gaps tied, whatever the last bits of the subtraction.
            return round(self.number(f"{prefix}train_accuracy") - self.number(f"{prefix}test_accuracy"), 12)
        return 1 - self.number(TEST_ACCURACY) if column == "test_error" else self.fits.get(column, math.nan)

    def label(self, column: str) -> Any:
        """A hyperparameter's or another column's value. Text that spells a number is that number."""
        found = self.source if column == "source" else self.hparams.get(column, self.other.get(column))
        if isinstance(found, str) and column != "source" and re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", found):
            return int(found) if found.isdecimal() else float(found)
        return str(found) if isinstance(found, list | dict) else found


def numbers_of(models: Iterable[ModelRow], column: str) -> np.ndarray:
    """A fit or a gap of each model."""
    return np.array([model.number(column) for model in models])


def _without_code(estimate: Estimate) -> dict[str, Any]:
    return {key: value for key, value in estimate.settings.items() if key != "code"}


class ModelTable(list[ModelRow]):
    """A list of models, with `notes` on how they were read, and `problems` that name the unreadable files."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[Note] = []
        self.problems: list[str] = []


@dataclass
class MeasureColumn:
    """One measure's comparable estimates, by the model's position. `title` shows the settings that set them apart."""

    measure: str
    title: str
    estimates: dict[int, Estimate]

    @property
    def typical(self) -> Estimate:
        """Any one estimate, for the settings and direction that all share."""
        return next(iter(self.estimates.values()))

    @property
    def has_values(self) -> bool:
        """Whether any model has a value."""
        return any(estimate.value is not None for estimate in self.estimates.values())

    def values(self, models: int) -> np.ndarray:
        """The value of each of so many models, or NaN where it has none."""
        values = np.full(models, np.nan)
        values[list(self.estimates)] = [np.nan if e.value is None else e.value for e in self.estimates.values()]
        return values

    def signed_values(self, models: int) -> np.ndarray:
        """The values, signed so that larger predicts a larger gap."""
        return -self.values(models) if self.typical.larger_is_better else self.values(models)


def measure_columns(models: Iterable[ModelRow]) -> list[MeasureColumn]:
    """A column for each measure and each of its settings. Settings that gave no value at all get none."""
    found: dict[str, dict[str, list[tuple[int, Estimate]]]] = {}
    for position, model in enumerate(models):
        for name, estimates in model.measures.items():
            for estimate in estimates:
                key = digest([estimate.comparable_settings, estimate.larger_is_better])
                found.setdefault(name, {}).setdefault(key, []).append((position, estimate))
    columns = []
    for name, by_settings in found.items():
        variants = [MeasureColumn(name, name, _of_commonest_seed(taken)) for taken in by_settings.values()]
        variants = [column for column in variants if column.has_values] or variants[:1]
        columns += [replace(column, title=_title(column, variants)) for column in variants]
    return columns


def _of_commonest_seed(taken: list[tuple[int, Estimate]]) -> dict[int, Estimate]:
    """Each model's estimate, from the seed that most models have if it has that one. Seeds differ in stand-ins."""
    models_with = Counter(estimate.seed for _, estimate in taken if estimate.value is not None)
    places = {seed: place for place, (seed, _) in enumerate(models_with.most_common())}
    last_is_best = sorted(taken, key=lambda pair: (pair[1].value is not None, -places.get(pair[1].seed, 0)))
    return dict(sorted(dict(last_is_best).items()))


def _title(column: MeasureColumn, variants: list[MeasureColumn]) -> str:
    others = [other.typical.comparable_settings for other in variants]
    settings = column.typical.comparable_settings.items()
    shown = [f"{key}={value}" for key, value in settings if any(other.get(key) != value for other in others)]
    return f"{column.measure} [{', '.join(shown)}]" if shown else column.measure
