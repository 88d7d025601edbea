"""A table of timm's and torchvision's models by their sizes, so that recognizing one builds only a few.

A row holds the number of tensors, and the size of all weight matrices and kernels as
base + a · classes + b · channels. A name alone is an old one of timm's, or cannot be built.
Rebuild the table with `python -m vprobe.checkpoints.catalogue`.
"""

import csv
import math
import sys
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vprobe.checkpoints.matching import bare_names
from vprobe.errors import UsageError, unknown
from vprobe.models.architectures import OWN, build, qualified

TABLE = Path(__file__).with_name("catalogue.csv")
# What a library's constructor raises on arguments that do not suit it.
UNBUILDABLE = (TypeError, ValueError, RuntimeError, AssertionError, LookupError, ArithmeticError, ImportError)
_MARKED_CLASSES = 1237
_LIBRARIES = ("timm", "torchvision")


def check_architecture(name: str) -> None:
    """Refuse an unknown name. The libraries are slow to import, so they are asked only if they may know more."""
    library, _, bare = name.partition(".")[0].rpartition("/")
    table = _table()
    if name in OWN or any(f"{each}/{bare}" in table for each in _LIBRARIES if library in ("", each)):
        return
    # A user's file that has imported timm may have added a model to it.
    if "timm" not in sys.modules and TABLE.read_text().startswith(f"{_installed()},"):
        raise UsageError(unknown("architecture", name, {*OWN, *(known.partition("/")[2] for known in table)}))
    qualified(name)


def _installed() -> str:
    """The heading of the table's column of names."""
    return " and ".join(f"{library} {version(library).partition('+')[0]}" for library in _LIBRARIES)


def lookup(weights: Mapping[str, Tensor]) -> Iterator[tuple[str, int, int]]:
    """The name, classes and input channels of each model that has these sizes."""
    count, matrices = _summary(weights)
    total, outputs = sum(map(math.prod, matrices)), {shape[0] for shape in matrices}
    for name, sizes in _table().items():
        tensors, base, per_class, per_channel = sizes or (0, 0, 0, 0)
        for channels in (3, 1, 2, 4) if tensors == count and per_class else ():
            classes, rest = divmod(total - base - per_channel * channels, per_class)
            if not rest and classes in outputs:
                yield name, classes, channels
                break


def nearest(weights: Mapping[str, Tensor]) -> list[str]:
    """The three models whose number of tensors and of weights come closest."""
    table = _table()
    count, matrices = _summary(weights)
    total = max(1, sum(map(math.prod, matrices)))

    def distance(name: str) -> float:
        tensors, base, *_ = table[name]
        return abs(math.log(tensors / max(count, 1))) + abs(math.log(max(base, 1) / total))

    return sorted(filter(table.get, table), key=distance)[:3]


def _summary(weights: Mapping[str, Tensor]) -> tuple[int, list[torch.Size]]:
    keys = bare_names(weights).values()
    return len(keys), [weights[key].shape for key in keys if key.endswith("weight") and weights[key].ndim > 1]


def _table() -> dict[str, list[int]]:
    with TABLE.open(newline="") as stream:
        return {name: list(map(int, numbers)) for name, *numbers in list(csv.reader(stream))[1:]}


def rebuild() -> None:
    """Write the table anew from the installed timm and torchvision."""
    import timm
    from torchvision import models

    names = [f"timm/{name}" for name in timm.list_models()]
    names += [f"torchvision/{name}" for name in models.list_models(models)]
    lines = [f"{_installed()},tensors,base,per_class,per_channel"]
    for name in names:
        try:
            count, matrices = _summary(skeleton(name, classes=_MARKED_CLASSES, shape=(3,)).state_dict())
        except UNBUILDABLE as error:
            print(f"skipped {name}: {error}")
            lines.append(name)
            continue
        per_class = sum(math.prod(shape[1:]) for shape in matrices if shape[0] == _MARKED_CLASSES)
        per_channel = sum(math.prod(shape) // 3 for shape in matrices if len(shape) == 4 and shape[1] == 3)
        base = sum(map(math.prod, matrices)) - per_class * _MARKED_CLASSES - per_channel * 3
        lines.append(f"{name},{count},{base},{per_class},{per_channel}")
    lines += [f"timm/{name}" for name in timm.models.get_deprecated_models()]
    TABLE.write_text("\n".join(lines) + "\n")


def skeleton(name: str, **args: object) -> torch.nn.Module:
    """A model with shapes but no storage, where its constructor allows that."""
    try:
        with torch.device("meta"):
            return blank(name, **args)
    except (NotImplementedError, RuntimeError):
        return blank(name, **args)


def blank(name: str, **args: object) -> torch.nn.Module:
    """Build a model without initializing its weights, which are about to be replaced."""
    with _WithoutDraws():
        return build(name, **args)  # type: ignore[arg-type]


class _WithoutDraws(TorchFunctionMode):
    """A mode that skips the random initialization of weights, which takes most of a constructor's time."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, torch.nn.Parameter) and function.__name__ in ("normal_", "uniform_", "kaiming_uniform_"):
            return target
        return function(*args, **kwargs)


if __name__ == "__main__":
    rebuild()
