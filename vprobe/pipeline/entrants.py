"""Models that are to be ranked or assessed. Each is loaded when it is needed, so that only one is in memory."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from vprobe.errors import UsageError, blaming
from vprobe.measures.registry import OWN_STAND_INS, requested
from vprobe.notes import Note
from vprobe.pipeline.in_memory import InMemory
from vprobe.pipeline.measurement import Measurement, plain_float32
from vprobe.pipeline.options import MeasureOptions
from vprobe.pipeline.stand_ins import with_stand_ins
from vprobe.plans.loading import PlanFiles
from vprobe.plans.plan import Plan
from vprobe.plans.resolving import OnError, Resolver
from vprobe.plans.stating import Flags, plan_of_flags
from vprobe.records.identity import Identity
from vprobe.runtime.devices import choose_device


@dataclass(frozen=True)
class Entrant:
    """`identity` is None for a model in memory, whose results are not stored."""

    name: str
    hparams: dict[str, Any]
    options: MeasureOptions
    load: Callable[[], Measurement]
    identity: Identity | None = None
    notes: tuple[Note, ...] = ()

    @property
    def recipe(self) -> str:
        """Its stand-ins, as gap_score's setting names them."""
        return self.options.settings.get("gap_score", {}).get("stand_ins", "auto")

    @property
    def key(self) -> list[Any] | None:
        """All that its stored race depends on. A user's own stand-ins may have changed, as only making them shows."""
        if self.identity is None or self.recipe == OWN_STAND_INS:
            return None
        return [asdict(replace(self.identity, test=None)), self.recipe, self.notes]

    @contextmanager
    def opened(self) -> Iterator[Measurement]:
        """The model with its data."""
        with plain_float32(choose_device(self.options.device)):
            yield self.load()


def options_for(stand_ins: Any, quick: bool, seed: int, device: Any, batch_size: int | None = None) -> MeasureOptions:
    """Those of gap_score alone."""
    settings = with_stand_ins({}, requested("gap_score"), stand_ins)
    here = str(choose_device(device))
    return MeasureOptions(
        "gap_score", settings, stand_ins=stand_ins, quick=quick, seed=seed, device=here, batch_size=batch_size
    )


def from_checkpoints(
    paths: list[str], data: Any, flags: Flags | None, options: MeasureOptions, on_error: OnError | None
) -> list[Entrant]:
    """Those that can be resolved."""
    if not isinstance(data, str | os.PathLike | None):
        raise UsageError("checkpoint files take their data by its name or path. Give that, or load the models.")
    resolver = Resolver(plan_of_flags(data, flags), options.reader, choose_device(options.device), on_error)
    entrants = []
    for plan in resolver.plans(paths):
        with blaming(plan.name, on_error):
            identity = PlanFiles(plan, options.reader).identity(options.quick, options.seed)
            load = partial(_measurement_of, plan, identity, options)
            entrants.append(Entrant(plan.name, plan.hparams or {}, options, load, identity, tuple(plan.notes)))
    return entrants


def _measurement_of(plan: Plan, identity: Identity, options: MeasureOptions) -> Measurement:
    return Measurement(identity, PlanFiles(plan, options.reader).load, options)


def from_models(models: Mapping[Any, Any], train: Any, tokenizer: Any, options: MeasureOptions) -> list[Entrant]:
    """They share their training data, which is read once."""
    if isinstance(train, str | os.PathLike):
        raise UsageError("a model in memory takes its data as Python objects, already preprocessed. Give those.")
    data = InMemory(train, tokenizer=tokenizer)
    return [
        Entrant(str(name), {}, options, partial(data.measurement, model, options)) for name, model in models.items()
    ]
