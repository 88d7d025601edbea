"""A table with a row a model becomes models. Where its columns are not the documented ones, the user is asked."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from vprobe.errors import InputError, listed, unknown
from vprobe.notes import warn
from vprobe.records.estimate import Estimate
from vprobe.records.measure_names import GROUPS
from vprobe.tables.cells import as_text, numeric_share, words
from vprobe.tables.files import read_tables
from vprobe.tables.model import FITS, SEEDS, TARGETS, TRAITS, ModelRow, Question
from vprobe.tables.model_cells import ColumnCells, Columns, columns_of

KEYS = ("sha256", "checkpoint", "checkpoint_path", "ckpt", "path", "file", "run_id", "run", "id", "name", "model")
_NEVER_MEASURES = {*KEYS, *FITS, *(target.column for target in TARGETS.values())}
_BESIDE_A_MEASURE = tuple(f"_{ending}" for ending in ("stderr", "stand_ins", *TRAITS))
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# A test result would pass for the best of measures, so such names are asked about, as are those of bookkeeping.
_DOUBTFUL = re.compile(
    r"(.*_)?(test|val|valid|validation|eval|dev|holdout|heldout)(_.*)?"
    r"|(.*_)?(acc|accuracy|err|error|loss|gap|top\d|f1|auc)"
    r"|(.*_)?(epochs?|steps?|iteration|(run)?time|timestamp|duration|seconds|date|created|updated|id)"
    r"|(config|params)_.*|index|number"
)
_HOW_TO_RENAME = "--column NAME=COLUMN, as in --column test_accuracy=val_acc"


def models_in_file(path: Path, question: Question, may_join: bool) -> list[ModelRow]:
    """The models in a table file. Of several sheets, the one with a documented or renamed column is read."""
    telling = {*FITS, *KEYS, *map(words, question.columns.values())}
    tables = read_tables(path)
    table, *others = [each for each in tables if telling & {words(str(name)) for name in each.frame}] or tables[:1]
    if others:
        names = listed(each.name for each in (table, *others))
        raise InputError(f"{path}: several sheets hold models ({names}). Save the one that you mean alone.")
    texts = table.written(list(table.frame))
    # Where commas are both the delimiter and the decimal mark, pandas has taken 1.234 for a fraction.
    values = texts if table.decimal == "," else table.frame
    columns = columns_of(table.origin, values, texts, table.row_names, table.decimal)
    return _models(table.origin, columns, question, may_join)


def models_in_frame(frame: pd.DataFrame, question: Question, may_join: bool) -> list[ModelRow]:
    """The models in a DataFrame. A named index is one of its columns."""
    origin, values = "the DataFrame", frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    values.index += 1
    return _models(origin, columns_of(origin, values, as_text(values), frame.index), question, may_join)


def _models(origin: str, columns: Columns, question: Question, may_join: bool) -> list[ModelRow]:
    """A model for each row. Rows without accuracies or losses only add measures, to the models that their key names."""
    columns = _renamed(origin, columns, question.columns)
    fits = {fit: _fit_values(fit, columns[name]) for fit, name in _found(columns, FITS).items()}
    key = next((name for kind in KEYS for name in columns if words(name) == kind), "")
    if not fits and not (key and may_join):
        raise InputError(
            f"{origin}: it has no train_accuracy and test_accuracy. Its columns are {listed(map(repr, columns), 30)}. "
            f"Say which they are with {_HOW_TO_RENAME}. If the table holds only measures, give it a checkpoint "
            "column, and give the folder of records too."
        )
    hparams = {name.removeprefix("hparams."): name for name in columns if name.startswith("hparams.")}
    hparams |= _found(columns, [*(question.hparams or ()), *(SEEDS if fits else ())])
    others = _found(columns, filter(None, ["converged", "test_size", question.by]))
    labels = {name: columns[name].labels() for name in (*hparams.values(), *others.values())}
    measures = _measure_columns(origin, columns, question, taken=set(labels))
    estimates = {measure: _estimates(columns, name) for measure, name in measures.items()}
    lines = next(iter(columns.values())).texts.index
    names = columns[key].texts if key and not (fits and words(key) in SEEDS) else [""] * len(lines)
    models = []
    for row, (line, name) in enumerate(zip(lines, names, strict=True)):
        model = ModelRow(name or f"{origin}, row {line}", joins=not fits)
        model.keys = {"sha256" if words(key) == "sha256" else "checkpoint": name} if name else {}
        model.fits = {fit: values[row] for fit, values in fits.items() if math.isfinite(values[row])}
        model.measures = {measure: [column[row]] for measure, column in estimates.items()}
        model.hparams = {hparam: labels[column][row] for hparam, column in hparams.items()}
        model.other = {other: labels[column][row] for other, column in others.items()}
        model.converged = _TRUTHS.get(str(model.other.get("converged")).lower())
        size = model.other.get("test_size")
        model.test_size = size if isinstance(size, int) and size > 0 else None
        models.append(model)
    return models


def _fit_values(fit: str, column: ColumnCells) -> list[float]:
    """A column of losses, or of accuracies as fractions."""
    values = column.numbers()
    known = values[values.abs() < math.inf]
    where = f"{column.origin}: {column.texts.name!r}"
    if fit.endswith("loss"):
        if known.min() < 0:
            raise InputError(f"{where} is negative. Flip a log-likelihood: --column {fit}=-COLUMN.")
        return values.tolist()
    if re.search("(^|_)err(or)?(_|$)", words(str(column.texts.name))):
        raise InputError(
            f"{where} is an error rate by its name. Add a column with 1 minus it to the table, or if it holds "
            "accuracies, rename it there."
        )
    column.refuse(values < 0, "is negative, so it is not an accuracy")
    are_percentages = known.max() > 1 + 1e-6
    if are_percentages and (known.max() > 100 + 1e-4 or known.between(0, 1, "right").any()):
        raise InputError(
            f"{where} runs from {known.min():g} to {known.max():g}, so is neither all fractions nor all percentages. "
            "Use one of the two, or write % after each percentage."
        )
    return (values / 100 if are_percentages else values).tolist()


def _measure_columns(origin: str, columns: Columns, question: Question, taken: set[str]) -> dict[str, str]:
    """The column of each measure: those that were named, or else every numeric column that is nothing else."""
    named = _found(columns, question.measures or ())
    if question.measures is not None and not set(question.measures).intersection(GROUPS):
        return named
    free = [name for name in columns if name not in taken and not name.endswith(_BESIDE_A_MEASURE)]
    free = [name for name in free if words(name) not in _NEVER_MEASURES]
    numeric = [name for name in free if numeric_share(columns[name].values) >= 0.5]
    unvouched = [name for name in numeric if name not in question.columns and f"{name}_stderr" not in columns]
    doubtful = [name for name in unvouched if _DOUBTFUL.fullmatch(words(name))]
    if doubtful and question.measures is None:
        raise InputError(
            f"{origin}: {listed(map(repr, doubtful))} may be results or bookkeeping rather than measures. Of "
            f"{listed(map(repr, numeric), 30)}, name the measures with --measures and the hyperparameters with "
            f"--hparams. Rename a result with {_HOW_TO_RENAME}."
        )
    unread = [
        name for name in free if name not in numeric and columns[name].texts.str.contains(r"\d[.,]\d").mean() >= 0.5
    ]
    if unread:
        warn(
            "unread_columns",
            f"{origin}: these columns are not plain numbers, so they are not used as measures: "
            f"{listed(map(repr, unread), 12)}",
        )
    return {name: name for name in numeric} | named


def _estimates(columns: Columns, name: str) -> list[Estimate]:
    """A measure's estimates, with what NAME_stderr, NAME_stand_ins and NAME_TRAIT add, as `--models` writes them."""
    values = columns[name].numbers()
    errors = columns[f"{name}_stderr"].numbers() if f"{name}_stderr" in columns else values * math.nan
    kinds = columns[f"{name}_stand_ins"].texts if f"{name}_stand_ins" in columns else [""] * len(values)
    measure = words(name.partition(" [")[0])
    larger_is_better = _is_set(columns.get(f"{name}_larger_is_better")) or measure == "v_sufficiency"
    accuracy_drop = _is_set(columns.get(f"{name}_accuracy_drop")) or measure == "gap_score"
    numbers = ([None if math.isnan(number) else number for number in part] for part in (values, errors))
    shared = Estimate(larger_is_better=larger_is_better, accuracy_drop=accuracy_drop)
    return [
        replace(shared, value=value, stderr=stderr, settings={"version": 1} | ({"stand_ins": kind} if kind else {}))
        for value, stderr, kind in zip(*numbers, kinds, strict=True)
    ]


def _is_set(column: ColumnCells | None) -> bool:
    if column is None:
        return False
    texts = column.texts.str.lower().str.removesuffix(".0")
    column.refuse(~texts.isin([*_TRUTHS, ""]), "is neither True nor False")
    return any(map(_TRUTHS.get, texts))


def _found(columns: Columns, wanted: Iterable[str]) -> dict[str, str]:
    """The column for each wanted name that the table has, in whatever case and punctuation."""
    found = {}
    for name in wanted:
        alike = [own for own in columns if words(own.removeprefix("hparams.")) == words(name)]
        if len(alike) > 1 and name not in columns:
            origin = columns[alike[0]].origin
            raise InputError(f"{origin}: {name!r} may mean {' or '.join(map(repr, alike))}. Spell it exactly.")
        if alike or name in columns:
            found[name] = name if name in columns else alike[0]
    return found


def _renamed(origin: str, columns: Columns, mapping: Mapping[str, str]) -> Columns:
    new, used = {}, set()
    for name, given in mapping.items():
        flipped = given.startswith("-") and given not in columns
        wanted = given[1:] if flipped else given
        own = _found(columns, [wanted]).get(wanted)
        if own is None:
            raise InputError(f"{origin}: --column {name}: {unknown('column', wanted, columns)}")
        new[name] = replace(columns[own], values=-columns[own].numbers()) if flipped else columns[own]
        used.add(own)
    return new | {name: column for name, column in columns.items() if name not in used and name not in new}
