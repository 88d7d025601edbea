"""`assess`: what a validation set would say of one model."""

from dataclasses import asdict
from typing import Any

import numpy as np

from vprobe.assessment.classes import class_results
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.findings import disputed_examples, shown_stand_ins
from vprobe.assessment.gathering import enough_for_classes, evidence_on
from vprobe.assessment.label_doubt import disputes_in, disputes_out_of_fold
from vprobe.assessment.shift import Unlabelled
from vprobe.errors import blaming
from vprobe.models.model import Model
from vprobe.notes import UNLABELLED_UNUSED, why_measured_wrongly
from vprobe.pipeline.evidence import accuracy_from, real_evidence
from vprobe.pipeline.opening import ModelRef, open_one, with_refits
from vprobe.pipeline.options import RunOptions
from vprobe.plans.loading import Loaded
from vprobe.plans.stating import Flags
from vprobe.records.assessment import (
    CROSS_VALIDATION,
    TIME_LIMIT,
    DisputedExample,
    OnUnlabelled,
    Source,
)
from vprobe.report.assessment import Assessment
from vprobe.report.explaining import about_data
from vprobe.runtime.hardware import plain_torch
from vprobe.standins.likeness import Likeness
from vprobe.standins.making import StandIns


@plain_torch()
def assess(
    model: Any,
    train: Any = None,
    unlabelled: Any = None,
    seed: int = 0,
    device: Any = None,
    *,
    validation: Any = None,
    groups: Any = None,
    evidence: Source | None = None,
    refit: Any = None,
    time_limit: float = TIME_LIMIT,
    flags: Flags | None = None,
    tokenizer: Any = None,
    stand_ins: Any = None,
    quick: bool = False,
    batch_size: int | None = None,
) -> Assessment:
    """Estimate one model's accuracy, calibration and weak spots from the best evidence. The model is left unchanged.

    Args:
        model: A torch module, a fitted estimator, a function from inputs to logits or probabilities, or the path
            of a checkpoint.
        train: Its training data. For a model in memory, give it as for `measure`. For a checkpoint, give a name or a
            path, as for `--data`.
        unlabelled: New inputs without labels, in the same form. The result then has an estimate for those too.
        seed: The seed of every random draw.
        device: Where to compute. By default a GPU, if there is one.
        validation: Labelled examples that no model was trained on, in any form that `train` takes. Or the
            answered questions of `ask`.
        groups: What ties training examples together, such as a patient: a column's name, a file, or one entry for each
            example. The results are then for new groups. By default groups are looked for, and "none" turns that off.
        evidence: "validation", "cross-validation" or "stand-ins". By default it is the first of these that is possible.
        refit: A function that takes `(inputs, labels)` and returns a newly trained model. With it, any model can be
            cross-validated.
        time_limit: About how many seconds cross-validation may take for a model, by default 300. If that is too few, it
            uses fewer folds or rows.
        flags: The command line's flags that describe a checkpoint and its data, as for `resolve`.
        tokenizer: For a model of sentences, as for `measure`.
        stand_ins: As for `measure`.
        quick: Use a fixed sample of 5,000 examples. The `label_doubt` of the others is then NaN.
        batch_size: As for `measure`.

    Returns:
        The estimates.
    """
    options = RunOptions(
        stand_ins=stand_ins,
        validation=validation,
        unlabelled=unlabelled,
        groups=groups,
        evidence=evidence,
        time_limit=time_limit,
        quick=quick,
        seed=seed,
        device=device,
        batch_size=batch_size,
    )
    [ref] = with_refits([open_one(model, train, flags, tokenizer, options)], refit)
    with blaming(ref.name):
        return _assessed(ref, None if options.questions else unlabelled, options)


def _assessed(ref: ModelRef, unlabelled: Any, options: RunOptions) -> Assessment:
    loaded = ref.load_for_answering()
    model, data = loaded.model, loaded.data
    assert model is not None
    # Inputs that cannot be read are refused before any long work.
    inputs = None if unlabelled is None else options.unlabelled_for(loaded, unlabelled)
    real, notes = real_evidence(ref, loaded, options)
    evidence, calibrating = (real, real) if real else _on_stand_ins(model, options.stand_ins_for(loaded))
    fault = why_measured_wrongly(notes, evidence.source == CROSS_VALIDATION)
    accuracy, reason = (None, fault) if fault else accuracy_from(calibrating, loaded, options)
    asked = evidence.weighed.asked if evidence.weighed else None
    on_unlabelled = OnUnlabelled(**asdict(accuracy), examples=asked.inputs) if accuracy and asked else None
    if inputs is not None and accuracy:
        pool = options.grouping_for(loaded).pool
        on_unlabelled, more_notes = Unlabelled.of(model, inputs, calibrating, pool, options.seed).result(accuracy)
        notes += more_notes
    elif inputs is not None:
        notes = [*notes, UNLABELLED_UNUSED]
    temperature, offsets = calibrating.calibration() if accuracy else (1.0, None)
    label_doubt, disputed = _label_doubt(calibrating, loaded, options)
    names = data.names_of_outputs(model.classes)
    return Assessment(
        checkpoint=ref.name,
        evidence=evidence.source,
        examples=len(evidence),
        accuracy=accuracy,
        reason=reason,
        baseline=float(evidence.tally.by_class()["share"].max()) * (1 - evidence.unknown_share),
        stand_in_accuracy=evidence.accuracy,
        temperature=temperature,
        offsets=None if offsets is None else dict(zip(names, offsets.tolist(), strict=True)),
        overconfidence=calibrating.overconfidence,
        classes=class_results(evidence, data.train.labels, names, accuracy.value if accuracy else None),
        label_doubt=label_doubt,
        disputed=disputed,
        unlabelled_accuracy=on_unlabelled,
        check=evidence.check,
        notes=notes,
        data=about_data(data.name, len(data.train), options.validation, options.unlabelled),
        stand_ins=[] if real else shown_stand_ins(options.stand_ins_for(loaded), names),
        asked=asked,
        logits_formula=model.logits_formula,
    )


def _on_stand_ins(model: Model, stand_ins: StandIns) -> tuple[Evidence, Evidence]:
    """The answers that the classes' results come from, and the first of those, which give the estimate."""
    evidence = evidence_on(model, stand_ins, enough_for_classes(stand_ins))
    return evidence, evidence.first(stand_ins.enough)


def _label_doubt(evidence: Evidence, loaded: Loaded, options: RunOptions) -> tuple[np.ndarray, list[DisputedExample]]:
    """How far each training label is disputed, and the most disputed examples."""
    model, train = loaded.model, loaded.data.train
    assert model is not None
    pool = options.grouping_for(loaded).pool
    if evidence.source == CROSS_VALIDATION and len(evidence) == len(train):
        judged = options.grouping_for(loaded).train
        disputes = disputes_out_of_fold(judged, evidence, pool)
    else:
        judged = train.quick_sample() if options.quick else train
        disputes = disputes_in(judged, model, evidence.fitted_temperature, pool, Likeness(pool).choice(), options.seed)
    by_row = np.full(train.inputs.stored_count, np.nan)
    by_row[judged.rows.numpy()] = disputes.losses.numpy()
    return by_row[train.rows.numpy()], disputed_examples(judged, disputes, loaded.data.names_of_outputs(model.classes))
