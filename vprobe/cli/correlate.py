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
@click.option("--out", multiple=True, type=click.Path(path_type=Path), help="FILE.md, .tex, .csv, .json or .html.")
@click.option("--max-train-loss", type=float, metavar="X", help="Keep models below it. [default: converged ones]")
@click.option("--hparams", metavar="A,B", help="The hyperparameters. [default: those that vary among the records]")
@click.option("--measures", metavar="A,B", help="Names or groups. [default: all; in a table, its numeric columns]")
@click.option(
    "--column", "columns", multiple=True, metavar="NAME=[-]COLUMN", callback=_mapping, help="Rename a column."
)
@click.option("--by", metavar="COLUMN", help="Analyse each of its values apart; `source` means each PATH.")
@click.option("--target", type=click.Choice(TARGETS), help="What to draw conclusions on. [default: the accuracy gap]")
@click.option("--reference", metavar="MEASURE", help="Show each measure's paired difference from this one.")
@click.option("--given", metavar="MEASURE", help="Show what each measure adds to this one.")
@click.option("--all", "everything", is_flag=True, help="Print every table.")
@click.option("--fragment", type=click.Path(path_type=Path), help="A .tex with the main table alone, for \\input.")
@click.option("--caption", metavar="LATEX", help="The fragment's caption.")
@click.option("--label", help="The fragment's label. [default: tab: and its file's name]")
@click.option("--test-size", type=options.POSITIVE, help="The test set's size, where a table lacks it.")
@click.option("--plots", type=click.Path(path_type=Path, file_okay=False), help="A folder to save the plots in.")
@click.option("--plot-format", type=click.Choice(["png", "pdf"]), default="png", show_default=True)
@click.option("--models", "per_model", type=click.Path(path_type=Path), help="A .csv to write a row a model to.")
@click.option("--seed", default=0, type=click.IntRange(min=0), help="The seed of the bootstrap.")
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
    """Compare measures with generalization gaps: Kendall's τ with intervals, Ψ, CMI and rival hyperparameters.

    PATH is a folder of records, a record, or a table (CSV, TSV, Excel, Parquet, JSON Lines).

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
    if not everything:
        say("--all prints the other targets and statistics.")
