"""The columns of a table that hold accuracies, error rates and losses, under the names that people give them."""

import math
import re
from itertools import product
from typing import TYPE_CHECKING

from vprobe.errors import InputError
from vprobe.notes import warn
from vprobe.tables.model import FITS

if TYPE_CHECKING:
    from vprobe.tables.cells import Cells

_SPLITS = {"train": ("train", "training", "trn"), "test": ("test", "val", "valid", "validation", "eval")}
_KINDS = {
    "accuracy": ("accuracy", "acc", "top1", "acc1"),
    "loss": ("loss", "nll", "ce", "cross_entropy"),
    "error": ("error", "err", "error_rate", "top1_error"),
}
_PERCENT = re.compile("%|pct|percent", re.IGNORECASE)
_FIT_SPELLINGS = {
    spelling: f"{split}_{kind}"
    for split, kind in product(_SPLITS, _KINDS)
    for first, second in product(_SPLITS[split], _KINDS[kind])
    for spelling in (f"{first}_{second}", f"{second}_{first}", first + second)
}


def slug(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def words(name: str) -> str:
    """A column's slug, with camelCase taken apart."""
    return slug(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def fit_of(name: str) -> str | None:
    """The fit that a column's name spells."""
    bare = re.sub(r"^(metrics|summary|final|user_attrs)_|_(epoch|final|pct|percent)$", "", words(name))
    return _FIT_SPELLINGS.get(bare)


def keras_names(names: list[str]) -> dict[str, str]:
    """Beside val_accuracy, a bare accuracy is that of training. The column for each such fit."""
    bare = {"accuracy": "train_accuracy", "acc": "train_accuracy", "loss": "train_loss"}
    present = set(map(fit_of, names))
    return {fit: name for name, fit in bare.items() if {name, f"val_{name}"} <= set(names) and fit not in present}


def fit_columns(cells: "Cells") -> dict[str, str]:
    """A column that says "test" goes before one that says "val", and then an accuracy before an error."""
    fits = {}
    for fit in FITS:
        error = fit.replace("accuracy", "error")
        found = [name for name in cells.frame if fit_of(name) in (fit, error)]
        names = [name for name in (fit, error) if name in found] or [n for n in found if "test" in n.lower()] or found
        names = list(dict.fromkeys([name for name in names if fit_of(name) == fit] or names))
        if len(names) > 1:
            raise InputError(
                f"{cells.origin}: both {names[0]!r} and {names[1]!r} may be {fit}. Say which: --column {fit}=COLUMN."
            )
        if names:
            fits[fit] = used = names[0]
            for other in (name for name in found if name != used):
                warn("unused_columns", f"{cells.origin}: {used!r} is read as {fit}, and {other!r} is not used")
    return fits


def fit_values(cells: "Cells", fits: dict[str, str]) -> dict[str, list[float]]:
    """Errors become accuracies. A training error may be under 1%, so both errors are judged together."""
    errors = {fit: column for fit, column in fits.items() if fit_of(column) != fit}
    values = {fit: _values(cells, fit, column) for fit, column in fits.items() if fit not in errors}
    are_percentages = any(cells.numbers(name).max() > 1 or _PERCENT.search(name) for name in errors.values())
    accuracies = [column for fit, column in fits.items() if fit.endswith("accuracy") and fit not in errors]
    beside_percentages = any(cells.numbers(column).max() > 1 + 1e-6 for column in accuracies)
    for fit, column in errors.items():
        has_signs = any("%" in (text or "") for text in cells.texts(column))
        if beside_percentages and not (are_percentages or has_signs):
            cells.refuse(column, cells.numbers(column) > 0, "may be a fraction or a percentage, so needs a % sign")
        shares = cells.numbers(column) / (100 if are_percentages and not has_signs else 1)
        cells.refuse(column, (shares < 0) | (shares > 1), "is no error rate")
        values[fit] = (1 - shares).tolist()
        unit = "percent" if are_percentages or has_signs else "fractions"
        warn("error_rates", f"{cells.origin}: {column!r} is read as an error rate, in {unit}")
    return values


def _values(cells: "Cells", fit: str, column: str) -> list[float]:
    values = cells.numbers(column).tolist()
    known = [value for value in values if math.isfinite(value)]
    if fit.endswith("accuracy"):
        cells.refuse(column, cells.numbers(column) < 0, "is negative, so is no accuracy")
    elif min(known, default=0) < 0:
        raise InputError(f"{cells.origin}: {column!r} is negative. Flip a log-likelihood: --column {fit}=-COLUMN.")
    if fit.endswith("loss") or max(known, default=0) <= 1 + 1e-6:
        return values
    if max(known) > 100 + 1e-4 or any(0 < value <= 1 for value in known):
        raise InputError(
            f"{cells.origin}: {column!r} runs from {min(known):g} to {max(known):g}, so is neither all fractions nor "
            "all percentages. Use one of the two, or write % after each percentage."
        )
    return [value / 100 for value in values]
