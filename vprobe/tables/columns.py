"""A table with a row a model: which columns are fits, hyperparameters and measures."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING

from vprobe.errors import InputError, unknown
from vprobe.records import Estimate
from vprobe.tables import released
from vprobe.tables.model import FITS, SEEDS, Model

if TYPE_CHECKING:
    from vprobe.tables.cells import Cells

KEYS = ("sha256", "checkpoint", "checkpoint_path", "ckpt", "path", "file", "run_id", "run", "id", "name", "model")
_SPLITS = {"train": ("train", "training", "trn"), "test": ("test", "val", "valid", "validation", "eval")}
_KINDS = {"accuracy": ("accuracy", "acc", "top1", "acc1"), "loss": ("loss", "nll", "ce", "cross_entropy")}
_FIT_SPELLINGS = {
    spelling: f"{split}_{kind}"
    for split, kind in product(_SPLITS, _KINDS)
    for first, second in product(_SPLITS[split], _KINDS[kind])
    for spelling in (f"{first}_{second}", f"{second}_{first}", first + second)
}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_BOOKKEEPING = re.compile(
    r"(unnamed_\d+|index|level_0|converged|test_size|.*_stderr|.*_larger_is_better|(accuracy|loglik)_gap)"
)
_HPARAM_PREFIX = re.compile(r"(hparams|params|config)[./]", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """What the user said of the columns. `columns` maps a new name to a column, with "-" before it to flip its sign."""

    hparams: Sequence[str] | None = None
    measures: Sequence[str] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    by: str | None = None

    def is_header(self, names: list[str]) -> bool:
        """Whether a row names a fit, a key or a mapped column."""
        mapped = {slug(source) for source in self.columns.values()}
        return any(_fit_of(name) or slug(name) in (*KEYS, *mapped) for name in names)


def slug(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def models_in(cells: "Cells", layout: Layout, source: str, notes: list[str]) -> list[Model]:
    """Rows without any accuracy or loss column only add measures, to the models that their key names."""
    if cells.frame.empty:
        raise InputError(f"{cells.origin}: the table has no rows. Give one row a model.")
    cells = _renamed(cells, layout.columns)
    fits = _fit_columns(cells, notes)
    key = next((name for wanted in KEYS for name in cells.frame if slug(name) == wanted), None)
    if not fits and key is None:
        raise InputError(
            f"{cells.origin}: it has no accuracy column, and no checkpoint or run column to join by. Add one."
        )
    hparams = _hparam_columns(cells, layout, with_seeds=bool(fits))
    others = _found(cells, ["converged", "test_size", *([layout.by] if layout.by else [])])
    measures = _measure_columns(cells, layout, taken={*fits.values(), *hparams.values(), *others.values()})
    fit_values = {name: _fit_values(cells, name, column) for name, column in fits.items()}
    labels = {column: cells.labels(column) for column in (*hparams.values(), *others.values())}
    estimates = {name: _estimates(cells, name, column) for name, column in measures.items()}
    names = cells.texts(key) if key and not (fits and slug(key) in SEEDS) else [None] * len(cells.frame)
    models = []
    for row, (line, name) in enumerate(zip(cells.frame.index, names, strict=True)):
        model = Model(name or f"{cells.origin}, row {line}", source, joins=not fits)
        model.keys = {"sha256" if slug(str(key)) == "sha256" else "checkpoint": name} if name else {}
        model.fits = {fit: values[row] for fit, values in fit_values.items() if math.isfinite(values[row])}
        model.measures = {measure: [column[row]] for measure, column in estimates.items()}
        model.hparams = {hparam: labels[column][row] for hparam, column in hparams.items()}
        model.other = {other: labels[column][row] for other, column in others.items()}
        model.converged = _TRUTHS.get(str(model.other.get("converged")).lower())
        model.test_size = size if isinstance(size := model.other.get("test_size"), int) and size > 0 else None
        models.append(model)
    return models


def _hparam_columns(cells: "Cells", layout: Layout, with_seeds: bool) -> dict[str, str]:
    prefixed = {_HPARAM_PREFIX.sub("", name, 1): name for name in cells.frame if _HPARAM_PREFIX.match(name)}
    found = prefixed | _found(cells, layout.hparams or ())
    return found | {
        slug(name): name for name in cells.frame if with_seeds and slug(name) in SEEDS and name not in found.values()
    }


def _measure_columns(cells: "Cells", layout: Layout, taken: set[str]) -> dict[str, str]:
    if layout.measures is not None:
        return _found(cells, layout.measures)
    free = [name for name in cells.frame if name not in taken and not _fit_of(name) and slug(name) not in KEYS]
    return {name: name for name in free if not _BOOKKEEPING.fullmatch(slug(name)) and cells.numeric_share(name) >= 0.5}


def _estimates(cells: "Cells", name: str, column: str) -> list[Estimate]:
    """NAME_stderr and NAME_larger_is_better may stand beside a measure, as `correlate --models` writes them."""
    values, error, direction = cells.numbers(column), f"{column}_stderr", f"{column}_larger_is_better"
    errors = cells.numbers(error) if error in cells.frame else values * math.nan
    better = direction in cells.frame and any(_TRUTHS.get(str(text).lower()) for text in cells.texts(direction))
    numbers = ([None if math.isnan(number) else number for number in part] for part in (values, errors))
    return [released.described(name, Estimate(v, e, larger_is_better=better)) for v, e in zip(*numbers, strict=True)]


def _found(cells: "Cells", wanted: Iterable[str]) -> dict[str, str]:
    return {name: column for name in wanted if (column := _find(cells, name)) is not None}


def _find(cells: "Cells", wanted: str) -> str | None:
    if wanted in cells.frame:
        return wanted
    found = [name for name in cells.frame if slug(_HPARAM_PREFIX.sub("", name, 1)) == slug(wanted)]
    if len(found) > 1:
        raise InputError(f"{cells.origin}: {wanted!r} may mean {' or '.join(map(repr, found))}. Spell it exactly.")
    return found[0] if found else None


def _renamed(cells: "Cells", mapping: Mapping[str, str]) -> "Cells":
    new, used = {}, set()
    for name, given in mapping.items():
        flipped = given.startswith("-") and given not in cells.frame
        column = _find(cells, given[1:] if flipped else given)
        if column is None:
            raise InputError(f"{cells.origin}: --column {name}: {unknown('column', given.lstrip('-'), cells.frame)}")
        new[name] = -cells.numbers(column) if flipped else cells.frame[column]
        used.add(column)
    kept = [name for name in cells.frame if name not in used and name not in new]
    return replace(cells, frame=cells.frame.assign(**new)[[*new, *kept]])


def _fit_of(name: str) -> str | None:
    """The fit that a column's name spells."""
    words = slug(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return _FIT_SPELLINGS.get(re.sub(r"^(metrics|summary|final)_|_(epoch|final|pct|percent)$", "", words))


def _fit_columns(cells: "Cells", notes: list[str]) -> dict[str, str]:
    """A column that says "test" goes before one that says "val"."""
    fits = {}
    for fit in FITS:
        found = [name for name in cells.frame if _fit_of(name) == fit]
        names = [fit] if fit in found else [name for name in found if "test" in name.lower()] or found
        if len(names) > 1:
            raise InputError(
                f"{cells.origin}: both {names[0]!r} and {names[1]!r} may be {fit}. Say which: --column {fit}=COLUMN."
            )
        if names:
            fits[fit] = used = names[0]
            notes += [f"{cells.origin}: {used!r} is read as {fit}, and {n!r} is not used" for n in found if n != used]
    return fits


def _fit_values(cells: "Cells", fit: str, column: str) -> list[float]:
    values = cells.numbers(column).tolist()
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
