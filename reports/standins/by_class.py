"""Each class's recall and precision as `assess` gives them on stand-ins, beside those on the test set."""

from contextlib import suppress
from pathlib import Path

import pandas as pd
from torch import Tensor

from reports.standins import grids
from reports.standins.answering import Answered, answered_by_each
from reports.standins.zoos import Zoo
from vprobe.assessment.accuracy import estimated_accuracy
from vprobe.assessment.classes import Correction, class_rates
from vprobe.errors import NotApplicable

COLUMNS = ["network", "label", "rate", "value", "answers", "truth"]
# With fewer test examples, the truth is itself too uncertain to judge by.
FEWEST_TESTED = 20


def rates_by_class(zoo: Zoo, work: Path) -> pd.DataFrame:
    """A row for each recall and each precision of the networks that get an estimate."""
    rows = []
    gets_no_estimate = zoo.grid == grids.TEXT or zoo.variant == "public"
    for answered in () if gets_no_estimate else answered_by_each(zoo, work):
        with suppress(NotApplicable):
            rows += _rows(answered, zoo.splits[1].labels)
    return pd.DataFrame(rows, columns=COLUMNS)


def _rows(answered: Answered, test_labels: Tensor) -> list[list[object]]:
    evidence, predictions = answered.evidence, answered.test_logits.argmax(1)
    accuracy = estimated_accuracy(answered.stand_ins, evidence.tally.hits)
    recalls, precisions = class_rates(evidence, Correction.towards(accuracy.value, evidence))
    rows = []
    for name, rates, classes in ("recall", recalls, test_labels), ("precision", precisions, predictions):
        for label, rate in rates.items():
            hits = (predictions == test_labels)[classes == label]
            if len(hits) >= FEWEST_TESTED:
                rows.append([answered.name, label, name, rate.value, rate.answers, float(hits.double().mean())])
    return rows
