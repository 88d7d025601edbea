"""vprobe measure."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vprobe.cli import options
from vprobe.cli.display import print_record, warn
from vprobe.cli.start import started
from vprobe.errors import InputError, UsageError, brief, is_machine_fault, is_out_of_memory
from vprobe.records.measure_names import GROUPS
from vprobe.records.record import Record
from vprobe.runtime.parallel import Pool
from vprobe.runtime.progress import track

if TYPE_CHECKING:
    from vprobe.pipeline.request import Request


@click.command()
@click.argument("checkpoints", nargs=-1, metavar="CKPT...")
@options.data
@options.model
@click.option("--measures", metavar="A,B", help=f"Names, or the groups {', '.join(GROUPS)}. [default: default]")
@click.option("--set", "assignments", multiple=True, metavar="MEASURE.KEY=VALUE", help="Change a measure's setting.")
@click.option(
    "--hparam", "hparams", multiple=True, metavar="KEY=VALUE", callback=options.assignments, help="Record it."
)
@click.option("--probe-width", type=options.POSITIVE, help="Hidden units of the family V. [default: 128]")
@click.option("--probe-depth", type=click.IntRange(min=0), help="Hidden layers of the family V. [default: 2]")
@click.option("--protocol", type=click.Choice(["fast", "paper"]), help="How probes are fitted. [default: fast]")
@options.stand_ins
@click.option("--init", metavar="CKPT", help="The weights that training began from. [default: a zoo run's own]")
@click.option("--worst-case", is_flag=True, help="Also fit an ordinary and a worst-case head. Needs test data.")
@click.option("--scores", is_flag=True, help="Save per-example scores, and a picture of the top examples.")
@options.computing
@options.as_json
def measure(checkpoints: tuple[str, ...], as_json: bool, workers: int, ray: str | None, **given: Any) -> None:
    """Measure checkpoints on their training data, and write a record for each.

    CKPT is a file, a folder of them, a Hugging Face folder or name, or an .npz of stored embeddings and labels.

    \b
    Examples:
      vprobe measure ckpt.pt --data cifar10
      vprobe measure runs/ --data images/ --model nets.py:Net --quick
      vprobe measure ckpt.pt --data cifar10 --measures all --set v_minimality.repeats=5
      vprobe measure bert-run/ --data reviews.csv
      vprobe measure embeddings.npz
    """
    options.check_exclusive(given)
    if not checkpoints and not given["data"]:
        raise click.UsageError("give a checkpoint, such as: vprobe measure ckpt.pt --data cifar10")
    with started():
        request = _request(given, on_this_machine=ray is None)
        succeeded = _measure_all(checkpoints, request, Pool(workers, ray, request.device), as_json)
    raise SystemExit(0 if succeeded else 1)


def _measure_all(checkpoints: tuple[str, ...], request: "Request", pool: Pool, as_json: bool) -> bool:
    """Print each record as it is finished; whether all went well."""
    jobs, problems = _jobs(checkpoints, request)
    for problem in problems:
        warn(problem, label="error: ")
    for (source, _), result in track(pool.run(_work, jobs), "checkpoints", len(jobs)):
        if isinstance(result, UsageError) and len(jobs) == 1:
            raise result
        if isinstance(result, tuple):
            record, path = result
            print_record(record, path, as_json)
            failures = [f"{source}: {failure}" for failure in request.failures_in(record)]
        else:
            failures = [str(result) if isinstance(result, InputError) else f"{source}: {result}."]
        for failure in failures:
            warn(failure, label="error: ")
        problems += failures
    return not problems


def _request(given: dict[str, Any], on_this_machine: bool) -> "Request":
    """Check all that can be checked before any file is read, and last what runs the user's model file."""
    from vprobe.checkpoints.catalogue import check_architecture
    from vprobe.data.loading import check_data_name
    from vprobe.data.numbering import parse_classes
    from vprobe.data.preprocess import parse_decoding, parse_normalization
    from vprobe.measures.registry import requested
    from vprobe.pipeline.request import Request
    from vprobe.pipeline.stand_ins import with_stand_ins
    from vprobe.runtime.hardware import choose_device, parse_device
    from vprobe.training.heads import WORST_CASE
    from vprobe.usercode import USER_MODULE, import_file, load_callable

    checks: dict[str, Any] = {"normalize": parse_normalization, "decode": parse_decoding, "classes": parse_classes}
    checks |= {"data": check_data_name, "device": choose_device if on_this_machine else parse_device}
    for name, check in checks.items():
        if given[name] is not None:
            check(given[name])
    with redirect_stdout(sys.stderr):
        for plugin in given["plugins"]:
            import_file(plugin)
    if given["measures"] is None and given["plugins"]:
        own = [entry.name for entry in requested("all") if entry.function.__module__.startswith(USER_MODULE)]
        given["measures"] = ["default", *own]
    family = {"width": given.pop("probe_width"), "depth": given.pop("probe_depth"), "protocol": given.pop("protocol")}
    settings: Any = _settings(given["measures"], family, given.pop("assignments"))
    heads = WORST_CASE if given.pop("worst_case") else {}
    settings = with_stand_ins(settings, requested(given["measures"]), given["stand_ins"])
    if given["arch"] is not None:
        check_architecture(given["arch"])
    if given["model"] is not None:
        with redirect_stdout(sys.stderr):
            load_callable(given["model"])
    return Request(settings=settings, heads=heads, prints_values=True, **given)


def _settings(measures: Any, family: dict[str, Any], assignments: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    from vprobe.measures.registry import probe_settings, requested

    settings = probe_settings(requested(measures), {key: value for key, value in family.items() if value is not None})
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        name, _, key = target.partition(".")
        if not (equals and key):
            raise UsageError(f"--set {assignment}: give MEASURE.KEY=VALUE, such as v_minimality.width=16.")
        settings.setdefault(name, {})[key] = options.typed(text)
    if unused := settings.keys() - {entry.name for entry in requested(measures, settings)}:
        raise UsageError(f"--set names {min(unused)}, which is not being measured. Add it to --measures.")
    return settings


def _jobs(checkpoints: tuple[str, ...], request: "Request") -> tuple[list[tuple[str | None, "Request"]], list[str]]:
    from vprobe.checkpoints.contents import checkpoints_in
    from vprobe.data.reader import forget_data, training_data

    forget_data()
    jobs: list[tuple[str | None, Request]] = [] if checkpoints else [(None, request)]
    problems = []
    for given in dict.fromkeys(checkpoints):
        try:
            if given.lower().endswith(".npz") and request.data is None:
                jobs.append((None, replace(request, data=given)))
            else:
                jobs += [(source, request) for source in checkpoints_in(given)]
        except InputError as error:
            problems.append(str(error))
    if request.data is not None and len(jobs) > 1:
        with redirect_stdout(sys.stderr):
            # Fail once, and not once a checkpoint, if the data cannot be read.
            training_data(
                request.data,
                request.data_dir,
                request.train_size,
                request.train_indices,
                0,
                (request.label, request.text),
            )
    return jobs, problems


def _work(job: tuple[str | None, "Request"]) -> tuple[Record, Path] | InputError:
    from vprobe.pipeline.on_disk import NoData, measure_file

    source, request = job
    try:
        # A user's model or data code may print, and standard output is for results.
        with redirect_stdout(sys.stderr):
            return measure_file(source, request)
    except NoData as error:
        return error
    except Exception as error:  # The model and the data may be the user's code.
        if isinstance(error, UsageError | OSError) or is_machine_fault(error):
            raise
        remedy = "Use --quick or another --device." if is_out_of_memory(error) else "Look at it with `vprobe inspect`."
        cause = "out of memory" if is_out_of_memory(error) else "it cannot be measured"
        return InputError(
            str(error) if isinstance(error, InputError) else f"{source}: {cause} ({brief(error)}). {remedy}"
        )
