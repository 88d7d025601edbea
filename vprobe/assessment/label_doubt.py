"""Which training labels are disputed, by small models that never saw the example, and by the model itself."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.assessment.answering import Answering
from vprobe.data.split import Split
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import seeded
from vprobe.standins.images import moved
from vprobe.standins.neutral import neutral_form
from vprobe.standins.teacher import Teacher

# The teacher learns from at most so many numbers, which bounds its time on images.
MOST_NUMBERS = 2**22
BLOCK = 1024
LEAST_PROBABILITY = 1e-6


class Doubts(NamedTuple):
    """For each training example: its label's loss in nats, summed over both judges; and the class that they prefer."""

    losses: Tensor
    preferred: Tensor


def label_doubts(answering: Answering) -> Doubts:
    """A model that has memorized a wrong label adds no doubt, and takes none away."""
    subject = answering.subject
    teacher = _Teaching(answering) if answering.maker.may_have_teacher else None
    losses, preferred = torch.empty(len(subject)), torch.empty(len(subject), dtype=torch.long)
    blocks = subject.by_length().split(BLOCK)
    with seeded("label doubt", subject.seed), torch.no_grad():
        for positions in track(blocks, "checking the labels", len(blocks)):
            opinions = [subject.within_memory(partial(_own_probabilities, answering, positions))]
            if teacher is not None:
                theirs = teacher.probabilities(positions)
                opinions.append(functional.pad(theirs, (0, subject.classes - theirs.shape[1])))
            summed = torch.stack(opinions).clamp_min(LEAST_PROBABILITY).log().sum(0)
            losses[positions] = -summed.gather(1, subject.train.labels[positions, None])[:, 0]
            preferred[positions] = summed.argmax(1)
    return Doubts(losses, preferred)


def _own_probabilities(answering: Answering, positions: Tensor) -> Tensor:
    """A photograph is moved a little first. A wrong label that was memorized seldom survives that."""
    classifier = answering.subject.require_model()
    generator = answering.made.generator
    parts = []
    for _, x in answering.subject.inputs(positions):
        if generator.endswith("band") and x.values.ndim == 4:
            x = x.with_values(moved(x.values.cpu(), generator == "mirrored-band").to(x.values))
        parts.append((classifier.logits(x, classifier.fastest) / answering.fitted_temperature).softmax(1).cpu())
    return torch.cat(parts)


class _Teaching:
    """A teacher for the whole training set. Each example goes to the members that saw neither it nor a copy."""

    def __init__(self, answering: Answering) -> None:
        self._maker = maker = answering.maker
        self._train: Split = neutral_form(answering.subject.train).prepared(maker.sample.preprocess)
        width = maker.features(maker.sample.subset(torch.arange(1))).shape[1]
        is_text = maker.pool.kind == "text"
        taught = torch.arange(len(maker.sample))[: None if is_text else MOST_NUMBERS // width]
        x = maker.features(maker.sample.subset(taught))
        self._places = {row.numpy().tobytes(): place for place, row in enumerate(x)}
        with one_thread(), seeded("teacher"):
            self._teacher = Teacher(x, maker.sample.labels[taught], maker.pool.groups[taught])

    def probabilities(self, positions: Tensor) -> Tensor:
        """Any fold serves for an example that the teacher never saw."""
        x = self._maker.features(self._train.subset(positions))
        sources = torch.tensor([self._places.get(row.numpy().tobytes(), 0) for row in x])
        with one_thread():
            return self._teacher.probabilities(x, sources)
