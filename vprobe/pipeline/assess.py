"""`assess`: what a validation set would say of one model."""

import os
from typing import Any

import numpy as np

from vprobe.assessment.accuracy import estimated_accuracy
from vprobe.assessment.answering import Answering
from vprobe.assessment.findings import class_results, disputed_examples
from vprobe.assessment.label_doubt import label_doubts
from vprobe.assessment.shift import Unlabelled
from vprobe.data.showing import names_of_outputs
from vprobe.errors import InputError, NotApplicable, blaming
from vprobe.notes import MEASURED_WRONGLY
from vprobe.pipeline.doubts import checked_sample
from vprobe.pipeline.entrants import Entrant, from_checkpoints, from_models, options_for
from vprobe.pipeline.measurement import Measurement
from vprobe.pipeline.shifted import UnlabelledInputs
from vprobe.plans.stating import Flags
from vprobe.records.assessment import Interval
from vprobe.report.assessment import Assessment

RUN_WRONGLY = "the model seems to be run wrongly, or to have learned nothing"


def assess(
    model: Any,
    train: Any = None,
    unlabelled: Any = None,
    seed: int = 0,
    device: Any = None,
    *,
    flags: Flags | None = None,
    tokenizer: Any = None,
    stand_ins: Any = None,
    quick: bool = False,
    batch_size: int | None = None,
) -> Assessment:
    """Estimate one model's accuracy, calibration and weak spots from its training data. The model is left unchanged.

    Args:
        model: A torch module, a fitted estimator with `predict_proba`, or the path of a checkpoint.
        train: Its training data: for a model as `measure` takes it, and for a checkpoint as `--data` does.
        unlabelled: Inputs alone, in the same form, on which its accuracy is estimated too.
        seed: It fixes every random draw.
        device: Where to compute. By default a GPU, if there is one.
        flags: What else is known of a checkpoint and its data, as for `resolve`.
        tokenizer: For a model of sentences, as for `measure`.
        stand_ins: As for `measure`.
        quick: Use a fixed sample of 5,000 examples. The `label_doubt` of the others is then NaN.
        batch_size: As for `measure`.

    Returns:
        The estimates.
    """
    options = options_for(stand_ins, quick, seed, device, batch_size)
    if isinstance(model, str | os.PathLike):
        entrant, *others = from_checkpoints([os.fspath(model)], train, flags, options, None)
        if others:
            raise InputError(f"{model}: it holds {1 + len(others)} checkpoints. Give one, or `vprobe rank` them.")
    else:
        [entrant] = from_models({type(model).__name__: model}, train, tokenizer, options)
    with blaming(entrant.name), entrant.opened() as measurement:
        return _assessed(entrant, measurement, unlabelled)


def _assessed(entrant: Entrant, measurement: Measurement, unlabelled: Any) -> Assessment:
    subject = measurement.subject
    # Inputs that cannot be read are refused before any long work.
    inputs = None if unlabelled is None else UnlabelledInputs(unlabelled).for_model(measurement)
    answering = Answering(subject, entrant.recipe)
    _, signs = checked_sample(subject, measurement.data.class_names)
    notes = [*signs, *measurement.description().notes, *answering.made.notes]
    runs_wrongly = any(note.code in MEASURED_WRONGLY for note in notes)
    accuracy, reason = (None, RUN_WRONGLY) if runs_wrongly else _accuracy_or_reason(answering)
    on_unlabelled, more_notes = (None, []) if inputs is None or runs_wrongly else Unlabelled(answering, inputs).result()
    names = names_of_outputs(measurement.data, subject.classes)
    doubts = label_doubts(answering)
    rows = measurement.data.train.rows.numpy()
    label_doubt = np.full(len(rows), np.nan)
    label_doubt[np.isin(rows, subject.train.rows.numpy())] = doubts.losses.numpy()
    return Assessment(
        checkpoint=entrant.name,
        accuracy=accuracy,
        reason=reason,
        stand_in_accuracy=round(answering.tally.metrics()["accuracy"], 12),
        temperature=1.0 if runs_wrongly else answering.temperature(),
        overconfidence=answering.overconfidence,
        classes=class_results(answering, measurement.data.train.labels, names, accuracy.value if accuracy else None),
        label_doubt=label_doubt,
        disputed=disputed_examples(answering, doubts, names),
        unlabelled_accuracy=on_unlabelled,
        check=answering.check,
        notes=[*notes, *more_notes],
    )


def _accuracy_or_reason(answering: Answering) -> tuple[Interval | None, str | None]:
    try:
        return estimated_accuracy(answering), None
    except NotApplicable as error:
        return None, str(error)
