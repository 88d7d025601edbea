"""The parts of what `assess` finds of one model."""

from dataclasses import dataclass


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

    def __repr__(self) -> str:
        return f"{self.value:.1%} (90% interval: {self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True, repr=False)
class OnUnlabelled:
    """A model's estimated accuracy on unlabelled inputs, and how these differ from the training set.

    Attributes:
        value: The model's accuracy on them, as a fraction.
        examples: How many of them were used.
        differs: Whether they differ from the training set. None where they are too few to say.
        distinguishability: How often a fresh probe tells them from training examples. 0.5 is guessing.
        moved_shares: The share of each of the model's classes in them, where these have plainly moved.
    """

    value: float
    examples: int
    differs: bool | None
    distinguishability: float
    moved_shares: list[float] | None = None

    def __repr__(self) -> str:
        return f"about {self.value:.1%} on {self.examples:,} unlabelled inputs"


@dataclass(frozen=True, repr=False)
class ClassResult:
    """A model's estimated recall and confusions for one class.

    Attributes:
        name: The class.
        examples: Its number of training examples.
        recall: The share of it that the model gets right. None where it has no stand-ins.
        confusions: The classes that it is most often taken for, each with that share of it.
    """

    name: str
    examples: int
    recall: float | None
    confusions: dict[str, float]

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
        content: Its sentence, the start of its row, or its image's file.
        picture: An image as a PNG file, in base 64.
    """

    row: int
    label: str
    preferred: str
    doubt: float
    content: str
    picture: str | None = None

    def __repr__(self) -> str:
        return f"example {self.row}: labelled {self.label}, looks like {self.preferred}"
