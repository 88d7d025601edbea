"""A table with a row a model: which columns are fits, hyperparameters and measures."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from vprobe.errors import InputError, listed, unknown
from vprobe.notes import warn
from vprobe.records.estimate import Estimate
from vprobe.records.measure_names import GROUPS
from vprobe.tables.fits import fit_columns, fit_of, fit_values, keras_names, slug, words
from vprobe.tables.model import SEEDS, Model

if TYPE_CHECKING:
    from vprobe.tables.cells import Cells

KEYS = ("sha256", "checkpoint", "checkpoint_path", "ckpt", "path", "file", "run_id", "run", "id", "name", "model")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
TRAITS = ("larger_is_better", "accuracy_drop")
_OUR_OWN = re.compile(rf"converged|test_size|.*_(stderr|stand_ins|{'|'.join(TRAITS)})")
_BOOKKEEPING = re.compile(
    r"unnamed_\d+|index|level_0|(best_|global_|trainer_global_)?(epoch|step|iteration)s?|wandb.*|state|notes|tags"
    r"|(.*_)?(runtime|time|timestamp|duration|seconds|created|updated|date|id)(_at|_s)?"
    r"|pid|training_iteration|time_(this_iter|total)_s|.*_since_restore"  # Ray Tune
)
_TEST_RESULT = re.compile(
    r"(.*_)?(test|val|valid|validation|eval|dev|holdout|heldout)(_.*)?"
    r"|((gen|generali[sz]ation|accuracy|acc|loss|loglik|error)_)?gap|gen(erali[sz]ation)?_(error|err|loss)"
    r"|((best|final|max|min|ood)_)?(acc|accuracy|err|error|loss|top\d|f1|auc)"
)
_HPARAM_PREFIX = re.compile(r"(hparams|params|config)[./]", re.IGNORECASE)
# In Optuna's export of trials. The objective, `value`, is a test result.
_OPTUNA_HPARAM_PREFIX = re.compile("params_")
_OPTUNA_BOOKKEEPING = re.compile(r"number|value|values_.*|datetime_.*|system_attrs_.*|intermediate_values_.*")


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
        return any(fit_of(name) or slug(name) in (*KEYS, *mapped) for name in names)


def models_in(cells: "Cells", layout: Layout, source: str) -> list[Model]:
    """Rows without any accuracy or loss column only add measures, to the models that their key names."""
    if cells.frame.empty:
        raise InputError(f"{cells.origin}: the table has no rows. Give one row a model.")
    cells = _renamed(cells, layout.columns)
    cells = _renamed(cells, keras_names(list(cells.frame)))
    fits = fit_columns(cells)
    key = next((name for wanted in KEYS for name in cells.frame if slug(name) == wanted), None)
    if not fits and key is None:
        raise InputError(
            f"{cells.origin}: it has no accuracy column, and no checkpoint or run column to join by. Add one."
        )
    hparams = _hparam_columns(cells, layout, with_seeds=bool(fits))
    others = _found(cells, ["converged", "test_size", *([layout.by] if layout.by else [])])
    measures = _measure_columns(cells, layout, {*fits.values(), *hparams.values(), *others.values()})
    by_fit = fit_values(cells, fits)
    labels = {column: cells.labels(column) for column in (*hparams.values(), *others.values())}
    estimates = {name: _estimates(cells, name, column) for name, column in measures.items()}
    names = cells.texts(key) if key and not (fits and slug(key) in SEEDS) else [None] * len(cells.frame)
    models = []
    for row, (line, name) in enumerate(zip(cells.frame.index, names, strict=True)):
        model = Model(name or f"{cells.origin}, row {line}", source, joins=not fits)
        model.keys = {"sha256" if slug(str(key)) == "sha256" else "checkpoint": name} if name else {}
        model.fits = {fit: values[row] for fit, values in by_fit.items() if math.isfinite(values[row])}
        model.measures = {measure: [column[row]] for measure, column in estimates.items()}
        model.hparams = {hparam: labels[column][row] for hparam, column in hparams.items()}
        model.other = {other: labels[column][row] for other, column in others.items()}
        model.converged = _TRUTHS.get(str(model.other.get("converged")).lower())
        size = model.other.get("test_size")
        model.test_size = size if isinstance(size, int) and size > 0 else None
        models.append(model)
    return models


def _is_optunas(cells: "Cells") -> bool:
    has_marks = any(name in ("value", "state") or name.startswith(("values_", "user_attrs_")) for name in cells.frame)
    return has_marks and "number" in cells.frame


def _hparam_prefix(cells: "Cells") -> re.Pattern[str]:
    return _OPTUNA_HPARAM_PREFIX if _is_optunas(cells) else _HPARAM_PREFIX


def _hparam_columns(cells: "Cells", layout: Layout, with_seeds: bool) -> dict[str, str]:
    """Those that were named, those with a tracker's prefix, and seeds."""
    named = _found(cells, layout.hparams or ())
    prefix = _hparam_prefix(cells)
    others = [name for name in cells.frame if name not in named.values()]
    prefixed = {prefix.sub("", name, 1): name for name in others if prefix.match(name)}
    return prefixed | named | {slug(name): name for name in others if with_seeds and slug(name) in SEEDS}


def _is_no_measure(cells: "Cells", column: str) -> bool:
    """Whether its name marks a test result or bookkeeping."""
    name = re.sub("^(user_attrs|metrics|summary)_", "", words(column))
    is_optunas_own = _is_optunas(cells) and _OPTUNA_BOOKKEEPING.fullmatch(column)
    return bool(is_optunas_own or _BOOKKEEPING.fullmatch(name) or _TEST_RESULT.fullmatch(name))


def _measure_columns(cells: "Cells", layout: Layout, taken: set[str]) -> dict[str, str]:
    """Those that were named; or else the numeric ones, but for test results and bookkeeping."""
    named = _found(cells, layout.measures or ())
    if layout.measures is not None and not set(layout.measures).intersection(GROUPS):
        return named
    free = [name for name in cells.frame if name not in taken and slug(name) not in KEYS]
    free = [name for name in free if not fit_of(name) and not _OUR_OWN.fullmatch(slug(name))]
    numeric = [name for name in free if cells.numeric_share(name) >= 0.5]
    suspects = {name for name in free if _is_no_measure(cells, name)} - {*layout.columns, *named.values()}
    unread = [name for name in free if name not in (*numeric, *suspects) and cells.mostly_has_digits(name)]
    passed = [name for name in numeric if name in suspects and not name.startswith("Unnamed")]
    if passed:
        names = listed(map(repr, passed), 12)
        doubt = f"taken for test results or bookkeeping, and not for measures: {names}. --measures can name them"
        warn("passed_columns", f"{cells.origin}: {doubt}")
    if unread:
        names = listed(map(repr, unread), 12)
        warn("unread_columns", f"{cells.origin}: not plain numbers, and so no measures: {names}")
    return {name: name for name in numeric if name not in suspects} | named


def _estimates(cells: "Cells", name: str, column: str) -> list[Estimate]:
    """NAME_stderr, NAME_stand_ins and NAME_TRAIT may stand beside a measure, as `correlate --models` writes them."""
    values = cells.numbers(column)
    error = f"{column}_stderr"
    errors = cells.numbers(error) if error in cells.frame else values * math.nan
    traits: dict[str, Any] = {trait: _is_set(cells, f"{column}_{trait}") for trait in TRAITS}
    traits["larger_is_better"] |= name.partition(" [")[0] == "v_sufficiency"
    traits["accuracy_drop"] |= name.partition(" [")[0] == "gap_score"
    numbers = ([None if math.isnan(number) else number for number in part] for part in (values, errors))
    kinds = cells.texts(f"{column}_stand_ins") if f"{column}_stand_ins" in cells.frame else [None] * len(values)
    return [
        Estimate(value, stderr, {"version": 1} | ({"stand_ins": kind} if kind else {}), **traits)
        for value, stderr, kind in zip(*numbers, kinds, strict=True)
    ]


def _is_set(cells: "Cells", column: str) -> bool:
    if column not in cells.frame:
        return False
    texts = cells.frame[column].dropna().map(lambda cell: str(cell).strip().lower().removesuffix(".0"))
    cells.refuse(column, ~texts.isin([*_TRUTHS, ""]), "is neither True nor False")
    return any(map(_TRUTHS.get, texts))


def _found(cells: "Cells", wanted: Iterable[str]) -> dict[str, str]:
    columns = {name: _find(cells, name) for name in wanted}
    return {name: column for name, column in columns.items() if column is not None}


def _find(cells: "Cells", wanted: str) -> str | None:
    if wanted in cells.frame:
        return wanted
    prefix = _hparam_prefix(cells)
    found = [name for name in cells.frame if slug(prefix.sub("", name, 1)) == slug(wanted)]
    if len(found) > 1:
        raise InputError(f"{cells.origin}: {wanted!r} may mean {' or '.join(map(repr, found))}. Spell it exactly.")
    return found[0] if found else None


def _renamed(cells: "Cells", mapping: Mapping[str, str]) -> "Cells":
    new = {}
    used = set()
    for name, given in mapping.items():
        flipped = given.startswith("-") and given not in cells.frame
        column = _find(cells, given[1:] if flipped else given)
        if column is None:
            raise InputError(f"{cells.origin}: --column {name}: {unknown('column', given.lstrip('-'), cells.frame)}")
        if name.endswith("_accuracy") and {"err", "error"}.intersection(words(column).split("_")):
            name, flipped = name.replace("accuracy", "error"), False
        new[name] = -cells.numbers(column) if flipped else cells.frame[column]
        used.add(column)
    kept = [name for name in cells.frame if name not in used and name not in new]
    return replace(cells, frame=cells.frame.assign(**new)[[*new, *kept]])
