"""How to run models, and what to measure. What to measure it on is a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from vprobe.data.examples import QUICK_EXAMPLES, Examples
from vprobe.data.named import NAMED
from vprobe.data.reader import DataReader
from vprobe.data.unlabelled import read_unlabelled
from vprobe.errors import UsageError, validated
from vprobe.groups.grouping import Grouping, grouping_of
from vprobe.groups.stated import column_named
from vprobe.inputs.base import Inputs
from vprobe.measures.registry import OWN_STAND_INS, Measure, Settings, requested
from vprobe.pipeline.shelf import Shelf
from vprobe.pipeline.stand_ins import check_stand_ins, is_own, stand_ins_named
from vprobe.plans.loading import Loaded
from vprobe.records import upgrade
from vprobe.records.assessment import CROSS_VALIDATION, STAND_INS, TIME_LIMIT, VALIDATION, Source
from vprobe.records.estimate import Estimate
from vprobe.records.record import HeadFit, Record
from vprobe.runtime.devices import choose_device
from vprobe.runtime.progress import stage
from vprobe.standins.fitting import HELD_OUT, StandInFitter
from vprobe.standins.making import StandIns
from vprobe.standins.sampling import MOST_STAND_INS
from vprobe.training.heads import NewHead

if TYPE_CHECKING:
    from vprobe.asking.questions import Questions


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of any call that runs models, with the data, the groups and the stand-ins that its models share."""

    stand_ins: Any = None
    validation: Any = None
    unlabelled: Any = None
    groups: Any = None
    evidence: Source | None = None
    time_limit: float = TIME_LIMIT
    quick: bool = False
    seed: int = 0
    device: str | torch.device | None = None
    batch_size: int | None = None
    reader: DataReader = field(default_factory=DataReader, compare=False)
    shelf: Shelf = field(default_factory=Shelf, compare=False)

    def __post_init__(self) -> None:
        validated("batch_size", self.batch_size, int | None, gt=0)
        validated("time_limit", self.time_limit, float, gt=0)
        validated("evidence", self.evidence, Source | None)
        check_stand_ins(self.stand_ins)
        if self.evidence == VALIDATION and self.validation is None and not self._holds_out:
            raise UsageError("--evidence validation needs labelled examples. Give them with --validation.")
        if self.evidence == CROSS_VALIDATION and self.stand_ins is not None:
            raise UsageError("cross-validation uses no stand-ins. Leave out --stand-ins or --evidence.")
        if (column := column_named(self.groups)) != self.reader.groups:
            object.__setattr__(self, "reader", DataReader(groups=column))

    @property
    def chosen_device(self) -> torch.device:
        """The device to compute on in this process."""
        return choose_device(self.device)

    @property
    def source(self) -> Source | None:
        """The source of evidence for all models, or None where each gets the best that it can have."""
        if self.evidence:
            return self.evidence
        if self.validation is not None or self._holds_out:
            return VALIDATION
        return None if self.stand_ins is None else STAND_INS

    @cached_property
    def questions(self) -> "Questions | None":
        """The answered questions of `ask`, where those are the evidence. They are about any `unlabelled` inputs."""
        if self.validation is None or self.source != VALIDATION:
            return None
        from vprobe.asking.questions import questions_in  # It imports pandas, which other evidence does without.

        return questions_in(self.validation, self.unlabelled)

    @property
    def _holds_out(self) -> bool:
        return isinstance(self.stand_ins, str) and self.stand_ins == HELD_OUT

    def most_examples(self, train: Examples) -> int:
        """How many training examples a result may be taken from."""
        return len(train.quick_sample() if self.quick else train)

    def grouping_for(self, loaded: Loaded) -> Grouping:
        """A model's training set with its groups, which are found once for all models that share it."""
        assert loaded.model is not None
        find = partial(
            grouping_of, loaded.data.train, loaded.model.preparation, self.groups, loaded.unused_columns, self.seed
        )
        return self.shelf.get("groups", (loaded.data_key, self.seed), find)

    def unlabelled_for(self, loaded: Loaded, given: Any) -> Inputs:
        """The call's unlabelled inputs, which are read once for all models that take them in one form."""
        data = loaded.data
        with stage("reading the unlabelled data"):
            key = data.name, data.train.inputs.form, data.train.inputs.columns
            return self.shelf.get("unlabelled", key, partial(read_unlabelled, given, data, loaded.plan.data_dir))

    def stand_ins_for(self, loaded: Loaded, most: int | None = None) -> StandIns:
        """The stand-ins of a model's training set, which are made once for all models that share it."""
        count = most or (QUICK_EXAMPLES if self.quick else MOST_STAND_INS)

        def fit() -> StandIns:
            using = stand_ins_named(self.stand_ins, loaded.data, loaded.plan, self.reader)
            grouping = self.grouping_for(loaded)
            pool, size = grouping.pool, self.most_examples(loaded.data.train)
            pool = pool.part(torch.arange(size)) if size < len(pool) else pool
            made = StandInFitter(pool, self.seed).fit(using, count)
            return replace(made, notes=(*grouping.notes, *made.notes))

        kind = OWN_STAND_INS if is_own(self.stand_ins) else self.stand_ins or "auto"
        return self.shelf.get("stand-ins", (loaded.data_key, kind, count, self.quick, self.seed), fit)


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
