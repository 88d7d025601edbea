"""The entries of a ranking, and what is known about their order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from vprobe.notes import MEASURED_WRONGLY, Note, why_measured_wrongly
from vprobe.records.assessment import VOTE, Asked, Interval, Source
from vprobe.records.check import Check
from vprobe.records.estimate import METRIC_NAMES, ON_STAND_INS, Estimate
from vprobe.records.fitted import fitted


@dataclass(repr=False)
class Ranked:
    """One model's entry in a ranking. `rank --json` prints its attributes.

    Attributes:
        rank: The model's place, from 1.
        checkpoint: Its file, or its key in the dict of models.
        name: Its `checkpoint`, or for a zoo's run, the settings in which it differs from the other runs.
        evidence: What it was judged on: "validation", "cross-validation" or "stand-ins". It is "vote" where models
            of text were ordered by their agreement on unlabelled inputs.
        accuracy: Its estimated test accuracy, as `assess` gives it. On stand-ins only the first ten models have one.
            A ranking of stored records has none.
        reason: Why `accuracy` is None.
        baseline: The accuracy of always guessing the largest class.
        behind: The first model's score minus its own, in the metric that the order is by.
        stand_in_accuracy: Its plain accuracy on the evidence, whatever the source. On stand-ins this may be far from
            its test accuracy. If it answered fewer stand-ins than the first model, this is the first model's accuracy
            minus their difference on the stand-ins that both answered.
        stand_in_balanced_accuracy: Its mean recall over the classes, on the evidence.
        stand_in_macro_f1: Its mean F1 over the classes, on the evidence.
        stand_ins_seen: The number of examples or stand-ins that it answered.
        unlabelled_accuracy: Its estimated accuracy on the unlabelled inputs, if any were given.
        unlabelled_interval: The same estimate with its 90% interval.
        is_by_unlabelled: Whether the order is by the estimates on unlabelled inputs. That can be so even where
            `unlabelled_accuracy` is withheld.
        metric: The metric that the order is by.
        tied_with: The ranks of the other models whose difference from it is within the error of the evidence.
        recommended: True only for the first model, and only if `self_check` passed and the order can be trusted.
        self_check: How well the stand-ins predicted small models whose real scores are known. Real examples pass.
        notes: Warnings about its numbers.
        train_accuracy: Its training accuracy. Only a ranking of stored records has it.
        fits: Whether its training accuracy is near enough to the best one for its gap to be comparable.
        measure: In a ranking of stored records, the name of the measure that the order is by.
        value: That measure's value.
        stderr: The standard error of that value, or else of its score on the evidence.
        run: The name of its training run, where several of the checkpoints are from one run.
        progress: The epoch or the step at which it was saved.
        unit: Whether `progress` counts epochs or steps.
        asked: If the validation set is a filled file of `ask`, the number of its labels and what they are worth.
            `accuracy` is then the accuracy on all of the unlabelled inputs.
        more_labels: For the first model, about how many more asked labels would decide its ties.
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
    unlabelled_interval: Interval | None = None
    is_by_unlabelled: bool = False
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
            return self._cells_from_evidence(metrics)
        mark = " *" if not self.fits and self.stand_in_accuracy is None else ""
        scores = {METRIC_NAMES[metric]: getattr(self, ON_STAND_INS[metric]) for metric in metrics}
        cells = {f"stand-in {name}": f"{score:.4f}" for name, score in scores.items() if score is not None}
        cells["train accuracy"] = "n/a" if self.train_accuracy is None else f"{self.train_accuracy:.4f}{mark}"
        return cells | {self.measure: " ".join(Estimate(self.value, self.stderr).cells())}

    def _cells_from_evidence(self, metrics: Sequence[str]) -> dict[str, str]:
        is_known = self.evidence != VOTE and not (self.self_check and self.self_check.obstacle)
        value, interval = self.accuracy.cells() if self.accuracy else ("n/a", "")
        on_unlabelled = "{} ({})".format(*self.unlabelled_interval.cells()) if self.unlabelled_interval else "n/a"
        cells = {"unlabelled accuracy": on_unlabelled} if self.is_by_unlabelled else {}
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


class RankedModels(list[Ranked]):
    """The entries, the best first, with the facts about their order. `Ranking` adds the ways to show them.

    Attributes:
        metrics: The metrics that its table shows. The order is by the first one.
        left_over: The number of real examples that none of the models was trained on, and that were not used.
        doubt: The first warning about the order that rules out a recommendation.
        tie_broken_by: The other evidence that helped to order the leading models, where validation could not.
    """

    metrics: tuple[str, ...] = ("accuracy",)
    left_over = 0
    doubt: str | None = None
    tie_broken_by: str | None = None

    @property
    def check(self) -> Check | None:
        """The self-check of the stand-ins. It is None for stored records of a measure that uses no stand-ins."""
        return self[0].self_check

    def runs(self) -> dict[str, list[Ranked]]:
        """The checkpoints of each run in the order of training, the run of the best one first."""
        runs: dict[str, list[Ranked]] = {entry.run: [] for entry in self if entry.run is not None}
        for entry in sorted(self, key=lambda entry: entry.progress or 0):
            runs.get(str(entry.run), []).append(entry)
        return runs

    def why_none_is_recommended(self) -> str | None:
        """The reason why the first model is not recommended, or None if it is."""
        if self.check is None:
            return "vprobe cannot check how well this measure orders these models"
        if self.check.passed:
            return self.doubt or why_measured_wrongly(self[0].notes)
        if self.check.obstacle:
            return self.check.obstacle
        if self.check.voters:
            return f"a vote needs {fitted().on('text').fewest_voters} models, and a third of them at most from one run"
        return "the self-check failed" if self.check.pilots else "there are too few examples for the self-check"
