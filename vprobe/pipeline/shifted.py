"""Several models on unlabelled inputs: their probabilities, and their estimated accuracies."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from vprobe.assessment.gathering import evidence_on
from vprobe.assessment.shift import Shift, Unlabelled, about_estimate, about_inputs
from vprobe.assessment.shift_intervals import UnlabelledEstimate, shifted_interval
from vprobe.errors import InputError, blaming
from vprobe.notes import MAYBE_GUESSING, Note
from vprobe.pipeline.evidence import accuracy_from, real_evidence
from vprobe.pipeline.opening import AnswerCache, ModelRef
from vprobe.pipeline.options import RunOptions
from vprobe.plans.resolving import OnError
from vprobe.records.assessment import Interval
from vprobe.records.fitted import fitted
from vprobe.runtime.progress import track
from vprobe.standins.scoring import BLOCKS
from vprobe.stats.ranking import Score, ScoreRow, best_first

MOVED_SHARES = Note(
    "moved_shares",
    "the classes have other shares in the unlabelled data than in training, and the estimates allow for that",
)
DIFFERS = Note("unlabelled_differs", "the unlabelled data differs from the training set, so its scores are uncertain")


@dataclass(frozen=True)
class ShiftedScore:
    """One model's estimated accuracy on the inputs, with the shift that it assumes.

    Where the model has no estimate of test accuracy, `reason` says why, and the score serves only for the order.
    `about_inputs` warns of the inputs themselves.
    """

    score: Score
    estimate: UnlabelledEstimate
    interval: Interval | None
    shift: Shift
    about_inputs: list[Note]
    reason: str | None


_SCORES: AnswerCache[ShiftedScore] = AnswerCache("unlabelled", ShiftedScore)


def probabilities_of(refs: list[ModelRef], given: Any, rows: Tensor, options: RunOptions) -> Tensor:
    """A tensor of (models, inputs, classes), for these rows of the unlabelled inputs."""
    answers = []
    for ref in track(refs, "unlabelled data", len(refs)):
        with blaming(ref.name):
            loaded = ref.load_for_answering()
            assert loaded.model is not None
            inputs = options.unlabelled_for(loaded, given).take(rows)
            names = loaded.data.names_of_outputs(loaded.model.classes)
            answers.append(dict(zip(names, loaded.model.logits(inputs).softmax(1).T, strict=True)))
    # Models may number their classes differently.
    absent, classes = torch.zeros(len(inputs)), sorted(set().union(*answers))
    return torch.stack([torch.stack([own.get(name, absent) for name in classes], 1) for own in answers])


def score_unlabelled(
    refs: dict[ScoreRow, ModelRef], given: Any, options: RunOptions, on_error: OnError | None
) -> list[Note]:
    """Add each row's score on unlabelled inputs, and return the warnings. The best model judges the shift for all."""
    scores: dict[ScoreRow, ShiftedScore] = {}
    errors: list[InputError] = []
    shift = None
    for row in track(best_first(refs), "unlabelled data", len(refs)):
        with blaming(row.model.name, errors.append if on_error else None):
            found = scores[row] = _score(refs[row], given, shift, options)
            shift = found.shift
            row.on_unlabelled = replace(found.score, error=_smallest_lead(row, shift))
            row.reason = row.reason or found.reason
            row.unlabelled_interval = None if row.reason else found.interval
    # If no model can take the inputs, the fault is theirs, and is reported once.
    if errors and not scores:
        raise errors[0]
    if on_error:
        for error in errors:
            on_error(error)
    return _warnings(scores) if scores else []


def _warnings(scores: dict[ScoreRow, ShiftedScore]) -> list[Note]:
    """The warnings about the inputs, about the best estimate that is shown, and about the shift."""
    first = next(iter(scores.values()))
    shift, notes = first.shift, list(first.about_inputs)
    rows = best_first(scores)
    if shown := next((row for row in rows if row.unlabelled_interval), None):
        notes += about_estimate(scores[shown].estimate, shift, f"the accuracy of {shown.model.name}")
    if shift.differs and _may_be_guessing(rows[0]):
        notes.append(MAYBE_GUESSING)
    if shift.differs:
        notes.append(MOVED_SHARES if shift.moved_shares else DIFFERS)
    return notes


def _may_be_guessing(row: ScoreRow) -> bool:
    interval = row.unlabelled_interval
    return interval is not None and row.baseline is not None and interval.low <= row.baseline


def _smallest_lead(row: ScoreRow, shift: Shift) -> float:
    """The lead on unlabelled inputs below which a model is tied."""
    # Two models' estimates of test accuracy may each be off by their margin.
    of_evidence = math.sqrt(2) * row.accuracy.margin if row.accuracy else 0
    return max(row.score.error, of_evidence, fitted().unlabelled_leads.where(shift.differs))


def _score(ref: ModelRef, given: Any, shift: Shift | None, options: RunOptions) -> ShiftedScore:
    """A model's score. Without a `shift`, this model decides whether the classes' shares have moved."""
    loaded = ref.load_for_answering()
    inputs = options.unlabelled_for(loaded, given)
    about = inputs.fingerprint.hex(), inputs.exact_hash, shift
    if stored := _SCORES.get(ref, loaded, options, *about):
        return stored
    assert loaded.model is not None
    evidence, _ = real_evidence(ref, loaded, options)
    if evidence is None:
        stand_ins = options.stand_ins_for(loaded)
        evidence = evidence_on(loaded.model, stand_ins, stand_ins.enough)
    pool = options.grouping_for(loaded).pool
    unlabelled = Unlabelled.of(loaded.model, inputs, evidence, pool, options.seed)
    shift = shift or unlabelled.shift()
    chances = unlabelled.chances(shift)
    estimate = unlabelled.estimate(shift, chances)
    blocks = torch.stack([part.mean() for part in chances.double().tensor_split(min(BLOCKS, len(chances)))])
    score = Score.of(estimate.value, blocks, about[0])
    accuracy, reason = accuracy_from(evidence, loaded, options)
    interval = shifted_interval(estimate, accuracy, fitted().unlabelled) if accuracy else None
    found = ShiftedScore(score, estimate, interval, shift, about_inputs(unlabelled.inputs, pool), reason)
    _SCORES.put(found, ref, loaded, options, *about)
    return found
