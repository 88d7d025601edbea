"""What to measure, how, and where to keep it. What to measure it on is a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vprobe.data.named import NAMED
from vprobe.data.reader import DataReader
from vprobe.errors import validated
from vprobe.measures.registry import Measure, Settings, requested
from vprobe.records.estimate import Estimate
from vprobe.records.record import HeadFit, Record
from vprobe.training.heads import NewHead


@dataclass(frozen=True)
class MeasureOptions:
    """They can be pickled, to be sent to a worker. `hparams` are added to each record."""

    measures: str | list[str] | None = None
    settings: Settings = field(default_factory=dict)
    heads: dict[str, NewHead] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    stand_ins: Any = None
    hparams: dict[str, Any] = field(default_factory=dict)
    scores: bool = False
    quick: bool = False
    sample: int | None = None
    seed: int = 0
    device: str | None = None
    batch_size: int | None = None
    out: Path = Path("results")
    reader: DataReader = field(default_factory=DataReader, compare=False)

    def __post_init__(self) -> None:
        for name in ("batch_size", "sample"):
            validated(name, getattr(self, name), int | None, gt=0)

    @property
    def chosen(self) -> list[Measure]:
        """The measures to take."""
        return requested(self.measures, self.settings)

    def stored_estimate(self, measure: Measure, records: Sequence[Record]) -> Estimate | None:
        """The first estimate in these records that was taken as these options ask."""
        given = self.settings.get(measure.name, {})
        estimates = (record.measures.get(measure.name) for record in records)
        return next((found for found in estimates if measure.is_answered_by(found, given, self.quick)), None)

    def stored_head(self, name: str, records: Sequence[Record]) -> HeadFit | None:
        """Likewise for a new head. One stored without its settings is taken by its name."""
        fits = (record.heads[name] for record in records if name in record.heads)
        return next((fit for fit in fits if fit.settings in (None, self.head_settings(name))), None)

    def head_settings(self, name: str) -> dict[str, Any]:
        """What is stored with a new head. Labels from a user's file are known by their content."""
        head = self.heads[name]
        if head.data is None or head.data in NAMED:
            return head.settings()
        return head.settings() | {"fingerprint": self.reader.read(head.data).fingerprint}

    def missing_from(self, records: Sequence[Record]) -> list[str]:
        """The measures and heads that none of these records has."""
        measures = [measure.name for measure in self.chosen if self.stored_estimate(measure, records) is None]
        return measures + [f"head {name}" for name in self.heads if self.stored_head(name, records) is None]

    def failures_in(self, record: Record) -> list[str]:
        """A line for each wanted measure that raised an error."""
        estimates = {measure.name: record.measures[measure.name] for measure in self.chosen}
        return [f"{name} failed: {found.reason}" for name, found in estimates.items() if found.status == "failed"]
