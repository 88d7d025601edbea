"""vprobe zoo."""

import json
import sys
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vprobe.cli import options
from vprobe.cli.display import print_table, say, warn
from vprobe.cli.start import started
from vprobe.runtime.parallel import Pool
from vprobe.runtime.progress import duration, log, showing, stage, track

if TYPE_CHECKING:
    from zoo.cost import Cost
    from zoo.grid import Grid
    from zoo.jobs import Job
    from zoo.spec import RunSpec

ASK_ABOVE_SECONDS = 86400


@click.group()
def zoo() -> None:
    """Train and measure sweeps of classifiers.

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


@zoo.command()
@click.option("--grid", required=True, metavar="NAME|FILE.toml", help="jiang, jiang-mini, one-axis, …, or a file.")
@click.option("--dry-run", is_flag=True, help="List the runs, with estimates of time and disk space.")
@click.option("--no-measure", is_flag=True, help="Record losses and accuracies only. A later call adds the measures.")
@click.option("--shard", default="0/1", metavar="I/N", callback=_shard, help="Take part I of N equal ones, from 0.")
@click.option("--retry-failed", is_flag=True, help="Try failed runs again.")
@click.option("--drop-weights", is_flag=True, help="Delete each checkpoint once it is measured.")
@click.option(
    "--tflops",
    default=50.0,
    type=click.FloatRange(0, min_open=True),
    help="A GPU's rate, for the estimate. [default: 50]",
)
@click.option("--yes", is_flag=True, help="Do not ask before more than a day of work.")
@options.computing
@options.as_json
def train(
    grid: str,
    dry_run: bool,
    no_measure: bool,
    shard: tuple[int, int],
    retry_failed: bool,
    drop_weights: bool,
    tflops: float,
    yes: bool,
    out: Path,
    data_dir: str | None,
    plugins: tuple[Path, ...],
    workers: int,
    ray: str | None,
    device: str | None,
    as_json: bool,
) -> None:
    """Train a grid's runs and measure each. After any interruption, the same command goes on.

    \b
    Examples:
      vprobe zoo train --grid jiang --dry-run
      vprobe zoo train --grid my-grid.toml --workers 4
      vprobe zoo train --grid jiang --shard $SLURM_ARRAY_TASK_ID/81
    """
    if no_measure and drop_weights:
        raise click.UsageError("--no-measure with --drop-weights would leave nothing to measure. Drop one.")
    with started():
        from vprobe.runtime.hardware import choose_device, parse_device
        from zoo.forecast import Forecast, shard_of
        from zoo.jobs import Job, check_data, distinct_runs
        from zoo.store import announce, require_locks

        parse_device(device)
        here, loaded = choose_device(device if ray is None else "cpu"), _load(grid, plugins)
        request = replace(loaded.request, out=out, data_dir=data_dir, device=device, plugins=plugins)
        request = replace(request, measures=[], heads={}) if no_measure else request
        keep_weights = no_measure or (loaded.keep_weights and not drop_weights)
        with stage("working out what is left to do"):
            every_job = {
                run: Job(run, request, keep_weights, retry_failed) for run in distinct_runs(loaded.runs, request)
            }
            jobs = [every_job[run] for run in shard_of(list(every_job), *shard, data_dir)]
            states = {job.spec: job.state() for job in jobs}
            todo = [job for job in jobs if states[job.spec] == "pending"]
            forecast = Forecast.of(todo, list(every_job.values()), here)
    summary = f"{loaded.name}: {len(jobs)} runs, {len(todo)} to do. {forecast.in_words(tflops)}".strip()
    if any(run.regularizer == "dib" and run.dib_revision == 1 for run in forecast.at_most):
        warn("these runs use DIB as release 0.1 had it, whose heads overshoot on many features. Set dib_revision = 2.")
    if dry_run:
        _list_runs(states, forecast.at_most, as_json)
        (warn if as_json else say)(summary, label="")
        return
    warn(summary, label="")
    if forecast.seconds > ASK_ABOVE_SECONDS and ray is None and not yes and sys.stdin.isatty():
        click.confirm("That is more than a day of work. Start?", abort=True, err=True)
    with showing():
        check_data(jobs, states)
        if todo:
            require_locks(out)
        announce(out, loaded.name, [run.id for run in every_job])
        _run(jobs, states, Pool(workers, ray, device), as_json)
    counts = Counter(states.values())
    incomplete = f", {counts['incomplete']} incomplete" if counts["incomplete"] else ""
    if not as_json:
        say(f"{counts['done']} done, {counts['failed']} failed{incomplete}. Next: vprobe correlate {out}")
    raise SystemExit(1 if counts["failed"] or incomplete else 0)


def _load(grid: str, plugins: tuple[Path, ...]) -> "Grid":
    from vprobe.data.reader import forget_data
    from vprobe.usercode import import_file
    from zoo.grid import load_grid

    forget_data()
    for plugin in plugins:
        import_file(plugin)
    return load_grid(grid)


def _run(jobs: list["Job"], states: dict["RunSpec", str], pool: Pool, as_json: bool) -> None:
    """Do the pending jobs, and bring `states` up to date."""
    from zoo.sweep import sweep

    remarks = Counter(remark for job in jobs if (remark := job.remark(states[job.spec])))
    for remark, count in remarks.items():
        warn(remark + (f" ({count} runs)" if count > 1 else ""))
    todo = [job for job in jobs if states[job.spec] == "pending"]
    for job, outcome in track(sweep(todo, pool), "runs", len(todo)):
        states[job.spec] = outcome.state
        if outcome.cause:
            log.info(f"run {job.spec.id} failed: {outcome.cause}")
        if as_json:
            click.echo(json.dumps({"id": job.spec.id, "hparams": job.spec.hparams()} | asdict(outcome)))


def _list_runs(states: dict["RunSpec", str], estimates: dict["RunSpec", "Cost"], as_json: bool) -> None:
    settings = {run: run.hparams() for run in states}
    names = dict.fromkeys(name for values in settings.values() for name in values)
    swept = [name for name in names if len({values.get(name) for values in settings.values()}) > 1]
    rows = []
    for run, state in states.items():
        cost: dict[str, Any] = asdict(estimates[run]) if run in estimates else {}
        if as_json:
            click.echo(json.dumps({"id": run.id, "state": state, "hparams": settings[run], "estimate": cost or None}))
        rows.append([run.id, *(str(settings[run].get(n, "")) for n in swept), state, duration(cost.get("seconds", 0))])
    if not as_json:
        print_table(["run", *swept, "state", "training at most"], rows)


@zoo.command()
@click.argument("name")
@click.option(
    "--from",
    "local",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Take copies from under this folder, found by their hashes.",
)
@click.option("--mirror", metavar="URL", help="A server that has the files under OWNER/REPOSITORY/COMMIT/, as GitHub.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: NAME]")
def fetch(name: str, local: Path | None, mirror: str | None, out: Path | None) -> None:
    """Get public checkpoints from their authors. After any interruption, the same command goes on.

    \b
    Example:
      vprobe zoo fetch public-cifar10
    """
    from zoo.fetch import PublicZoo

    if mirror and (local or not mirror.startswith(("http://", "https://"))):
        raise click.UsageError("--mirror takes an http or https address, and does not go with --from.")
    public, out = PublicZoo(name), out or Path(name)
    with showing():
        public.fetch(out, local, mirror)
    say(f"{len(public.models)} checkpoints, by those named in {out / 'CREDITS.md'}. Next: vprobe measure {out} --quick")


@zoo.command()
@click.argument("folder", default="results", type=click.Path(path_type=Path))
@options.as_json
def status(folder: Path, as_json: bool) -> None:
    """Count a sweep's runs by state, and estimate the time left.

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
@click.option("--by", required=True, metavar="A,B", help="Hyperparameters that make a row. Seeds are averaged.")
@click.option("--columns", default="test_accuracy", metavar="A,B", help="Fits, gaps, measures or heads' columns.")
@click.option("--out", type=click.Path(path_type=Path), multiple=True, help="FILE.md, .csv, .tex, .png or .pdf.")
def summary(paths: tuple[Path, ...], by: str, columns: str, out: tuple[Path, ...]) -> None:
    """Tabulate or plot means over seeds, with their standard errors.

    \b
    Example:
      vprobe zoo summary results/ --by beta --columns v_minimality,worst_case_gap --out beta.png
    """
    from vprobe.report.means import Means
    from vprobe.tables.sources import load_models

    models = load_models(paths)
    for text in (*models.problems, *map(str, models.notes)):
        warn(text)
    means = Means(models, options.names(by), options.names(columns))
    table = means.table()
    print_table(table.header, table.rows)
    for path in out:
        means.save(path)
