"""`ask`: the unlabelled inputs whose labels say the most about some models."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from vprobe.asking.answers import CHANGED, keys_of
from vprobe.asking.drawing import CANDIDATES_A_QUESTION, drawn, strata_of
from vprobe.asking.questions import Questions, questions_in
from vprobe.data.examples import QUICK_EXAMPLES, Examples
from vprobe.data.unlabelled import shown_cells
from vprobe.errors import InputError, UsageError, blaming, validated
from vprobe.notes import warn
from vprobe.pipeline.evidence import answers_for
from vprobe.pipeline.opening import ModelRef, open_models
from vprobe.pipeline.options import RunOptions
from vprobe.pipeline.rank import paths_or_models
from vprobe.pipeline.signs import signs_on_sample
from vprobe.pipeline.voting import probabilities_of
from vprobe.plans.stating import Flags
from vprobe.records.question import CODE, LABEL, ROW, SOURCE
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.randomness import derive_seed


@plain_torch()
def ask(
    models: Any,
    unlabelled: Any,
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
) -> Questions:
    """Choose the inputs to label, so that `rank` and `assess` can judge any model on all of the unlabelled data.

    Args:
        models: One model or several, as `rank` takes them.
        unlabelled: Inputs alone, in any form that `train` takes.
        count: The number of new questions.
        train: The training data, as for `rank`. It gives the classes and the form of the inputs.
        seed: It fixes the draw.
        validation: The answered questions of earlier rounds, or their file. The result holds those too.
        groups: A table's column that is no input, as for `rank`.
        flags: As for `rank`.
        tokenizer: As for `rank`.
        quick: Run the models on 5,000 of the inputs at most.
        device: As for `rank`.
        batch_size: As for `rank`.

    Returns:
        The questions.
    """
    count, earlier = validated("count", count, int, gt=0), questions_in(validation, unlabelled)
    if validation is not None and earlier is None:
        raise UsageError("`ask` takes as --validation only a file that it wrote. Leave the option out.")
    options = RunOptions(validation=earlier, groups=groups, seed=seed, device=device, batch_size=batch_size)
    refs = sorted(open_models(paths_or_models(models), train, flags, tokenizer, options), key=lambda ref: ref.name)
    accuracies = [_checked(ref, options) for ref in refs]
    loaded = refs[0].load_for_answering()
    assert loaded.model is not None
    inputs, asked = options.unlabelled_for(loaded, unlabelled), list(earlier.by_line.values()) if earlier else []
    rows = Examples.of(inputs, [0] * len(inputs)).random_order(seed).numpy()
    rows = rows[~np.isin(rows, [question.row for question in asked])]
    if not len(rows):
        raise InputError("every unlabelled input has been asked about. Give the filled file to `rank` or `assess`.")
    rows = rows[: max(count, QUICK_EXAMPLES) if quick else CANDIDATES_A_QUESTION * count]
    probabilities = probabilities_of(refs, unlabelled, options, lambda each: each.take(torch.tensor(rows)))
    strata = strata_of(probabilities.numpy(), min(count, len(rows)), np.array(accuracies) if earlier else None)
    round_ = max((question.round + 1 for question in asked), default=0)
    random = np.random.default_rng(derive_seed("questions", seed, round_))
    keys, data_key = keys_of(inputs, loaded.data)
    questions = drawn([rows[stratum] for stratum in strata], random, round_, len(inputs))
    codes = [question._replace(key=keys[question.row], data_key=data_key).code for question in questions]
    chosen = [question.row for question in questions]
    cells = shown_cells(inputs.take(torch.tensor(chosen)), loaded.data)
    table = _table(chosen, cells, codes, unlabelled)
    table = pd.concat([earlier.table, table]).fillna("") if earlier else table
    names = loaded.data.names_of_outputs(loaded.model.classes)[: len(loaded.data.class_names) or None]
    return Questions(table.set_axis(range(1, len(table) + 1)), unlabelled, classes=names, inputs=inputs)


def _checked(ref: ModelRef, options: RunOptions) -> float:
    """Warn if a model seems to be run wrongly, before anyone labels for it. It returns its accuracy so far, or 0."""
    with blaming(ref.name):
        loaded = ref.load_for_answering()
        assert loaded.model is not None
        for note in signs_on_sample(loaded):
            warn(note.code, f"{ref.name}: {note}")
        if options.validation is None:
            return 0.0
        answers = answers_for(loaded, options)
        if CHANGED in answers.notes:
            raise InputError("the unlabelled data has changed since the last round. Restore it, or start a new file.")
        return answers.weighed(loaded.model).accuracy.value


def _table(rows: list[int], cells: dict[str, list[str]], codes: list[str], unlabelled: Any) -> pd.DataFrame:
    """The file's rows. A column of the user's is renamed if it has the name of one of ours."""
    source = os.fspath(unlabelled) if isinstance(unlabelled, str | os.PathLike) else ""
    if source and (path := Path(source).expanduser()).exists():
        source = str(path.absolute())
    cells = {f"data_{name}" if name.lower() in (ROW, LABEL, CODE, SOURCE) else name: cells[name] for name in cells}
    return pd.DataFrame({ROW: list(map(str, rows)), LABEL: "", **cells, CODE: codes, SOURCE: source})
