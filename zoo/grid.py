"""Read a grid file into a checked list of runs, and a list of what to measure on each."""

import itertools
import math
import tomllib
from dataclasses import Field, dataclass, fields
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from vprobe.data.loading import known_name
from vprobe.data.named import NAMED
from vprobe.errors import InputError, as_input_error, check_known, unknown, validated
from vprobe.files import read_text
from vprobe.inputs.preprocess import parse_normalization
from vprobe.measures.registry import requested
from vprobe.models.architectures import OWN, PAPER_NETWORKS, pretraining, qualified
from vprobe.pipeline.options import MeasureOptions
from vprobe.training.heads import NewHead
from zoo.spec import RunSpec

MOST_RUNS = 100_000
_WHOLE_GRID = {
    "measures": list[str] | str,
    "settings": dict[str, dict[str, Any]],
    "heads": dict[str, dict[str, Any]],
    "keep_weights": bool,
    "quick": bool,
    "save_epochs": list[PositiveInt],
}
_RUN_KEYS = {entry.name: entry for entry in fields(RunSpec)}


@dataclass(frozen=True)
class Grid:
    """A grid's runs, and what is done with each once it is trained. Only a run's own settings enter its id."""

    name: str
    runs: list[RunSpec]
    wanted: MeasureOptions
    keep_weights: bool


def shipped_grids() -> dict[str, Path]:
    """The files of the grids that come with vprobe, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("grids/*.toml"))}


def load_grid(name: str) -> Grid:
    """Read a grid, given a shipped one's name or the path of a TOML file."""
    path = shipped_grids().get(name, Path(name))
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"{name}: no such grid file. Check the path.")
        raise InputError(f"{unknown('grid', name, shipped_grids())} A .toml file works too.")
    with as_input_error(f"{name}: not valid TOML", "Fix that line.", tomllib.TOMLDecodeError, RecursionError):
        content = tomllib.loads(read_text(path))
    try:
        return parse_grid(path.stem, content)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def parse_grid(name: str, content: dict[str, Any]) -> Grid:
    """Expand parsed TOML into runs. Top-level keys hold for all; lists in [sweep] and each [[block]] are crossed."""
    if not content:
        raise InputError("the grid is empty. Give at least `data`, such as data = 'mnist'.")
    fixed = dict(content)
    sweep = validated("sweep", fixed.pop("sweep", {}), dict[str, Any])
    blocks = validated("block", fixed.pop("block", []), list[dict[str, Any]]) or [{}]
    whole = {key: validated(key, fixed.pop(key), kind) for key, kind in _WHOLE_GRID.items() if key in fixed}
    keep_weights = whole.pop("keep_weights", True)
    heads = {name: _new_head(given) for name, given in whole.pop("heads", {}).items()}
    epochs = tuple(sorted(set(whole.pop("save_epochs", ()))))
    wanted = MeasureOptions(**whole, heads=heads)
    requested(wanted.measures, wanted.settings)
    for key, value in fixed.items():
        if key in sweep:
            raise InputError(f"{key} stands both at the top and under [sweep]. Remove one.")
        if isinstance(value, list) and key in _RUN_KEYS:
            raise InputError(f"{key} lists several values at the top level. Move it under [sweep].")
    products = [{key: _values(key, given) for key, given in (fixed | sweep | block).items()} for block in blocks]
    count = sum(math.prod(map(len, axes.values())) for axes in products)
    if count > MOST_RUNS:
        raise InputError(
            f"the grid has {count:,} runs, over the limit of {MOST_RUNS:,}. Shorten the lists under [sweep]."
        )
    chosen = (dict(zip(axes, row, strict=True)) for axes in products for row in itertools.product(*axes.values()))
    runs = list(dict.fromkeys(RunSpec(**settings, save_epochs=epochs) for settings in chosen))
    for run in runs:
        _refuse_conflicts(run)
    if not all("data" in axes for axes in products):
        raise InputError('it names no data. Add a line such as data = "cifar10".')
    return Grid(name, runs, wanted, keep_weights)


def _values(key: str, given: Any) -> list[Any]:
    if key in _WHOLE_GRID:
        raise InputError(f"{key} holds for the whole grid. Move it above the first [table].")
    if key not in _RUN_KEYS:
        raise InputError(unknown("key", key, [*_RUN_KEYS, *_WHOLE_GRID, "sweep", "block"]))
    if given == []:
        raise InputError(f"{key} lists no values. Give at least one.")
    return [_checked(_RUN_KEYS[key], value) for value in (given if isinstance(given, list) else [given])]


def _checked(key: Field[Any], given: Any) -> Any:
    positive = {"gt": 0, "lt": 2**63} if key.type in (int, float, int | None) else {}
    value = validated(key.name, given, key.type, **key.metadata or positive)
    if key.name == "data":
        if known_name(value) is None and ".py:" not in value and not (value and Path(value).expanduser().exists()):
            raise InputError(f"{unknown('data set', value, NAMED)} A path that exists works too.")
        return known_name(value) or value
    if key.name == "architecture":
        qualified(value)
    elif key.name == "normalize":
        parse_normalization(value)
    return value


def _refuse_conflicts(run: RunSpec) -> None:
    """Refuse a run with a setting that would be ignored, or that its other settings rule out."""
    if run.depth is not None and run.architecture not in PAPER_NETWORKS:
        raise InputError(f"depth does not apply to {run.architecture}, whose name gives its depth. Remove it.")
    if run.width is not None and run.architecture not in OWN:
        raise InputError(f"width does not apply to {run.architecture}. Remove it.")
    needs_head = {"regularizer", "stochastic", "setting", "head_width", "head_depth"} & run.non_defaults().keys()
    if needs_head and not run.has_mlp_head:
        raise InputError(f"{min(needs_head)} needs the paper's head on {run.architecture}. Set z_dim.")
    if run.regularizer == "dib" and (run.mixup or run.cutmix):
        raise InputError("DIB needs each input to be one example, which mixup and cutmix prevent. Remove them.")
    if (run.mixup or run.cutmix or run.label_smoothing) and run.stop_loss == RunSpec.stop_loss:
        raise InputError(
            f"mixup, cutmix and label_smoothing keep the loss above the default stop_loss of {run.stop_loss}, so "
            "these runs would count as unfinished. Set stop_loss = 0."
        )
    if run.save_epochs and run.setting == "two-stage":
        raise InputError("save_epochs does not apply to two-stage runs, whose head is fitted last. Remove it.")
    if run.pretrained:
        pretraining(run.architecture)
    if run.data in NAMED and (run.train_size or 0) > NAMED[run.data].train_size:
        raise InputError(f"{run.data} has {NAMED[run.data].train_size} training examples. Lower train_size.")


def _new_head(given: dict[str, Any]) -> NewHead:
    keys = {entry.name: entry for entry in fields(NewHead)}
    check_known("key under [heads]", *sorted(given), among=keys, blame=InputError)
    return NewHead(**{key: _checked(keys[key], value) for key, value in given.items()})
