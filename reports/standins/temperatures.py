"""Each network's mean confidence on the test set, before and after the calibration that `assess` advises."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from torch import Tensor

from reports.standins.answering import answered_by_each
from reports.standins.zoos import Zoo
from vprobe.assessment.evidence import Evidence
from vprobe.standins.calibration import confidence

COLUMNS = "network", "truth", "as_trained", "uncorrected", "calibrated"


def confidences(zoo: Zoo, work: Path) -> pd.DataFrame:
    """A row for each network that gets an estimate. `uncorrected` ignores what the self-check found."""
    labels, rows = zoo.splits[1].labels, []
    for answered in answered_by_each(zoo, work):
        if answered.accuracy():
            logits, evidence = answered.test_logits, answered.evidence
            truth = float((logits.argmax(1) == labels).double().mean())
            uncorrected = _calibrated(logits, replace(evidence, hidden_overconfidence=0.0))
            rows.append((answered.name, truth, confidence(logits), uncorrected, _calibrated(logits, evidence)))
    return pd.DataFrame(rows, columns=COLUMNS)


def _calibrated(logits: Tensor, evidence: Evidence) -> float:
    temperature, offsets = evidence.calibration()
    return confidence(logits / temperature + (0 if offsets is None else offsets))
