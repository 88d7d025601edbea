"""A table's scaler that was saved apart from its model: --scaler."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.data.examples import Data
from vprobe.errors import InputError, UsageError, as_input_error, unknown
from vprobe.inputs.base import Inputs, Tensors, loose_name
from vprobe.inputs.tensors import Array
from vprobe.models.fitted import categories_of, features_of, forms_for
from vprobe.usercode import load_callable

FITTED_HERE = ("standard", "minmax")
SCALER_FILE = re.compile(r".*(scaler|scaling|preprocess|normali[sz]er).*\.(joblib|pkl|pickle|skops|save|gz)", re.I)
REMEDY = (
    "Give --scaler FILE.py:CALLABLE, a function that loads the scaler; or standard or minmax, to fit one on the "
    "training rows; or none."
)


class Scaling:
    """The function from rows to a model's inputs that --scaler names. It is fed the columns in `order`, if given.

    Attributes:
        names: Those of its results' columns, as far as the scaler or its last results have said them.
    """

    def __init__(self, scaler: str, data: Data, order: tuple[str, ...] = ()) -> None:
        if "scaler" not in data.train.inputs.plan_facts:
            raise InputError(f"--scaler is for the features of a table, and {data.name} has none. Leave it out.")
        self._reference = scaler
        self._order = order
        train = data.train.inputs.in_order(order)
        self._scaler = _loaded(scaler) if is_users_scaler(scaler) else _fitted_here(scaler, train)
        self.names = features_of(self._scaler)
        train.check_words(list(categories_of(self._scaler)), self._results)

    def __call__(self, inputs: Inputs, picks: Any = slice(None)) -> Tensors:
        """The scaled rows, with the columns that `picks` lists."""
        numbers = self._numbers(inputs.in_order(self._order).typed_for(self._results))
        if not np.isfinite(numbers).all() and (cell := inputs.bad_cell(lambda rows: not rows.isna().any(axis=None))):
            raise InputError(
                f"{cell} stays empty after the scaler, and this model needs a number. Fill every such cell."
            )
        return Array(numbers[..., picks])

    def _results(self, inputs: Inputs) -> Tensor:
        return torch.tensor(self._numbers(inputs))

    def _numbers(self, inputs: Inputs) -> np.ndarray:
        cells = inputs.plain() if is_users_scaler(self._reference) else inputs.matrix()
        what = f"the scaler {self._reference} failed"
        with as_input_error(what, "Give it the table that it was fitted on.", Exception):
            if hasattr(self._scaler, "transform"):
                scaled = self._scaler.transform(forms_for(self._scaler, cells)[0](cells))
            else:
                scaled = self._scaler(cells)
        self.names = tuple(map(str, getattr(scaled, "columns", self.names)))
        numbers = np.asarray(scaled.toarray() if hasattr(scaled, "toarray") else scaled)
        return numbers if numbers.dtype.kind == "f" else numbers.astype(np.float32)


def scaling_of(scaler: str | None, data: Data) -> Scaling | None:
    """The scaling that --scaler names, if it names one."""
    return None if scaler in (None, "none") else Scaling(str(scaler), data)


def scalings_for(features: tuple[str, ...], scaler: str | None, data: Data) -> list[Callable[[Inputs], Tensors] | None]:
    """Each way in which a scaler's columns may line up with the `features` of an estimator. Only its fit can tell."""
    train, scale = data.train.inputs, scaling_of(scaler, data)
    if scale is None or not features or not train.columns:
        return [scale]
    scale(train.sample(2, "names"))
    wanted = list(map(loose_name, features))
    orders = {tuple(map(loose_name, names)) for names in (train.columns, scale.names)}
    others = sorted(order for order in orders if sorted(order) == sorted(wanted) and list(order) != wanted)
    reordered = [partial(scale, picks=list(map(order.index, wanted))) for order in others]
    return [*reordered, scale, Scaling(str(scaler), data, features)] if others else [scale]


def is_users_scaler(scaler: str | None) -> bool:
    """Whether --scaler names the user's code, which gets the table's cells as they are."""
    return scaler not in (None, "none", *FITTED_HERE)


def refuse_saved_scaler(folder: Path, model_file: Path) -> None:
    """Refuse to guess where a scaler's file lies beside a model's. It is never opened, since that runs its code."""
    for file in sorted(folder.iterdir()):
        if SCALER_FILE.fullmatch(file.name) and file.name != model_file.name:
            raise InputError(f"{file.name} lies beside it, so it may take scaled features. {REMEDY}")


def _fitted_here(name: str, train: Inputs) -> Any:
    from sklearn.preprocessing import MinMaxScaler, StandardScaler

    return (StandardScaler() if name == "standard" else MinMaxScaler()).fit(train.matrix())


def _loaded(reference: str) -> Any:
    """The user's callable, which transforms rows; or takes no argument, and returns a scaler or such a function."""
    if ".py:" not in reference:
        raise UsageError(f"--scaler: {unknown('scaler', reference, [*FITTED_HERE, 'none'])} {REMEDY}")
    scaler = load_callable(reference)
    if any(each.default is each.empty for each in inspect.signature(scaler).parameters.values()):
        return scaler
    with as_input_error(f"the scaler {reference} failed", "Fix it.", Exception):
        return scaler()
