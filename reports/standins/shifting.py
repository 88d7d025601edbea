"""Each network's estimated accuracy on changed inputs without their labels, beside its true accuracy on them."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from reports.standins.answering import Answered, answered_by_each, held_data
from reports.standins.changes import changed, changes_for
from reports.standins.zoos import Zoo
from vprobe.assessment.differences import Difference
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.intervals import interval_of
from vprobe.assessment.shift import Unlabelled
from vprobe.data.unlabelled import read_unlabelled
from vprobe.pipeline.options import RunOptions
from vprobe.records.assessment import VALIDATION, Interval

MOST_INPUTS, MOST_INPUTS_WHEN_SLOW = 1000, 300
# The first test examples are a validation set, and the others are changed.
MOST_VALIDATED = 200


def estimates_under_changes(zoo: Zoo, work: Path) -> pd.DataFrame:
    """A row for each change, each network, and each evidence that gives that network an estimate of test accuracy."""
    train, test = zoo.splits
    validated = min(MOST_VALIDATED, len(test) // 3)
    rest = test.take(torch.arange(validated, len(test)))
    networks, answers = dict(zoo.networks(work)), answered_by_each(zoo, work)
    data = held_data(train).load(networks[answers[0].name], RunOptions()).data
    rows = []
    for change_name, change in changes_for(test).items():
        new = changed(rest, change, MOST_INPUTS_WHEN_SLOW if zoo.is_slow else MOST_INPUTS)
        difference = Difference(answers[0].stand_ins.pool, read_unlabelled(new.sentences or new.inputs, data, None))
        for answered in answers:
            logits = zoo.logits(answered.name, networks[answered.name], new.inputs, change_name, work)
            truth = float((logits.argmax(1) == new.labels).double().mean())
            about = {"network": answered.name, "change": change_name, "inputs": len(new), "truth": truth}
            for evidence, accuracy in _sources(answered, test.labels[:validated]):
                rows.append(about | _found(Unlabelled(logits, difference, evidence), evidence, accuracy))
    return pd.DataFrame(rows)


def _sources(answered: Answered, labels: Tensor) -> Iterator[tuple[Evidence, Interval]]:
    """A validation set with these labels, and the stand-ins if they give an estimate."""
    logits = answered.test_logits[: len(labels)]
    validation = Evidence(VALIDATION, logits, labels, torch.arange(len(labels)), answered.evidence.check)
    yield validation, interval_of(validation)
    if accuracy := answered.accuracy():
        yield answered.evidence, accuracy


def _found(unlabelled: Unlabelled, evidence: Evidence, accuracy: Interval) -> dict[str, object]:
    shift = unlabelled.shift()
    estimate = unlabelled.estimate(shift, unlabelled.chances(shift))
    return {
        "evidence": evidence.source,
        "accuracy": accuracy.value,
        "margin": accuracy.margin,
        "differs": shift.differs,
        "estimate": estimate.value,
        "if_shares_moved": estimate.if_shares_moved,
    }
