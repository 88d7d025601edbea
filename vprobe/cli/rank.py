"""vprobe rank."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from vprobe.cli import options
from vprobe.cli.display import number, print_table, say, warn
from vprobe.records import Estimate


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path))
@click.option("--by", default="gap_score", show_default=True, metavar="MEASURE")
@options.as_json
def rank(paths: tuple[Path, ...], by: str, as_json: bool) -> None:
    """Order measured checkpoints by expected test performance, without test data.

    \b
    Examples:
      vprobe rank results/
      vprobe rank results/ --by sharpness --json
    """
    from vprobe.report.ranking import rank_models
    from vprobe.tables.sources import load_models

    models = load_models(paths)
    for problem in models.problems:
        warn(problem, label="error: ")
    ranked = rank_models(models, by)
    rows = []
    for entry in ranked:
        if as_json:
            click.echo(json.dumps(asdict(entry)))
        mark = "" if entry.fits else " *"
        accuracy = "n/a" if entry.train_accuracy is None else f"{entry.train_accuracy:.4f}{mark}"
        span = [*entry.tied_with, entry.rank]
        tied = f"{min(span)} to {max(span)}" if entry.tied_with else ""
        value = " ".join(number(Estimate(entry.value, entry.stderr)))
        rows.append([str(entry.rank), entry.checkpoint, accuracy, value, tied])
    if not as_json:
        print_table(["rank", "checkpoint", "train accuracy", ranked[0].measure, "cannot tell apart"], rows)
        if not all(entry.fits for entry in ranked):
            say("* Well below the best training accuracy, so ranked after those that fit better.")
        say("Ties count the measure's own sampling error only. Its error as a predictor is larger: see docs/trust.md.")
    raise SystemExit(1 if models.problems else 0)
