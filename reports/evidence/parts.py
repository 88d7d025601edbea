"""The three measurements. Each gives the rows of one data set, and may write files in the folder `work`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from reports.evidence import calls, images, networks, scores
from reports.evidence.estimators import pipelines
from reports.evidence.examples import DataSet, Examples
from reports.evidence.splits import split

# A way to ask vprobe: its name, the call, and the argument `groups`.
Way = tuple[str, calls.Call, Any]
FLAG, NO_FLAG, NAMES = "flag", "no flag", "no flag, telling names"


def estimators(data: DataSet, seed: int, work: Path) -> pd.DataFrame:
    """A row for each estimator: its test accuracy, `cross_val_score` and what `rank` says by default."""
    train, test = split(data, seed)
    models = _fitted(train)
    rows = scores.on_test_set(models, train, test)
    rows["folds"], rows["folds_seconds"] = scores.timed_folds(models, train)
    rows["hold_out_off"], rows["hold_out_lost"] = scores.held_out(models, train, test)
    call = calls.in_memory(models, train)
    return rows.merge(call.rank(seed), on="model").assign(assess_seconds=call.seconds_to_assess(seed))


def groups(data: DataSet, seed: int, work: Path) -> pd.DataFrame:
    """A row for each model and each way to ask: its accuracy on new groups, and what `rank` says."""
    train, test = split(data, seed)
    if train.kind == "images":
        train = _written(train, work)
    families = _estimators_on_groups, _networks_on_groups
    return pd.concat([family(data, train, test, seed, work) for family in families])


def ungrouped(data: DataSet, seed: int, work: Path) -> pd.DataFrame:
    """One row: whether `assess` finds groups in the whole set, with one quick model."""
    train = data.examples
    if train.kind == "images":
        folder = data.folder or images.write_folder(work / "plain", train, images.plain_names(train))
        network = networks.trained(images.shrunk(train), "moderate", seed)
        call = calls.on_folder({"cnn": network}, folder, work)
    else:
        model = pipelines(train)["logistic"].fit(train.inputs, train.labels)
        call = calls.in_memory({"logistic": model}, train)
    result = call.assess()
    found = [note.text for note in result.notes if note.code == "groups"]
    row = {"examples": len(train), "evidence": result.evidence, "found": bool(found), "note": " ".join(found)}
    return pd.DataFrame([row])


def _fitted(train: Examples, id_column: str | None = None) -> dict[str, Any]:
    return {name: model.fit(train.inputs, train.labels) for name, model in pipelines(train, id_column).items()}


def _written(train: Examples, work: Path) -> Examples:
    """The images as they are read back, once saved under both kinds of name. The two folders have one order."""
    images.write_folder(work / "telling", train, images.telling_names(train))
    folder = images.write_folder(work / "plain", train, images.plain_names(train))
    return replace(train, inputs=images.read_folder(folder, images.SIDE).inputs)


def _estimators_on_groups(data: DataSet, train: Examples, test: Examples, seed: int, work: Path) -> pd.DataFrame:
    models = _fitted(train, data.id_column)
    rows = scores.on_test_set(models, train, test).assign(family="estimators")
    rows["folds"] = scores.shuffled_folds(models, train, seed)
    rows["grouped_folds"] = scores.grouped_folds(models, train, seed)
    if train.kind == "images":
        return _asked(rows, _ways_for_folders(models, train, work), seed)
    return _asked(rows, _ways(calls.in_memory(models, train), data.id_column or train.groups), seed)


def _networks_on_groups(data: DataSet, train: Examples, test: Examples, seed: int, work: Path) -> pd.DataFrame:
    if train.kind == "table":
        test = networks.standardized(test, train, data.id_column)
        train = networks.standardized(train, train, data.id_column)
    models = {recipe: networks.trained(train, recipe, seed, data.id_column) for recipe in networks.RECIPES}
    rows = scores.on_test_set(models, train, test).assign(family="networks")
    if train.kind == "images":
        return _asked(rows, _ways_for_folders(models, train, work), seed)
    if train.kind == "text":
        return _asked(rows, _ways(calls.on_sentences(models, train), train.groups), seed)
    return _asked(rows, _ways(calls.on_table_file(models, train, data.id_column, work), data.id_column), seed)


def _ways(call: calls.Call, given: Any) -> Iterator[Way]:
    yield FLAG, call, given
    yield NO_FLAG, call, None


def _ways_for_folders(models: dict[str, Any], train: Examples, work: Path) -> Iterator[Way]:
    call = calls.on_folder(models, work / "plain", work)
    yield from _ways(call, train.groups)
    yield NAMES, replace(call, train=work / "telling"), None


def _asked(rows: pd.DataFrame, ways: Iterator[Way], seed: int) -> pd.DataFrame:
    """The models' rows once for each way, beside what `rank` says."""
    answers = [call.rank(seed, given).assign(way=name) for name, call, given in ways]
    return rows.merge(pd.concat(answers), on="model")
