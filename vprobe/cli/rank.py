"""vprobe rank."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from vprobe.cli import options
from vprobe.cli.display import show, warn
from vprobe.records.estimate import METRICS


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path))
@click.option("--by", default="gap_score", show_default=True, metavar="MEASURE")
@click.option("--metric", type=click.Choice(METRICS), help="What to order by, on stand-ins. [default: accuracy]")
@click.option("--plot", type=click.Path(path_type=Path), help="A .png or .pdf of each run along its epochs.")
@options.as_json
def rank(paths: tuple[Path, ...], by: str, metric: str | None, plot: Path | None, as_json: bool) -> None:
    """Order measured checkpoints by expected test performance, without test data.

    \b
    Examples:
      vprobe rank results/
      vprobe rank results/ --metric balanced_accuracy
      vprobe rank results/ --plot epochs.png
      vprobe rank results/ --by sharpness --json
    """
    from vprobe.report.ranking import rank_models
    from vprobe.tables.sources import load_models

    models = load_models(paths)
    for problem in models.problems:
        warn(problem, label="error: ")
    ranking = rank_models(models, by, metric)
    if plot is not None:
        ranking.plot(plot)
    if as_json:
        ranking.warn_unless_checked()
        click.echo("\n".join(json.dumps(asdict(entry)) for entry in ranking))
    else:
        for table in ranking.tables():
            show(table)
    raise SystemExit(1 if models.problems else 0)
