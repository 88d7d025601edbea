"""Which measures order a sweep's models as their generalization gaps do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vprobe.errors import naming
from vprobe.files import check_suffix, write_atomically
from vprobe.records.measure_names import expanded
from vprobe.report import cautions, output, sections
from vprobe.report.markup import fragment
from vprobe.report.verdict import sentences
from vprobe.stats.comparison import Comparison, compare
from vprobe.tables.model import Question
from vprobe.tables.sources import load_models
from vprobe.text_table import Table

if TYPE_CHECKING:
    import pandas as pd


class Correlation(Comparison):
    """The result of `correlate`."""

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each measure. An undefined statistic is missing here; `to_dict` gives its reason."""
        import pandas as pd

        rows = {predictor.name: output.flat_scores(predictor) for predictor in self.overall.measures}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("measure")

    @property
    def summary(self) -> list[str]:
        """The conclusion, in a few sentences."""
        return sentences(self.overall)

    def to_dict(self) -> dict[str, Any]:
        """What `--out FILE.json` holds."""
        return output.as_dict(self)

    def save(self, path: str | Path) -> None:
        """Write .md, .tex, .csv, .json or .html, as the suffix says."""
        write_atomically(Path(path), output.WRITERS[check_suffix(Path(path), output.SUFFIXES)](self))

    def save_fragment(self, path: str | Path, caption: str | None = None, label: str | None = None) -> None:
        """Write the main table for LaTeX's \\input. `caption` is LaTeX, and `label` defaults to tab:STEM."""
        path = Path(path)
        check_suffix(path, (".tex",))
        label = label or "tab:" + re.sub(r"[^\w.-]+", "-", path.stem, flags=re.ASCII)
        write_atomically(path, fragment(sections.main_table(self), caption, label))

    def __repr__(self) -> str:
        return str(self._shown())

    def _repr_html_(self) -> str:
        return self._shown().html()

    def _shown(self) -> Table:
        table = sections.main_table(self)
        table.notes += [*self.problems, *sections.cautions(self), *sections.conclusions(self, 1)]
        return table


def correlate(
    source: Any,
    *,
    max_train_loss: float | None = None,
    hparams: Sequence[str] | None = None,
    measures: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    by: str | None = None,
    test_size: int | None = None,
    seed: int = 0,
    target: str | None = None,
    reference: str | None = None,
    given: str | None = None,
) -> Correlation:
    """Find how well each measure orders models as their generalization gaps do.

    Args:
        source: A folder of records, a table's path, a Record, a DataFrame, or a list of these.
        max_train_loss: Keep only models below it. By default, zoo runs that missed their stopping loss are left out.
        hparams: The hyperparameters, in a list or with commas between. By default, those that vary.
        measures: Names of measures or of groups, in a list or with commas between. By default all.
        columns: New names of a table's columns: `{"train_loss": "-train_loglike"}` also flips the sign.
        by: A column whose values are analysed apart, or "source" for each path.
        test_size: The size of the test set, where a table does not say it.
        seed: The seed of the bootstrap.
        target: What the measures should predict: "accuracy", "loglik", "worst_case" or "test_accuracy".
        reference: A measure to compare every other measure's τ with.
        given: A measure to control for, in every other measure's partial correlation.

    Returns:
        The statistics, with a `table`, a `summary` and `save`.
    """
    hparams, measures = _names(hparams), _names(measures)
    if measures is not None:
        measures = [*measures, *filter(None, (reference, given))]
    question = Question(hparams, measures, columns or {}, by, max_train_loss, test_size, seed, target, reference, given)
    table = load_models(source, question)
    if measures is not None:
        present = dict.fromkeys(name for model in table for name in model.measures)
        measures = expanded((name if name in present else name.partition(" [")[0] for name in measures), present)
    with naming(", ".join(dict.fromkeys(model.source for model in table if model.source)) or "the input"):
        comparison = compare(table, replace(question, measures=measures))
    for analysis in (comparison.overall, *comparison.groups.values()):
        analysis.notes += cautions.about_analysis(analysis)
    return Correlation(**vars(comparison))


def _names(given: Sequence[str] | None) -> Sequence[str] | None:
    return [name.strip() for name in given.split(",") if name.strip()] if isinstance(given, str) else given
