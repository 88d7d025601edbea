"""What a grid measures of each checkpoint. Only this file of the zoo calls vprobe's pipeline."""

from dataclasses import dataclass, field
from pathlib import Path

from vprobe.measures.registry import Measure, Settings, requested
from vprobe.pipeline.on_disk import OnDisk
from vprobe.pipeline.request import Request
from vprobe.pipeline.store import Store
from vprobe.records.record import Record
from vprobe.training.heads import NewHead


@dataclass(frozen=True)
class Wanted:
    """A grid's keys of the same names."""

    measures: str | list[str] | None = None
    settings: Settings = field(default_factory=dict)
    heads: dict[str, NewHead] = field(default_factory=dict)
    quick: bool = False

    @property
    def chosen(self) -> list[Measure]:
        """The measures to take."""
        return requested(self.measures, self.settings)

    def missing_from(self, records: list[Record], data_dir: str | None) -> list[str]:
        """The measures and heads that none of these records has."""
        return Request(**vars(self), data_dir=data_dir).missing_from(records)

    def measure(self, checkpoint: Path, store: Store, data_dir: str | None, device: str | None) -> list[str]:
        """Add to the store what it lacks of the checkpoint. Returns a line for each measure that raised an error."""
        request = Request(**vars(self), data_dir=data_dir, device=device)
        return request.failures_in(OnDisk(str(checkpoint), request).run(store))
