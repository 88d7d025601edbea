"""`assess`: what a validation set would say of one model."""

from typing import Any

import numpy as np

from vprobe.assessment.accuracy import estimated_accuracy
from vprobe.assessment.findings import class_results, disputed_examples
from vprobe.assessment.gathering import calibrating_evidence, evidence_on
from vprobe.assessment.label_doubt import disputes_in
from vprobe.assessment.shift import Unlabelled
from vprobe.data.unlabelled import read_unlabelled
from vprobe.errors import NotApplicable, blaming
from vprobe.notes import MEASURED_WRONGLY
from vprobe.pipeline.opening import open_one
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.signs import signs_on_sample
from vprobe.plans.loading import Loaded
from vprobe.plans.stating import Flags
from vprobe.report.assessment import Assessment
from vprobe.runtime.hardware import plain_torch

RUN_WRONGLY = "the model seems to be run wrongly, or to have learned nothing"


@plain_torch()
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
        model: A torch module, a fitted estimator, a function from inputs to logits or probabilities, or the path
            of a checkpoint.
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
    options = RunOptions(stand_ins=stand_ins, quick=quick, seed=seed, device=device, batch_size=batch_size)
    ref = open_one(model, train, flags, tokenizer, options)
    with blaming(ref.name):
        return _assessed(ref.name, ref.load_for_answering(), unlabelled, options)


def _assessed(name: str, loaded: Loaded, unlabelled: Any, options: RunOptions) -> Assessment:
    model, data = loaded.model, loaded.data
    assert model is not None
    # Inputs that cannot be read are refused before any long work.
    inputs = None if unlabelled is None else read_unlabelled(unlabelled, data, loaded.plan.data_dir)
    stand_ins = options.stand_ins_for(loaded)
    notes = [*signs_on_sample(loaded), *loaded.record.notes, *stand_ins.notes]
    runs_wrongly = any(note.code in MEASURED_WRONGLY for note in notes)
    evidence = evidence_on(model, stand_ins)
    calibrating = calibrating_evidence(model, stand_ins, evidence)
    accuracy, reason = None, None
    try:
        if runs_wrongly:
            raise NotApplicable(RUN_WRONGLY)
        accuracy = estimated_accuracy(model, stand_ins, evidence)
    except NotApplicable as error:
        reason = str(error)
    on_unlabelled = None
    if inputs is not None and not runs_wrongly:
        on_unlabelled, more_notes = Unlabelled(model, inputs, calibrating, stand_ins.pool).result()
        notes += more_notes
    judged = data.train.quick_sample() if options.quick else data.train
    disputes = disputes_in(judged, model, calibrating.fitted_temperature, stand_ins)
    label_doubt = np.full(len(data.train), np.nan)
    label_doubt[np.isin(data.train.rows, judged.rows)] = disputes.losses.numpy()
    names = data.names_of_outputs(model.classes)
    return Assessment(
        checkpoint=name,
        accuracy=accuracy,
        reason=reason,
        stand_in_accuracy=round(evidence.accuracy, 12),
        temperature=1.0 if runs_wrongly else calibrating.temperature(stand_ins.checks["accuracy"]),
        overconfidence=calibrating.overconfidence,
        classes=class_results(evidence, data.train.labels, names, accuracy.value if accuracy else None),
        label_doubt=label_doubt,
        disputed=disputed_examples(judged, disputes, names),
        unlabelled_accuracy=on_unlabelled,
        check=stand_ins.checks["accuracy"],
        notes=notes,
    )
