"""Which training labels are disputed, by small models that never saw the example, and by the model itself."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.assessment.evidence import Evidence
from vprobe.data.examples import Examples
from vprobe.inputs.base import Inputs
from vprobe.models.model import Model
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import seeded
from vprobe.standins.neighbours import NEAREST
from vprobe.standins.pool import Pool
from vprobe.standins.teacher import Teacher, may_have_teacher

# The teacher learns from at most so many numbers, which bounds its time on images.
MOST_NUMBERS = 2**22
BLOCK = 1024
LEAST_PROBABILITY = 1e-6
# A judge that never saw an example of a smaller class has hardly seen that class, and cannot dispute it.
FEWEST_IN_A_CLASS = 5
# Each class gets so much of a vote beside the neighbours', so that none is ruled out.
SPARE_VOTE = 0.2
MOST_VOTERS = 5000


class Disputes(NamedTuple):
    """For each training example, its label's loss in nats, summed over the `judges`, and the class that they prefer."""

    losses: Tensor
    preferred: Tensor
    judges: int


def disputes_out_of_fold(train: Examples, evidence: Evidence, pool: Pool) -> Disputes:
    """How far each label is disputed by the refit that never saw it, and by its nearest examples in other groups.

    The `evidence` has an answer for each example, in their order.
    """
    blocks = torch.arange(len(train)).split(BLOCK)
    sketches, votes = torch.cat([pool.views(train.inputs.take(block), 1)[:, 0] for block in blocks]), []
    for block in blocks:
        distances = torch.cdist(sketches[block], sketches[:MOST_VOTERS])
        distances.masked_fill_(evidence.groups[block, None] == evidence.groups[:MOST_VOTERS], torch.inf)
        nearest = train.labels[distances.topk(min(NEAREST, len(train)), largest=False).indices]
        votes.append(functional.one_hot(nearest, evidence.logits.shape[1]).sum(1) + SPARE_VOTE)
    refits = (evidence.logits / evidence.fitted_temperature).softmax(1).clamp_min(LEAST_PROBABILITY)
    summed = refits.log() + functional.normalize(torch.cat(votes), p=1).log()
    losses = -summed.gather(1, train.labels[:, None])[:, 0]
    return _in_large_classes(train.labels, losses, summed.argmax(1), judges=2)


def _in_large_classes(labels: Tensor, losses: Tensor, preferred: Tensor, judges: int) -> Disputes:
    is_large = labels.bincount()[labels] >= FEWEST_IN_A_CLASS
    return Disputes(losses * is_large, preferred.where(is_large, labels), judges)


def disputes_in(train: Examples, model: Model, temperature: float, pool: Pool, generator: str, seed: int) -> Disputes:
    """How far each label is disputed. A model that has memorized a wrong label adds nothing, and takes nothing away.

    A photograph is moved a little before the model sees it, since a memorized wrong label seldom survives that.
    """
    teacher = _Teaching(pool) if may_have_teacher(pool.labels, pool.groups) else None
    losses, preferred = [], []
    blocks = torch.arange(len(train)).split(BLOCK)
    with seeded("label doubt", seed), torch.no_grad():
        for block in map(train.take, track(blocks, "checking the labels", len(blocks))):
            opinions = [(model.logits(pool.nudged(block.inputs, generator)) / temperature).softmax(1)]
            if teacher is not None:
                theirs = teacher.probabilities(block.inputs)
                opinions.append(functional.pad(theirs, (0, model.classes - theirs.shape[1])))
            summed = torch.stack(opinions).clamp_min(LEAST_PROBABILITY).log().sum(0)
            losses.append(-summed.gather(1, block.labels[:, None])[:, 0])
            preferred.append(summed.argmax(1))
    return _in_large_classes(train.labels, torch.cat(losses), torch.cat(preferred), judges=2 if teacher else 1)


class _Teaching:
    """A teacher for the whole training set. Each example goes to the members that saw neither it nor a duplicate."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        width = pool.features(pool.sample.inputs.take(torch.arange(1))).shape[1]
        taught = torch.arange(len(pool))[: None if pool.has_sparse_features else MOST_NUMBERS // width]
        x = pool.features(pool.sample.inputs.take(taught))
        self._places = {row.numpy().tobytes(): place for place, row in enumerate(x)}
        with one_thread(), seeded("teacher"):
            self._teacher = Teacher(x, pool.labels[taught], pool.groups[taught])

    def probabilities(self, inputs: Inputs) -> Tensor:
        """The teacher's probabilities of the classes. Any fold serves for an example that it never saw."""
        x = self._pool.features(inputs)
        sources = torch.tensor([self._places.get(row.numpy().tobytes(), 0) for row in x])
        with one_thread():
            return self._teacher.probabilities(x, sources)
