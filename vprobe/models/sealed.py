"""A network that another runtime runs, so that only its answers are seen: ONNX, Keras, or torch.export's."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.errors import InputError, listed
from vprobe.models.estimators import SMALLEST_PROBABILITY
from vprobe.models.outputs import as_logits, scores_in

KERAS = "Keras"
LEAST_LOGIT = math.log(SMALLEST_PROBABILITY)
# Inputs are stretched by this much to see whether the outputs ever leave the range of probabilities.
STRETCH = 50


class Port(NamedTuple):
    """One input of a graph. A length that may vary is None in its shape, whose first axis is that of the examples."""

    name: str
    shape: tuple[int | None, ...]
    dtype: torch.dtype

    @property
    def role(self) -> str:
        """Which of a tokenizer's tensors it takes by its name, or "inputs" for the input proper."""
        if "mask" in self.name.lower():
            return "attention_mask"
        return "token_type_ids" if "type_id" in self.name.lower() or "segment" in self.name.lower() else "inputs"

    @property
    def has_channels_last(self) -> bool:
        """Whether it takes images as (height, width, channels)."""
        return len(self.shape) == 4 and self.shape[3] in (1, 3) and self.shape[1] not in (1, 3)


class Sealed(nn.Module):
    """A graph as a module that takes the same inputs as any other network, and gives logits.

    Args:
        run: From a tensor on any device for each of the `ports`, to the graph's logits or probabilities.
        size: The number of its weights.
        gives_logits: Whether its outputs are known to be logits. Otherwise the first call finds out.
    """

    def __init__(
        self, name: str, run: Callable[[list[Tensor]], Any], ports: list[Port], size: int, gives_logits: bool = False
    ) -> None:
        super().__init__()
        if [port.role for port in ports].count("inputs") != 1:
            raise InputError(
                f"it takes the inputs {listed(port.name for port in ports)}, and vprobe can give it only one, with "
                "a tokenizer's masks. Give --model FILE.py:CALLABLE, which takes the file's `path` and returns a "
                "function from one input to logits."
            )
        self.name, self.size = name, size
        self.port = next(port for port in ports if port.role == "inputs")
        self._run, self._ports = run, ports
        self._gives_probabilities = False if gives_logits else None

    def image_steps(self) -> dict[str, Any]:
        """The channels and the size of the images that it takes, as far as its graph fixes them."""
        shape = self.port.shape[1:]
        if len(shape) not in (2, 3):
            return {}
        if self.port.has_channels_last:
            height, width, channels = shape
        else:
            channels, height, width = shape if len(shape) == 3 else (1, *shape)
        steps: dict[str, Any] = {"channels": channels} if channels in (1, 3) else {}
        return steps | ({"size": height if height == width else (height, width)} if height and width else {})

    def forward(
        self, inputs: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """The logits, or the one logit of a model that gives one."""
        given = {"inputs": self._laid_out(inputs)}
        if len(self._ports) > 1:
            given["attention_mask"] = torch.ones_like(inputs) if attention_mask is None else attention_mask
            given["token_type_ids"] = torch.zeros_like(inputs) if token_type_ids is None else token_type_ids
        scores = self._scores(given)
        if self._gives_probabilities is None:
            others = (self._scores(given | {"inputs": x}) for x in self._distorted(given["inputs"]))
            self._gives_probabilities = _may_be_probabilities(scores) and all(map(_may_be_probabilities, others))
        if not self._gives_probabilities:
            return scores.to(inputs.device)
        if not _may_be_probabilities(scores):
            raise InputError(
                "its first outputs looked like probabilities, but later ones do not. Export it with a final sigmoid "
                "or softmax."
            )
        return as_logits(scores, probabilities=True).clamp_min(LEAST_LOGIT).to(inputs.device)

    def _laid_out(self, x: Tensor) -> Tensor:
        """Images as the graph takes them: with their channels last, or if they are grey, without that axis or flat."""
        shape = self.port.shape
        if x.ndim == 4 and self.port.has_channels_last and x.shape[1] == shape[3] != x.shape[3]:
            return x.permute(0, 2, 3, 1)
        if x.ndim == 4 and x.shape[1] == 1 and len(shape) in (2, 3):
            return x[:, 0] if len(shape) == 3 else x.flatten(1)
        return x

    def _distorted(self, x: Tensor) -> list[Tensor]:
        inverted = x.amax() - x
        return [x.flip(-1), inverted, *([STRETCH * x, -STRETCH * x] if self.port.dtype.is_floating_point else [])]

    def _scores(self, given: dict[str, Tensor]) -> Tensor:
        """The graph's outputs. A graph of one batch size gets batches of that size, filled up with a repeated row."""
        takes_mask = any(port.role == "attention_mask" for port in self._ports)
        tensors = [_suiting(port, given[port.role], takes_mask) for port in self._ports]
        count = len(tensors[0])
        size = self.port.shape[0] or count
        padded_rows = torch.arange(math.ceil(count / size) * size, device=tensors[0].device).clamp_max(count - 1)
        outputs = [self._run([tensor.index_select(0, rows) for tensor in tensors]) for rows in padded_rows.split(size)]
        return torch.cat([scores_in(_only(output), size) for output in outputs])[:count]


def _only(output: Any) -> Any:
    if isinstance(output, tuple | list) and len(output) > 1:
        raise InputError(
            f"it has {len(output)} outputs, and does not say which holds the class scores. Export only that one, or "
            "give --model FILE.py:CALLABLE, which takes the file's `path` and returns a function from inputs to that "
            "output."
        )
    return output[0] if isinstance(output, tuple | list) else output


def _suiting(port: Port, x: Tensor, may_pad: bool) -> Tensor:
    """A tensor in the port's type. Masked tokens are padded to its length, if it has one."""
    if may_pad and x.ndim == len(port.shape) == 2 and x.shape[1] < (port.shape[1] or 0):
        x = functional.pad(x, (0, (port.shape[1] or 0) - x.shape[1]))
    if x.is_floating_point() and not port.dtype.is_floating_point:
        if (x - x.round().to(port.dtype)).abs().max() > 1e-3:
            raise InputError(f"it takes whole numbers of type {port.dtype}. For images, give --normalize bytes.")
        x = x.round()
    return x.to(port.dtype)


def _may_be_probabilities(scores: Tensor) -> bool:
    """Quantized probabilities do not add up to one, and may lie a step outside their range."""
    return not ((scores < -0.01) | (scores > 1.01)).any()
