"""Whatever a model returns, as logits; and the search for the module that makes them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from vprobe.errors import InputError
from vprobe.inputs.batch import Batch
from vprobe.models.effective import is_linear, is_quantized


class WrongInput(InputError):
    """The model cannot take inputs of this form."""


def scores_in(output: Any, examples: int) -> Tensor:
    """The class scores in a tensor, a tuple, a dict or an object with `.logits`, as (examples, classes)."""
    if hasattr(output, "logits"):
        output = output.logits
    elif isinstance(output, Mapping):
        output = next((output[key] for key in ("logits", "out", "output", "pred") if key in output), None)
    if not isinstance(output, Tensor) or not output.is_floating_point() or output.shape[:1] != (examples,):
        raise InputError("the model returns no class scores. Have it return logits or probabilities, not labels.")
    if output.numel() != examples * max((1, *output.shape[1:])):
        raise InputError(f"the model returns shape {tuple(output.shape)}. A classifier returns (examples, classes).")
    return output.reshape(examples, -1).to(torch.promote_types(output.dtype, torch.float32))


@dataclass(frozen=True)
class Reading:
    """How one model's output becomes scores.

    `item` is their place in a tuple. Where a sigmoid or a softmax made them, `squashing` is its place, from the end,
    among all such operations, and its input is read instead. Otherwise they may still be `probabilities`.
    """

    item: int = 0
    squashing: int | None = None
    probabilities: bool = False

    @classmethod
    def of(cls, output: Any, watched: "Operations", examples: int, classes: int | None) -> "Reading":
        """Work it out from one call."""
        shapes = [getattr(item, "shape", None) for item in output] if isinstance(output, tuple | list) else []
        item = shapes.index((examples, classes)) if (examples, classes) in shapes else 0
        scores = cls(item).scores_after(output, watched, examples)
        for place, (_, result) in enumerate(reversed(watched.squashed), 1):
            if result.numel() == scores.numel() and (result.flatten() - scores.flatten()).abs().max() < 1e-5:
                return cls(item, -place)
        sums_to_one = torch.allclose(scores.sum(1), scores.new_ones(()), atol=1e-4)
        return cls(item, None, sums_to_one and bool((scores >= 0).all()))

    def scores(self, call: Callable[[], Any], examples: int) -> Tensor:
        """Call the model, and return (examples, outputs)."""
        watched = Operations()
        with nullcontext() if self.squashing is None else watched:
            output = call()
        return self.scores_after(output, watched, examples)

    def scores_after(self, output: Any, watched: "Operations", examples: int) -> Tensor:
        """The class scores in the output of a call that was already made."""
        if self.squashing is not None:
            return watched.squashed[self.squashing][0].reshape(examples, -1)
        # Some models add auxiliary outputs in training mode only.
        is_sequence = isinstance(output, tuple | list) and not hasattr(output, "logits")
        return scores_in(output[self.item] if is_sequence else output, examples)


def as_logits(scores: Tensor, probabilities: bool = False) -> Tensor:
    """A single score is that of class 1 against class 0."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if probabilities else torch.zeros_like(scores), scores], 1)
    return scores.clamp_min(1e-37).log() if probabilities else scores


def predicts_alike(output: Any, logits: Tensor) -> bool:
    """Whether `output`, read as logits or as probabilities, gives the distribution that `logits` do."""
    try:
        scores = scores_in(output[0] if isinstance(output, tuple) else output, len(logits))
    except InputError:
        return False
    if scores.shape == logits.shape and torch.allclose(scores, logits.sigmoid(), atol=1e-5):
        return True
    wanted = logits.log_softmax(1).clamp_min(-15)
    tolerance = 1e-5 + 2e-3 * float((wanted.amax(1) - wanted.amin(1)).max())
    readings = [as_logits(scores, probabilities).log_softmax(1).clamp_min(-15) for probabilities in (False, True)]
    return any(found.shape == wanted.shape and bool((found - wanted).abs().max() <= tolerance) for found in readings)


@contextmanager
def hooked(
    model: nn.Module, before: Callable[..., Any] | None = None, after: Callable[..., Any] | None = None
) -> Iterator[None]:
    """Call `before(name, module, inputs)` and `after(name, module, inputs, output)` around every submodule."""
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if not name or isinstance(module, torch.jit.ScriptModule):
                continue
            if before is not None:
                hooks.enter_context(module.register_forward_pre_hook(partial(before, name)))
            if after is not None:
                hooks.enter_context(module.register_forward_hook(partial(after, name)))
        yield


def find_head(model: nn.Module, x: Batch, logits: Tensor) -> str | None:
    """The outermost module that turns a vector into the logits, with an encoder that has weights before it.

    Failing that, one that takes a feature map; failing that, one that takes the input itself.
    """
    entered: dict[str, tuple[bool, bool]] = {}
    flaws: dict[str, tuple[bool, bool, int]] = {}
    weighted = False

    def before(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        entered.pop(name, None)
        z = inputs[0] if inputs else None
        if isinstance(z, Tensor) and z.ndim > 1 and len(z) == len(x):
            takes_feature_map = z[0].numel() != z.shape[1]
            takes_input = not weighted or torch.equal(z.flatten(1), x.values.flatten(1).to(z.dtype))
            entered[name] = takes_input, takes_feature_map

    def after(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        nonlocal weighted
        if next(module.parameters(), None) is not None or is_quantized(module):
            weighted = True
            output = x.at_last_token(output) if is_linear(module) else output
            if name in entered and predicts_alike(output, logits):
                flaws[name] = (*entered[name], name.count("."))

    with hooked(model, before, after):
        x.feed(model)
    return min(sorted(flaws), key=flaws.__getitem__, default=None)


class EagerMode(TorchDispatchMode):
    """A mode for models that are never compiled. torch's own imports the compiler, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class CheckedLookups(EagerMode):
    """Refuses a token that a table of embeddings lacks. A GPU would only report that it has failed, and for good."""

    has_lookups = False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.overloadpacket.__name__ in ("embedding", "_embedding_bag", "_embedding_bag_forward_only"):
            self.has_lookups = True
            table, tokens = args[:2]
            outside = tokens[(tokens < 0) | (tokens >= len(table))]
            if len(outside):
                raise WrongInput(
                    f"token or position {int(outside[0])} is outside the model's vocabulary of {len(table)} "
                    "embeddings. Use the model's own tokenizer (--tokenizer), or cut long texts (--max-tokens). "
                    "For a table, check the order of the inputs."
                )
        return operation(*args, **(kwargs or {}))


class Operations(EagerMode):
    """Watches operations, not modules, so it sees into TorchScript and into functional code.

    `operand` and `result` are the last matrix product's. `squashed` has each sigmoid's or softmax's input and result.
    `most_numbers` is the size of the largest result of a product or a convolution.
    """

    def __init__(self) -> None:
        super().__init__()
        self.operand: Tensor | None = None
        self.result: Tensor | None = None
        self.squashed: list[tuple[Tensor, Tensor]] = []
        self.most_numbers = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operation.overloadpacket.__name__
        result = operation(*args, **(kwargs or {}))
        if name in ("addmm", "mm", "linear", "bmm", "convolution", "_convolution"):
            self.most_numbers = max(self.most_numbers, result.numel())
        if name in ("addmm", "mm", "linear"):
            self.operand, self.result = args[1 if name == "addmm" else 0], result
        elif name in ("sigmoid", "_softmax", "_log_softmax"):
            self.squashed.append((args[0], result))
        return result
