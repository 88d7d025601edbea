"""How to run models, and what to measure. What to measure it on is a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from vprobe.data.examples import QUICK_EXAMPLES
from vprobe.data.named import NAMED
from vprobe.data.reader import DataReader
from vprobe.errors import validated
from vprobe.measures.registry import Measure, Settings, requested
from vprobe.pipeline.stand_ins import StandInShelf, check_stand_ins
from vprobe.plans.loading import Loaded
from vprobe.records import upgrade
from vprobe.records.estimate import Estimate
from vprobe.records.record import HeadFit, Record
from vprobe.runtime.devices import choose_device
from vprobe.standins.making import StandIns
from vprobe.standins.sampling import MOST_STAND_INS
from vprobe.training.heads import NewHead


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of any call that runs models, with the data and the stand-ins that its models share."""

    stand_ins: Any = None
    quick: bool = False
    seed: int = 0
    device: str | torch.device | None = None
    batch_size: int | None = None
    reader: DataReader = field(default_factory=DataReader, compare=False)
    shelf: StandInShelf = field(default_factory=StandInShelf, compare=False)

    def __post_init__(self) -> None:
        validated("batch_size", self.batch_size, int | None, gt=0)
        check_stand_ins(self.stand_ins)

    @property
    def chosen_device(self) -> torch.device:
        """The device to compute on in this process."""
        return choose_device(self.device)

    def stand_ins_for(self, loaded: Loaded, most: int | None = None) -> StandIns:
        """The stand-ins of a model's training set, which are made once for all models that share it."""
        most = most or (QUICK_EXAMPLES if self.quick else MOST_STAND_INS)
        return self.shelf.get(loaded, self.stand_ins, most, self.quick, self.seed, self.reader)


@dataclass(frozen=True)
class MeasureOptions(RunOptions):
    """What `measure` takes, and where it keeps that. They can be sent to a worker. `hparams` join each record."""

    measures: str | list[str] | None = None
    settings: Settings = field(default_factory=dict)
    heads: dict[str, NewHead] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    hparams: dict[str, Any] = field(default_factory=dict)
    scores: bool = False
    sample: int | None = None
    out: Path = Path("results")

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
        """The first new head of this name that was fitted as these options ask."""
        fits = (record.heads[name] for record in records if name in record.heads)
        return next((fit for fit in fits if upgrade.is_head_of(self.head_settings(name), fit.settings)), None)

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
