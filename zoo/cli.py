"""The `vprobe zoo` commands: train, fetch, status and summary."""

import json
import math
import shlex
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vprobe.cli import options
from vprobe.cli.display import print_table, printable, say, started, warn
from vprobe.files import check_output
from vprobe.runtime.progress import duration, showing

if TYPE_CHECKING:
    from zoo.forecast import Forecast
    from zoo.jobs import Outcome
    from zoo.spec import RunSpec
    from zoo.sweep import Sweep

ASK_ABOVE_SECONDS = 86400


@click.group()
def zoo() -> None:
    """Train a sweep of classifiers to compare measures on.

    Such a set of models, all trained on the same data, is called a zoo.

    \b
    Examples:
      vprobe zoo train --grid jiang-mini --workers 2
      vprobe zoo status
    """


def _shard(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter("give I/N with I from 0 to N-1, such as 0/4.")
    return int(index), int(count)


def _rate(context: click.Context, parameter: click.Parameter, rate: float) -> float:
    if not 0 < rate < math.inf:
        raise click.BadParameter("give a positive number, such as 50.")
    return rate


@zoo.command()
@click.option(
    "--grid",
    required=True,
    metavar="NAME|FILE.toml",
    help="The hyperparameters to sweep: your own file, or a built-in grid such as demo, jiang-mini or jiang.",
)
@click.option("--dry-run", is_flag=True, help="Train nothing. List the runs, and estimate their time and disk space.")
@click.option(
    "--no-measure", is_flag=True, help="Record only losses and accuracies. Run again without it to add the measures."
)
@click.option(
    "--shard",
    default="0/1",
    metavar="I/N",
    callback=_shard,
    help="Split the runs into N parts of equal work, and train only part I, from 0 to N-1.",
)
@click.option("--retry-failed", is_flag=True, help="Try failed runs again.")
@click.option("--drop-weights", is_flag=True, help="Delete each checkpoint once it is measured.")
@click.option(
    "--tflops",
    default=50.0,
    callback=_rate,
    help="Your GPU's speed in TFLOP/s, for the estimate of GPU-hours. [default: 50]",
)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation if the work will take more than a day.")
@options.computing
@options.as_json
def train(dry_run: bool, no_measure: bool, tflops: float, yes: bool, as_json: bool, **given: Any) -> None:
    """Train a model for each setting in a grid, and measure it.

    If it is interrupted, run the same command again to resume.

    \b
    Examples:
      vprobe zoo train --grid jiang --dry-run
      vprobe zoo train --grid my-grid.toml --workers 4
      vprobe zoo train --grid jiang --shard $SLURM_ARRAY_TASK_ID/81
    """
    with started(given["device"], given["ray"]):
        from zoo.sweep import Sweep

        sweep = Sweep(measure=not no_measure, **given)
        forecast = sweep.forecast()
    summary = f"{sweep.name}: {len(sweep.jobs)} runs, {len(sweep.to_do)} to do. {forecast.in_words(tflops)}".strip()
    if dry_run:
        _print_runs(sweep, forecast, as_json)
        click.echo(printable(summary), err=as_json)
        return
    warn(summary, label="")
    if forecast.seconds > ASK_ABOVE_SECONDS and given["ray"] is None and not yes and sys.stdin.isatty():
        click.confirm("That is more than a day of work. Start?", abort=True, err=True)
    with showing():
        counts = Counter(sweep.train(_print_json if as_json else None).values())
    incomplete = "".join(f", {counts[state]} {state}" for state in ("incomplete", "pending") if counts[state])
    if not as_json:
        command = shlex.join(["vprobe", "correlate", str(given["out"])])
        say(f"{counts['done']} done, {counts['failed']} failed{incomplete}. Next: {command}")
    raise SystemExit(1 if counts["failed"] or incomplete else 0)


def _print_json(run: "RunSpec", outcome: "Outcome") -> None:
    click.echo(json.dumps({"id": run.id, "hparams": run.hparams()} | asdict(outcome)))


def _print_runs(sweep: "Sweep", forecast: "Forecast", as_json: bool) -> None:
    settings = {job.spec: job.spec.hparams() for job in sweep.jobs}
    names = dict.fromkeys(name for values in settings.values() for name in values if name != "dib_revision")
    swept = [name for name in names if len({values.get(name) for values in settings.values()}) > 1]
    rows = []
    for run, hparams in settings.items():
        state = sweep.states[run.id]
        cost = asdict(forecast.at_most[run]) if run in forecast.at_most else {}
        if as_json:
            click.echo(json.dumps({"id": run.id, "state": state, "hparams": hparams, "estimate": cost or None}))
        rows.append([run.id, *(str(hparams.get(name, "")) for name in swept), state, duration(cost.get("seconds", 0))])
    if not as_json:
        print_table(["run", *swept, "state", "training at most"], rows)


@zoo.command()
@click.argument("name")
@click.option(
    "--from",
    "local",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Copy the files from anywhere under this folder, instead of downloading them.",
)
@click.option("--mirror", metavar="URL", help="Download from URL/OWNER/REPOSITORY/COMMIT/FILE, instead of from GitHub.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="The folder to write to. [default: NAME]")
def fetch(name: str, local: Path | None, mirror: str | None, out: Path | None) -> None:
    """Download a set of public checkpoints from their authors.

    The only NAME is public-cifar10, which has 28 models. If it is interrupted, run the same command again to resume.

    \b
    Example:
      vprobe zoo fetch public-cifar10
    """
    from zoo.fetch import PublicZoo

    if mirror and (local or not mirror.startswith(("http://", "https://"))):
        raise click.UsageError("--mirror takes an http or https address, and does not go with --from.")
    public = PublicZoo(name)
    out = out or Path(name)
    with showing():
        public.fetch(out, local, mirror)
    command = shlex.join(["vprobe", "measure", str(out), "--quick"])
    say(f"{len(public.models)} checkpoints, by those named in {out / 'CREDITS.md'}. Next: {command}")


@zoo.command()
@click.argument("folder", default="results", type=click.Path(path_type=Path))
@options.as_json
def status(folder: Path, as_json: bool) -> None:
    """Count a sweep's runs by state, and estimate the time left.

    FOLDER is the --out of `vprobe zoo train`, by default results.

    \b
    Example:
      vprobe zoo status results/
    """
    from zoo.status import status_of

    found = status_of(folder)
    for warning in found.warnings:
        warn(warning)
    if as_json:
        click.echo(json.dumps(asdict(found)))
        return
    states = ["total", "done", "converged", "running", "failed", "pending"]
    left = "unknown until a run has begun" if found.seconds_left is None else duration(found.seconds_left)
    print_table([*states, "time left"], [[*(str(getattr(found, state)) for state in states), left]])
    for run, cause in found.failures.items():
        say(f"run {run} failed: {cause}")


@zoo.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--by", required=True, metavar="A,B", help="The hyperparameters whose values each get a row.")
@click.option(
    "--columns",
    default="test_accuracy",
    metavar="A,B",
    help="What to average, such as train_loss, test_accuracy or a measure's name. [default: test_accuracy]",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Write the table to a .md, .csv or .tex file, or plot it to a .png or .pdf file.",
)
def summary(paths: tuple[Path, ...], by: str, columns: str, out: tuple[Path, ...]) -> None:
    """Average a sweep's results over seeds, with standard errors.

    PATHS are folders that `vprobe zoo train` wrote.

    \b
    Example:
      vprobe zoo summary results/ --by beta --columns v_minimality,worst_case_gap --out beta.png
    """
    from vprobe.report.means import SUFFIXES
    from zoo.status import means_over_seeds

    for path in out:
        check_output(path, SUFFIXES, paths)
    means = means_over_seeds(paths, options.names(by), options.names(columns))
    table = means.table()
    print_table(table.header, table.rows)
    for path in out:
        means.save(path)
