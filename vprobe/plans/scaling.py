"""A table's scaler that was saved apart from its network: --scaler."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vprobe.checkpoints.recognition import Candidate
from vprobe.data.frames import Frame
from vprobe.data.numbering import Order
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import ArraySource, Data, Split
from vprobe.data.transformed import Transformed, as_held
from vprobe.errors import InputError, UsageError, as_input_error, unknown
from vprobe.models.estimators import as_fitted
from vprobe.plans.fit import is_clearly_less
from vprobe.plans.trials import SAMPLE, Trial
from vprobe.usercode import load_callable

FITTED_HERE = ("standard", "minmax")
SCALER_FILE = re.compile(r".*(scaler|scaling|preprocess|normali[sz]er).*\.(joblib|pkl|pickle|skops|save|gz)", re.I)
LEAST_GAIN = 0.02
_REMEDY = (
    "Give --scaler FILE.py:CALLABLE, a function that loads the scaler; or standard or minmax, to fit one on the "
    "training rows; or none."
)


def scaled(data: Data, scaler: str | None) -> Data:
    """The data as the network takes it."""
    if scaler in (None, "none"):
        return data
    if not is_table(data):
        raise InputError(f"--scaler is for the features of a table, and {data.name} has none. Leave it out.")
    function = _fitted(scaler, data.train) if scaler in FITTED_HERE else _users(str(scaler))
    return data.with_splits(lambda split: replace(split, source=Transformed(split.source, function)))


def is_table(data: Data) -> bool:
    """Whether each input is one row of features."""
    source = data.train.source
    return isinstance(source, ArraySource) and source.inputs.ndim == 2


def refuse_saved_scaler(folder: Path) -> None:
    """A scaler's file is never opened, since that would run its code."""
    for file in sorted(folder.iterdir()):
        if SCALER_FILE.fullmatch(file.name):
            raise InputError(f"{file.name} lies beside it, so it may take scaled features. {_REMEDY}")


def refuse_missing_scaler(network: Candidate, data: Data, order: Order, device: torch.device) -> None:
    """Refuse a network that does clearly better on scaled features than on the table's own."""
    as_is = Preprocess()
    plain = Trial(network, data, device, order, insist=True)
    for name in () if plain.error(as_is) else FITTED_HERE:
        trial = Trial(network, scaled(data, name), device, order, insist=True)
        if not trial.error(as_is) and is_clearly_less(trial.losses(as_is, SAMPLE), plain.losses(as_is, SAMPLE)):
            before, after = (each.accuracy(as_is, SAMPLE) for each in (plain, trial))
            if after > before + LEAST_GAIN:
                found = f"it gets {before:.0%} of the training rows right, and {after:.0%} after a {name} scaler"
                raise InputError(f"{found}, so it seems to take scaled features. {_REMEDY}")


def _fitted(name: str, train: Split) -> Callable[[Any], Any]:
    """As scikit-learn's StandardScaler and MinMaxScaler."""
    source = train.source
    if isinstance(source, Frame) and any(column.words is not None for column in source.columns):
        raise InputError(f"{source.flaw}")
    rows = np.asarray(as_held(source, train.rows), np.float64)
    centre = np.nanmean(rows, 0) if name == "standard" else np.nanmin(rows, 0)
    scale = np.nanstd(rows, 0) if name == "standard" else np.nanmax(rows, 0) - centre
    scale[scale < 1e-12] = 1
    return lambda features: (np.asarray(features, np.float64) - centre) / scale


def _users(reference: str) -> Callable[[Any], Any]:
    """The callable transforms rows; or it takes no argument, and returns a fitted scaler or such a function."""
    if ".py:" not in reference:
        raise UsageError(f"--scaler: {unknown('scaler', reference, [*FITTED_HERE, 'none'])} {_REMEDY}")
    scaler = load_callable(reference)
    what = f"the scaler {reference} failed"
    if not any(each.default is each.empty for each in inspect.signature(scaler).parameters.values()):
        with as_input_error(what, "Fix it.", Exception):
            scaler = scaler()

    def transform(rows: Any) -> Any:
        with as_input_error(what, "Give it the table that it was fitted on.", Exception):
            return scaler.transform(as_fitted(rows, scaler)) if hasattr(scaler, "transform") else scaler(rows)

    return transform
