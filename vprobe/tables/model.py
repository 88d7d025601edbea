"""One trained model, as the statistics see it, whether it came from records or from a table's row."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from vprobe.records import Estimate, Record
from vprobe.runtime.files import digest

FITS = ("train_accuracy", "test_accuracy", "train_loss", "test_loss")
SEEDS = ("seed", "random_seed", "run", "trial", "repeat", "repetition", "replicate")
LARGER_IS_BETTER = ("v_sufficiency",)
# A gap's short name, its column, and its name in words.
GAPS = {
    "accuracy": ("accuracy_gap", "accuracy gap"),
    "loglik": ("loglik_gap", "log-likelihood gap"),
    "worst_case": ("worst_case_gap", "worst-case gap"),
}


@dataclass
class Model:
    """`keys` are the names by which a table's row may be joined to it. A measure may have several settings."""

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

    @classmethod
    def of(cls, record: Record, origin: str, source: str) -> "Model":
        about = record.checkpoint
        keys = {"sha256": about.sha256, "run": record.run and record.run.id, "checkpoint": about.path}
        model = cls(about.path or origin, source, {name: key for name, key in keys.items() if key}, quick=record.quick)
        fits = {"": (record.train, record.test)} | {f"{name}_": (h.train, h.test) for name, h in record.heads.items()}
        for prefix, pair in fits.items():
            for split, fit in zip(("train", "test"), pair, strict=True):
                if fit is not None:
                    model.fits |= {f"{prefix}{split}_accuracy": fit.accuracy, f"{prefix}{split}_loss": fit.loss}
        model.hparams = dict(record.hparams)
        model.measures = {name: [estimate] for name, estimate in record.measures.items()}
        model.other = {"data": record.data.name, "architecture": about.architecture}
        model.converged, model.test_size = record.run.converged if record.run else None, record.data.test_size
        return model

    def absorb(self, other: "Model") -> None:
        """Take what another sighting of the same model adds."""
        self.fits, self.hparams, self.keys = (
            other.fits | self.fits,
            other.hparams | self.hparams,
            other.keys | self.keys,
        )
        self.converged = other.converged if self.converged is None else self.converged
        for name, estimates in other.measures.items():
            known = self.measures.setdefault(name, [])
            for estimate in estimates:
                same = [own for own in known if own.settings == estimate.settings]
                if not same or (same[0].value is None and estimate.value is not None):
                    known[:] = [*(own for own in known if own not in same), estimate]

    def number(self, column: str) -> float:
        """A fit or a gap, of the model or of one of its new heads; NaN where it is not known."""
        if column.endswith("loglik_gap"):
            prefix = column.removesuffix("loglik_gap")
            return round(self.number(f"{prefix}test_loss") - self.number(f"{prefix}train_loss"), 12)
        if column.endswith("_gap"):
            prefix = column.removesuffix("gap").removesuffix("accuracy_")
            # Rounding keeps equal gaps tied, whatever the last bits of the subtraction.
            return round(self.number(f"{prefix}train_accuracy") - self.number(f"{prefix}test_accuracy"), 12)
        return self.fits.get(column, math.nan)

    def label(self, column: str) -> Any:
        found = self.source if column == "source" else self.hparams.get(column, self.other.get(column))
        if isinstance(found, str) and column != "source" and re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", found):
            return int(found) if found.isdecimal() else float(found)
        return str(found) if isinstance(found, list | dict) else found

    def answers_to(self, key: str) -> bool:
        path = "/" + self.keys.get("checkpoint", "").replace("\\", "/")
        key = key.replace("\\", "/").removeprefix("./")
        spellings = (path, path.removesuffix(PurePosixPath(path).suffix), str(PurePosixPath(path).parent))
        by_path = len(path) > 1 and (any(s.endswith("/" + key.lstrip("/")) for s in spellings) or key.endswith(path))
        return by_path or key == self.keys.get("run") or (len(key) >= 8 and self.keys.get("sha256", "").startswith(key))


def measure_columns(models: Iterable[Model]) -> dict[str, dict[int, Estimate]]:
    """Each measure's estimates by the model's position. Values taken with other settings get a column of their own."""
    variants: dict[str, dict[str, dict[int, Estimate]]] = {}
    for position, model in enumerate(models):
        for name, estimates in model.measures.items():
            for estimate in estimates:
                key = digest(estimate.settings) if estimate.settings else ""
                variants.setdefault(name, {}).setdefault(key, {})[position] = estimate
    columns = {}
    for name, groups in variants.items():
        settings = [next(iter(group.values())).settings for group in groups.values()]
        differing = [
            key for key in dict.fromkeys(k for s in settings for k in s) if len({str(s.get(key)) for s in settings}) > 1
        ]
        for own, group in zip(settings, groups.values(), strict=True):
            shown = ", ".join(f"{key}={own[key]}" for key in differing if key in own)
            columns[f"{name} [{shown}]" if shown else name] = group
    return columns


def base_name(column: str) -> str:
    return column.partition(" [")[0]
