"""An order for models of text, where no stand-in works: how far each agrees with all of them on unlabelled inputs."""

from collections import Counter
from dataclasses import replace
from typing import Any

from torch import Tensor

from vprobe.assessment.shift import MOST_ROWS, about_inputs, random_rows
from vprobe.notes import Note
from vprobe.pipeline.opening import ModelRef
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.shifted import probabilities_of
from vprobe.records.assessment import VOTE
from vprobe.records.check import Check
from vprobe.records.fitted import Finding
from vprobe.stats.ranking import Score, ScoreRow
from vprobe.tables.runs import moments

# The epochs of one run vote alike. In the benchmark, they were at most this share of the voters.
MOST_OF_ONE_RUN = 1 / 3


def agreements(probabilities: Tensor) -> Tensor:
    """The mean probability that all models give to each one's answers, from a tensor of (models, inputs, classes)."""
    return probabilities.mean(0).T.gather(0, probabilities.argmax(2))


def score_by_vote(refs: dict[ScoreRow, ModelRef], given: Any, finding: Finding, options: RunOptions) -> list[Note]:
    """Give each row its agreement as its score, and return the warnings. Few or like voters fail their check."""
    loaded = next(iter(refs.values())).load_for_answering()
    all_inputs = options.unlabelled_for(loaded, given)
    rows = random_rows(all_inputs, options.seed)[:MOST_ROWS]
    inputs = all_inputs.take(rows)
    probabilities = probabilities_of(list(refs.values()), given, rows, options)
    epochs_by_run = Counter(run for run, *_ in moments([row.model for row in refs]).values())
    are_varied = max(epochs_by_run.values(), default=0) <= MOST_OF_ONE_RUN * len(refs)
    check = Check(len(refs) >= finding.fewest_voters and are_varied, examples=len(inputs), voters=len(refs))
    for row, values in zip(refs, agreements(probabilities).double(), strict=True):
        row.score = replace(Score.of(float(values.mean()), values, VOTE), error=finding.vote_error)
        row.evidence, row.stand_ins_seen, row.tier, row.metrics = VOTE, len(inputs), 0, {}
        row.check = check
    return about_inputs(inputs, options.grouping_for(loaded).pool)
