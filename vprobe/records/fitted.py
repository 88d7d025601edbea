"""What the benchmark found that stand-ins can give. `python -m reports.standins.run fit` writes fitted.json."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

FILE = Path(__file__).with_suffix(".json")


@dataclass(frozen=True)
class Finding:
    """What holds for one kind of data.

    Attributes:
        gives: The most that stand-ins give. An "order" is one among the epochs of a single run.
        margin: Half the width of the 90% interval, in units of the estimate's `scale`.
        favours_architectures: Whether a choice between tied networks of different architectures loses too much.
        fewest_voters: So many models' vote on unlabelled inputs chooses well. It is 0 where none does.
        vote_error: The most accuracy that such a vote lost.
        class_worth: The most real examples that one class's stand-ins are worth, for its recall or its precision.
    """

    gives: Literal["estimate", "recommendation", "order", "nothing"] = "nothing"
    margin: float = 0.0
    favours_architectures: bool = False
    fewest_voters: int = 0
    vote_error: float = 0.0
    class_worth: int = 0


@dataclass(frozen=True)
class ShiftMargins:
    """Margins of accuracy, for inputs that seem like the training set and for those that differ from it."""

    alike: float = 0.0
    different: float = 0.0

    def where(self, differs: bool | None) -> float:
        """The margin that applies. Inputs that are too few to compare get the wider one."""
        return self.alike if differs is False else self.different


@dataclass(frozen=True)
class Fitted:
    """The constants of the estimate, and a finding for each kind of data.

    Attributes:
        bias_share: The share of the pilots' bias that is taken off.
        reach: The furthest that an estimate may lie above the best pilot's real accuracy.
        unlabelled: What an estimate on unlabelled inputs may be off by, beside the errors of its evidence.
        unlabelled_leads: What the difference between two models' estimates on them may be off by.
    """

    bias_share: float
    reach: float
    findings: dict[str, Finding]
    unlabelled: ShiftMargins = ShiftMargins()
    unlabelled_leads: ShiftMargins = ShiftMargins()

    def on(self, kind: str | None) -> Finding:
        """The finding for a kind of data. One that the benchmark lacks gets nothing."""
        return self.findings.get(kind or "", Finding())


@cache
def fitted() -> Fitted:
    """The fit that comes with vprobe."""
    return TypeAdapter(Fitted).validate_json(FILE.read_bytes())
