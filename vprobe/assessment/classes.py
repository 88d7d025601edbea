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
    """A recall or a precision, the number of independent answers that it rests on, and their share of all."""

    value: float
    answers: float
    share: float = 1.0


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
    added_misses = (correction.added * actual).minimum(right)
    found = actual - correction.scale * (actual - right) - added_misses
    false_alarms = correction.scale * (predicted - right) + _mistaken_for_others(added_misses, actual)
    recalls = _rates(found, actual, _answers_by_label(evidence))
    # Inputs of no known class are not among the answers, though each is a false alarm of some class.
    if evidence.unknown_share:
        return recalls, {}
    return recalls, _rates(found, found + false_alarms, _answers_by_class(evidence.logits.argmax(1), evidence))


def _mistaken_for_others(misses: Tensor, sizes: Tensor) -> Tensor:
    """Each class's false alarms, if every miss goes to one of the other classes, in proportion to their sizes."""
    for_each_other_example = misses / (sizes.sum() - sizes).clamp_min(1e-9)
    return sizes * (for_each_other_example.sum() - for_each_other_example)


def interval_on_stand_ins(rate: Rate, most_answers: float) -> tuple[float, float]:
    """The 90% interval, where a class's stand-ins, however many, say no more than `most_answers` real examples."""
    return clopper_pearson(rate.value, 1 / (1 / rate.answers + 1 / most_answers))


def _interval(rate: Rate, evidence: Evidence) -> tuple[float, float]:
    if evidence.source == STAND_INS:
        return interval_on_stand_ins(rate, fitted().on(evidence.check.kind).class_worth)
    interval = widened(rate.value, rate.answers / overlap_of(evidence) ** 2, evidence)
    skipped = evidence.weighed.asked.skipped if evidence.weighed else 0.0
    # The skipped questions of `ask` may all belong to this class, and be all wrong or all right.
    unknown = skipped / (skipped + (1 - skipped) * rate.share)
    return interval.low * (1 - unknown), interval.high * (1 - unknown) + unknown


def _rates(right: Tensor, totals: Tensor, answers: dict[int, float]) -> dict[int, Rate]:
    values, shares = (right / totals).nan_to_num().tolist(), (totals / totals.sum()).tolist()
    return {label: Rate(values[label], count, shares[label]) for label, count in answers.items()}


def _answers_by_label(evidence: Evidence) -> dict[int, float]:
    """The number of independent answers on each class. A teacher's label is shared out among the classes."""
    if evidence.labels.ndim == 1:
        return _answers_by_class(evidence.labels, evidence)
    independent_share = effective_count(evidence.tally.hits, evidence.groups) / len(evidence)
    sizes = evidence.tally.actual.sum(0).tolist()
    return {label: independent_share * size for label, size in enumerate(sizes) if size > 0.5}


def _answers_by_class(classes: Tensor, evidence: Evidence) -> dict[int, float]:
    """For each class, the number of independent answers among those that `classes` gives to it."""
    present, counts = classes.unique(return_counts=True)
    members = classes.argsort(stable=True).split(counts.tolist())
    return {
        label: _independent_answers(evidence, places) for label, places in zip(present.tolist(), members, strict=True)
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
