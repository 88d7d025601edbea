"""A grid file becomes a checked list of runs, and a plan of what to measure on each."""

import itertools
import math
import tomllib
from dataclasses import dataclass, field, fields
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from vprobe.data.loading import known_name
from vprobe.data.named import NAMED
from vprobe.data.preprocess import parse_normalization
from vprobe.errors import InputError, unknown
from vprobe.models.architectures import OWN, PAPER_NETWORKS, qualified
from vprobe.runtime.files import read_text
from zoo.spec import RunSpec

MOST_RUNS = 100_000
_PLAN_KEYS = ("measures", "settings", "heads", "keep_weights", "quick")
_HEAD_KEYS = {"width": int, "depth": int, "gamma": float, "epochs": int, "data": str}
_AT_LEAST_ZERO = ("weight_decay", "stop_loss", "beta", "seed", "head_depth", "gamma")
_SHARES = ("dropout", "label_noise", "momentum")


@dataclass(frozen=True)
class Plan:
    """What is done with a trained run. None of it enters a run's id. `measures=None` means the default ones."""

    measures: list[str] | None = None
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    heads: dict[str, dict[str, Any]] = field(default_factory=dict)
    keep_weights: bool = True
    quick: bool = False


@dataclass(frozen=True)
class Grid:
    name: str
    runs: list[RunSpec]
    plan: Plan


def shipped_grids() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("zoo") / "grids")).glob("*.toml"))}


def load_grid(name: str) -> Grid:
    path = shipped_grids().get(name, Path(name))
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"{name}: no such grid file. Check the path.")
        raise InputError(f"{unknown('grid', name, shipped_grids())} A .toml file works too.")
    text = read_text(path)
    try:
        return parse_grid(path.stem, tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name}: not valid TOML ({error}). Fix that line.") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def parse_grid(name: str, content: dict[str, Any]) -> Grid:
    """Top-level keys hold for every run; the lists under [sweep] are crossed, and so are those of each [[block]]."""
    if not content:
        raise InputError("the grid is empty. Give at least `data` and `architecture`.")
    fixed = dict(content)
    sweep = _typed("sweep", fixed.pop("sweep", {}), dict[str, Any])
    blocks = _typed("block", fixed.pop("block", []), list[dict[str, Any]]) or [{}]
    plan = _plan({key: fixed.pop(key) for key in _PLAN_KEYS if key in fixed})
    for key, value in fixed.items():
        if key in sweep:
            raise InputError(f"{key} stands both at the top and under [sweep]. Remove one.")
        if isinstance(value, list) and key in _types():
            raise InputError(f"{key} lists several values at the top level. Move it under [sweep].")
    products = [{key: _values(key, given) for key, given in (fixed | sweep | block).items()} for block in blocks]
    count = sum(math.prod(map(len, axes.values())) for axes in products)
    if count > MOST_RUNS:
        raise InputError(f"the grid has {count:,} runs, over the limit of {MOST_RUNS:,}. Shorten its lists.")
    runs = (
        RunSpec(**dict(zip(axes, row, strict=True))) for axes in products for row in itertools.product(*axes.values())
    )
    grid = Grid(name, [_coherent(run) for run in dict.fromkeys(runs)], plan)
    if not all("data" in axes for axes in products):
        raise InputError('it names no data. Add a line such as data = "cifar10".')
    return grid


def _values(key: str, given: Any) -> list[Any]:
    if key not in _types():
        if key in _PLAN_KEYS:
            raise InputError(f"{key} holds for the whole grid. Move it above the first [table].")
        raise InputError(unknown("key", key, [*_types(), *_PLAN_KEYS, "sweep", "block"]))
    if given == []:
        raise InputError(f"{key} lists no values. Give at least one.")
    return [_checked(key, value, _types()[key]) for value in (given if isinstance(given, list) else [given])]


def _checked(key: str, given: Any, kind: Any) -> Any:
    value = _typed(key, given, kind)
    if key == "data":
        if known_name(value) is None and ".py:" not in value and not (value and Path(value).expanduser().exists()):
            raise InputError(f"{unknown('data set', value, NAMED)} A path that exists works too.")
        return known_name(value) or value
    if key == "architecture":
        qualified(value)
    elif key == "normalize":
        parse_normalization(value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        if key in _SHARES and not 0 <= value < 1:
            raise InputError(f"{key} = {given} is out of range. Give a share from 0 to below 1.")
        if key not in _SHARES and not (0 < value < 2**63 or (value == 0 and key in _AT_LEAST_ZERO)):
            raise InputError(f"{key} = {given} is out of range. Give a finite, positive number.")
    return value


def _typed(key: str, value: Any, kind: Any) -> Any:
    try:
        return _adapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        raise InputError(f"{key} = {value!r}: {error.errors()[0]['msg']}.") from error


def _coherent(run: RunSpec) -> RunSpec:
    """Refuse settings that would be ignored."""
    if run.depth is not None and run.architecture not in PAPER_NETWORKS:
        raise InputError(f"depth does not apply to {run.architecture}, whose name gives its depth. Remove it.")
    if run.width is not None and run.architecture not in OWN:
        raise InputError(f"width does not apply to {run.architecture}. Remove it.")
    needs_head = {"regularizer", "stochastic", "setting", "head_width", "head_depth"} & run.given().keys()
    if needs_head and not run.has_mlp_head:
        raise InputError(f"{min(needs_head)} needs the paper's head on {run.architecture}. Set z_dim.")
    if run.data in NAMED and (run.train_size or 0) > NAMED[run.data].train_size:
        raise InputError(f"{run.data} has {NAMED[run.data].train_size} training examples. Lower train_size.")
    return run


def _plan(given: dict[str, Any]) -> Plan:
    kinds = get_type_hints(Plan)
    if isinstance(given.get("measures"), str):
        given["measures"] = given["measures"].split(",")
    plan = Plan(**{key: _typed(key, value, kinds[key]) for key, value in given.items()})
    from vprobe.measures.registry import requested

    requested(plan.measures, plan.settings)
    for head in plan.heads.values():
        for key, value in head.items():
            if key not in _HEAD_KEYS:
                raise InputError(unknown("key under [heads]", key, _HEAD_KEYS))
            head[key] = _checked("head_depth" if key == "depth" else key, value, _HEAD_KEYS[key])
    return plan


@cache
def _types() -> dict[str, Any]:
    hints = get_type_hints(RunSpec)
    return {entry.name: hints[entry.name] for entry in fields(RunSpec)}


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
