"""Models in the order of their expected test performance, in words, tables and files."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vprobe.errors import InputError, listed
from vprobe.files import check_suffix, write_atomically
from vprobe.notes import MEASURED_WRONGLY, Note, warn, why_measured_wrongly
from vprobe.records.assessment import (
    CROSS_VALIDATION,
    STAND_INS,
    VALIDATION,
    VOTE,
    Asked,
    Interval,
    Source,
    evidence_in_words,
)
from vprobe.records.check import Check
from vprobe.records.estimate import METRIC_NAMES, ON_STAND_INS, Estimate
from vprobe.records.fitted import fitted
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
        evidence: What it was judged on: "validation", "cross-validation" or "stand-ins". For models of text with
            unlabelled inputs, it is their "vote".
        accuracy: Its estimated test accuracy, as `assess` gives it. On stand-ins only the first ten models have one,
            and records have none.
        reason: Why `accuracy` is withheld.
        baseline: The accuracy of always guessing the largest class.
        behind: How far it is behind the first, in the score that the order is by.
        stand_in_accuracy: Its accuracy on the evidence, which on stand-ins may be far from its test accuracy. One that
            stopped early in a race has the winner's, less its own deficit on the stand-ins that both saw.
        stand_in_balanced_accuracy: Its mean recall over the classes on the evidence.
        stand_in_macro_f1: Its mean F1 over the classes on the evidence.
        stand_ins_seen: The number of examples or stand-ins that it answered.
        unlabelled_accuracy: Its estimated accuracy on the unlabelled inputs, if any were given.
        metric: The metric that the order is by.
        tied_with: The ranks that it cannot be told from.
        recommended: True only for the first, if `self_check` has passed and nothing casts doubt on the order.
        self_check: How well the stand-ins ordered small models whose real scores are known. Real examples pass.
        notes: Doubts about its numbers.
        train_accuracy: Its training accuracy, from its record. A race takes none.
        fits: Whether its training accuracy is near the best.
        measure: The name of the record's measure that the order is by.
        value: That measure's value.
        stderr: The sampling error of that value, or in a race, of its score on the evidence.
        run: The training run, where several of the checkpoints are from one.
        progress: How far the run had come when it was saved.
        unit: Whether `progress` counts epochs or steps.
        asked: Where the validation set is the questions of `ask`, what they are worth. The `accuracy` is then that
            on all of the unlabelled inputs.
        more_labels: For the first, about how many more asked labels would decide its ties.
    """

    rank: int
    checkpoint: str
    name: str = ""
    evidence: Source | Literal["vote"] | None = None
    accuracy: Interval | None = None
    reason: str | None = None
    baseline: float | None = None
    behind: float | None = None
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
    asked: Asked | None = None
    more_labels: int | None = None

    @property
    def is_measured_wrongly(self) -> bool:
        """Whether a note says that the model's numbers are probably not its real ones."""
        return any(note.code in MEASURED_WRONGLY for note in self.notes)

    @property
    def score(self) -> float | None:
        """The model's score on the evidence, in the metric that the order is by."""
        return getattr(self, ON_STAND_INS[self.metric])

    def cells(self, metrics: Sequence[str] = ("accuracy",)) -> dict[str, str]:
        """The model's numbers as text, by heading."""
        if self.measure is None:
            return self._cells_of_a_race(metrics)
        mark = " *" if not self.fits and self.stand_in_accuracy is None else ""
        scores = {METRIC_NAMES[metric]: getattr(self, ON_STAND_INS[metric]) for metric in metrics}
        cells = {f"stand-in {name}": f"{score:.4f}" for name, score in scores.items() if score is not None}
        cells["train accuracy"] = "n/a" if self.train_accuracy is None else f"{self.train_accuracy:.4f}{mark}"
        return cells | {self.measure: " ".join(Estimate(self.value, self.stderr).cells())}

    def _cells_of_a_race(self, metrics: Sequence[str]) -> dict[str, str]:
        is_known = self.evidence != VOTE and not (self.self_check and self.self_check.obstacle)
        value, interval = self.accuracy.cells() if self.accuracy else ("n/a", "")
        is_apart = self.unlabelled_accuracy is not None and not self.asked
        cells = {"unlabelled accuracy": f"{self.unlabelled_accuracy:.0%}"} if is_apart else {}
        cells |= {"estimated accuracy": value, "90% interval": interval}
        cells |= {
            METRIC_NAMES[name]: f"{getattr(self, ON_STAND_INS[name]):.0%}" if is_known else "n/a"
            for name in metrics
            if name != "accuracy"
        }
        behind = "" if self.behind is None else f"{100 * self.behind:z.1f}"
        return cells | {"points behind": behind, "evidence": f"{self.evidence} ({self.stand_ins_seen:,})"}

    def __repr__(self) -> str:
        numbers = ", ".join(f"{heading} {cell}" for heading, cell in self.cells([self.metric]).items() if cell)
        return f"{self.rank}. {self.name}: {numbers}"


class Ranking(list[Ranked]):
    """The result of `rank`, the best first.

    Attributes:
        metrics: The metrics that its table shows, the one that it is ordered by first.
        left_over: The number of real examples that none of the models was trained on, and that were not used.
        doubt: The first doubt about the order that rules out a recommendation.
        tie_broken_by: The other evidence that helped to order the leaders, where validation could not.
        cautions: Doubts about the order as a whole, which were also issued as warnings.
    """

    metrics: tuple[str, ...] = ("accuracy",)
    left_over = 0
    doubt: str | None = None
    tie_broken_by: str | None = None
    cautions: Sequence[str] = ()

    @property
    def check(self) -> Check | None:
        """The self-check of the stand-ins, in the metric. None for a measure without stand-ins, or an old record."""
        return self[0].self_check

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with a row for each checkpoint."""
        import pandas as pd

        return pd.DataFrame(self._flat_dicts()).set_index("rank")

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
        title = "In no order" if self.check and self.check.obstacle else "The best first"
        order = Table(title, ["rank", "checkpoint", *self[0].cells(self.metrics), "cannot tell apart"], rows)
        _add_notes(order, self)
        if any(not entry.fits and entry.stand_in_accuracy is None for entry in self):
            order.notes.append("* Well below the best training accuracy, so ranked after those that fit better.")
        if self[0].measure is None and len({entry.stand_ins_seen for entry in self if entry.evidence == STAND_INS}) > 1:
            order.notes.append("Some models stop early. Each is as far behind as on the stand-ins that it saw.")
        if self[0].measure is None and any(entry.accuracy is None and entry.reason is None for entry in self):
            order.notes.append(
                "To save time, only the leading models have an estimate. `vprobe assess` gives any other."
            )
        if len(self) > MOST_ALL_TIED:
            order.notes.append(f"Among so many checkpoints, only ties with the first {LEADERS} are judged.")
        runs = self.runs()
        is_trusted = self.check is None or self[0].recommended
        tables = [
            order,
            *(_run_table(name, runs[name], self.metrics, is_trusted) for name in list(runs)[:MOST_RUNS_SHOWN]),
        ]
        if len(runs) > MOST_RUNS_SHOWN:
            tables[-1].notes.append(f"{len(runs) - MOST_RUNS_SHOWN} more runs rank lower.")
        return tables

    def why_none_is_recommended(self) -> str | None:
        """The reason why the first model is not recommended, or None if it is."""
        if self.check is None:
            return "these values have no self-check"
        if not self.check.passed:
            too_few = (
                f"a vote needs {fitted().on('text').fewest_voters} models, and a third of them at most from one run"
            )
            return self.check.obstacle or (too_few if self.check.voters else "the self-check failed")
        return self.doubt or why_measured_wrongly(self[0].notes)

    def verdict(self) -> str:
        """Say which model to keep, how good it is, and which it cannot be told from."""
        best = self[0]
        if cause := self.why_none_is_recommended():
            return f"No model is recommended, since {cause}."
        settings = f" ({best.name})" if best.name != best.checkpoint else ""
        checked = "The self-check passed." if best.evidence == STAND_INS else ""
        sentences = [f"Recommended: {best.checkpoint}{settings}.", _how_good(best), self._about_rivals(), checked]
        return " ".join(filter(None, sentences))

    def _about_rivals(self) -> str:
        if tied := [self[rank - 1].name for rank in self[0].tied_with]:
            helped = f", so {self.tie_broken_by} helped to choose" if self.tie_broken_by else ""
            more = self[0].more_labels
            remedy = f" About {more:,} more labels would decide, unless the lead is under two points." if more else ""
            remedy += " Label the skipped questions first." if self[0].asked and self[0].asked.skipped else ""
            return f"It cannot be told from {listed(tied, 3)}{helped}.{remedy}"
        rest = "those that can be judged" if self[-1].is_measured_wrongly else "the rest"
        return f"It is clearly ahead of {rest}." if len(self) > 1 else ""

    def closing(self) -> list[str]:
        """Say how far to trust the order, and how to get a better one."""
        sources = {entry.evidence: entry.self_check for entry in reversed(self)}
        lines = [] if self[0].baseline is None else [f"Always guessing the largest class gets {self[0].baseline:.0%}."]
        if self.check is None:
            lines.append("Ties count sampling error only. The error as a predictor is larger: see docs/trust.md.")
        if self[0].asked:
            lines.append("Each asked label is weighted by the number of unlabelled inputs that it stands for.")
        elif VALIDATION in sources or VOTE in sources:
            lines.append(str(self.check))
        if CROSS_VALIDATION in sources:
            lines.append("Cross-validation fits a model again on parts of the training set, and tests it on the rest.")
        if STAND_INS in sources:
            lines += ["Stand-ins are inputs made from the training set: see docs/trust.md.", str(sources[STAND_INS])]
        is_by_accuracy = self[0].unlabelled_accuracy is None and self[0].behind is not None and VOTE not in sources
        if self.metrics == ("accuracy", "balanced_accuracy") and is_by_accuracy:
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

    def _flat_dicts(self) -> list[dict[str, Any]]:
        """The entries with the accuracy's three numbers in columns of their own."""
        rows = self.to_dicts()
        for row in rows:
            found = row["accuracy"] or {}
            row |= {
                "accuracy": found.get("value"),
                "accuracy_low": found.get("low"),
                "accuracy_high": found.get("high"),
            }
        return rows

    def _json(self) -> str:
        return json.dumps(self.to_dicts(), indent=1) + "\n"

    def _csv(self) -> str:
        rows = self._flat_dicts()
        for row, entry in zip(rows, self, strict=True):
            row["tied_with"] = " ".join(map(str, entry.tied_with))
            row["self_check"] = entry.self_check and ("passed" if entry.self_check.passed else "failed")
            row["asked"] = entry.asked
            row["notes"] = "; ".join([*map(str, entry.notes), *self.cautions])
        return csv_text([list(rows[0]), *(list(row.values()) for row in rows)])

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().fragment()


def _how_good(best: Ranked) -> str:
    """A sentence on the first model's accuracy, and on what that rests."""
    if best.unlabelled_accuracy is not None and not best.asked:
        return f"Its estimated accuracy on the unlabelled data is {best.unlabelled_accuracy:.0%}."
    if best.evidence == VOTE:
        return f"It agrees best with all the models together, on {best.stand_ins_seen:,} unlabelled inputs."
    source = evidence_in_words(best.evidence or STAND_INS, best.stand_ins_seen or 0)
    if best.accuracy is None:
        why = (
            f"It has no estimate, since {best.reason}" if best.reason else "`vprobe assess` estimates its test accuracy"
        )
        return f"It has the best {METRIC_NAMES[best.metric]} on {source}. {why}."
    order = "" if best.metric == "accuracy" else f"The order is by {METRIC_NAMES[best.metric]}. "
    what = f"accuracy on the {best.asked.inputs:,} unlabelled inputs" if best.asked else "test accuracy"
    return f"{order}Its {what} is about {best.accuracy}, from {best.asked or source}."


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


def _run_table(name: str, run: list[Ranked], metrics: Sequence[str], is_trusted: bool) -> Table:
    best = min(run, key=lambda entry: entry.rank)
    verdicts = dict.fromkeys(best.tied_with, "tied with the best") | {best.rank: "best"}
    if not is_trusted:
        verdicts = {}
    rows = [[f"{e.progress:g}", *e.cells(metrics).values(), str(e.rank), verdicts.get(e.rank, "")] for e in run]
    return Table(f"Along the run {name}", [str(best.unit), *best.cells(metrics), "rank", ""], rows)
