"""What every model can do: answer inputs as the user stored them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from vprobe.data.examples import Examples
from vprobe.files import digest
from vprobe.inputs.base import Inputs, Preparation
from vprobe.notes import Note
from vprobe.runtime.randomness import seeded

T = TypeVar("T")


class Output(NamedTuple):
    """A model's logits for the inputs at some positions. The largest is its answer.

    Attributes:
        features: The input of a network's head, where that is known.
        scores: An estimator's own logits, which its threshold may overrule. Its losses are taken from these.
    """

    positions: Tensor
    logits: Tensor
    features: Tensor | None = None
    scores: Tensor | None = None


class Model(ABC):
    """A network, an estimator or a function. It picks columns, scales, resizes and tokenizes for itself.

    Attributes:
        name: What a record calls its architecture.
        classes: The number of its logits.
        preparation: How it takes its inputs.
        has_one_raw_output: Whether it gives one number, which may have been fitted by squared error.
        parameters: The number of a network's weights, which tells architectures of one name apart.
        logits_formula: The code that gives its logits, where it has none of its own.
        notes: Warnings about how it is run.
    """

    name: str
    classes: int
    preparation: Preparation
    has_one_raw_output = False
    parameters = 0
    logits_formula: str | None = None
    notes: tuple[Note, ...] = ()

    @abstractmethod
    def outputs(self, inputs: Inputs) -> Iterator[Output]:
        """The outputs for all of the inputs, a batch at a time and in any order. They are finite."""

    def logits(self, inputs: Inputs) -> Tensor:
        """The logits of the inputs, as (inputs, classes) on the CPU. The largest is the model's answer."""
        return self._gathered(inputs, lambda logits: logits)

    def predictions(self, inputs: Inputs) -> Tensor:
        """The class that the model gives each input. Unlike `logits`, it takes little memory for many classes."""
        return self._gathered(inputs, lambda logits: logits.argmax(1))

    def within_memory(self, work: Callable[[], T]) -> T:
        """Do work that runs the model. A network does it again in smaller batches if memory runs out."""
        return work()

    def digest(self, train: Examples) -> str:
        """A hash that tells models apart. By default it is of their answers, also to inputs that none has memorized."""
        some = train.sample(256, "outputs").inputs
        return digest([self.logits(inputs).round(decimals=4).tolist() for inputs in (some, some.scrambled())], 64)

    def _gathered(self, inputs: Inputs, keep: Callable[[Tensor], Tensor]) -> Tensor:
        with seeded("answering"):
            parts = self.within_memory(lambda: [(each.positions, keep(each.logits)) for each in self.outputs(inputs)])
        positions, kept = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
        return kept[positions.argsort()]
