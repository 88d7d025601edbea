"""Each class's recall and precision as `assess` gives them on stand-ins, beside those on the test set."""

from pathlib import Path

import pandas as pd
from torch import Tensor

from reports.standins.answering import Answered, answered_by_each
from reports.standins.zoos import Zoo
from vprobe.assessment.classes import Correction, class_rates

COLUMNS = ["network", "label", "rate", "value", "answers", "truth"]
# With fewer test examples, the truth is itself too uncertain to judge by.
FEWEST_TESTED = 20


def rates_by_class(zoo: Zoo, work: Path) -> pd.DataFrame:
    """A row for each recall and each precision of the networks that get an estimate."""
    rows = []
    for answered in answered_by_each(zoo, work):
        if accuracy := answered.accuracy():
            rows += _rows(answered, accuracy.value, zoo.splits[1].labels)
    return pd.DataFrame(rows, columns=COLUMNS)


def _rows(answered: Answered, accuracy: float, test_labels: Tensor) -> list[list[object]]:
    evidence, predictions = answered.evidence, answered.test_logits.argmax(1)
    recalls, precisions = class_rates(evidence, Correction.towards(accuracy, evidence))
    rows = []
    for name, rates, classes in ("recall", recalls, test_labels), ("precision", precisions, predictions):
        for label, rate in rates.items():
            hits = (predictions == test_labels)[classes == label]
            if len(hits) >= FEWEST_TESTED:
                rows.append([answered.name, label, name, rate.value, rate.answers, float(hits.double().mean())])
    return rows
