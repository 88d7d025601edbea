"""What a reader should know before believing a table of statistics or a ranking."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from vprobe.errors import listed
from vprobe.notes import GROUPS, OTHER, Note
from vprobe.records.assessment import VALIDATION
from vprobe.records.estimate import Answers
from vprobe.records.fitted import fitted
from vprobe.stats.analysis import Analysis
from vprobe.stats.ranking import ScoreRow, ties
from vprobe.tables.model import MeasureColumn, ModelRow, numbers_of

UNEQUAL_FIT = 0.1
UNFIT_STAND_INS = ("doubtful_stand_ins", "real_stand_ins")
FEWEST_ERRORS, MOST_MODELS_COMPARED = 20, 8
_FOLD = re.compile(r"(?<![a-z])(?:k?fold|split|cv)(?:_?(?:id|idx|index))?[-_= ]?(\d+)(?!\.?\d)")


def about_analysis(analysis: Analysis) -> Iterator[str]:
    """Doubts about the hyperparameters, measures and models of an analysis."""
    for name, values in analysis.design.values.items():
        yield from _about_levels(name, values)
    for column in analysis.columns:
        yield from _about_column(column)
    for name, count in Counter(column.measure for column in analysis.columns).items():
        if count > 1:
            hint = stand_ins_hint(analysis.columns, name)
            yield f"{name} was taken with {count} different settings, which are kept apart{hint}"
    if any(map(_has_several_seeds, analysis.columns)):
        yield "no seed is common to all models, so their values differ by chance too. Measure them with one --seed"
    yield from _counted_notes([model.notes for model in analysis.models])
    yield from map(str, _about_folds(analysis.models))
    if analysis.design.shares_runs and len(set(analysis.design.clusters)) == len(analysis.models):
        yield "the checkpoints come from a few runs and are not independent, so the intervals are too narrow"
    fits = [fit for fit in numbers_of(analysis.models, "train_accuracy") if not np.isnan(fit)]
    if fits and max(fits) - min(fits) > UNEQUAL_FIT:
        yield (
            f"the models fit their training sets very unequally (accuracy {min(fits):.2f} to {max(fits):.2f}), "
            "and a model that fits badly has a small gap. Consider --max-train-loss"
        )
    sets = most_training_sets(analysis.models)
    test_sets = len({model.test_set for model in analysis.models} - {None})
    if sets > 1:
        yield (
            f"the models come from {sets} different data sets, so τ partly reflects the difference between those. "
            "Consider --by data"
        )
    elif test_sets > 1:
        yield (
            f"the gaps were taken on {test_sets} different test sets, so τ partly reflects the difference between those"
        )


def about_stored_values(models: Sequence[ModelRow], column: MeasureColumn) -> Iterator[Note]:
    """Doubts about the stored values that a ranking is made from."""
    if absent := np.flatnonzero(np.isnan(column.values(len(models)))).tolist():
        names = listed((models[position].name for position in absent), 10)
        yield Note("not_ranked", f"not ranked, for lack of {column.measure}: {names}")
    if _has_several_seeds(column):
        yield Note("different_seeds", "no seed is common to all checkpoints. Measure them with one --seed")


def about_order(rows: Sequence[ScoreRow]) -> list[Note]:
    """The doubts about an order as a whole, each of which rules out a recommendation. Validation settles them all."""
    if rows[0].evidence == VALIDATION and rows[0].estimate is None:
        return []
    models, doubts = [row.model for row in rows], []
    groups = {tuple(note for note in model.notes if note.code == GROUPS) for model in models}
    if most_training_sets(models) > 1:
        text = "the checkpoints were measured on different training data or columns, so their order means little"
        doubts.append(
            Note("different_data", f"{text}. Give --validation, or rank together those that share a data set")
        )
    elif len(groups) > 1:
        text = "groups were found for some models and not for others, so their order means little"
        doubts.append(Note("different_groups", f"{text}. Give --groups COLUMN or --groups none"))
    unplaced = [row.model.name for row in rows if row.reason and not row.model.is_measured_wrongly]
    if unplaced and len({row.evidence for row in rows}) > 1:
        text = f"{listed(unplaced)} cannot be compared with the others, for lack of an estimate. Give --validation"
        doubts.append(Note("not_comparable", text))
    if (check := rows[0].check) and check.passed and check.pilots and not check.kind:
        text = "these records come from an earlier version, whose self-check was unreliable"
        doubts.append(Note("old_check", f"{text}. Run `vprobe measure` again"))
    notes = [*models[0].notes, *(rows[0].estimate.notes if rows[0].estimate else ())]
    return [
        *doubts,
        *_about_folds(models),
        *_about_architectures(rows),
        *(note for note in notes if note.code in UNFIT_STAND_INS),
    ]


def _about_architectures(rows: Sequence[ScoreRow]) -> Iterator[Note]:
    """A note if the first model is tied with another architecture, on data where stand-ins then choose badly."""
    check = rows[0].check
    if check is None or not check.passed or not fitted().on(check.kind).favours_architectures:
        return
    builds = [(row.model.other.get("architecture"), row.model.other.get("parameters")) for row in rows]
    if rivals := [rows[place].model.name for place in ties(rows)[0] if builds[place] != builds[0]]:
        yield Note(
            "tied_architectures",
            f"{rows[0].model.name} is tied with {listed(rivals, 3)}, and on {check.kind}, stand-ins may hurt one "
            "architecture far more than another. To decide between them, give --validation",
        )


def _has_several_seeds(column: MeasureColumn) -> bool:
    return len({estimate.seed for estimate in column.estimates.values()} - {None}) > 1


def _about_folds(models: Sequence[ModelRow]) -> Iterator[Note]:
    """A note if models were measured on one training set, and seem to have been trained on different parts of it."""
    folds: dict[str, dict[tuple[str, ...], ModelRow]] = {}
    for model in models:
        settings = (f"{name}={value}" for name, value in model.hparams.items())
        numbers = tuple(_FOLD.findall(" ".join([model.name, *settings]).lower()))
        if numbers and model.training_set:
            folds.setdefault(model.training_set, {})[numbers] = model
    groups = [list(group.values()) for group in folds.values() if len(group) > 1]
    pairs = combinations(models[:MOST_MODELS_COMPARED], 2)
    groups += [[one, other] for one, other in pairs if _miss_other_examples(one.train_answers, other.train_answers)]
    if groups:
        yield Note(
            "different_folds",
            f"{listed(model.name for model in groups[0])} seem to come from different folds or splits, but were "
            "measured on the same examples, some of which they never saw. Run each by itself, with its own "
            "--train-indices",
        )


def _miss_other_examples(one: Answers | None, other: Answers | None) -> bool:
    """Whether two models' training errors hardly overlap, as when each misses the fold that it never saw."""
    if one is None or other is None or (one.inputs, one.count) != (other.inputs, other.count):
        return False
    first, second = one.by_example() == 0, other.by_example() == 0
    fewer = min(first.sum(), second.sum())
    shared, by_chance = (first & second).sum(), first.sum() * second.mean()
    return bool(fewer >= FEWEST_ERRORS and shared <= min(by_chance, 0.02 * fewer))


def stand_ins_hint(columns: Sequence[MeasureColumn], measure: str) -> str:
    """A hint to end a message with, where a measure was taken on different kinds of stand-ins."""
    kinds = {column.typical.settings.get("stand_ins") for column in columns if column.measure == measure}
    return ". `vprobe measure --stand-ins NAME` takes one kind for all" if len(kinds) > 1 else ""


def _about_column(column: MeasureColumn) -> Iterator[str]:
    if column.typical.larger_is_better:
        yield f"{column.title} is negated, since larger is better for it"
    for text in _counted_notes([estimate.notes for estimate in column.estimates.values()]):
        yield f"{column.title}, {text}"


def _counted_notes(notes_by_model: list[list[Note]]) -> Iterator[str]:
    """A line for each kind of note, with the number of models that have it. Notes without a kind go by their text."""
    counts: Counter[str] = Counter()
    texts = {}
    for notes in notes_by_model:
        by_kind = {note.text if note.code == OTHER else note.code: note.text for note in notes}
        counts.update(by_kind.keys())
        texts.update(by_kind)
    for kind, text in texts.items():
        yield f"on {counts[kind]} of {len(notes_by_model)} models: {text}"


def most_training_sets(models: Sequence[ModelRow]) -> int:
    """The most training sets, by content, among models that agree on any swept size or label noise."""
    sizes = [{name for name, value in model.hparams.items() if value == model.train_size} for model in models]
    swept = sorted({"train_size", "label_noise"} | set.intersection(*sizes))
    by_content = all(model.training_set for model in models)
    groups: dict[str, set[object]] = {}
    for model in models:
        data = model.training_set if by_content else model.data_fingerprint or model.other.get("data")
        groups.setdefault(repr([model.hparams.get(name) for name in swept]), set()).update([data] if data else [])
    return max(map(len, groups.values()))


def _about_levels(name: str, values: list[object]) -> Iterator[str]:
    """Doubts about a hyperparameter's values, such as two spellings that were probably meant as one."""
    texts = sorted({value for value in values if isinstance(value, str)})
    spellings = {text: unicodedata.normalize("NFKC", text).casefold().strip(". ") for text in texts}
    counts = Counter(spellings.values())
    if alike := [text for text in texts if counts[spellings[text]] > 1]:
        yield f"{name} has values that look alike and count as different: {listed(map(ascii, alike))}"
    if texts and any(isinstance(value, int | float) for value in values):
        yield f"{name} mixes numbers with text ({listed(map(ascii, texts))}), so it has no order"
    if missing := values.count(None):
        yield f"{name} is missing for {missing} models, which counts as a value of its own"
