"""A fitted estimator with scikit-learn's methods, as a model. It gets the user's own cells, and `predict` answers."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.data.examples import Data
from vprobe.data.numbering import as_data_calls, outputs_of
from vprobe.errors import InputError, brief, is_out_of_memory
from vprobe.inputs.base import Inputs, Preparation, Tensors, Tidying
from vprobe.inputs.preprocess import AS_STORED, Preprocess
from vprobe.models.fitted import categories_of, class_name, classes_of, forms_for, last_step
from vprobe.models.model import Model, Output
from vprobe.notes import Note

BATCH, SAMPLE = 4096, 512
SMALLEST_PROBABILITY = 1e-15
NO_PROBABILITIES = "{} gives no probabilities, so its losses, its entropy and its temperature are those of {}"
REMEDY = "Give it the columns that it was fitted on, with their types. Parquet keeps those, and CSV does not."


class Estimator(Model):
    """A fitted estimator. A sample shows which form of the inputs it takes, and whether cells need tidying."""

    def __init__(
        self,
        fitted: Any,
        data: Data,
        scale: Callable[[Inputs], Tensors] | None = None,
        preprocess: Preprocess = AS_STORED,
    ) -> None:
        self.name = type(fitted).__name__
        self.fitted = fitted
        self._outputs = {name: output for output, name in enumerate(classes_of(fitted))}
        # The first answers, which are of the sample, settle these for all later ones.
        self._predicts_numbers: bool | None = None
        self._has_margins: bool | None = None
        if not hasattr(fitted, "predict_proba"):
            if not self._outputs:
                raise InputError(f"the model is a {self.name}, which has no classes. Give a fitted classifier.")
            source = "its decision function" if hasattr(fitted, "decision_function") else "a model that is always sure"
            self.notes = (Note("no_probabilities", NO_PROBABILITIES.format(self.name, source)),)
        train, sample = data.train, data.train.sample(SAMPLE, "forms")
        outputs = outputs_of(data, as_data_calls(classes_of(fitted), data))
        # An estimator that was fitted on encoded labels knows none of their names, and has them in sorted order.
        is_encoded = (outputs < 0).all() and len(outputs) == len(self._outputs)
        targets = sample.labels if is_encoded else outputs[sample.labels]
        cells = scale(sample.inputs) if scale else sample.inputs.preprocessed(preprocess)
        tidying, self._form, logits = self._way_to_feed(cells, targets)
        self.preparation = Preparation(
            preprocess, columns=train.inputs.columns, tidying=tidying, scale=scale, has_codes=False
        )
        self.preparation.cells_of(train.inputs).check_words(list(categories_of(fitted)), self._results)
        logits = self.logits(sample.inputs) if logits is None else logits
        self.classes = logits.shape[1]
        self.sample_loss = _loss(logits, targets)
        self.logits_formula = self._formula_of_scores()

    def outputs(self, inputs: Inputs) -> Iterator[Output]:
        """The logits. If the estimator fails, the error names the cell that it fails on, where one is to blame."""
        inputs = self.preparation.cells_of(inputs).typed_for(self._results)
        for positions in torch.arange(len(inputs)).split(BATCH):
            part = inputs.take(positions)
            try:
                logits, scores = self._logits(self._form(part.plain()))
            except Exception as error:
                if isinstance(error, InputError) or is_out_of_memory(error):
                    raise
                cell = part.bad_cell(partial(self._takes, self._form))
                if cell is None:
                    raise InputError(f"{self.name} fails on the data ({brief(error)}). {REMEDY}") from error
                raise InputError(
                    f"{cell} fails {self.name} ({brief(error)}). Correct every such cell, or remove its row."
                ) from error
            yield Output(positions, logits, scores=scores)

    def cells(self, inputs: Inputs) -> Any:
        """Inputs as the estimator takes them."""
        return self._form(self.preparation.cells_of(inputs).plain())

    def labels(self, outputs: Tensor) -> np.ndarray:
        """The estimator's own label for each of these outputs."""
        return np.asarray(self.fitted.classes_)[outputs.numpy()]

    def with_fitted(self, fitted: Any) -> "Estimator":
        """Another fit of the same estimator, which is fed in the same way."""
        other = copy.copy(self)
        other.fitted = fitted
        return other

    def _way_to_feed(self, sample: Inputs, targets: Tensor) -> tuple[Tidying, Callable[[Any], Any], Tensor | None]:
        """How far to tidy the cells, the first form of them that is taken, and the sample's logits in that form.

        Cells are tidied only if they then fit better. There are no logits where the estimator fails on the sample.
        """
        ways = []
        for tidying in Tidying:
            if tidying and sample.tidied(tidying) is sample:
                continue
            cells = sample.tidied(tidying).plain()
            for form in forms_for(self.fitted, cells):
                with suppress(Exception):
                    ways.append((tidying, form, self._logits(form(cells))[0]))
                    break
        if ways:
            return min(ways, key=lambda way: _loss(way[2], targets))
        # Some cell may be at fault. Under the form that a single row is taken in, `outputs` will name it.
        rows = [sample.take(row).plain() for row in torch.arange(len(sample))[:5, None]]
        forms = forms_for(self.fitted, rows[0])
        return (
            Tidying.NONE,
            next((form for form in forms if any(self._takes(form, row) for row in rows)), forms[0]),
            None,
        )

    def _takes(self, form: Callable[[Any], Any], cells: Any) -> bool:
        with suppress(Exception):
            return self._logits(form(cells)) is not None
        return False

    def _results(self, inputs: Inputs) -> Tensor:
        return self._logits(self._form(inputs.plain()))[1]

    def _logits(self, inputs: Any) -> tuple[Tensor, Tensor]:
        """The estimator's scores with the class that `predict` gives put just ahead, and its scores as they are."""
        last, features = last_step(self.fitted, inputs)
        answers = self._answers(last, features) if hasattr(last, "predict") and self._outputs else None
        scores = torch.tensor(self._scores(last, features, answers)).float()
        logits = scores.clone()
        if len(logits) != (inputs.shape[0] if hasattr(inputs, "shape") else len(inputs)) or logits.isnan().any():
            raise ValueError("it does not give one score for each input and class")
        if answers is not None:
            overruled = (logits.argmax(1) != torch.tensor(answers)).nonzero()[:, 0]
            best = logits[overruled].amax(1)
            logits[overruled, torch.tensor(answers)[overruled]] = best + 1e-3 * best.abs().clamp_min(1)
        return logits, scores

    def _scores(self, fitted: Any, inputs: Any, answers: np.ndarray | None) -> np.ndarray:
        """Log probabilities, or else the decision function, or else scores that are sure of the answers."""
        if hasattr(fitted, "predict_proba"):
            return np.log(np.maximum(_one_target(fitted.predict_proba(inputs), 2), SMALLEST_PROBABILITY))
        if hasattr(fitted, "decision_function"):
            margins = np.asarray(fitted.decision_function(inputs))
            if margins.ndim == 1:
                return np.stack([np.zeros_like(margins), margins], 1)
            if self._has_margins is None:
                # With a score for each pair of classes, three classes would have three scores too.
                agreement = (margins.argmax(1) == answers).mean()
                self._has_margins = margins.shape[1] == len(self._outputs) and agreement > 0.9
            if self._has_margins:
                return margins
        return np.log(np.maximum(np.eye(len(self._outputs))[answers], SMALLEST_PROBABILITY))

    def _formula_of_scores(self) -> str:
        """The code with which a user gets what `_scores` gives."""
        if hasattr(self.fitted, "predict_proba"):
            return f"np.log(np.maximum(model.predict_proba(x), {SMALLEST_PROBABILITY}))"
        if self._has_margins:
            return "model.decision_function(x)"
        if hasattr(self.fitted, "decision_function") and self.classes == 2:
            return "np.outer(model.decision_function(x), [0, 1])"
        return f"np.log(np.maximum(model.predict(x)[:, None] == model.classes_, {SMALLEST_PROBABILITY}))"

    def _answers(self, fitted: Any, inputs: Any) -> np.ndarray:
        """The output that stands for each prediction. skorch predicts the outputs' numbers, whatever their names."""
        predicted = np.asarray(fitted.predict(inputs))
        distinct, places = np.unique(_one_target(predicted.reshape(len(predicted), -1), 2, 1), return_inverse=True)
        names = list(map(class_name, distinct))
        if self._predicts_numbers is None:
            likeliest = self._scores(fitted, inputs, None).argmax(1) if hasattr(fitted, "predict_proba") else []
            self._predicts_numbers = np.array_equal(predicted, likeliest) or not set(names) <= self._outputs.keys()
        outputs = distinct if self._predicts_numbers else [self._outputs[name] for name in names]
        return np.asarray(outputs, np.int64)[places.ravel()]


def _loss(logits: Tensor, targets: Tensor) -> float:
    return round(float(torch.nn.functional.cross_entropy(logits, targets, ignore_index=-1).nan_to_num()), 4)


def _one_target(result: Any, axes: int, width: int | None = None) -> np.ndarray:
    if getattr(result, "ndim", 0) != axes or result.shape[1] != (width or result.shape[1]):
        raise InputError("the model has several targets, which is not supported. Give a model that predicts one label.")
    return np.asarray(result)
