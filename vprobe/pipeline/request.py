"""What a user asks for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vprobe.checkpoints.stated import Given
from vprobe.data.named import NAMED
from vprobe.data.numbering import parse_classes
from vprobe.data.preprocess import parse_decoding, parse_normalization
from vprobe.data.reader import load_once
from vprobe.measures.registry import Measure, Settings, requested
from vprobe.records.estimate import Estimate
from vprobe.records.record import HeadFit, Record
from vprobe.training.heads import NewHead


@dataclass(frozen=True)
class Request:
    """The options of `vprobe measure`. It can be pickled, to be sent to a worker."""

    data: str | None = None
    data_dir: str | None = None
    train_size: int | None = None
    train_indices: Path | None = None
    label: str | None = None
    text: str | None = None
    classes: str | None = None
    tokenizer: str | None = None
    max_tokens: int | None = None
    decode: str | None = None
    hparams: dict[str, Any] = field(default_factory=dict)
    normalize: str | None = None
    input_size: int | None = None
    arch: str | None = None
    model: str | None = None
    model_args: dict[str, Any] | None = None
    head: str | None = None
    weights: str | None = None
    init: str | None = None
    trust_code: bool = False
    measures: str | list[str] | None = None
    settings: Settings = field(default_factory=dict)
    heads: dict[str, NewHead] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    stand_ins: Any = None
    scores: bool = False
    prints_values: bool = False
    quick: bool = False
    seed: int = 0
    device: str | None = None
    out: Path = Path("results")

    @property
    def given(self) -> Given:
        """What it says of the model's inputs and classes."""
        statistics = None if self.normalize is None else parse_normalization(self.normalize)
        decoding = None if self.decode is None else parse_decoding(self.decode)
        return Given(statistics, self.input_size, decoding, parse_classes(self.classes) if self.classes else ())

    @property
    def chosen(self) -> list[Measure]:
        """The measures to take."""
        return requested(self.measures, self.settings)

    def stored_estimate(self, measure: Measure, records: Sequence[Record]) -> Estimate | None:
        """The first estimate in these records that answers this request."""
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
            return asdict(head)
        return asdict(head) | {"fingerprint": load_once(head.data, self.data_dir).fingerprint}

    def missing_from(self, records: Sequence[Record]) -> list[str]:
        """The measures and heads that none of these records has."""
        measures = [measure.name for measure in self.chosen if self.stored_estimate(measure, records) is None]
        return measures + [f"head {name}" for name in self.heads if self.stored_head(name, records) is None]

    def failures_in(self, record: Record) -> list[str]:
        """A line for each wanted measure that raised an error."""
        estimates = {measure.name: record.measures[measure.name] for measure in self.chosen}
        return [f"{name} failed: {found.reason}" for name, found in estimates.items() if found.status == "failed"]
