"""Models in the order of their expected test performance, in words, tables and files."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vprobe.errors import InputError, listed
from vprobe.files import check_suffix, write_atomically
from vprobe.notes import MEASURED_WRONGLY, Note, warn
from vprobe.records.check import Check
from vprobe.records.estimate import METRIC_NAMES, ON_STAND_INS, Estimate
from vprobe.report.markup import csv_text
from vprobe.report.summary import Summary
from vprobe.stats.ranking import LEADERS, MOST_ALL_TIED
from vprobe.text_table import Table

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".html", ".md", ".csv", ".json")
MOST_RUNS_SHOWN = 4


@dataclass(repr=False)
class Ranked:
    """One model's entry in a ranking. `rank --json` prints its attributes.

    Attributes:
        rank: Its place, from 1.
        checkpoint: Its file, or its key in the dict of models.
        name: Its `checkpoint`, or for a zoo's run, the settings that set it apart.
        stand_in_accuracy: Its accuracy on stand-ins. One that stopped early in a race has the winner's, less its own
            deficit on the stand-ins that both saw.
        stand_in_balanced_accuracy: Its mean recall over the classes on stand-ins.
        stand_in_macro_f1: Its mean F1 over the classes on stand-ins.
        stand_ins_seen: The number of stand-ins that it answered.
        unlabelled_accuracy: Its estimated accuracy on the unlabelled inputs, if any were given.
        metric: The metric that the order is by.
        tied_with: The ranks that it cannot be told from.
        recommended: True only for the first, if `self_check` has passed and all models faced the same data.
        self_check: How well the stand-ins ordered small models whose real scores are known.
        notes: Doubts about its numbers.
        train_accuracy: Its training accuracy, from its record. A race takes none.
        fits: Whether its training accuracy is near the best.
        measure: The name of the record's measure that the order is by.
        value: That measure's value.
        stderr: The sampling error of that value, or in a race, of its score on stand-ins.
        run: The training run, where several of the checkpoints are from one.
        progress: How far the run had come when it was saved.
        unit: Whether `progress` counts epochs or steps.
    """

    rank: int
    checkpoint: str
    name: str = ""
    stand_in_accuracy: float | None = None
    stand_in_balanced_accuracy: float | None = None
    stand_in_macro_f1: float | None = None
    stand_ins_seen: int | None = None
    unlabelled_accuracy: float | None = None
    metric: str = "accuracy"
    tied_with: list[int] = field(default_factory=list)
    recommended: bool = False
    self_check: Check | None = None
    notes: list[Note] = field(default_factory=list)
    train_accuracy: float | None = None
    fits: bool = True
    measure: str | None = None
    value: float | None = None
    stderr: float | None = None
    run: str | None = None
    progress: float | None = None
    unit: str | None = None

    @property
    def is_measured_wrongly(self) -> bool:
        """Whether a note says that the model's numbers are probably not its real ones."""
        return any(note.code in MEASURED_WRONGLY for note in self.notes)

    @property
    def score(self) -> float | None:
        """The model's score on stand-ins, in the metric that the order is by."""
        return getattr(self, ON_STAND_INS[self.metric])

    def cells(self, metrics: Sequence[str] = ("accuracy",)) -> dict[str, str]:
        """The model's numbers as text, by heading."""
        mark = " *" if not self.fits and self.stand_in_accuracy is None else ""
        scores = {METRIC_NAMES[metric]: getattr(self, ON_STAND_INS[metric]) for metric in metrics}
        cells = {f"stand-in {name}": f"{score:.4f}" for name, score in scores.items() if score is not None}
        if self.unlabelled_accuracy is not None:
            cells = {"unlabelled accuracy": f"{self.unlabelled_accuracy:.4f}"} | cells
        if self.measure is None:
            return cells | {"stand-ins seen": f"{self.stand_ins_seen:,}"}
        cells["train accuracy"] = "n/a" if self.train_accuracy is None else f"{self.train_accuracy:.4f}{mark}"
        return cells | {self.measure: " ".join(Estimate(self.value, self.stderr).cells())}

    def __repr__(self) -> str:
        numbers = ", ".join(f"{heading} {cell}" for heading, cell in self.cells([self.metric]).items())
        return f"{self.rank}. {self.name}: {numbers}"


class Ranking(list[Ranked]):
    """The result of `rank`, the best first.

    Attributes:
        metrics: The metrics that its table shows, the one that it is ordered by first.
        left_over: The number of real examples that none of the models was trained on, and that were not used.
        has_one_training_set: Whether all models were measured on the same examples and columns.
        cautions: Doubts about the order as a whole, which were also issued as warnings.
    """

    metrics: tuple[str, ...] = ("accuracy",)
    left_over = 0
    has_one_training_set = True
    cautions: Sequence[str] = ()

    @property
    def check(self) -> Check | None:
        """The self-check of the stand-ins, in the metric. None for a measure without stand-ins, or an old record."""
        return self[0].self_check

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with a row for each checkpoint."""
        import pandas as pd

        return pd.DataFrame(self.to_dicts()).set_index("rank")

    def to_dicts(self) -> list[dict[str, Any]]:
        """The entries as `--json` prints them."""
        return list(map(asdict, self))

    def save(self, path: str | Path) -> None:
        """Write the ranking. A page needs no other file.

        Args:
            path: A name that ends in .html, .md, .csv or .json.
        """
        writers = {".html": self.summary().page, ".md": self.summary().markdown, ".csv": self._csv, ".json": self._json}
        write_atomically(Path(path), writers[check_suffix(Path(path), SUFFIXES)]())

    def warn_unless_checked(self) -> None:
        """Issue a warning if the self-check has failed."""
        if self.check is not None and not self.check.passed:
            warn("self_check_failed", str(self.check))

    def runs(self) -> dict[str, list[Ranked]]:
        """The checkpoints of each run in the order of training, the run of the best one first."""
        runs: dict[str, list[Ranked]] = {entry.run: [] for entry in self if entry.run is not None}
        for entry in sorted(self, key=lambda entry: entry.progress or 0):
            runs.get(str(entry.run), []).append(entry)
        return runs

    def plot(self, path: str | Path) -> None:
        """Draw the runs along their epochs, to a .png or .pdf file."""
        from vprobe.report import plots

        runs = self.runs()
        if not runs:
            raise InputError("no two checkpoints are of one run, so there is no plot. Save `epoch` beside the weights.")
        plots.save(plots.along_runs(runs), Path(path))

    def tables(self) -> list[Table]:
        """The table of the order, and then one for each leading run along its epochs."""
        rows = [[str(each.rank), each.name, *each.cells(self.metrics).values(), _tied_ranks(each)] for each in self]
        order = Table("The best first", ["rank", "checkpoint", *self[0].cells(self.metrics), "cannot tell apart"], rows)
        _add_notes(order, self)
        if any(not entry.fits and entry.stand_in_accuracy is None for entry in self):
            order.notes.append("* Well below the best training accuracy, so ranked after those that fit better.")
        if self[0].measure is None and len({entry.stand_ins_seen for entry in self}) > 1:
            order.notes.append("Clear losers stop early. Each has the leader's score, less its deficit up to there.")
        if len(self) > MOST_ALL_TIED:
            order.notes.append(f"Among so many checkpoints, only ties with the first {LEADERS} are judged.")
        runs = self.runs()
        tables = [order, *(_run_table(name, runs[name], self.metrics) for name in list(runs)[:MOST_RUNS_SHOWN])]
        if len(runs) > MOST_RUNS_SHOWN:
            tables[-1].notes.append(f"{len(runs) - MOST_RUNS_SHOWN} more runs rank lower.")
        return tables

    def why_none_is_recommended(self) -> str | None:
        """The reason why the first model is not recommended, or None if it is."""
        if self.check is None:
            return "these values have no self-check"
        if not self.check.passed:
            return "the self-check failed"
        if not self.has_one_training_set:
            return "they were measured on different training data or columns. Rank together those that share a data set"
        return "each seems to be run wrongly" if self[0].is_measured_wrongly else None

    def verdict(self) -> str:
        """Say which model to keep, with its ties and the self-check."""
        best = self[0]
        if cause := self.why_none_is_recommended():
            return f"No model is recommended, since {cause}."
        score = f"{METRIC_NAMES[best.metric]} on stand-ins is {best.score:.1%}"
        if best.unlabelled_accuracy is not None:
            score = f"estimated accuracy on the unlabelled data is {best.unlabelled_accuracy:.1%}"
        tied = [self[rank - 1].name for rank in best.tied_with]
        rest = "those that seem to be run rightly" if self[-1].is_measured_wrongly else "the rest"
        rivals = f", and it cannot be told from {listed(tied, 3)}" if tied else f", clearly ahead of {rest}"
        settings = f" ({best.name})" if best.name != best.checkpoint else ""
        checked = "" if self.check and self.check.is_of_real_examples else " The self-check passed."
        return f"Recommended: {best.checkpoint}{settings}. Its {score}{rivals if len(self) > 1 else ''}.{checked}"

    def closing(self) -> list[str]:
        """Say how far to trust the order, and how to get a better one."""
        lines = ["Ties count sampling error only. The error as a predictor is larger: see docs/trust.md."]
        if self.check is not None:
            lines.append(str(self.check))
        if self.metrics == ("accuracy", "balanced_accuracy") and self[0].unlabelled_accuracy is None:
            lines.append("The classes differ in size. To count each alike, give --metric balanced_accuracy.")
        if self.left_over:
            lines.append(
                f"{self.left_over:,} real examples were not trained on, so they are a validation set. "
                "To use them, give --stand-ins held-out."
            )
        return lines

    def summary(self) -> Summary:
        """The verdict above the tables."""
        return Summary("Which model should be kept?", [self.verdict()], self.cautions, self.tables(), self.closing())

    def _json(self) -> str:
        return json.dumps(self.to_dicts(), indent=1) + "\n"

    def _csv(self) -> str:
        rows = self.to_dicts()
        for row, entry in zip(rows, self, strict=True):
            row["tied_with"] = " ".join(map(str, entry.tied_with))
            row["self_check"] = entry.self_check and ("passed" if entry.self_check.passed else "failed")
            row["notes"] = "; ".join([*map(str, entry.notes), *self.cautions])
        return csv_text([list(rows[0]), *(list(row.values()) for row in rows)])

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().fragment()


def _add_notes(order: Table, ranking: Ranking) -> None:
    """Give each row the numbers of its notes, and put their texts below the table."""
    texts = dict.fromkeys(note.text for entry in ranking for note in entry.notes)
    numbers = {text: f"[{number}]" for number, text in enumerate(texts, 1)}
    if numbers:
        order.header.append("notes")
        for row, entry in zip(order.rows, ranking, strict=True):
            marks = [numbers[note.text] for note in entry.notes]
            row.append(" ".join([*marks, "not recommended"] if entry.is_measured_wrongly else marks))
    order.notes += [f"{number} {text}." for text, number in numbers.items()]


def _tied_ranks(entry: Ranked) -> str:
    """An entry's rank and those tied with it, in stretches such as "1 to 3, 5"."""
    ranks = sorted([*entry.tied_with, entry.rank]) if entry.tied_with else []
    stretches = [[rank for _, rank in part] for _, part in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    return listed(f"{part[0]} to {part[-1]}" if len(part) > 1 else part[0] for part in stretches)


def _run_table(name: str, run: list[Ranked], metrics: Sequence[str]) -> Table:
    best = min(run, key=lambda entry: entry.rank)
    verdicts = dict.fromkeys(best.tied_with, "tied with the best") | {best.rank: "best"}
    if best.self_check and not best.self_check.passed:
        verdicts = {}
    rows = [[f"{e.progress:g}", *e.cells(metrics).values(), str(e.rank), verdicts.get(e.rank, "")] for e in run]
    return Table(f"Along the run {name}", [str(best.unit), *best.cells(metrics), "rank", ""], rows)
