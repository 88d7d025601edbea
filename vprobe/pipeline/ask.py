"""`ask`: the unlabelled inputs whose labels say the most about some models."""

import os
from typing import Any

import numpy as np
import pandas as pd
import torch

from vprobe.asking.drawing import CANDIDATES_A_QUESTION, drawn, strata_of
from vprobe.asking.labels import CHANGED, EMPTY_ROUND, classes_of, data_key_of
from vprobe.asking.questions import Questions, questions_in
from vprobe.assessment.shift import random_rows
from vprobe.data.examples import QUICK_EXAMPLES, Data
from vprobe.data.unlabelled import keys_of, shown_cells
from vprobe.errors import InputError, QuestionsError, UsageError, blaming, validated
from vprobe.inputs.base import Inputs, loose_name
from vprobe.notes import warn
from vprobe.pipeline.evidence import asked_labels_for
from vprobe.pipeline.opening import ModelRef, open_models
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.rank import paths_or_models
from vprobe.pipeline.shifted import probabilities_of
from vprobe.pipeline.signs import signs_on_sample
from vprobe.plans.resolving import OnError
from vprobe.plans.stating import Flags
from vprobe.records.question import CODE, LABEL, OWN_COLUMNS, ROW, SOURCE, Question
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.randomness import derive_seed


@plain_torch()
def ask(
    models: Any,
    unlabelled: Any = None,
    count: int = 100,
    train: Any = None,
    seed: int = 0,
    *,
    validation: Any = None,
    groups: Any = None,
    flags: Flags | None = None,
    tokenizer: Any = None,
    quick: bool = False,
    device: Any = None,
    batch_size: int | None = None,
    on_error: OnError | None = None,
) -> Questions:
    """Pick the `count` inputs among the `unlabelled` ones that are most worth labelling.

    Fill in the result with `answered`, and give it to `rank` or `assess` as `validation`. To ask for more labels, give
    this function the answered questions or their file as `validation`. `models` is one model or several, and it and all
    other arguments are as for `rank`.
    """
    count, earlier = validated("count", count, int, gt=0), questions_in(validation, unlabelled)
    if earlier is None and (validation is not None or unlabelled is None):
        raise UsageError(
            "give the inputs to pick from with --unlabelled. Here --validation takes only a filled file that `vprobe "
            "ask` wrote."
        )
    unlabelled = earlier.unlabelled if earlier else unlabelled
    options = RunOptions(validation=earlier, groups=groups, seed=seed, device=device, batch_size=batch_size)
    opened = open_models(paths_or_models(models), train, flags, tokenizer, options, on_error)
    refs, accuracies = _runnable(opened, options, on_error)
    loaded = refs[0].load_for_answering()
    inputs = options.unlabelled_for(loaded, unlabelled)

    asked = set(earlier.by_line.values() if earlier else ())
    round_ = max((question.round + 1 for question in asked), default=0)
    seed = derive_seed("questions", seed, round_)
    left = random_rows(inputs, seed).numpy()
    left = left[~np.isin(left, [question.row for question in asked])]
    if not len(left):
        raise InputError("every unlabelled input has been asked about. Give the filled file to `rank` or `assess`.")
    candidates = left[: max(count, QUICK_EXAMPLES) if quick else CANDIDATES_A_QUESTION * count]
    probabilities = probabilities_of(refs, unlabelled, torch.tensor(candidates), options)
    strata = strata_of(probabilities.numpy(), min(count, len(left)), np.array(accuracies) if earlier else None)
    new = drawn([candidates[each] for each in strata], np.random.default_rng(seed), round_, len(left), len(inputs))

    table = pd.concat([earlier and earlier.table, _table(new, inputs, loaded.data, unlabelled)]).fillna("")
    table.index = pd.RangeIndex(1, len(table) + 1)
    return Questions(table, unlabelled, classes=classes_of(loaded.data), inputs=inputs)


def _runnable(
    opened: list[ModelRef], options: RunOptions, on_error: OnError | None
) -> tuple[list[ModelRef], list[float]]:
    """The models that can be run, in the order of their names, and each one's accuracy so far."""
    refs, accuracies = [], []
    for ref in sorted(opened, key=lambda ref: ref.name):
        with blaming(ref.name, on_error):
            accuracies.append(_accuracy_so_far(ref, options))
            refs.append(ref)
    if not refs:
        raise InputError("no model could be run. See the errors above.")
    return refs, accuracies


def _accuracy_so_far(ref: ModelRef, options: RunOptions) -> float:
    """A model's accuracy by the earlier rounds, or 0. It warns of a model that is run wrongly, before anyone labels."""
    loaded = ref.load_for_answering()
    assert loaded.model is not None
    for note in signs_on_sample(loaded):
        warn(note.code, f"{ref.name}: {note}")
    if options.questions is None:
        return 0.0
    labels = asked_labels_for(loaded, options)
    for note, remedy in (CHANGED, "Restore the data, or start a new file"), (EMPTY_ROUND, "Fill it in first"):
        if note in labels.notes:
            raise QuestionsError(f"{options.questions.origin}: {note}. No round can be added. {remedy}.")
    return labels.evidence_on(loaded.model).accuracy


def _table(questions: list[Question], inputs: Inputs, training: Data, unlabelled: Any) -> pd.DataFrame:
    """The file's rows. A column of the user's is renamed if it has the name of one of ours."""
    keys = keys_of(inputs, training)
    data_key = data_key_of(keys)
    codes = [question._replace(key=keys[question.row], data_key=data_key).code for question in questions]
    rows = [question.row for question in questions]
    cells = shown_cells(inputs.take(torch.tensor(rows)), training)
    cells = {f"data_{name}" if loose_name(name) in OWN_COLUMNS else name: cells[name] for name in cells}
    source = os.path.expanduser(unlabelled) if isinstance(unlabelled, str | os.PathLike) else ""
    source = os.path.abspath(source) if os.path.exists(source) else source
    return pd.DataFrame({ROW: list(map(str, rows)), LABEL: "", **cells, CODE: codes, SOURCE: source})
