"""Any classifier as a function from inputs to logits. It works on a copy, so the user's model is never touched."""

from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from vprobe.errors import InputError, as_input_error
from vprobe.inputs.batch import Batch
from vprobe.models.effective import effective_copy, is_quantized, transformers_config
from vprobe.models.outputs import CheckedLookups, Operations, Reading, as_logits, hooked, predicts_alike
from vprobe.models.outputs import WrongInput as WrongInput
from vprobe.models.plain import clone
from vprobe.models.sealed import Sealed
from vprobe.runtime.hardware import without_cudnn
from vprobe.runtime.randomness import seeded


def blaming_input(x: Batch) -> AbstractContextManager[None]:
    """Guards a call of the user's model."""
    what = f"the model fails on inputs of shape {tuple(x.values.shape[1:])}"
    return as_input_error(what, "Check the data and the input size.", Exception, blame=WrongInput)


class Runner:
    """A copy of a network that gives logits for a batch, whatever form its own output has.

    `example` is a few inputs, on the device to compute on. `classes` helps to find the logits in a tuple.
    `fixed_weights` promises that the model's code never changes its weights, so that they need not be copied.
    """

    def __init__(
        self, model: nn.Module, example: Batch | Tensor, classes: int | None = None, fixed_weights: bool = False
    ) -> None:
        check_finite(model.state_dict())
        self.example = _without_foreign_padding(Batch.of(example), model)
        self.channels_last = False
        if self.example.values.is_cuda and is_quantized(model):
            raise InputError("the model is quantized, and torch runs such layers only on a CPU. Use --device cpu.")
        with torch.no_grad(), seeded("splitting"):
            self.model = effective_copy(model, share_weights=fixed_weights).to(self.example.values.device)
            with blaming_input(self.example), CheckedLookups() as lookups, Operations() as self._first_call:
                output = self._laid_out(self.example).feed(self.model)
            self._has_lookups = lookups.has_lookups
            self._is_recurrent = any(map(_is_recurrent, self.model.modules()))
            self.is_sealed = isinstance(self.model, Sealed)
            self.reading = (
                Reading() if self.is_sealed else Reading.of(output, self._first_call, len(self.example), classes)
            )
            scores = self.reading.scores_after(output, self._first_call, len(self.example))
            self.example_logits = self._as_logits(scores)
            self._first_call.squashed.clear()  # Attention maps are large, and `Classifier` needs only the products.
            self.takes_one = self._takes_one_example()
            if not self.example_logits.isfinite().all():
                self.refuse_not_finite(self.example)
        self.classes = self.example_logits.shape[1]
        self.has_one_raw_output = scores.shape[1] == 1 and self.reading.squashing is None

    def scores(self, x: Batch, model: nn.Module) -> Tensor:
        """(examples, outputs): what the model computes before any closing sigmoid or softmax."""
        if len(x) == 1 and not self.takes_one:
            return self.scores(x[[0, 0]], model)[:1]
        with ExitStack() as modes:
            if self._is_recurrent and torch.is_grad_enabled():
                modes.enter_context(without_cudnn())
            # Every example goes through the model without gradients first.
            if self._has_lookups and not torch.is_grad_enabled():
                modes.enter_context(CheckedLookups())
            return self.reading.scores(lambda: self._laid_out(x).feed(model), len(x))

    def logits(self, x: Batch, model: nn.Module | None = None) -> Tensor:
        """(examples, classes), from the model or from `model`, a copy of it."""
        return self._as_logits(self.scores(x, self.model if model is None else model))

    def refuse_not_finite(self, x: Batch) -> NoReturn:
        """Name the first layer that gives NaN or infinity on `x`."""
        if not x.values.isfinite().all():
            raise InputError("the inputs hold NaN or infinity. Check the data and its preprocessing.")
        culprits = []

        def after(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and not output.isfinite().all():
                culprits.append(f"layer {name!r}")

        with hooked(self.model, after=after):
            x.feed(self.model)
        raise InputError(f"{[*culprits, 'the model'][0]} outputs NaN or infinity. Check the weights and the inputs.")

    @torch.no_grad()
    def try_channels_last(self) -> None:
        """Switch to the faster channels-last layout if the logits stay the same. A model that calls `view` fails."""
        if self.example.values.ndim != 4 or not any(isinstance(m, nn.Conv2d) for m in self.model.modules()):
            return
        self.channels_last = True
        with suppress(WrongInput), blaming_input(self.example):
            candidate = clone(self.model, share_weights=True).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            if predicts_alike(self.logits(self.example, candidate), self.example_logits):
                self.model = candidate
                return
        self.channels_last = False

    def _as_logits(self, scores: Tensor) -> Tensor:
        return as_logits(scores.float(), self.reading.probabilities)

    def _takes_one_example(self) -> bool:
        """Whether the model can run a batch of one. One that calls `squeeze()` loses the axis of examples."""
        with suppress(InputError), blaming_input(self.example):
            output = self.example[:1].feed(self.model)
            return len(Reading(self.reading.item).scores(lambda: output, 1)) == 1
        return False

    def _laid_out(self, x: Batch) -> Batch:
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return x.with_values(x.values.contiguous(memory_format=layout))


def _without_foreign_padding(x: Batch, model: nn.Module) -> Batch:
    """The example batch without padding that the model would misread, since it finds a text's end by its own."""
    config = transformers_config(model)
    if not x.is_tokens or x.present is None or not hasattr(config, "pad_token_id"):
        return x
    if set(x.values[~x.present].tolist()) <= {config.pad_token_id}:
        return x
    longest = int(x.present.sum(1).argmax())
    places = x.present[longest]
    repeated = x[[longest] * len(x)]
    return repeated.mapped(lambda tensor: tensor[:, places] if tensor.shape[1:2] == places.shape else tensor)


def _is_recurrent(module: nn.Module) -> bool:
    return isinstance(module, nn.RNNBase) or getattr(module, "original_name", None) in ("RNN", "LSTM", "GRU")


def check_finite(weights: dict[str, Any]) -> None:
    """Refuse weights that hold NaN or infinity."""
    for name, value in weights.items():
        # Attention masks hold −∞ by design.
        if isinstance(value, Tensor) and value.is_floating_point() and not value.is_meta and value.numel():
            extremes = torch.stack(value.aminmax())
            if extremes.isnan().any() or ("mask" not in name and extremes.isinf().any()):
                raise InputError(f"layer {name!r} holds NaN or infinity: training diverged. Use an earlier checkpoint.")
