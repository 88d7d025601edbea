"""A table's scaler that was saved apart from its model: --scaler."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vprobe.data.examples import Data
from vprobe.errors import InputError, UsageError, as_input_error, unknown
from vprobe.inputs.base import Inputs, Tensors
from vprobe.inputs.tensors import Array
from vprobe.models.fitted import categories_of, features_of, forms_for
from vprobe.usercode import load_callable

FITTED_HERE = ("standard", "minmax")
SCALER_FILE = re.compile(r".*(scaler|scaling|preprocess|normali[sz]er).*\.(joblib|pkl|pickle|skops|save|gz)", re.I)
REMEDY = (
    "Give --scaler FILE.py:CALLABLE, a function that loads the scaler; or standard or minmax, to fit one on the "
    "training rows; or none."
)


def scaling_of(scaler: str | None, data: Data, order: tuple[str, ...] = ()) -> Callable[[Inputs], Tensors] | None:
    """The function from rows to a model's inputs that --scaler names, if it names one.

    Its result has no names of columns, so they are in the `order` of a model that names them.
    """
    if scaler is None or scaler == "none":
        return None
    if "scaler" not in data.train.inputs.plan_facts:
        raise InputError(f"--scaler is for the features of a table, and {data.name} has none. Leave it out.")
    train = data.train.inputs.in_order(order)
    transform = _users(scaler, train, bool(order)) if is_users_scaler(scaler) else _fitted_here(scaler, train)

    def scale(inputs: Inputs) -> Tensors:
        scaled = transform(inputs.in_order(order))
        numbers = np.asarray(scaled.toarray() if hasattr(scaled, "toarray") else scaled)
        numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(np.float32)
        if not np.isfinite(numbers).all() and (cell := inputs.bad_cell(lambda rows: not rows.isna().any(axis=None))):
            raise InputError(f"{cell} stays empty after the scaler, and this model needs a number. Fill it.")
        return Array(numbers)

    return scale


def is_users_scaler(scaler: str | None) -> bool:
    """Whether --scaler names the user's code, which gets the table's cells as they are."""
    return scaler not in (None, "none", *FITTED_HERE)


def refuse_saved_scaler(folder: Path) -> None:
    """Refuse to guess where a scaler's file lies beside a checkpoint. It is never opened, since that runs its code."""
    for file in sorted(folder.iterdir()):
        if SCALER_FILE.fullmatch(file.name):
            raise InputError(f"{file.name} lies beside it, so it may take scaled features. {REMEDY}")


def _fitted_here(name: str, train: Inputs) -> Callable[[Inputs], Any]:
    from sklearn.preprocessing import MinMaxScaler, StandardScaler

    scaler = (StandardScaler() if name == "standard" else MinMaxScaler()).fit(train.matrix())
    return lambda inputs: scaler.transform(inputs.matrix())


def _users(reference: str, train: Inputs, keeps_order: bool) -> Callable[[Inputs], Any]:
    """The user's callable, which transforms rows; or takes no argument, and returns a scaler or such a function."""
    if ".py:" not in reference:
        raise UsageError(f"--scaler: {unknown('scaler', reference, [*FITTED_HERE, 'none'])} {REMEDY}")
    scaler: Any = load_callable(reference)
    what = f"the scaler {reference} failed"
    if not any(each.default is each.empty for each in inspect.signature(scaler).parameters.values()):
        with as_input_error(what, "Fix it.", Exception):
            scaler = scaler()
    train.check_words(list(categories_of(scaler)))

    def transform(inputs: Inputs) -> Any:
        cells = inputs.plain()
        with as_input_error(what, "Give it the table that it was fitted on.", Exception):
            is_fitted = hasattr(scaler, "transform")
            scaled = scaler.transform(forms_for(scaler, cells)[0](cells)) if is_fitted else scaler(cells)
        wanted, names = list(getattr(cells, "columns", ())), _names_of_columns(scaler, scaled)
        is_reordered = keeps_order and names != wanted and set(names) == set(wanted) and scaled.shape == cells.shape
        return np.asarray(scaled)[:, list(map(names.index, wanted))] if is_reordered else scaled

    return transform


def _names_of_columns(scaler: Any, scaled: Any) -> list[Any]:
    """The names of a scaler's results, as far as those or the scaler say them."""
    with suppress(AttributeError):
        return list(scaled.columns if hasattr(scaled, "columns") else scaler.get_feature_names_out())
    return list(features_of(scaler))
