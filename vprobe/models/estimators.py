"""Classifiers that are no networks, or that take a DataFrame. Only their probabilities are seen."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vprobe.data.frames import Column, Frame
from vprobe.data.split import ArraySource, Data, Source
from vprobe.data.transformed import Transformed
from vprobe.errors import InputError, as_input_error, listed
from vprobe.models.effective import effective_copy
from vprobe.models.outputs import as_logits, scores_in

SMALLEST_PROBABILITY = 1e-15


class Estimator(nn.Module):
    """The data passes through `logits_of` as it is read, so that the module itself has nothing left to do.

    Attributes:
        classes: The names of its outputs, if it knows them.
        features: The columns that it was fitted on, if it knows them.
        words: The categories that its encoders know.
    """

    def __init__(
        self, name: str, logits_of: Callable[[Any], Any], classes: tuple[str, ...] = (), features: tuple[str, ...] = ()
    ) -> None:
        super().__init__()
        self.name = name
        self.logits_of = logits_of
        self.classes = classes
        self.features = features
        self.words: set[str] = set()

    @classmethod
    def of(cls, fitted: Any) -> "Estimator":
        """Anything with scikit-learn's `predict_proba`."""
        name = type(fitted).__name__
        if not hasattr(fitted, "predict_proba"):
            raise InputError(
                f"the model is a {name}, without predict_proba. Give a torch.nn.Module, or a fitted classifier "
                "with probabilities. A function can wrap any other in an object that has that method."
            )
        features = features_of(fitted)
        last_step = last_step_of(fitted)
        has_threshold = hasattr(last_step, "threshold") or hasattr(last_step, "best_threshold_")
        remedy = "Give it the columns that it was fitted on, with their types. Parquet keeps those, and CSV does not."

        def logits_of(rows: Any) -> np.ndarray:
            with as_input_error(f"{name} fails on the data", remedy, Exception):
                inputs = as_fitted(rows, fitted)
                probabilities = fitted.predict_proba(inputs)
                predicted = fitted.predict(inputs) if has_threshold else None
            if getattr(probabilities, "ndim", 0) != 2:
                raise InputError(f"{name} has several targets, which is not supported. Give a model of one.")
            logits = np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))
            return logits if predicted is None else _with_answers_ahead(logits, predicted[:, None] == fitted.classes_)

        estimator = cls(name, logits_of, tuple(map(_class_name, getattr(fitted, "classes_", ()))), features)
        estimator.words = set(_words_known_to(fitted))
        return estimator

    def forward(self, logits: Tensor) -> Tensor:
        """They are there already."""
        return logits

    def applied_to(self, data: Data) -> Data:
        """The data with its logits in the place of its inputs."""
        for column in data.train.source.columns if isinstance(data.train.source, Frame) else ():
            for word in sorted(column.read_as_empty & self.words):
                raise InputError(
                    f"{data.name}: {word!r} in column {column.name!r} reads as an empty cell, and the model knows it "
                    "as a category. Save the table as Parquet, which tells the two apart."
                )
        return data.with_splits(
            lambda split: replace(split, source=Transformed(_as_table(split.source), self.logits_of))
        )


def suited_to_table(model: Any, data: Data) -> Any:
    """Where a table is not all numbers, a module must take its empty cells, or a DataFrame. Then it is an estimator."""
    tables = [split.source for split in (data.train, data.test) if split and isinstance(split.source, Frame)]
    table = next((table for table in tables if table.flaw), None)
    if table is None or isinstance(model, Estimator):
        return model
    if model is None:
        raise InputError(str(table.flaw))
    copied = effective_copy(model).cpu()

    @torch.no_grad()
    def logits_of(rows: Any) -> Tensor:
        return as_logits(scores_in(copied(rows), len(rows)))

    has_words = any(column.words is not None for column in table.columns)
    with_empty_cells = torch.tensor(np.isnan(table.inputs).argmax(0)).unique().repeat(2)
    with suppress(Exception):
        rows = table.exact(with_empty_cells).float()
        if not has_words and rows.isnan().any() and logits_of(rows).isfinite().all():
            return model
    with suppress(Exception):
        logits_of(table.frame(torch.arange(2)))
        return Estimator(type(model).__name__, logits_of)
    raise InputError(str(table.flaw))


def last_step_of(fitted: Any) -> Any:
    """A pipeline's classifier, or else the estimator itself."""
    return fitted.steps[-1][1] if hasattr(fitted, "steps") else fitted


def _with_answers_ahead(logits: np.ndarray, is_answer: np.ndarray) -> np.ndarray:
    """Where an estimator's own threshold overrules the likelier class, its answer is put just ahead."""
    is_overruled = is_answer & (logits.argmax(1)[:, None] != np.arange(logits.shape[1]))
    return np.where(is_overruled, logits.max(1, keepdims=True) + 1e-3, logits)


def features_of(fitted: Any) -> tuple[str, ...]:
    """LightGBM makes up names for an array's columns."""
    names = tuple(map(str, getattr(fitted, "feature_names_in_", ())))
    return () if names == tuple(f"Column_{place}" for place in range(len(names))) else names


def as_fitted(rows: Any, fitted: Any) -> Any:
    """A DataFrame of the columns that an estimator or a scaler names, or else the array that it was fitted on."""
    if not hasattr(rows, "columns"):
        return rows
    features = features_of(fitted)
    if not features:
        is_unnamed = hasattr(fitted, "n_features_in_") or list(rows) == list(map(str, range(rows.shape[1])))
        return rows.to_numpy() if is_unnamed else rows
    if list(rows) == list(map(str, range(len(features)))):
        return rows.set_axis(features, axis=1)
    # Names and words are read without the spaces after a comma, which pandas keeps.
    own = {name.replace(" ", "_"): name for name in rows} | {name: name for name in rows}
    lacking = [name for name in features if name.strip() not in own]
    if lacking:
        raise InputError(f"the data lacks the model's columns {listed(lacking)}. Give the table that it was fitted on.")
    rows = rows[[own[name.strip()] for name in features]].set_axis(features, axis=1)
    spaced = {word.strip(): word for word in _words_known_to(fitted) if word != word.strip()}
    return rows.replace(spaced) if spaced else rows


def _words_known_to(fitted: Any) -> Iterator[str]:
    """The categories of a pipeline's encoders."""
    for categories in getattr(fitted, "categories_", ()):
        yield from (word for word in categories if isinstance(word, str))
    for _, step, *_ in (*getattr(fitted, "steps", ()), *getattr(fitted, "transformers_", ())):
        yield from _words_known_to(step)


def _as_table(source: Source) -> Source:
    """An array's whole numbers are amounts here, where a network's are codes."""
    if type(source) is not ArraySource or source.inputs.ndim != 2:
        return source
    inputs = np.asarray(source.inputs.detach().cpu() if isinstance(source.inputs, Tensor) else source.inputs)
    return Frame(inputs, [Column(str(place), inputs.dtype) for place in range(inputs.shape[1])])


def _class_name(label: Any) -> str:
    is_whole = isinstance(label, float | np.floating) and label % 1 == 0
    return str(int(label)) if is_whole else str(label)
