"""`rank`: from records, checkpoints or models to their order. Records alone need no torch."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vprobe.errors import InputError, UsageError, listed
from vprobe.notes import warn
from vprobe.records.assessment import STAND_INS, TIME_LIMIT, Source
from vprobe.records.estimate import check_metric
from vprobe.report.ordering import rank_records
from vprobe.report.ranking import Ranking
from vprobe.tables.sources import holds_records, load_models

if TYPE_CHECKING:
    from vprobe.plans.stating import Flags

RACED_BY = "gap_score"


def rank(
    source: Any,
    by: str = RACED_BY,
    *,
    metric: str | None = None,
    train: Any = None,
    unlabelled: Any = None,
    validation: Any = None,
    groups: Any = None,
    evidence: Source | None = None,
    refit: Any = None,
    time_limit: float = TIME_LIMIT,
    flags: "Flags | None" = None,
    tokenizer: Any = None,
    stand_ins: Any = None,
    quick: bool = False,
    seed: int = 0,
    device: Any = None,
    batch_size: int | None = None,
    on_error: Callable[[InputError], None] | None = None,
) -> Ranking:
    """Order models by expected test performance. The test split of `train` is never read.

    The models are tested on `validation` if you give it. Otherwise an estimator is cross-validated, and any other model
    is tested on stand-ins. If `source` is stored records, no model is run, and only `by`, `metric` and `on_error`
    apply.

    Args:
        source: A dict from names to models, paths of checkpoints, or records and folders of records.
        by: For records, the measure to order by. The default is "gap_score".
        metric: "accuracy", "balanced_accuracy" or "macro_f1". The default is accuracy.
        train: The training data. For models in memory, give it as for `measure`. For checkpoints, give a name or a
            path, as for `--data`.
        unlabelled: New inputs without labels. The models are then ordered by their estimated accuracy on those.
        validation: Labelled examples that no model was trained on, in any form that `train` takes. Or the
            answered questions of `ask`.
        groups: What ties training examples together, such as a patient: a column's name, a file, or one entry for each
            example. The results are then for new groups. By default groups are looked for, and "none" turns that off.
        evidence: "validation", "cross-validation" or "stand-ins". By default it is the first of these that is possible.
        refit: A dict with a function for each model's name. Each takes `(inputs, labels)` and returns a newly trained
            model, and vprobe uses it to cross-validate that model.
        time_limit: About how many seconds cross-validation may take for a model, by default 300. If that is too few, it
            uses fewer folds or rows.
        flags: The command line's flags that describe the checkpoints and their data, as for `resolve`.
        tokenizer: For models of sentences in memory, as for `measure`.
        stand_ins: The kind of stand-ins, as for `measure`. Without `validation`, all models are then tested on them.
        quick: Use a sample of 5,000 training examples.
        seed: The seed of every random draw.
        device: Where to compute. By default a GPU, if there is one.
        batch_size: The largest number of examples to run at once.
        on_error: A function that gets the error of each file that fails, while the others go on. Without it, a
            checkpoint's error is raised, and a record's is a warning.

    Returns:
        An entry for each model, the best first.
    """
    if metric is not None:
        check_metric(metric)
    failures: list[InputError] = []

    def report(error: InputError) -> None:
        failures.append(error)
        on_error(error) if on_error else warn("unreadable", str(error))

    if is_of_records(source, train, unlabelled, flags, stand_ins, validation):
        _refuse_given(seed=seed or None, quick=quick or None, tokenizer=tokenizer, device=device, batch_size=batch_size)
        _refuse_given(groups=groups, evidence=None if evidence == STAND_INS else evidence, refit=refit)
        table = load_models(source)
        for problem in table.problems:
            report(InputError(problem))
        ranking = rank_records(table, by, metric)
    else:
        from vprobe.pipeline import opening, options, racing

        running = options.RunOptions(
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
        unlabelled = None if running.questions else unlabelled
        _check_raceable(by, metric, unlabelled)
        models, on_failure = paths_or_models(source), report if on_error else None
        refs = opening.with_refits(opening.open_models(models, train, flags, tokenizer, running, on_failure), refit)
        ranking = racing.rank_by_racing(refs, metric, unlabelled, running, on_failure)
    ranking.cautions = [*ranking.cautions, *(f"Left out: {error}" for error in failures)]
    ranking.warn_unless_checked()
    return ranking


def is_of_records(source: Any, *about_models: Any) -> bool:
    """Whether `source` is stored values. A zoo's folder holds checkpoints too, which race if their data is given."""
    items = _items_of(source)
    if any(map(_is_model, items)):
        return False
    paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    are_in_memory = len(paths) < len(items)
    if all(given is None or (isinstance(given, dict) and not given) for given in about_models):
        return are_in_memory or any(map(holds_records, paths))
    if are_in_memory or any(path.is_file() and holds_records(path) for path in paths):
        raise UsageError(
            "these are stored records, which are ranked as they are, without data. Leave out the data, or give "
            "checkpoints or models."
        )
    return False


def _refuse_given(**options: Any) -> None:
    """Refuse any option of a race that is not None, since ranking records computes nothing."""
    if given := [name.replace("_", " ") for name, value in options.items() if value is not None]:
        raise UsageError(
            f"records are ranked as they are, so these options would do nothing: {listed(given)}. "
            "Leave them out, or give checkpoints and their data."
        )


def _items_of(source: Any) -> list[Any]:
    if isinstance(source, Mapping):
        return list(source.values())
    is_one = isinstance(source, str) or hasattr(source, "columns") or _is_model(source)
    return [source] if is_one or not isinstance(source, Iterable) else list(source)


def _is_model(item: Any) -> bool:
    return callable(item) or hasattr(item, "predict_proba") or hasattr(item, "predict")


def paths_or_models(source: Any) -> list[Any] | Mapping[Any, Any]:
    """A list of paths, or else the models by name. One in a list is named by its kind and its place."""
    if isinstance(source, Mapping):
        return source
    items = _items_of(source)
    if all(isinstance(item, str | os.PathLike) for item in items):
        return items
    return {f"{type(model).__name__} no. {place}": model for place, model in enumerate(items, 1)}


def _check_raceable(by: str, metric: str | None, unlabelled: Any) -> None:
    if by != RACED_BY:
        raise UsageError(
            f"checkpoints are ordered by their accuracy. To order by {by}, compute it with `vprobe measure`, and give "
            "`rank` the folder of results."
        )
    if unlabelled is not None and metric not in (None, "accuracy"):
        raise UsageError(f"on unlabelled data only accuracy is estimated. Leave out the metric {metric}.")
