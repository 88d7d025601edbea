"""What a reader should know before believing a table of statistics or a ranking."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from vprobe.errors import listed
from vprobe.stats.analysis import Analysis
from vprobe.tables.model import Column, Model

UNEQUAL_FIT = 0.1


def about_analysis(analysis: Analysis) -> Iterator[str]:
    """Doubts about its hyperparameters, its measures and its models."""
    for name, values in analysis.design.values.items():
        yield from _about_levels(name, values)
    for column in analysis.columns:
        if column.typical.larger_is_better:
            yield f"{column.title} is negated, since larger is better for it"
        yield from about_column(column)
    for name, count in Counter(column.measure for column in analysis.columns).items():
        if count > 1:
            yield f"{name} was taken with {count} different settings, which are kept apart" + one_kind(
                analysis.columns, name
            )
    if analysis.design.shares_runs and len(set(analysis.design.clusters)) == len(analysis.models):
        yield "the checkpoints come from a few runs and are not independent, so the intervals are too narrow"
    fits = [fit for fit in analysis.column("train_accuracy") if not np.isnan(fit)]
    if fits and max(fits) - min(fits) > UNEQUAL_FIT:
        yield (
            f"the models fit their training sets very unequally (accuracy {min(fits):.2f} to {max(fits):.2f}), "
            "and a model that fits badly has a small gap. Consider --max-train-loss"
        )
    if (count := unexplained_training_sets(analysis.models)) > 1:
        yield f"the models come from {count} different data sets, and τ partly tells those apart. Consider --by data"
    elif (count := len({model.test_set for model in analysis.models} - {None})) > 1:
        yield f"the gaps were taken on {count} different test sets, and τ partly tells those apart"


def one_kind(columns: Sequence[Column], measure: str) -> str:
    """A closing hint, where a measure's columns are on different stand-ins."""
    kinds = {column.typical.settings.get("stand_ins") for column in columns if column.measure == measure}
    return ". `vprobe measure --stand-ins NAME` takes one kind for all" if len(kinds) > 1 else ""


def about_column(column: Column) -> Iterator[str]:
    """The estimates' own warnings, counted by kind."""
    kinds = Counter(text.partition(":")[0] for estimate in column.estimates.values() for text in estimate.warnings)
    return (f"{column.title}: {kind} on {count} of {len(column.estimates)} models" for kind, count in kinds.items())


def unexplained_training_sets(models: Sequence[Model]) -> int:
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
    """Values that count as different levels, but were probably meant as one."""
    texts = sorted({value for value in values if isinstance(value, str)})
    spellings = {text: unicodedata.normalize("NFKC", text).casefold().strip(". ") for text in texts}
    counts = Counter(spellings.values())
    if alike := [text for text in texts if counts[spellings[text]] > 1]:
        yield f"{name} has values that look alike and count as different: {listed(map(ascii, alike))}"
    if texts and any(isinstance(value, int | float) for value in values):
        yield f"{name} mixes numbers with text ({listed(map(ascii, texts))}), so it has no order"
    if missing := values.count(None):
        yield f"{name} is missing for {missing} models, which counts as a value of its own"
