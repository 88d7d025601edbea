"""The confidence of the predictions."""

from vprobe.measures.registry import register_measure
from vprobe.measures.subject import Subject
from vprobe.records.estimate import Estimate


@register_measure
def entropy(subject: Subject) -> Estimate:
    """Mean entropy of the predicted distribution on the training set, in nats (Pereyra et al. 2017)."""
    return Estimate.mean_of(subject.outcomes.entropies)
