"""Which models count, and in which groups they are analysed."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vprobe.errors import InputError, check_known, listed, unknown
from vprobe.notes import Note
from vprobe.stats.analysis import Analysis
from vprobe.tables.model import GAPS, TARGETS, TEST_ACCURACY, ModelRow, ModelTable, Question

MOST_MODELS = 50_000


@dataclass
class Comparison:
    """The analysis of all the models kept, and one for each value of the column `by`."""

    overall: Analysis
    groups: dict[str, Analysis]
    by: str | None
    notes: list[str]
    problems: list[str]


def compare(table: ModelTable, question: Question) -> Comparison:
    """Analyse the whole table, and then each value of the question's column `by`."""
    _check_names(table, question)
    overall = _analysed(table, question)
    if overall is None:
        causes = Counter(_why_left_out(model, question) for model in table)
        raise InputError(
            f"no model is left ({'; '.join((f'{count} {cause}' for cause, count in causes.items()))}). A gap needs "
            "training and test results, so measure on data with a test split. In a table, name their columns with "
            "--column. To keep models that fit less well, raise --max-train-loss."
        )
    for name, found in ((question.reference, overall.reference), (question.given, overall.given)):
        if name is not None and found is None:
            raise InputError(unknown("measure", name, [measure.name for measure in overall.measures]))
    if question.target not in (None, overall.target):
        raise InputError(f"these models do not have the target {question.target}. Choose {listed(overall.targets)}.")
    by, groups = question.by, {}
    labels = in_order([model.label(by) for model in table]) if by else []
    titles = _short_paths(labels) if by == "source" else map(str, labels)
    for label, title in zip(labels, titles, strict=True):
        group = _analysed([model for model in table if model.label(str(by)) == label], question)
        if group is not None:
            groups[title] = group
        else:
            text = f"{by} = {label} has no table, since all of its models are left out. The overall table says why"
            table.notes.append(Note("empty_group", text))
    return Comparison(overall, groups, by, list(map(str, table.notes)), table.problems)


def in_order(labels: Sequence[Any]) -> list[Any]:
    """The distinct labels: by size if they are numbers, else as they first appear."""
    distinct = list(dict.fromkeys(labels))
    return sorted(distinct) if all(isinstance(label, int | float) for label in distinct) else distinct


def _check_names(table: ModelTable, question: Question) -> None:
    labels = {name for model in table for name in (*model.hparams, *model.other)}
    measured = {name for model in table for name in model.measures}
    check_known("hyperparameter", *(question.hparams or ()), among=labels, blame=InputError)
    check_known("measure", *(question.measures or ()), among=measured, blame=InputError)
    if question.by:
        check_known("column", question.by, among={*labels, "source"}, blame=InputError)
    if len(table) > MOST_MODELS:
        raise InputError(f"{len(table):,} models are over the limit of {MOST_MODELS:,}. Give a random sample of them.")
    if question.measures is not None and not question.measures:
        raise InputError(f"none of those measures has been taken. Choose from {listed(sorted(measured), 30)}.")
    if not measured:
        raise InputError("no measure has been taken. Run `vprobe measure`, or add a numeric column.")


def _analysed(models: Sequence[ModelRow], question: Question) -> Analysis | None:
    reasons = [_why_left_out(model, question) for model in models]
    kept = [model for model, reason in zip(models, reasons, strict=True) if reason is None]
    return Analysis(kept, dict(Counter(filter(None, reasons))), question) if kept else None


def _why_left_out(model: ModelRow, question: Question) -> str | None:
    max_train_loss = question.max_train_loss
    targets = TARGETS if question.target == TEST_ACCURACY else GAPS
    if all(math.isnan(model.number(target.column)) for target in targets.values()):
        return "without a training or a test result"
    if max_train_loss is None:
        return "that missed their stopping loss" if model.converged is False else None
    return None if model.number("train_loss") < max_train_loss else f"without a training loss below {max_train_loss:g}"


def _short_paths(paths: list[str]) -> list[str]:
    """The paths without the folders that all of them have."""
    parts = [Path(path).parts for path in paths]
    short = ["/".join(part for part in own if not all(part in other for other in parts)) for own in parts]
    return short if all(short) and len(set(short)) == len(short) else paths
