"""Measure why classifiers generalize, and choose among them with few held-out labels or none.

Names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from vprobe.errors import InputError as InputError
    from vprobe.errors import NotApplicable as NotApplicable
    from vprobe.measures.registry import available_measures as available_measures
    from vprobe.measures.registry import register_measure as register_measure
    from vprobe.models.plain import plain_model as plain_model
    from vprobe.notes import Note as Note
    from vprobe.pipeline.ask import ask as ask
    from vprobe.pipeline.assess import assess as assess
    from vprobe.pipeline.families import families as families
    from vprobe.pipeline.from_files import measure_files as measure_files
    from vprobe.pipeline.in_memory import measure as measure
    from vprobe.pipeline.preview import stand_ins as stand_ins
    from vprobe.pipeline.rank import rank as rank
    from vprobe.plans.inspecting import inspect as inspect
    from vprobe.plans.plan import Plan as Plan
    from vprobe.plans.resolving import resolve as resolve
    from vprobe.probes.embeddings import v_minimality as v_minimality
    from vprobe.probes.embeddings import v_minimality_many as v_minimality_many
    from vprobe.probes.embeddings import v_sufficiency as v_sufficiency
    from vprobe.probes.nuisances import nuisances as nuisances
    from vprobe.records.estimate import Estimate as Estimate
    from vprobe.records.record import Record as Record
    from vprobe.report.correlation import correlate as correlate
    from vprobe.training.dib import DIB as DIB

_HOMES = {
    "DIB": "training.dib",
    "Estimate": "records.estimate",
    "InputError": "errors",
    "NotApplicable": "errors",
    "Note": "notes",
    "Plan": "plans.plan",
    "Record": "records.record",
    "ask": "pipeline.ask",
    "assess": "pipeline.assess",
    "available_measures": "measures.registry",
    "correlate": "report.correlation",
    "families": "pipeline.families",
    "inspect": "plans.inspecting",
    "measure": "pipeline.in_memory",
    "measure_files": "pipeline.from_files",
    "nuisances": "probes.nuisances",
    "plain_model": "models.plain",
    "rank": "pipeline.rank",
    "register_measure": "measures.registry",
    "resolve": "plans.resolving",
    "stand_ins": "pipeline.preview",
    "v_minimality": "probes.embeddings",
    "v_minimality_many": "probes.embeddings",
    "v_sufficiency": "probes.embeddings",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vprobe' has no attribute {name!r}")
    return getattr(import_module(f"vprobe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
