"""A look at the stand-ins that a training set gets, before any model faces them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from vprobe.data.examples import Examples
from vprobe.data.objects import as_data
from vprobe.data.reader import DataReader
from vprobe.errors import InputError, UsageError
from vprobe.groups.grouping import grouping_of
from vprobe.inputs.base import Preparation
from vprobe.inputs.images import LARGEST_STAND_IN_SIDE
from vprobe.inputs.preprocess import Preprocess
from vprobe.pipeline.stand_ins import check_stand_ins, is_own, stand_ins_named
from vprobe.plans.stating import Flags, plan_of_flags
from vprobe.records.check import Check
from vprobe.report.plots import save_images
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.randomness import generator_for
from vprobe.standins.fitting import StandInFitter
from vprobe.standins.making import StandIns, generators_in
from vprobe.standins.sampling import MOST_STAND_INS
from vprobe.text_table import Table

LINES, ROWS_OF_PICTURES, PICTURES_IN_A_ROW = 6, 3, 8
EXPLANATION = (
    "distinguishability: how often a small classifier tells a stand-in from a real input. 0.5 is guessing.",
    "traceability: how often a stand-in's nearest training example is the one that it was made from.",
)


@dataclass(repr=False)
class Preview:
    """The stand-ins of a training set, and how they were chosen.

    Attributes:
        name: The generator that was chosen, with any labelling, such as "swap+hinted".
        made: The stand-ins. `made.examples.inputs.plain()` gives their inputs, and `made.examples.labels` their labels.
        check: Their self-check.
        checks: The self-check of each generator that was tried, by its name.
        trials: For each generator's name, a dict with its "distinguishability" and its "traceability".
    """

    name: str
    made: StandIns
    class_names: tuple[str, ...]
    check: Check
    checks: dict[str, Check]
    trials: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def has_images(self) -> bool:
        """Whether there is anything to draw."""
        return self.made.examples.inputs.picture(0) is not None

    def tables(self) -> list[Table]:
        """How the generators did, and unless the inputs are images, a few of them."""
        used = generators_in(str(self.made.generator))
        tried = [
            [
                name,
                *(f"{score:.2f}" for score in trial.values()),
                "chosen" if name in used else "",
            ]
            for name, trial in self.trials.items()
        ]
        header = ["generator", "distinguishability", "traceability", ""]
        tables = [Table("", header, tried, list(EXPLANATION))] if tried else []
        checked = [
            [name, f"{check.tau or 0:z.2f}", f"{100 * (check.accuracy_error or 0):.1f}", "chosen" * (name == self.name)]
            for name, check in self.checks.items()
        ]
        tables.append(Table("", ["stand-ins", "τ in the self-check", "points off", ""], checked, [str(self.check)]))
        return tables if self.has_images else [*tables, Table("", ["class", "", "input"], self._lines())]

    def save(self, path: str | Path) -> None:
        """Draw stand-ins below their sources, to a .png or .pdf file."""
        if not self.has_images:
            raise InputError(
                "the inputs are not images, so there is no picture of them. Leave out --out to print them."
            )
        images: list[Any] = []
        titles = []
        positions = self._shown(ROWS_OF_PICTURES * PICTURES_IN_A_ROW)
        for row in positions.split(PICTURES_IN_A_ROW):
            for role, examples in self._sides().items():
                images += map(examples.inputs.picture, row.tolist())
                titles += [f"{role}\n{self._class_at(position)}" for position in row.tolist()]
        save_images(images, titles, Path(path), min(len(positions), PICTURES_IN_A_ROW))

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.tables()))

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self.tables())

    def _shown(self, count: int) -> torch.Tensor:
        return torch.randperm(len(self.made), generator=generator_for("preview"))[:count]

    def _sides(self) -> dict[str, Examples]:
        sources = {} if self.made.sources is None else {"source": self.made.sources}
        return sources | {"stand-in": self.made.examples}

    def _class_at(self, position: int) -> str:
        label = int(self.made.examples.labels[position])
        return self.class_names[label] if self.class_names else str(label)

    def _lines(self) -> list[list[str]]:
        return [
            [self._class_at(position), role, examples.inputs.line(position)]
            for position in self._shown(LINES).tolist()
            for role, examples in self._sides().items()
        ]


@plain_torch()
def stand_ins(train: Any, using: Any = None, seed: int = 0, *, flags: Flags | None = None) -> Preview:
    """Make the stand-ins for a training set, to look at.

    Args:
        train: The training data, in any form that `measure` takes, or a name or a path as `--data` takes.
        using: A generator's name, a function from (inputs, labels) to new inputs, or a ready-made set.
        seed: The seed that `measure` would be given.
        flags: For a name or a path, the command line's flags that describe the data, as for `resolve`.

    Returns:
        A `Preview`, which prints as `vprobe stand-ins` does.
    """
    check_stand_ins(using)
    if flags and not isinstance(train, str | Path):
        raise UsageError("flags describe data in files, and this data is in memory. Leave the flags out.")
    reader = DataReader()
    plan = plan_of_flags(train if isinstance(train, str | Path) else None, flags)
    data = plan.training_data(reader) if plan.data else as_data(train)
    unused = data.unused_columns(set(data.roles.inputs if data.roles else ()))
    grouping = grouping_of(data.train, Preparation(Preprocess(size=LARGEST_STAND_IN_SIDE)), None, unused, seed)
    fitter = StandInFitter(grouping.pool, seed)
    made = fitter.fit(stand_ins_named(using, data, plan, reader), MOST_STAND_INS)
    preview = Preview(made.name, made, data.class_names, made.checks["accuracy"], fitter.tried)
    if not is_own(using):
        likeness = fitter.likeness
        for name in fitter.pool.generators:
            preview.trials[name] = {"distinguishability": likeness.distinguishability(name)}
            preview.trials[name]["traceability"] = likeness.traceability(name)
    return preview
