"""vprobe correlate."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vprobe.cli import options
from vprobe.cli.display import say, show, warn
from vprobe.files import check_output
from vprobe.tables.model import TARGETS

if TYPE_CHECKING:
    from vprobe.stats.comparison import Comparison


def _mapping(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    if not all(name and source for name, _, source in pairs) or len({name for name, *_ in pairs}) < len(pairs):
        raise click.BadParameter("give each NAME once, as NAME=COLUMN, or NAME=-COLUMN to flip the sign.")
    return {name: source for name, _, source in pairs}


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path))
@click.option(
    "--out", multiple=True, type=options.PATH, help="Write the full report to a .md, .tex, .csv, .json or .html file."
)
@click.option(
    "--max-train-loss",
    type=float,
    metavar="X",
    help="Use only the models whose training loss is below X. [default: all but zoo runs that missed their stop_loss]",
)
@click.option(
    "--hparams", metavar="A,B", help="The names of the hyperparameters. [default: those that vary among the records]"
)
@click.option(
    "--measures", metavar="A,B", help="The measures to compare. [default: all; in a table, the other numeric columns]"
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME=[-]COLUMN",
    callback=_mapping,
    help="Read a table's COLUMN as NAME, such as test_accuracy=val_acc. A minus flips its sign.",
)
@click.option(
    "--by",
    metavar="COLUMN",
    help=(
        "Analyse the models separately for each value of this hyperparameter or column. `--by source` analyses each "
        "PATH separately."
    ),
)
@click.option(
    "--target",
    type=click.Choice(TARGETS),
    help="What the measures should predict: the gap in accuracy, the gap in loss (loglik), the gap of the head from "
    "`measure --worst-case`, or the test accuracy itself. [default: accuracy]",
)
@click.option("--reference", metavar="MEASURE", help="Test whether each measure's τ differs from this measure's.")
@click.option("--given", metavar="MEASURE", help="Show each measure's partial correlation, controlling for this one.")
@click.option("--all", "everything", is_flag=True, help="Print every table, and not only the main one.")
@click.option("--fragment", type=options.PATH, help="Write only the main table to a .tex file, for LaTeX's \\input.")
@click.option("--caption", metavar="LATEX", help="The caption of that table.")
@click.option("--label", help="The LaTeX label of that table. [default: tab:NAME for NAME.tex]")
@click.option(
    "--test-size",
    type=options.POSITIVE,
    metavar="N",
    help=(
        "The number of test examples, if a table has no column test_size. The sign error and the noise ceiling need it."
    ),
)
@click.option("--plots", type=options.FOLDER, help="Save plots of each measure against the gap in this folder.")
@click.option(
    "--plot-format", type=click.Choice(["png", "pdf"]), default="png", show_default=True, help="The plots' format."
)
@click.option("--models", "per_model", type=options.PATH, help="Write a .csv file with a row for each model.")
@click.option("--seed", default=0, type=click.IntRange(min=0), metavar="N", help="The seed of the bootstrap intervals.")
def correlate(
    paths: tuple[Path, ...],
    out: tuple[Path, ...],
    everything: bool,
    fragment: Path | None,
    caption: str | None,
    label: str | None,
    plots: Path | None,
    plot_format: str,
    per_model: Path | None,
    **question: Any,
) -> None:
    """Say how well each measure predicts the generalization gap.

    The gap is a model's training accuracy minus its test accuracy. The main statistic is Kendall's τ between a measure
    and the gap over all models: 1 is a perfect order, and 0 is chance.

    PATH is a folder of the JSON records that `vprobe measure` or `vprobe zoo train` wrote, or a table with a row for
    each model (CSV, TSV, Excel, Parquet or JSON Lines).

    \b
    Examples:
      vprobe correlate results/ --out table2.md --out report.html
      vprobe correlate sweep.csv --hparams lr,dropout --max-train-loss 0.01
      vprobe correlate results/ my-measure.csv --by dropout
      vprobe correlate results/ --reference sharpness --fragment table.tex
    """
    from vprobe.report import correlation, output

    if (caption or label) and not fragment:
        raise click.UsageError("--caption and --label are a fragment's. Add --fragment FILE.tex.")
    wanted = [*((path, output.SUFFIXES) for path in out), (per_model, (".csv",)), (fragment, (".tex",))]
    outputs = [(path, suffixes) for path, suffixes in wanted if path]
    for path, suffixes in outputs:
        check_output(path, suffixes, paths)
    if len({path.resolve() for path, _ in outputs}) < len(outputs):
        raise click.UsageError("two outputs have one name. Give each its own.")
    result = correlation.correlate(paths, **question)
    # Files come first, since a closed pipe ends the command at its next line of output.
    for path in out:
        result.save(path)
    if per_model is not None:
        output.save_models(result, per_model)
    if fragment is not None:
        result.save_fragment(fragment, caption, label)
    if plots is not None:
        from vprobe.report.plots import save_all

        save_all(result.overall, plots, plot_format)
    _print(result, everything)
    written = [str(path) for path in (*out, per_model, fragment, plots) if path]
    if written:
        say(f"Wrote {', '.join(written)}")
    raise SystemExit(1 if result.problems else 0)


def _print(result: "Comparison", everything: bool) -> None:
    from vprobe.report import sections

    for problem in result.problems:
        warn(problem, label="error: ")
    for note in sections.cautions(result):
        warn(note)
    say("\n".join([*sections.conclusions(result, None if everything else 1), ""]))
    for table in sections.for_documents(result) if everything else [sections.main_table(result)]:
        show(table)
    say("\n".join(sections.LEGEND))
    if not everything:
        say("--all prints the other targets and statistics.")
