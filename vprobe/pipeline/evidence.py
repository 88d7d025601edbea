"""Which source of evidence judges a model: a validation set, or else cross-validation, or else stand-ins."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from vprobe.assessment.accuracy import estimated_accuracy
from vprobe.assessment.cross_validation import CrossValidation
from vprobe.assessment.evidence import Evidence
from vprobe.assessment.intervals import interval_of
from vprobe.assessment.shift import about_copies
from vprobe.assessment.validation import Validation
from vprobe.data.examples import Examples
from vprobe.data.labelled import as_sentences, like_training, read_labelled
from vprobe.errors import InputError, NotApplicable, brief, is_machine_fault
from vprobe.groups.stated import says_none
from vprobe.models.estimators import Estimator
from vprobe.models.refitting import by_cloning, by_function
from vprobe.notes import Note
from vprobe.pipeline.opening import ModelRef
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.signs import about_id_columns, signs_on_sample
from vprobe.plans.loading import Loaded
from vprobe.records.assessment import CROSS_VALIDATION, STAND_INS, VALIDATION, Interval

if TYPE_CHECKING:
    from vprobe.asking.labels import AskedLabels


def real_evidence(ref: ModelRef, loaded: Loaded, options: RunOptions) -> tuple[Evidence | None, list[Note]]:
    """The model's answers on real examples, or None where stand-ins must serve; and all notes about the model."""
    assert loaded.model is not None
    notes = [*signs_on_sample(loaded), *loaded.record.notes]
    if options.questions:
        asked, inputs = asked_labels_for(loaded, options), options.unlabelled_for(loaded, options.questions.unlabelled)
        notes += [*asked.notes, *about_copies(inputs, options.grouping_for(loaded).pool)]
        answered = asked.evidence_on(loaded.model)
        return answered, [*notes, *answered.notes]
    if options.source == VALIDATION:
        validated = _validation_for(loaded, options).evidence_on(loaded.model)
        return validated, [*notes, *options.grouping_for(loaded).notes, *validated.notes]
    notes += about_id_columns(loaded, has_groups=options.groups is not None)
    try:
        evidence = _by_folds(ref, loaded, options)
    except NotApplicable as cause:
        other = "" if ref.refit else ", or in Python a refit= that trains it as it was trained"
        text = f"it cannot be cross-validated: {cause}. Give --validation{other}"
        if options.source == CROSS_VALIDATION or ref.refit is not None:
            raise InputError(f"{text}.") from cause
        evidence, notes = None, [*notes, Note("no_cross_validation", text)]
    if evidence is None:
        return None, [*notes, *options.stand_ins_for(loaded).notes]
    return evidence, [*notes, *options.grouping_for(loaded).notes, *evidence.notes]


def accuracy_from(evidence: Evidence, loaded: Loaded, options: RunOptions) -> tuple[Interval | None, str | None]:
    """The estimate of test accuracy, or else the reason why there is none."""
    if evidence.source != STAND_INS:
        return interval_of(evidence), None
    try:
        return estimated_accuracy(options.stand_ins_for(loaded), evidence.tally.hits), None
    except NotApplicable as reason:
        return None, str(reason)


def _by_folds(ref: ModelRef, loaded: Loaded, options: RunOptions) -> Evidence | None:
    """The evidence of cross-validation, where that is asked for, or may be had."""
    may_be_refitted = ref.refit is not None or isinstance(loaded.model, Estimator)
    # The user's refit goes before a kind of stand-ins, and gives way only to --evidence.
    asked = options.evidence if ref.refit else options.source
    if asked == STAND_INS or (asked is None and not may_be_refitted):
        return None
    return options.shelf.get("folds", ref.load, partial(_cross_validated, ref, loaded, options), most=None)


def asked_labels_for(loaded: Loaded, options: RunOptions) -> "AskedLabels":
    """The answered questions that are the validation set, with a model's class numbers."""
    from vprobe.asking.labels import AskedLabels  # It imports pandas, which other evidence does without.

    assert options.questions is not None
    inputs = options.unlabelled_for(loaded, options.questions.unlabelled)
    read = partial(AskedLabels, options.questions, inputs, loaded.data)
    return options.shelf.get("asked labels", (loaded.data_key, loaded.data.class_names), read)


def _validation_for(loaded: Loaded, options: RunOptions) -> Validation:
    data, reader = loaded.data, options.reader

    def read() -> Validation:
        if options.validation is None:
            found = loaded.plan.left_over(reader)
            split = found.train
        else:
            found = read_labelled(options.validation, "validation", data, loaded.plan.data_dir, reader.groups)
            found = as_sentences(found, data, loaded.model and loaded.model.preparation.tokenize)
            split = found.test or found.train
        keeps_relatives = says_none(options.groups)
        examples = like_training(found, split, data)
        if isinstance(options.validation, str | os.PathLike):
            from vprobe.asking.questions import refuse_bare_questions

            refuse_bare_questions(examples.inputs, found.name)
        return Validation(examples, data.train, options.grouping_for(loaded), keeps_relatives, options.seed)

    return options.shelf.get("validation", (loaded.data_key, data.class_names), read)


def _cross_validated(ref: ModelRef, loaded: Loaded, options: RunOptions) -> Evidence:
    model, data = loaded.model, loaded.data
    assert model is not None and loaded.build is not None
    folds = partial(CrossValidation, model, grouping=options.grouping_for(loaded), seed=options.seed)
    limits = options.time_limit, options.most_examples(data.train), len(data.train)
    if ref.refit is not None:
        return folds(by_function(ref.refit, partial(_as_given, loaded), loaded.build)).evidence(*limits)
    if not isinstance(model, Estimator):
        raise NotApplicable("only an estimator can be fitted again without the code that trained it")
    try:
        return folds(by_cloning(model)).evidence(*limits)
    except Exception as error:
        if isinstance(error, NotApplicable) or is_machine_fault(error):
            raise
        raise NotApplicable(f"fitting a copy of it fails ({brief(error)})") from error


def _as_given(loaded: Loaded, examples: Examples) -> Any:
    """Labels as the user has them: an estimator's classes, names, or class numbers in the type of the inputs."""
    data = loaded.data
    if isinstance(loaded.model, Estimator):
        return loaded.model.labels(examples.labels)
    if data.class_names and loaded.plan.checkpoint is None:
        return np.array(data.class_names)[examples.labels.numpy()]
    first = examples.inputs.take(torch.arange(1)).plain()
    return examples.labels if isinstance(first, Tensor | dict) else examples.labels.numpy()
