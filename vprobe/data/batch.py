"""A batch of inputs, in the form that a model takes. Nothing else needs to know what that form is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from vprobe.errors import NotApplicable


@dataclass(frozen=True)
class Batch:
    """`values` has a row for each example."""

    values: Tensor

    @classmethod
    def of(cls, inputs: "Batch | Tensor") -> "Batch":
        """Inputs as users and plugins hold them."""
        return inputs if isinstance(inputs, Batch) else cls(inputs)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Batch":
        return self.holding(self.values[rows])

    def holding(self, values: Tensor) -> "Batch":
        """A batch of the same form with other values."""
        return replace(self, values=values)

    def real_values(self) -> Tensor:
        """The values, for a measure that blends or differentiates them."""
        if not self.values.is_floating_point():
            raise NotApplicable("the inputs are whole numbers, such as tokens, which have no blend or gradient")
        return self.values

    def feed(self, model: Callable[..., Any]) -> Any:
        """The model's output. It gets a copy, since some models change their input in place."""
        return model(self.values.clone())
