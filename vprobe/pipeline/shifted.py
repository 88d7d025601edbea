"""Unlabelled inputs, read once and brought to each model's form."""

import os
from dataclasses import dataclass, replace
from typing import Any

import torch

from vprobe.assessment.answering import Answering
from vprobe.assessment.shift import Shift, Unlabelled
from vprobe.cache import Cache
from vprobe.data.fields import Fields
from vprobe.data.split import Data, Split
from vprobe.data.unlabelled import read_unlabelled
from vprobe.errors import InputError
from vprobe.models.estimators import Estimator
from vprobe.models.feeding import in_models_form
from vprobe.notes import Note
from vprobe.pipeline.entrants import Entrant
from vprobe.pipeline.measurement import Measurement
from vprobe.pipeline.stand_ins import in_form_of
from vprobe.plans.scaling import FITTED_HERE
from vprobe.runtime.progress import stage
from vprobe.standins.neutral import neutral_form
from vprobe.standins.scoring import BLOCKS
from vprobe.stats.ranking import Score


@dataclass(frozen=True)
class ShiftedScore:
    """One model's estimated accuracy on the inputs."""

    score: Score
    shift: Shift
    notes: list[Note]


_SCORES = Cache("unlabelled", ShiftedScore)


class UnlabelledInputs:
    """`given` is what --unlabelled names, or Python objects."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._name = os.fspath(given) if isinstance(given, str | os.PathLike) else "the unlabelled data"
        self._read: dict[str, Split] = {}

    def for_model(self, measurement: Measurement) -> Split:
        """In the form that the model's stand-ins have."""
        train = neutral_form(measurement.data.train)
        form = repr([type(train.source), train.source.roles])
        if form not in self._read:
            with stage("reading the unlabelled data"):
                self._read[form] = read_unlabelled(self._given, train.source, measurement.loaded.plan.data_dir)
        inputs, model = self._read[form], measurement.subject.require_model().model
        takes_only_numbers = not isinstance(model, Estimator) and measurement.loaded.plan.scaler in (
            None,
            "none",
            *FITTED_HERE,
        )
        flaw, own_flaw = (getattr(split.source, "flaw", None) for split in (inputs, train))
        if flaw and takes_only_numbers and not own_flaw:
            raise InputError(flaw)
        if isinstance(train.source, Fields):
            inputs = in_models_form(Data(self._name, inputs, None, ()), model).train
        inputs, _ = in_form_of(train, inputs, self._name)
        if isinstance(train.source, Fields) and isinstance(inputs.source, Fields):
            inputs = replace(inputs, source=inputs.source.formed_like(train.source))
        return inputs

    def score(self, entrant: Entrant, shift: Shift | None) -> ShiftedScore:
        """Without a `shift`, this model decides whether the classes' shares have moved."""
        with entrant.opened() as measurement:
            inputs = self.for_model(measurement)
            key = entrant.key and [entrant.key, inputs.fingerprint, shift]
            stored = key and _SCORES.get(key)
            if stored:
                return stored
            unlabelled = Unlabelled(Answering(measurement.subject, entrant.recipe), inputs)
            shift = shift or unlabelled.shift()
            chances = unlabelled.chances(shift).double()
        blocks = torch.stack([part.mean() for part in chances.tensor_split(min(BLOCKS, len(chances)))])
        score = Score.of(float(chances.mean().clamp(0, 1)), blocks, inputs.fingerprint)
        found = ShiftedScore(score, shift, unlabelled.doubts(shift))
        if key:
            _SCORES.put(key, found)
        return found
