"""vprobe correlate."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vprobe.cli import options
from vprobe.cli.display import say, show, warn
from vprobe.runtime.files import check_suffix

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
@click.option("--hparams", metavar="A,B", help="[default: those that vary among the records]")
@click.option("--measures", metavar="A,B", help="[default: all; in a table, every other numeric column]")
@click.option(
    "--column", "columns", multiple=True, metavar="NAME=[-]COLUMN", callback=_mapping, help="Rename a column."
)
@click.option("--by", metavar="COLUMN", help="Analyse each of its values apart; `source` means each PATH.")
@click.option("--test-size", type=options.POSITIVE, help="For a table's noise ceiling. Records know their own.")
@click.option("--plots", type=click.Path(path_type=Path, file_okay=False), help="A folder to save the plots in.")
@click.option("--plot-format", type=click.Choice(["png", "pdf"]), default="png", show_default=True)
@click.option("--models", "per_model", type=click.Path(path_type=Path), help="A .csv to write a row a model to.")
@click.option("--seed", default=0, type=click.IntRange(min=0), help="Of the bootstrap.")
def correlate(
    paths: tuple[Path, ...],
    out: tuple[Path, ...],
    max_train_loss: float | None,
    hparams: str | None,
    measures: str | None,
    columns: dict[str, str],
    by: str | None,
    test_size: int | None,
    plots: Path | None,
    plot_format: str,
    per_model: Path | None,
    seed: int,
) -> None:
    """Compare measures with generalization gaps: Kendall's τ with intervals, Ψ, CMI and rival hyperparameters.

    PATH is a folder of records, a record, or a table (CSV, TSV, Parquet, JSON Lines).

    \b
    Examples:
      vprobe correlate results/ --out table2.md --out report.html
      vprobe correlate sweep.csv --hparams lr,dropout --max-train-loss 0.01
      vprobe correlate results/ my-measure.csv --by dropout
    """
    from vprobe.report import correlation, output

    for path in out:
        check_suffix(path, output.SUFFIXES)
    if per_model is not None:
        check_suffix(per_model, (".csv",))
    if {path.resolve() for path in paths} & {path.resolve() for path in (*out, per_model) if path}:
        raise click.UsageError("an output file is also an input. Give it another name.")
    result = correlation.correlate(
        paths,
        max_train_loss=max_train_loss,
        hparams=None if hparams is None else options.names(hparams),
        measures=None if measures is None else options.names(measures),
        columns=columns,
        by=by,
        test_size=test_size,
        seed=seed,
    )
    # Files come first, since a closed pipe ends the command at its next line of output.
    for path in out:
        result.save(path)
    if per_model is not None:
        output.save_models(result, per_model)
    if plots is not None:
        from vprobe.report.plots import save_all

        save_all(result.overall, plots, plot_format)
    _print(result)
    if written := [str(path) for path in (*out, per_model, plots) if path]:
        say(f"\nWrote {', '.join(written)}")
    raise SystemExit(1 if result.problems else 0)


def _print(result: "Comparison") -> None:
    from vprobe.report import sections

    for problem in result.problems:
        warn(problem, label="error: ")
    for table in sections.for_terminal(result):
        show(table)
    for note in sections.cautions(result):
        warn(note)
    say("\n".join(sections.conclusions(result)))
