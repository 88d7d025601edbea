"""An order for models of text, where no stand-in works: how far each agrees with all of them on unlabelled inputs."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vprobe.assessment.shift import about_inputs, sample_of
from vprobe.errors import blaming
from vprobe.inputs.base import Inputs
from vprobe.notes import Note
from vprobe.pipeline.opening import ModelRef
from vprobe.pipeline.options import RunOptions
from vprobe.records.assessment import VOTE
from vprobe.records.check import Check
from vprobe.records.fitted import Finding
from vprobe.runtime.progress import track
from vprobe.stats.ranking import Score, ScoreRow
from vprobe.tables.runs import moments

# The epochs of one run vote alike. In the benchmark, they were at most this share of the voters.
MOST_OF_ONE_RUN = 1 / 3


def agreements(probabilities: Tensor) -> Tensor:
    """The mean probability that all models give to each one's answers, from a tensor of (models, inputs, classes)."""
    return probabilities.mean(0).T.gather(0, probabilities.argmax(2))


def probabilities_of(
    refs: Sequence[ModelRef], given: Any, options: RunOptions, pick: Callable[[Inputs], Inputs]
) -> Tensor:
    """A tensor of (models, inputs, classes), for the unlabelled inputs that `pick` takes."""
    answers = []
    for ref in track(refs, "unlabelled data", len(refs)):
        with blaming(ref.name):
            loaded = ref.load_for_answering()
            assert loaded.model is not None
            inputs = pick(options.unlabelled_for(loaded, given))
            names = loaded.data.names_of_outputs(loaded.model.classes)
            answers.append(dict(zip(names, loaded.model.logits(inputs).softmax(1).T, strict=True)))
    # Models may number their classes differently.
    absent, classes = torch.zeros(len(inputs)), sorted(set().union(*answers))
    return torch.stack([torch.stack([own.get(name, absent) for name in classes], 1) for own in answers])


def score_by_vote(refs: dict[ScoreRow, ModelRef], given: Any, finding: Finding, options: RunOptions) -> list[Note]:
    """Give each row its agreement as its score, and return the warnings. Few or like voters fail their check."""
    probabilities = probabilities_of(list(refs.values()), given, options, partial(sample_of, seed=options.seed))
    loaded = next(iter(refs.values())).load_for_answering()
    inputs = sample_of(options.unlabelled_for(loaded, given), options.seed)
    epochs_by_run = Counter(run for run, *_ in moments([row.model for row in refs]).values())
    are_varied = max(epochs_by_run.values(), default=0) <= MOST_OF_ONE_RUN * len(refs)
    check = Check(len(refs) >= finding.fewest_voters and are_varied, examples=len(inputs), voters=len(refs))
    for row, values in zip(refs, agreements(probabilities).double(), strict=True):
        row.score = replace(Score.of(float(values.mean()), values, VOTE), error=finding.vote_error)
        row.evidence, row.stand_ins_seen, row.tier, row.metrics = VOTE, len(inputs), 0, {}
        row.check = check
    return about_inputs(inputs, options.grouping_for(loaded).pool)
