"""The design of a sweep: which hyperparameters vary, and which models repeat a configuration."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from vprobe.errors import InputError
from vprobe.stats.kendall import Floats, Ints, group_numbers
from vprobe.tables.model import SEEDS, ModelRow
from vprobe.tables.runs import PROGRESS

FEWEST_CONFIGURATIONS = 5
MOST_HPARAMS = 200
MOST_INDICATORS = 8


class Design:
    """The hyperparameters that vary, as `values` and `levels`, and the `clusters` of models that are resampled.

    Random draws take the models in `order`, so that no result depends on the order of a table's rows.
    """

    def __init__(self, models: Sequence[ModelRow], named: Sequence[str] | None) -> None:
        everything = dict.fromkeys([*(name for model in models for name in model.hparams), *(named or ())])
        values = {name: [model.label(name) for model in models] for name in everything}
        varying = {name: column for name, column in values.items() if len(set(column)) > 1}
        seeds = [name for name in varying if name.lower().rpartition(".")[2] in SEEDS]
        # Text that differs for every model, such as an output folder, names a run and sets nothing.
        unique = [name for name, column in varying.items() if len(set(column)) == len(column)]
        run_names = [name for name in unique if name not in (named or ()) and str in map(type, varying[name])]
        settings = [name for name in varying if name not in seeds + run_names]
        # Where a run stopped is an outcome, unless it is all that tells two checkpoints apart.
        for name in sorted(set(PROGRESS).intersection(settings).difference(named or ()), reverse=True):
            others = [varying[other] for other in (*settings, *seeds) if other != name]
            if len(set(zip(*others, strict=True))) == len(set(zip(*others, varying[name], strict=True))):
                settings.remove(name)
        self.values = {name: varying[name] for name in settings if named is None or name in named}
        if len(self.values) > MOST_HPARAMS:
            raise InputError(f"{len(self.values)} hyperparameters vary. Name at most {MOST_HPARAMS} with --hparams.")
        self.levels = _levels(list(self.values.values()), len(models))
        # Checkpoints along one run are not independent, so they are resampled together.
        self.shares_runs = any(name in PROGRESS for name in settings)
        fixed = [varying[name] for name in settings if name not in PROGRESS]
        configurations = group_numbers(_levels(fixed, len(models)))
        count = int(configurations.max()) + 1
        runs = group_numbers(_levels([varying[name] for name in (*settings, *seeds)], len(models)))
        # Models that share configuration and seed differ in something that we were not told.
        repeated = count >= FEWEST_CONFIGURATIONS and (not seeds or int(runs.max()) + 1 == len(models))
        clusters = configurations if repeated else np.arange(len(models))
        self.order = _fixed_order(models, varying)
        self.clusters = _renumbered(clusters, self.order)

    def regressors(self) -> Floats:
        """Columns for a regression: a hyperparameter with many ordered values itself, else one for each usual value."""
        columns: list[np.ndarray] = [np.empty((len(self.levels), 0))]
        for values, levels in zip(self.values.values(), self.levels.T, strict=True):
            numbers = as_numbers(values) if levels.max() >= MOST_INDICATORS and None not in values else None
            commonest = np.bincount(levels).argsort()[-MOST_HPARAMS:]
            columns.append(levels[:, None] == commonest if numbers is None else numbers[:, None])
        return np.hstack(columns)


def _fixed_order(models: Sequence[ModelRow], varying: dict[str, list[Any]]) -> Ints:
    """The models' positions, sorted by their settings, fits and measures. A name may be just a row's number."""

    def key(position: int) -> tuple[str, list[tuple[str, float]], str]:
        model = models[position]
        settings = [varying[name][position] for name in sorted(varying)]
        values = [estimate.value for name in sorted(model.measures) for estimate in model.measures[name]]
        return str(settings), sorted(model.fits.items()), str(values)

    return np.array(sorted(range(len(models)), key=key))


def _renumbered(clusters: Ints, order: Ints) -> Ints:
    """The same clusters, numbered as they first appear in `order`."""
    _, first_places = np.unique(clusters[order], return_index=True)
    return first_places.argsort().argsort()[clusters]


def as_numbers(values: list[Any]) -> Floats | None:
    """A hyperparameter in its own order: numbers, names like b32 and b64, or any two values. Else None."""
    known = set(values) - {None}
    parts = {value: re.fullmatch(r"(\D*)(\d+(?:\.\d+)?)(\D*)", str(value)) for value in known}
    if all(isinstance(value, int | float) for value in known):
        order = {value: float(value) for value in known}
    elif all(parts.values()) and len({(part[1], part[3]) for part in parts.values() if part}) == 1:
        order = {value: float(part[2]) for value, part in parts.items() if part}
    elif len(known) == 2:
        order = {value: float(place) for place, value in enumerate(sorted(known, key=str))}
    else:
        return None
    return np.array([order.get(value, np.nan) for value in values])


def _levels(columns: list[list[Any]], count: int) -> Ints:
    levels = np.zeros((count, len(columns)), dtype=np.int64)
    for index, column in enumerate(columns):
        numbers = {value: number for number, value in enumerate(dict.fromkeys(column))}
        levels[:, index] = [numbers[value] for value in column]
    return levels
