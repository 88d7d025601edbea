"""A plain function from inputs to logits or probabilities, as a model."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.data.examples import Examples
from vprobe.errors import InputError, as_input_error
from vprobe.inputs.base import Inputs, Preparation, Tensors, Tidying
from vprobe.inputs.preprocess import AS_STORED, Preprocess
from vprobe.models.estimators import SMALLEST_PROBABILITY
from vprobe.models.model import Model, Output
from vprobe.models.outputs import as_logits, scores_in

BATCH = 256
LEAST_LOGIT = -1e4


class Function(Model):
    """A function that gets inputs in the user's own type. A sample shows whether it gives logits or probabilities."""

    def __init__(
        self,
        function: Callable[..., Any],
        train: Examples,
        name: str | None = None,
        scale: Callable[[Inputs], Tensors] | None = None,
        preprocess: Preprocess = AS_STORED,
    ) -> None:
        self.name = name or getattr(function, "__name__", type(function).__name__)
        self.preparation = Preparation(preprocess, columns=train.inputs.columns, tidying=Tidying.NONE, scale=scale)
        self._function = function
        scores = self._results(self.preparation.cells_of(train.sample(BATCH, "scores").inputs))
        # Probabilities may be rounded, or of one class against the rest, so they need not add up to one.
        self._gives_probabilities = bool(((scores >= 0) & (scores <= 1)).all())
        self.classes = max(2, scores.shape[1])

    def outputs(self, inputs: Inputs) -> Iterator[Output]:
        """The logits. Where the function rules a class out, its logit is very low and not −∞."""
        least = math.log(SMALLEST_PROBABILITY) if self._gives_probabilities else LEAST_LOGIT
        for positions, scores in self._scores(self.preparation.cells_of(inputs).typed_for(self._results)):
            logits = as_logits(scores, self._gives_probabilities).clamp_min(least).float()
            if not logits.isfinite().all():
                raise InputError(f"{self.name} returns NaN or infinity. Check it, and its inputs.")
            yield Output(positions, logits)

    def _results(self, cells: Inputs) -> Tensor:
        return torch.cat([scores for _, scores in self._scores(cells)])

    @torch.no_grad()
    def _scores(self, cells: Inputs) -> Iterator[tuple[Tensor, Tensor]]:
        for positions, output in cells.passed_to(self._call, BATCH):
            output = output[0] if isinstance(output, tuple) else output
            if isinstance(output, np.ndarray | list) or hasattr(output, "iloc"):
                array = np.ascontiguousarray(output)
                output = torch.tensor(array) if array.dtype.kind == "f" else None
            yield positions, scores_in(output, len(positions)).cpu()

    def _call(self, *inputs: Any, **named_inputs: Any) -> Any:
        with as_input_error(f"{self.name} fails on the data", "Give the inputs as it takes them.", Exception):
            return self._function(*inputs, **named_inputs)
