"""Each class's recall and precision with their intervals, and the classes that it is mistaken for."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vprobe.assessment.evidence import Evidence
from vprobe.assessment.intervals import clopper_pearson, effective_count, overlap_of, widened
from vprobe.records.assessment import STAND_INS, ClassResult
from vprobe.records.fitted import fitted

MOST_CONFUSIONS = 3
LEAST_CONFUSION = 0.02


class Rate(NamedTuple):
    """A recall or a precision, and the number of independent answers that it rests on."""

    value: float
    answers: float


class Correction(NamedTuple):
    """How the errors on the evidence are moved to match an estimate of the accuracy.

    Attributes:
        scale: The factor on every error. It is below 1 where the evidence has too many errors.
        added: The share of each class that counts as further errors, where the evidence has too few.
    """

    scale: float = 1.0
    added: float = 0.0

    @classmethod
    def towards(cls, accuracy: float | None, evidence: Evidence) -> "Correction":
        """The correction that gives the evidence this accuracy. Without an accuracy, it changes nothing."""
        if accuracy is None or evidence.source != STAND_INS:
            return cls()
        if accuracy > evidence.accuracy:
            return cls(scale=(1 - accuracy) / (1 - evidence.accuracy))
        return cls(added=evidence.accuracy - accuracy)


def class_results(
    evidence: Evidence, labels: Tensor, names: Sequence[str], accuracy: float | None
) -> list[ClassResult]:
    """A result for each class of the training `labels`, the lowest recall first. They match the `accuracy`."""
    sizes = labels.bincount(minlength=len(names))
    present = sizes.nonzero()[:, 0].tolist()
    if evidence.check.obstacle:
        return [ClassResult(names[label], int(sizes[label]), None, {}) for label in present]
    correction = Correction.towards(accuracy, evidence)
    recalls, precisions = class_rates(evidence, correction)
    confusions = _usual_confusions(evidence, correction, names)
    results = []
    for label in present:
        recall, precision = recalls.get(label), precisions.get(label)
        results.append(
            ClassResult(
                name=names[label],
                examples=int(sizes[label]),
                recall=recall.value if recall else None,
                confusions=confusions.get(label, {}),
                precision=precision.value if precision else None,
                recall_interval=_interval(recall, evidence) if recall and accuracy is not None else None,
                precision_interval=_interval(precision, evidence) if precision and accuracy is not None else None,
            )
        )
    return sorted(results, key=lambda result: 2 if result.recall is None else result.recall)


def class_rates(evidence: Evidence, correction: Correction) -> tuple[dict[int, Rate], dict[int, Rate]]:
    """The recall of each class that occurs, and the precision of each that is predicted, by the class's number."""
    tally = evidence.tally
    actual, predicted, right = tally.actual.sum(0), tally.predicted.sum(0), tally.right.sum(0)
    missed = (correction.scale * (actual - right) + correction.added * actual).minimum(actual)
    # The added errors go to the classes in the proportions in which the model predicts those.
    false_alarms = correction.scale * (predicted - right) + correction.added * predicted
    found = actual - missed
    labels = evidence.labels if evidence.labels.ndim == 1 else evidence.labels.argmax(1)
    recalls = _rates(found / actual, labels, evidence)
    # Inputs of no known class are not among the answers, though each is a false alarm of some class.
    if evidence.unknown_share:
        return recalls, {}
    return recalls, _rates((found / (found + false_alarms)).nan_to_num(), evidence.logits.argmax(1), evidence)


def interval_on_stand_ins(rate: Rate, most_answers: float) -> tuple[float, float]:
    """The 90% interval, where a class's stand-ins, however many, say no more than `most_answers` real examples."""
    return clopper_pearson(rate.value, 1 / (1 / rate.answers + 1 / most_answers))


def _interval(rate: Rate, evidence: Evidence) -> tuple[float, float]:
    if evidence.source == STAND_INS:
        return interval_on_stand_ins(rate, fitted().on(evidence.check.kind).class_worth)
    interval = widened(rate.value, rate.answers / overlap_of(evidence) ** 2, evidence)
    return interval.low, interval.high


def _rates(values: Tensor, classes: Tensor, evidence: Evidence) -> dict[int, Rate]:
    """Each class's value, with the number of independent answers among those that `classes` gives to it."""
    present, counts = classes.unique(return_counts=True)
    members = classes.argsort(stable=True).split(counts.tolist())
    return {
        label: Rate(float(values[label]), _independent_answers(evidence, places))
        for label, places in zip(present.tolist(), members, strict=True)
    }


def _independent_answers(evidence: Evidence, places: Tensor) -> float:
    groups = evidence.groups[places]
    count = effective_count(evidence.tally.hits[places], groups)
    if not evidence.weighed:
        return count
    # An error on a heavily weighted question is rare and costly, and the variance misses it. Kish's count does not.
    weights = groups.unique(return_counts=True)[1].double()
    return min(count, float(weights.sum() ** 2 / weights.square().sum()))


def _usual_confusions(evidence: Evidence, correction: Correction, names: Sequence[str]) -> dict[int, dict[str, float]]:
    """For each class's number, the classes that it is most often mistaken for, each with that share of it."""
    counts = evidence.confusions()
    actual, predicted = counts.indices()
    shares = correction.scale * counts.values() / evidence.tally.actual.sum(0)[actual]
    usual = torch.nonzero((actual != predicted) & (shares >= LEAST_CONFUSION))[:, 0]
    confusions: dict[int, dict[str, float]] = {}
    for place in usual[shares[usual].argsort(descending=True, stable=True)].tolist():
        own = confusions.setdefault(int(actual[place]), {})
        if len(own) < MOST_CONFUSIONS:
            own[names[int(predicted[place])]] = float(shares[place])
    return confusions
