"""Every name that the manual of release 0.2 shows can be imported by the path that it gives."""

from importlib import import_module

import pytest

PATHS = [
    "vprobe.DIB",
    "vprobe.Estimate",
    "vprobe.InputError",
    "vprobe.NotApplicable",
    "vprobe.Note",
    "vprobe.Plan",
    "vprobe.Record",
    "vprobe.assess",
    "vprobe.available_measures",
    "vprobe.callbacks.lightning.MeasureCallback",
    "vprobe.callbacks.transformers.MeasureCallback",
    "vprobe.correlate",
    "vprobe.families",
    "vprobe.inspect",
    "vprobe.measure",
    "vprobe.measure_files",
    "vprobe.measures.subject.Subject",
    "vprobe.models.function.WeightFunction",
    "vprobe.nuisances",
    "vprobe.plain_model",
    "vprobe.rank",
    "vprobe.records.assessment.ClassResult",
    "vprobe.records.assessment.DisputedExample",
    "vprobe.records.assessment.Interval",
    "vprobe.records.assessment.OnUnlabelled",
    "vprobe.records.check.Check",
    "vprobe.records.estimate.Answers",
    "vprobe.register_measure",
    "vprobe.report.assessment.Assessment",
    "vprobe.report.correlation.Correlation",
    "vprobe.report.ranking.Ranked",
    "vprobe.report.ranking.Ranking",
    "vprobe.resolve",
    "vprobe.stand_ins",
    "vprobe.v_minimality",
    "vprobe.v_minimality_many",
    "vprobe.v_sufficiency",
    "zoo.sweep.Sweep",
]


@pytest.mark.parametrize("path", PATHS)
def test_a_documented_name_imports(path):
    module, _, name = path.rpartition(".")
    assert callable(getattr(import_module(module), name))
