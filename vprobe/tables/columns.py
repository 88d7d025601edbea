"""A table with a row a model: which columns are fits, hyperparameters and measures."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vprobe.errors import InputError, unknown
from vprobe.records import Estimate
from vprobe.tables.cells import Cells, is_empty
from vprobe.tables.model import FITS, SEEDS, Model

KEYS = ("sha256", "checkpoint", "checkpoint_path", "ckpt", "path", "file", "run_id", "run", "id", "name", "model")
_TRAIN, _TEST = ("train", "training", "trn"), ("test", "val", "valid", "validation", "eval")
_KINDS = {"accuracy": ("accuracy", "acc", "top1", "acc1"), "loss": ("loss", "nll", "ce", "cross_entropy")}
_BOOKKEEPING = re.compile(r"(unnamed_\d+|index|level_0|converged|test_size|.*_stderr|(accuracy|loglik)_gap)")
_HPARAM_PREFIX = re.compile(r"(hparams|params|config)[./]", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """What the user said of the columns. `columns` maps a new name to a column, with "-" before it to flip its sign."""

    hparams: Sequence[str] | None = None
    measures: Sequence[str] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    by: str | None = None

    def is_header(self, names: list[str]) -> bool:
        mapped = {slug(source) for source in self.columns.values()}
        return any(_fit_of(name) or slug(name) in (*KEYS, *mapped) for name in names)


def slug(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def models_in(cells: Cells, layout: Layout, source: str, notes: list[str]) -> list[Model]:
    """Rows without any accuracy or loss column only add measures, to the models that their key names."""
    if not cells.lines:
        raise InputError(f"{cells.origin}: the table has no rows. Give one row a model.")
    cells = _renamed(cells, layout.columns)
    fits = _fit_columns(cells, notes)
    key = next((name for wanted in KEYS for name in cells.columns if slug(name) == wanted), None)
    if not fits and key is None:
        raise InputError(
            f"{cells.origin}: it has no accuracy column, and no checkpoint or run column to join by. Add one."
        )
    hparams = {_HPARAM_PREFIX.sub("", name, 1): name for name in cells.columns if _HPARAM_PREFIX.match(name)}
    for wanted in layout.hparams or ():
        if (found := _find(cells, wanted)) is not None:
            hparams[wanted] = found
    hparams |= {slug(n): n for n in cells.columns if fits and slug(n) in SEEDS and n not in hparams.values()}
    by = layout.by and _find(cells, layout.by)
    if layout.measures is None:
        taken = {*fits.values(), *hparams.values(), by}
        measures = {
            name: name
            for name in cells.columns
            if name not in taken and not _fit_of(name)
            and slug(name) not in KEYS and not _BOOKKEEPING.fullmatch(slug(name))
            and cells.numeric_share(name) >= 0.5
        }  # fmt: skip
    else:
        measures = {wanted: found for wanted in layout.measures if (found := _find(cells, wanted)) is not None}

    models = [Model(f"{cells.origin}, row {line}", source) for line in cells.lines]
    for name, column in fits.items():
        for model, value in zip(models, _fit_values(cells, name, column), strict=True):
            model.fits |= {name: value} if math.isfinite(value) else {}
    for name, column in measures.items():
        errors = cells.numbers(f"{column}_stderr") if f"{column}_stderr" in cells.columns else [math.nan] * len(models)
        for model, value, error in zip(models, cells.numbers(column), errors, strict=True):
            model.measures[name] = [
                Estimate(None if math.isnan(value) else value, None if math.isnan(error) else error)
            ]
    for name, column in hparams.items():
        for model, label in zip(models, _labels(cells, column), strict=True):
            model.hparams[name] = label
    extras: dict[Any, str | None] = {
        "key": key,
        "converged": _find(cells, "converged"),
        "test_size": _find(cells, "test_size"),
        layout.by: by,
    }
    for name, extra in extras.items():
        for model, label in zip(
            models, (cells.columns[extra] if name == "key" else _labels(cells, extra)) if extra else (), strict=False
        ):
            model.other[str(name)] = None if is_empty(label) else label
    for model in models:
        model.converged = {"true": True, "1": True, "false": False, "0": False}.get(
            str(model.other.get("converged")).lower()
        )
        size = model.other.get("test_size")
        model.test_size = size if isinstance(size, int) and size > 0 else None
        if key is not None and model.other["key"] is not None and (not fits or slug(key) not in SEEDS):
            model.name = model.keys["sha256" if slug(key) == "sha256" else "checkpoint"] = str(model.other["key"])
        model.other["joins"] = not fits
    return models


def _find(cells: Cells, wanted: str) -> str | None:
    if wanted in cells.columns:
        return wanted
    found = [name for name in cells.columns if slug(_HPARAM_PREFIX.sub("", name, 1)) == slug(wanted)]
    if len(found) > 1:
        raise InputError(f"{cells.origin}: {wanted!r} may mean {' or '.join(map(repr, found))}. Spell it exactly.")
    return found[0] if found else None


def _renamed(cells: Cells, mapping: Mapping[str, str]) -> Cells:
    new, used = {}, set()
    for name, given in mapping.items():
        flipped = given.startswith("-") and given not in cells.columns
        column = _find(cells, given[1:] if flipped else given)
        if column is None:
            raise InputError(f"{cells.origin}: --column {name}: {unknown('column', given.lstrip('-'), cells.columns)}")
        new[name] = [-value for value in cells.numbers(column)] if flipped else cells.columns[column]
        used.add(column)
    return Cells(
        cells.origin, new | {k: v for k, v in cells.columns.items() if k not in used | new.keys()}, cells.lines
    )


def _fit_of(name: str) -> tuple[str, bool] | None:
    """The fit that a column's name spells, and whether it says so without a stand-in such as "val"."""
    words = re.sub(
        r"^(metrics|summary|final)_|_(epoch|final|pct|percent)$", "", slug(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    )
    for split, spellings in (("train", _TRAIN), ("test", _TEST)):
        for kind, endings in _KINDS.items():
            for spelling in spellings:
                if any(words in (f"{spelling}_{end}", f"{end}_{spelling}", spelling + end) for end in endings):
                    return f"{split}_{kind}", split == "train" or spelling == "test"
    return None


def _fit_columns(cells: Cells, notes: list[str]) -> dict[str, str]:
    fits = {}
    for fit in FITS:
        found = {name: spelled[1] for name in cells.columns if (spelled := _fit_of(name)) and spelled[0] == fit}
        names = [fit] if fit in found else [name for name, plainly in found.items() if plainly] or list(found)
        if len(names) > 1:
            raise InputError(
                f"{cells.origin}: both {names[0]!r} and {names[1]!r} may be {fit}. Say which: --column {fit}=COLUMN."
            )
        if names:
            fits[fit] = names[0]
            notes += [
                f"{cells.origin}: {names[0]!r} is read as {fit}, and {name!r} is not used"
                for name in found
                if name != names[0]
            ]
    return fits


def _fit_values(cells: Cells, fit: str, column: str) -> list[float]:
    values = cells.numbers(column)
    known = [value for value in values if math.isfinite(value)]
    if min(known, default=0) < 0:
        raise InputError(f"{cells.origin}: {column!r} is negative. Flip a log-likelihood: --column {fit}=-COLUMN.")
    if fit.endswith("loss") or max(known, default=0) <= 1 + 1e-6:
        return values
    if max(known) > 100 + 1e-4 or any(0 < value <= 1 for value in known):
        raise InputError(
            f"{cells.origin}: {column!r} runs from {min(known):g} to {max(known):g}, so is neither all fractions nor "
            "all percentages. Use one of the two, or write % after each percentage."
        )
    return [value / 100 for value in values]


def _labels(cells: Cells, column: str) -> list[Any]:
    """Numbers where the whole column has them, so that 0.10 and 0,1 are one value; otherwise text."""
    if cells.numeric_share(column) == 1:
        values = zip(cells.numbers(column), cells.columns[column], strict=True)
        return [None if math.isnan(value) else int(value) if value.is_integer() else value for value, _ in values]
    return [None if cell is None or str(cell).strip() == "" else str(cell).strip() for cell in cells.columns[column]]
