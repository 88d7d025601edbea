"""Measures by name: ours, those of installed plugins, and those of a user's file."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, TypeVar, overload

from vprobe.errors import Caution, InputError, NotApplicable, UsageError, brief, unknown
from vprobe.records import Estimate, jsonable
from vprobe.runtime.files import digest

if TYPE_CHECKING:
    from vprobe.measures.subject import Subject

F = TypeVar("F", bound=Callable[..., Any])
Settings = Mapping[str, Mapping[str, Any]]

DEFAULTS = ("v_minimality", "entropy", "path_norm", "gradient_variance", "sharpness", "gap_score")
FAILED = "failed: "


@dataclass(frozen=True)
class Measure:
    """`defaults` are the function's keyword-only arguments; `quick` replaces some of them under --quick."""

    name: str
    function: Callable[..., Any]
    defaults: dict[str, Any]
    quick: dict[str, Any] = field(default_factory=dict)
    larger_is_better: bool = False

    def arguments(self, given: Mapping[str, Any], quick: bool) -> dict[str, Any]:
        return self.defaults | (self.quick if quick else {}) | dict(given)

    def settings(self, given: Mapping[str, Any], quick: bool) -> dict[str, Any]:
        """What is stored with a value: two values are comparable when these agree."""
        chosen = self.arguments(given, quick) | ({"quick": True} if quick else {})
        if not self.function.__module__.startswith("vprobe."):
            chosen["code"] = _code_digest(self.function)
        return dict(jsonable(chosen))

    def compute(self, subject: "Subject", given: Mapping[str, Any]) -> Estimate:
        import torch

        from vprobe.runtime.hardware import synchronize
        from vprobe.runtime.randomness import generator_for, seeded

        arguments = self.arguments(given, subject.quick)
        if "generator" in inspect.signature(self.function).parameters:
            arguments["generator"] = generator_for(self.name, subject.seed)
        started = time.perf_counter()
        try:
            with seeded(self.name, subject.seed), torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", Caution)
                result = self.function(subject, **arguments)
            estimate = result if isinstance(result, Estimate) else Estimate(float(result))
            estimate.warnings += {str(warning.message) for warning in caught if warning.category is Caution}
            if estimate.value is not None and not math.isfinite(estimate.value):
                raise NotApplicable(f"its value is {estimate.value} for this model")
        except NotApplicable as error:
            estimate = Estimate(reason=str(error))
        except InputError:
            raise
        except Exception as error:
            estimate = Estimate(reason=FAILED + brief(error))
        synchronize(subject.device)
        estimate.seconds = time.perf_counter() - started
        estimate.settings = self.settings(given, subject.quick)
        return estimate


_measures: dict[str, Measure] = {}


@overload
def register_measure(name: F) -> F: ...
@overload
def register_measure(
    name: str | None = None, *, quick: dict[str, Any] | None = None, larger_is_better: bool = False
) -> Callable[[F], F]: ...
def register_measure(name: Any = None, *, quick: dict[str, Any] | None = None, larger_is_better: bool = False) -> Any:
    """Make `function(subject, [generator], *, setting=default)` a measure. It returns a number or an `Estimate`.

    Sign it so that larger predicts a larger gap. Raise `NotApplicable` where it has no meaning.
    """

    def register(function: F) -> F:
        chosen = name if isinstance(name, str) else function.__name__
        if not function.__module__.startswith("vprobe."):
            _load_own()
            if chosen in _measures and _measures[chosen].function.__module__.startswith("vprobe."):
                raise UsageError(f"the measure name {chosen!r} is vprobe's own. Choose another.")
        defaults = dict(getattr(inspect.unwrap(function), "__kwdefaults__", None) or {})
        _measures[chosen] = Measure(chosen, function, defaults, quick or {}, larger_is_better)
        return function

    return register(name) if callable(name) else register


def available_measures() -> list[str]:
    _load_own()
    _load_plugins()
    return [*DEFAULTS, *sorted(_measures.keys() - set(DEFAULTS))]


def requested(names: str | Iterable[str] | None, settings: Settings | None = None) -> list[Measure]:
    """The named measures, with their settings checked. "all" leaves out V⁺, which takes hours on a CPU."""
    known = available_measures()
    groups = {"all": [name for name in known if name != "v_minimality_plus"], "default": list(DEFAULTS), "none": []}
    asked = ["default"] if names is None else names.split(",") if isinstance(names, str) else list(names)
    chosen = [name for entry in map(str.strip, asked) if entry for name in groups.get(entry, [entry])]
    for name in (*chosen, *(settings or {})):
        if name not in _measures:
            raise UsageError(unknown("measure", name, known))
    for name, given in (settings or {}).items():
        for key, value in given.items():
            _check_setting(_measures[name], key, value)
    return [_measures[name] for name in dict.fromkeys(chosen)]


def _check_setting(measure: Measure, key: str, value: Any) -> None:
    if key not in measure.defaults:
        cause = unknown("setting", key, measure.defaults) if measure.defaults else "it has no settings."
        raise UsageError(f"{measure.name}: {cause}")
    default = measure.defaults[key]
    own = measure.function.__module__.startswith("vprobe.")
    kind = int if default is None and own else type(default)
    if default is None and (value is None or not own):
        return
    if type(value) is not kind and (kind, type(value)) not in ((float, int), (tuple, list)):
        raise UsageError(f"{measure.name}.{key} is {value!r}. Give a value of type {kind.__name__}.")
    if own and kind in (int, float) and not (0 < value < math.inf or (value == 0 and key in ("depth", "draws"))):
        raise UsageError(f"{measure.name}.{key} is {value!r}. Give a positive number.")


def _code_digest(function: Callable[..., Any]) -> str:
    try:
        return digest(inspect.getsource(function), 8)
    except (OSError, TypeError):
        return digest(function.__code__.co_code.hex(), 8)


@cache
def _load_own() -> None:
    for module in iter_modules(import_module("vprobe.measures").__path__):
        import_module(f"vprobe.measures.{module.name}")


@cache
def _load_plugins() -> None:
    for plugin in entry_points(group="vprobe.measures"):
        try:
            plugin.load()
        except Exception as error:
            warnings.warn(f"plugin {plugin.name} is skipped ({brief(error)}). Fix or remove it", Caution, stacklevel=2)
