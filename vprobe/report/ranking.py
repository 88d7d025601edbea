"""The result of `rank`: models in the order of their expected test performance."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vprobe.errors import InputError, validated
from vprobe.files import check_suffix, write_atomically
from vprobe.notes import warn
from vprobe.records.assessment import ClassResult, ShownStandIn
from vprobe.report import findings, ranking_words
from vprobe.report.markup import csv_text
from vprobe.report.ranked import Ranked, RankedModels
from vprobe.report.ranking_tables import tables_of
from vprobe.report.summary import Gallery, ShownExamples, Summary
from vprobe.text_table import Table

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["SUFFIXES", "Ranked", "Ranking"]

SUFFIXES = (".html", ".md", ".csv", ".json")


class Ranking(RankedModels):
    """The result of `rank`: a list with an entry for each model, the best first.

    It also has the attributes and methods of `RankedModels`, such as `check`.

    Attributes:
        classes: The recommended model's recall and precision for each class, where it has an estimate of accuracy.
        stand_ins: The few stand-ins that the page shows, if stand-ins were the evidence.
        data: A sentence that names the data.
        cautions: Warnings about the order as a whole, which were also issued as Python warnings.
    """

    classes: Sequence[ClassResult] = ()
    stand_ins: Sequence[ShownStandIn] = ()
    data = ""
    cautions: Sequence[str] = ()

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with a row for each checkpoint."""
        import pandas as pd

        return pd.DataFrame(self._flat_dicts()).set_index("rank")

    def to_dicts(self) -> list[dict[str, Any]]:
        """The entries as `--json` prints them. Each also has the `cautions` about the whole ranking."""
        return [asdict(entry) | {"cautions": list(self.cautions)} for entry in self]

    def save(self, path: str | Path, examples: ShownExamples = "stand-ins") -> None:
        """Write the ranking to a file. A page needs no other file.

        Args:
            path: A name that ends in .html, .md, .csv or .json.
            examples: "stand-ins" lets a page show a few stand-ins, with images blurred. "training" shows them
                sharp, and "none" leaves them out.
        """
        summary = self.summary(examples)
        writers = {".html": summary.page, ".md": summary.markdown, ".csv": self._csv, ".json": self._json}
        write_atomically(Path(path), writers[check_suffix(Path(path), SUFFIXES)]())

    def warn_unless_checked(self) -> None:
        """Issue a warning if the self-check has failed."""
        if self.check is not None and not self.check.passed:
            warn("self_check_failed", str(self.check))

    def plot(self, path: str | Path) -> None:
        """Draw the runs along their epochs, to a .png or .pdf file."""
        from vprobe.report import plots

        runs = self.runs()
        if not runs:
            raise InputError("no two checkpoints are of one run, so there is no plot. Save `epoch` beside the weights.")
        plots.save(plots.along_runs(runs), Path(path))

    def tables(self) -> list[Table]:
        """The table of the order, and then one for each leading run along its epochs."""
        return tables_of(self)

    def verdict(self) -> str:
        """Say which model to keep, how good it is, and which others are tied with it."""
        return f"{ranking_words.choice(self)} {ranking_words.about_choice(self)}".strip()

    def closing(self) -> list[str]:
        """Say what the order rests on, how far to trust it, and how to get a better one."""
        return [*ranking_words.about_evidence(self), *ranking_words.closing(self)]

    def summary(self, examples: ShownExamples = "stand-ins") -> Summary:
        """The content of the page, which a notebook shows too. `examples` is as for `save`."""
        validated("examples", examples, ShownExamples)
        about_choice = ranking_words.about_choice(self, explains_interval=True)
        answer = [ranking_words.choice(self), about_choice, *ranking_words.about_evidence(self)]
        parts: list[Table | Gallery] = [*self.tables()]
        if self.classes:
            title = "The recommended model's classes, the weakest first"
            parts.append(findings.classes_table(title, self.classes, self[0].evidence))
        if self.stand_ins and examples != "none":
            parts.append(findings.stand_ins_part(self.stand_ins, is_sharp=examples == "training"))
        closing = ranking_words.closing(self)
        # The first sentence may already give a caution as its reason.
        cautions = [caution for caution in self.cautions if caution not in answer[0]]
        return Summary("Which model should be kept?", list(filter(None, answer)), cautions, parts, closing, self.data)

    def _flat_dicts(self) -> list[dict[str, Any]]:
        """The entries with each interval's numbers in columns of their own."""
        rows = self.to_dicts()
        for row in rows:
            found, unlabelled = row["accuracy"] or {}, row.pop("unlabelled_interval") or {}
            row |= {
                "accuracy": found.get("value"),
                "accuracy_low": found.get("low"),
                "accuracy_high": found.get("high"),
                "unlabelled_accuracy_low": unlabelled.get("low"),
                "unlabelled_accuracy_high": unlabelled.get("high"),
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
            cautions = [caution.removesuffix(".") for caution in row.pop("cautions")]
            row["notes"] = "; ".join([*map(str, entry.notes), *cautions])
        return csv_text([list(rows[0]), *(list(row.values()) for row in rows)])

    def __repr__(self) -> str:
        return replace(self.summary(), parts=self.tables()).text()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
