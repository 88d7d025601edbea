"""Measures by name: ours, those of installed plugins, and those of a user's file."""

import inspect
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any

from vprobe.errors import InputError, NotApplicable, UsageError, brief, is_machine_fault, unknown, validated
from vprobe.files import jsonable
from vprobe.notes import collected_notes, warn
from vprobe.records.estimate import Estimate
from vprobe.records.measure_names import DEFAULTS, GROUPS, expanded
from vprobe.usercode import code_digest

if TYPE_CHECKING:
    from vprobe.measures.subject import Subject

Settings = Mapping[str, Mapping[str, Any]]

OWN_STAND_INS = "own"


@dataclass(frozen=True)
class Measure:
    """A registered measure: its function, and what is known of its settings and its values.

    `defaults` are the function's keyword-only arguments, and `quick` replaces some of them under --quick.

    `code` is a hash of a plugin's code, and None for our own. `fixed` settings make a variant what it is.
    """

    name: str
    function: Callable[..., Any]
    defaults: dict[str, Any]
    quick: dict[str, Any] = field(default_factory=dict)
    larger_is_better: bool = False
    accuracy_drop: bool = False
    version: int = 1
    code: str | None = None
    fixed: tuple[str, ...] = ()

    def asked(self, given: Mapping[str, Any], quick: bool) -> dict[str, Any]:
        """The settings as requested, in their stored form."""
        marks = ({"quick": True} if quick else {}) | ({"code": self.code} if self.code else {})
        return dict(jsonable(self._arguments(given, quick) | marks | {"version": self.version}))

    def is_answered_by(self, estimate: Estimate | None, given: Mapping[str, Any], quick: bool) -> bool:
        """Whether a stored estimate makes it needless to compute another."""
        # A user's stand-ins may have changed in ways that only making them shows.
        if estimate is None or estimate.status == "failed" or given.get("stand_ins") == OWN_STAND_INS:
            return False
        return self.asked(given, quick) == (estimate.asked or estimate.settings)

    def compute(self, subject: "Subject", given: Mapping[str, Any]) -> Estimate:
        """Run the measure, and return an estimate with its settings and its time. A failure becomes its `reason`."""
        started = time.perf_counter()
        asked = self.asked(given, subject.quick) | ({"sample": subject.sample_size} if subject.sample_size else {})
        try:
            estimate = subject.within_memory(lambda: self._call(subject, self._arguments(given, subject.quick)))
        except NotApplicable as error:
            estimate = Estimate(reason=str(error))
        except Exception as error:  # Every measure runs the user's model, and some are the user's code.
            if isinstance(error, InputError) or is_machine_fault(error):
                raise
            estimate = Estimate(reason=brief(error), status="failed")
        used = {key: value for key, value in estimate.settings.items() if key in asked or not self.code}
        settings = asked | jsonable(used)
        return replace(
            estimate,
            settings=settings,
            asked={} if asked == settings else asked,
            seconds=time.perf_counter() - started,
            larger_is_better=self.larger_is_better,
            accuracy_drop=self.accuracy_drop,
        )

    def _arguments(self, given: Mapping[str, Any], quick: bool) -> dict[str, Any]:
        return self.defaults | (self.quick if quick else {}) | dict(given)

    def _call(self, subject: "Subject", arguments: dict[str, Any]) -> Estimate:
        import torch

        from vprobe.runtime.hardware import synchronize
        from vprobe.runtime.randomness import generator_for, seeded

        if "generator" in inspect.signature(self.function).parameters:
            arguments["generator"] = generator_for(self.name, subject.seed)
        with seeded(self.name, subject.seed), torch.enable_grad(), collected_notes() as notes:
            result = self.function(subject, **arguments)
        synchronize(subject.device)
        estimate = result if isinstance(result, Estimate) else Estimate(float(result))
        if estimate.value is not None and not math.isfinite(estimate.value):
            raise NotApplicable(
                f"its formula gives {estimate.value} for this model, as after an overflow or a division by zero. Use "
                "another measure"
            )
        return replace(estimate, notes=[*estimate.notes, *notes])


_measures: dict[str, Measure] = {}


def register_measure(
    name: Any = None,
    *,
    quick: dict[str, Any] | None = None,
    larger_is_better: bool = False,
    accuracy_drop: bool = False,
    version: int = 1,
) -> Any:
    """A decorator that makes `function(subject, [generator], *, setting=default)` a measure.

    If the function has an argument called `generator`, it gets a seeded `torch.Generator` for its random draws. It
    returns a number or an `Estimate`, or raises `NotApplicable` where the measure has no meaning.

    Args:
        name: The measure's name. The default is the function's.
        quick: Other defaults for some settings, under --quick.
        larger_is_better: Whether a larger value predicts a smaller gap.
        accuracy_drop: Whether the value is the training accuracy minus an estimate of test accuracy, which `rank` then
            uses.
        version: Raise it when the formula changes. Values of another version are neither reused nor pooled.

    Returns:
        The decorator, which leaves the function as it is.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        chosen = name if isinstance(name, str) else function.__name__
        code = None if function.__module__.startswith("vprobe.") else code_digest(function)
        if code:
            _load_own()
            if chosen in _measures and not _measures[chosen].code:
                raise UsageError(f"the measure name {chosen!r} is vprobe's own. Choose another.")
        defaults = dict(getattr(inspect.unwrap(function), "__kwdefaults__", None) or {})
        _measures[chosen] = Measure(
            chosen, function, defaults, quick or {}, larger_is_better, accuracy_drop, version, code
        )
        return function

    return register(name) if callable(name) else register


def register_variant(name: str, of: str, **changed: Any) -> None:
    """Register a measure again, with other defaults."""
    base = _measures[of]
    quick = {key: value for key, value in base.quick.items() if key not in changed}
    _measures[name] = replace(base, name=name, defaults=base.defaults | changed, quick=quick, fixed=tuple(changed))


def available_measures() -> list[str]:
    """The names of vprobe's own measures, of installed plugins' and of those registered so far; the defaults first."""
    _load_own()
    _load_plugins()
    return [*DEFAULTS, *sorted(_measures.keys() - set(DEFAULTS))]


def requested(names: str | Iterable[str] | None, settings: Settings | None = None) -> list[Measure]:
    """The named measures, or those of a named group, with their settings checked."""
    known = available_measures()
    names = "default" if names is None else names
    chosen = expanded(names.split(",") if isinstance(names, str) else names, known)
    for name in (*chosen, *(settings or {})):
        if name not in _measures:
            raise UsageError(unknown("measure", name, [*known, *GROUPS]))
    for name, given in (settings or {}).items():
        for key, value in given.items():
            _check_setting(_measures[name], key, value)
    return [_measures[name] for name in chosen]


def probe_settings(measures: Iterable[Measure], flags: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Turn --probe-width and its like into settings for each V-information measure."""
    settings = {
        measure.name: {key: value for key, value in flags.items() if key in measure.defaults.keys() - measure.fixed}
        for measure in measures
        if measure.name.startswith("v_")
    }
    return {name: given for name, given in settings.items() if given}


def _check_setting(measure: Measure, key: str, value: Any) -> None:
    if key not in measure.defaults:
        raise UsageError(f"{measure.name}: {unknown('setting', key, measure.defaults)}")
    default = measure.defaults[key]
    if default is None and (value is None or measure.code):
        return
    kind: Any = int if default is None else type(default)
    limits: dict[str, Any] = {}
    if isinstance(default, tuple):
        kind = tuple | list
    elif kind in (int, float) and not measure.code:
        limits = {"ge": 0} if key in ("depth", "draws") else {"gt": 0, "lt": 2**63}
    validated(f"{measure.name}.{key}", value, kind, **limits)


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
            warn("broken_plugin", f"plugin {plugin.name} is skipped ({brief(error)}). Fix or remove it")
