"""Whatever a model returns, as logits; and the search for the module that makes them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from vprobe.errors import InputError


def scores_in(output: Any, examples: int) -> Tensor:
    """The class scores in a tensor, a tuple, a dict or an object with `.logits`, as (examples, classes)."""
    if hasattr(output, "logits"):
        output = output.logits
    elif isinstance(output, Mapping):
        output = next((output[key] for key in ("logits", "out", "output", "pred") if key in output), None)
    if not isinstance(output, Tensor) or not output.is_floating_point() or output.shape[:1] != (examples,):
        raise InputError("the model returns no class scores. It must return logits, a tuple with them, or `.logits`.")
    if output.numel() != examples * max((1, *output.shape[1:])):
        raise InputError(f"the model returns shape {tuple(output.shape)}. A classifier returns (examples, classes).")
    return output.reshape(examples, -1)


class Reading:
    """How one model's output becomes logits: which item of a tuple, and whether it holds probabilities."""

    def __init__(self, output: Any, examples: int, classes: int | None, squashed: bool) -> None:
        self.item = None
        if isinstance(output, tuple | list) and not hasattr(output, "logits"):
            shapes = [getattr(item, "shape", None) for item in output]
            self.item = shapes.index((examples, classes)) if (examples, classes) in shapes else 0
        scores = scores_in(output if self.item is None else output[self.item], examples)
        sums_to_one = torch.allclose(scores.sum(1), scores.new_ones(()), atol=1e-4)
        self.probabilities = bool((scores >= 0).all()) and (squashed if scores.shape[1] == 1 else sums_to_one)

    def __call__(self, output: Any, examples: int) -> Tensor:
        return as_logits(self.scores(output, examples), self.probabilities)

    def scores(self, output: Any, examples: int) -> Tensor:
        if isinstance(output, tuple | list) and not hasattr(output, "logits"):
            # Some models add auxiliary outputs in training mode only.
            output = output[self.item or 0]
        return scores_in(output, examples)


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
                hooks.enter_context(module.register_forward_pre_hook(lambda m, i, name=name: before(name, m, i)))  # type: ignore[misc]
            if after is not None:
                hooks.enter_context(module.register_forward_hook(lambda m, i, o, name=name: after(name, m, i, o)))  # type: ignore[misc]
        yield


def find_head(model: nn.Module, x: Tensor, logits: Tensor) -> str | None:
    """The outermost module that turns a vector into the logits, with an encoder that has weights before it.

    Failing that, one that takes a feature map; failing that, one that takes the input itself.
    """
    entered: dict[str, tuple[bool, bool]] = {}
    found: list[tuple[bool, bool, int, str]] = []
    weighted = False

    def before(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        entered.pop(name, None)
        if inputs and isinstance(z := inputs[0], Tensor) and z.ndim > 1 and len(z) == len(x):
            entered[name] = not weighted, z[0].numel() != z.shape[1]

    def after(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        nonlocal weighted
        if next(module.parameters(), None) is not None:
            weighted = True
            if name in entered and predicts_alike(output, logits):
                found.append((*entered[name], name.count("."), name))

    with hooked(model, before, after):
        model(x)
    return min(found)[-1] if found else None


class LastProduct(TorchDispatchMode):
    """Watches operations, not modules: for TorchScript, and for a head written with `functional.linear`."""

    operand: Tensor | None = None
    result: Tensor | None = None
    last: Any = None

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, aten = operation(*args, **(kwargs or {})), torch.ops.aten
        if operation in (aten.addmm.default, aten.mm.default, aten.linear.default):
            self.operand, self.result = args[1 if operation == aten.addmm.default else 0], result
        self.last = operation
        return result
