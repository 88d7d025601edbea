"""The parts of what `assess` finds of one model."""

import math
from dataclasses import dataclass
from typing import Final, Literal

# Where a model's answers on labelled examples come from, the best source first.
Source = Literal["validation", "cross-validation", "stand-ins"]
VALIDATION: Final = "validation"
CROSS_VALIDATION: Final = "cross-validation"
STAND_INS: Final = "stand-ins"
VOTE: Final = "vote"
# The seconds that cross-validation may take for each model, by default.
TIME_LIMIT = 300.0
# The truth lies beyond each end of an interval this often.
TAIL = 0.05


@dataclass(frozen=True, repr=False)
class Interval:
    """An estimate, and the range that holds the truth nine times in ten.

    Attributes:
        value: The estimate, as a fraction.
        low: The range's lower end.
        high: Its upper end.
    """

    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        """Half of the range's width."""
        return (self.high - self.low) / 2

    def cells(self) -> tuple[str, str]:
        """The estimate and the range as text. They have a decimal only where the range is under two points wide."""
        decimals = int(self.margin < 0.01 or 0.995 <= self.value < 1)
        steps = 10 ** (2 + decimals)
        low, high = math.floor(round(self.low * steps, 6)) / steps, math.ceil(round(self.high * steps, 6)) / steps
        return f"{self.value:.{decimals}%}", f"{low:.{decimals}%} to {high:.{decimals}%}"

    def text(self) -> str:
        """The estimate with its range, as part of a sentence."""
        return "{} (90% interval: {})".format(*self.cells())

    def __repr__(self) -> str:
        return self.text()


@dataclass(frozen=True, repr=False)
class Asked:
    """The labels that `ask` asked for, as evidence of one model's accuracy on all of the unlabelled inputs.

    Attributes:
        labels: The number of questions that were answered.
        inputs: The number of unlabelled inputs.
        worth: About how many random labels would give an equally precise estimate.
        skipped: The share of the inputs whose question was passed over, though a later one was answered.
    """

    labels: int
    inputs: int
    worth: float
    skipped: float

    def __repr__(self) -> str:
        return f"{self.labels:,} asked labels, which are worth about {self.worth:,.0f} random ones"


@dataclass(frozen=True, repr=False)
class OnUnlabelled(Interval):
    """A model's estimated accuracy on unlabelled inputs, and how these differ from the training set.

    Attributes:
        value: The model's accuracy on them, as a fraction.
        low: The lower end of its 90% interval.
        high: The upper end.
        examples: How many of them were used.
        differs: Whether they differ from the training set. None where they are too few to say, or after `ask`.
        distinguishability: How often a small classifier tells them from training examples. 0.5 is guessing.
        moved_shares: The share of each of the model's classes in them, where these have plainly moved.
        if_shares_moved: A second estimate, where vprobe cannot tell whether the classes' shares have changed. It holds
            if they have, and `value` holds if they have not.
    """

    examples: int
    differs: bool | None = None
    distinguishability: float = 0.5
    moved_shares: list[float] | None = None
    if_shares_moved: float | None = None

    def __repr__(self) -> str:
        return f"{self.text()} on {self.examples:,} unlabelled inputs"


@dataclass(frozen=True, repr=False)
class ClassResult:
    """How well a model does on one class.

    Attributes:
        name: The class.
        examples: The number of its training examples.
        recall: The share of the class's examples that the model gets right. None where the evidence has none of them.
        confusions: The classes that it is most often mistaken for, each with that share of its examples.
        precision: The share of the model's predictions of this class that are right. None where it made none.
        recall_interval: The low and the high end of the recall's 90% interval. None where the accuracy has none.
        precision_interval: The same for the precision.
    """

    name: str
    examples: int
    recall: float | None
    confusions: dict[str, float]
    precision: float | None = None
    recall_interval: tuple[float, float] | None = None
    precision_interval: tuple[float, float] | None = None

    def __repr__(self) -> str:
        return f"class {self.name}: recall {'unknown' if self.recall is None else format(self.recall, '.0%')}"


@dataclass(frozen=True, repr=False)
class DisputedExample:
    """A training example whose label may be wrong.

    Attributes:
        row: Its place in the training data, counting from 0.
        label: The class that it is given.
        preferred: The class that it seems to have.
        doubt: Its entry of `label_doubt`.
        label_probability: The probability of the given label: the geometric mean over the models that judged it.
        strength: "strong" where that probability is under 1%, "moderate" under 10%, and otherwise "weak".
        content: Its sentence, the start of its row, or the name of its image's file.
        picture: An image as a PNG file, in base 64.
    """

    row: int
    label: str
    preferred: str
    doubt: float
    label_probability: float
    strength: str
    content: str
    picture: str | None = None

    def __repr__(self) -> str:
        return f"example {self.row}: labelled {self.label}, looks like {self.preferred}"


@dataclass(frozen=True)
class ShownStandIn:
    """One of the few stand-ins that a page shows.

    Attributes:
        label: Its class.
        cells: For a row, the text of its first cells, by their columns' names.
        picture: An image as a PNG file, in base 64. It may hold parts of training images.
        coarse_picture: The same with too few pixels to show their details.
    """

    label: str
    cells: dict[str, str]
    picture: str | None = None
    coarse_picture: str | None = None
