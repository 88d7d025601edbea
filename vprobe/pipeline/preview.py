"""A look at the stand-ins that a training set gets, before any model faces them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from vprobe.data.objects import as_data
from vprobe.data.preprocess import Preprocess
from vprobe.data.reader import DataReader
from vprobe.data.showing import as_line, is_picture
from vprobe.data.split import ArraySource, Split
from vprobe.errors import InputError
from vprobe.measures.registry import requested
from vprobe.models.feeding import in_models_form
from vprobe.pipeline.pictures import save_images
from vprobe.pipeline.stand_ins import own_stand_ins, with_stand_ins
from vprobe.plans.stating import Flags, plan_of_flags
from vprobe.records.check import Check
from vprobe.runtime.randomness import generator_for
from vprobe.standins.choice import chooser_for
from vprobe.standins.distinguishing import MOST_DISTINGUISHABLE, Trials
from vprobe.standins.making import StandIns
from vprobe.standins.neutral import LARGEST_SIDE, MOST_EXAMPLES
from vprobe.text_table import Table

LINES, ROWS_OF_PICTURES, PICTURES_IN_A_ROW = 6, 3, 8


@dataclass(repr=False)
class Preview:
    """`name` is the recipe that `gap_score` would use, and `check` its self-check.

    `trials` has the scores of each generator that applies, and `checks` the self-check of each recipe that was tried.
    """

    name: str
    trials: dict[str, dict[str, float]]
    notes: list[str]
    made: StandIns
    class_names: tuple[str, ...]
    check: Check
    checks: dict[str, Check]

    @property
    def has_images(self) -> bool:
        """Whether there is anything to draw."""
        return is_picture(self.made.split)

    def tables(self) -> list[Table]:
        """How the generators did, and unless the inputs are images, a few of them."""
        rows = [
            [
                name,
                *(f"{score:.2f}" for score in trial.values()),
                "chosen" if name == self.name.partition("+")[0] else "",
            ]
            for name, trial in self.trials.items()
        ]
        tables = [Table("", ["generator", "distinguishability", "traceability", ""], rows, self.notes)] if rows else []
        checked = [
            [
                name,
                f"{check.tau or 0:z.2f}",
                f"{100 * (check.accuracy_error or 0):.1f}",
                "chosen" if name == self.name else "",
            ]
            for name, check in self.checks.items()
            if check.pilots
        ]
        tables.append(Table("", ["recipe", "τ on pilots", "points off", ""], checked, [str(self.check)]))
        return tables if self.has_images else [*tables, Table("", ["class", "", "input"], self._lines())]

    def save(self, path: str | Path) -> None:
        """Draw stand-ins below their sources, to a .png or .pdf file."""
        if not self.has_images:
            raise InputError("the inputs are not images, so there is no picture of them. Read the lines instead.")
        images, titles = [], []
        positions = self._shown(ROWS_OF_PICTURES * PICTURES_IN_A_ROW)
        for row in positions.split(PICTURES_IN_A_ROW):
            for role, split in self._sides().items():
                images.append(split.read(row).values)
                titles += [f"{role}\n{name}" for name in self._classes(row)]
        save_images(torch.cat(images), titles, Path(path), min(len(positions), PICTURES_IN_A_ROW))

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.tables()))

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self.tables())

    def _shown(self, count: int) -> torch.Tensor:
        return torch.randperm(len(self.made.split), generator=generator_for("preview"))[:count]

    def _sides(self) -> dict[str, Split]:
        sources = {} if self.made.sources is None else {"source": self.made.sources}
        return sources | {"stand-in": self.made.split}

    def _classes(self, positions: torch.Tensor) -> list[str]:
        labels = self.made.split.labels[positions].tolist()
        return [self.class_names[label] if self.class_names else str(label) for label in labels]

    def _lines(self) -> list[list[str]]:
        positions = self._shown(LINES)
        return [
            [name, role, as_line(split, position)]
            for name, position in zip(self._classes(positions), positions[:, None], strict=True)
            for role, split in self._sides().items()
        ]


class _TakesEveryField(torch.nn.Module):
    def forward(self, *parts: Any, **named_parts: Any) -> None:
        """Only its signature is read."""


def stand_ins(train: Any, using: Any = None, seed: int = 0, *, flags: Flags | None = None) -> Preview:
    """Make the stand-ins for a training set, to look at.

    Args:
        train: The training data, in any form that `measure` takes, or a name or a path as `--data` takes.
        using: A generator's name, a function from (inputs, labels) to new inputs, or a ready-made set.
        seed: The seed that `measure` would be given.
        flags: For a name or a path, what else is known of the data, as for `resolve`.

    Returns:
        The generator's `name`, each one's `trials`, and the stand-ins as `made`. `save(path)` draws images.
    """
    with_stand_ins({}, requested("gap_score"), using)
    reader = DataReader()
    plan = plan_of_flags(train if isinstance(train, str | Path) else None, flags)
    data = plan.training_data(reader) if plan.data else as_data(train, None)
    if data.train.source.raw_images:
        size = None if isinstance(data.train.source, ArraySource) else LARGEST_SIDE
        data = data.prepared(Preprocess(size=size, channels=data.train.channels()))
    data = in_models_form(data, _TakesEveryField())
    own = own_stand_ins(using, data, plan, reader)
    chooser = chooser_for(data.train)
    if isinstance(own, StandIns):
        own = replace(own, split=own.split.prepared(chooser.maker.sample.preprocess))
    chosen = chooser.chosen(own or using or "auto", MOST_EXAMPLES, seed)
    preview = Preview(chosen.made.name, {}, [], chosen.made, data.class_names, chosen.checks["accuracy"], {})
    if own is not None:
        return replace(preview, checks={preview.name: preview.check})
    trials = chooser.trials
    scores = {
        name: {"distinguishability": trials.distinguishability(name), "traceability": trials.traceability(name)}
        for name in trials.names
    }
    checks = {recipe: by_metric["accuracy"] for recipe, by_metric in chooser.checked.items()}
    return replace(preview, trials=scores, notes=_notes(trials), checks=checks)


def _notes(trials: Trials) -> list[str]:
    notes = [
        "distinguishability: how often a fresh probe tells a stand-in from a real input. 0.5 is guessing.",
        "traceability: how often a stand-in's nearest training example is its source.",
    ]
    if trials.kind == "text":
        return [
            *notes,
            "Text gets reframe, unless only mix passes the self-check. Any made-up sentence is easy to tell.",
        ]
    if trials.kind == "rows":
        return [*notes, "Rows get swap, unless only near passes the self-check."]
    notes.append(f"The choice is the first with distinguishability under {MOST_DISTINGUISHABLE}, or else the lowest.")
    if trials.kind == "images" and not trials.is_symmetric():
        notes.append("A probe can tell mirrored images here, which rules out mirrored-band.")
    return notes
